"""The distance metrics, with one module per reduction of the column terms.

This module imports no kernels, so that the command-line help can use it without a slow import.
"""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from voisin.search.metrics.metric import Metric

METRICS = ("manhattan", "euclidean", "cosine", "chebyshev")
LEARNED_METRIC = "learned"
"""A Euclidean distance after a transformation that is fitted to a target. See `LearnedMetric`."""
# The aliases that scikit-learn accepts. Its "minkowski" has p = 2 by default.
METRIC_ALIASES = {
    "l1": "manhattan",
    "cityblock": "manhattan",
    "l2": "euclidean",
    "minkowski": "euclidean",
    "infinity": "chebyshev",
}


@cache
def get_metric(name: str) -> "Metric":
    """Return the metric called `name`, which must be in `METRICS` or be `LEARNED_METRIC`."""
    from voisin.search.metrics.chebyshev import CHEBYSHEV
    from voisin.search.metrics.minkowski import COSINE, EUCLIDEAN, MANHATTAN

    metrics = {"manhattan": MANHATTAN, "euclidean": EUCLIDEAN, "cosine": COSINE, "chebyshev": CHEBYSHEV}
    return EUCLIDEAN if name == LEARNED_METRIC else metrics[name]
