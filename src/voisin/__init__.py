"""Classify the rows of a table by what they resemble: exact k-NN and LVQ on mixed columns."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from voisin.base.errors import InputError
from voisin.base.notices import Notice
from voisin.base.version import VERSION

if TYPE_CHECKING:
    from voisin.api.auditing import audit
    from voisin.api.comparison import compare
    from voisin.api.compilation import compile_kernels
    from voisin.api.evaluation import evaluate
    from voisin.api.imputer import KNNImputer
    from voisin.api.knn import KNNClassifier, KNNRegressor
    from voisin.api.load import load
    from voisin.api.lvq import LVQClassifier
    from voisin.api.neighbors import NearestNeighbors
    from voisin.api.ranking import rank
    from voisin.api.study import run_study
    from voisin.api.tables import inspect, read_table

__version__ = VERSION

__all__ = [
    "InputError",
    "KNNClassifier",
    "KNNImputer",
    "KNNRegressor",
    "LVQClassifier",
    "NearestNeighbors",
    "Notice",
    "__version__",
    "audit",
    "compare",
    "compile_kernels",
    "evaluate",
    "inspect",
    "load",
    "rank",
    "read_table",
    "run_study",
]

# Imported on first use, because scikit-learn alone takes longer to import than a small command to run.
_MODULES = {
    "KNNClassifier": "voisin.api.knn",
    "KNNImputer": "voisin.api.imputer",
    "KNNRegressor": "voisin.api.knn",
    "LVQClassifier": "voisin.api.lvq",
    "NearestNeighbors": "voisin.api.neighbors",
    "audit": "voisin.api.auditing",
    "compare": "voisin.api.comparison",
    "compile_kernels": "voisin.api.compilation",
    "evaluate": "voisin.api.evaluation",
    "inspect": "voisin.api.tables",
    "load": "voisin.api.load",
    "rank": "voisin.api.ranking",
    "read_table": "voisin.api.tables",
    "run_study": "voisin.api.study",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'voisin' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
