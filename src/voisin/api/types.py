"""Type aliases for the objects that users pass. The docstrings give the accepted forms."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

FrameLike: TypeAlias = Any
"""A pandas, Polars, Arrow or Dask frame, an array, a sparse matrix, dicts, a `Table`, or sometimes a path."""

VectorLike: TypeAlias = Any
"""A series, an array or a list with one value per row."""

LabelArray: TypeAlias = NDArray[Any]
"""Predictions or classes in the dtype of the user's `y`."""

NominalColumns: TypeAlias = Iterable[Hashable] | None
OrdinalLevels: TypeAlias = Mapping[Hashable, Sequence[object]] | None
FeatureWeights: TypeAlias = Mapping[Hashable, float] | Sequence[float] | None
RandomStateLike: TypeAlias = int | np.random.RandomState | np.random.Generator | None
