"""Estimated costs of the steps of a search. They affect the choice of index, never the results."""

import math
from typing import NamedTuple

from voisin.search.space import SearchSpace

# The numeric column counts for which the 8-bit scan is used. With more, a dot product could overflow.
_BYTE_SCAN_COLUMN_COUNTS = range(24, 1 << 16)
# With fewer numeric columns, a plain tree prunes well. With more, or with fewer entries, no tree does.
_ROTATION_COLUMN_COUNTS = range(12, 65)
_MIN_ROTATED_ENTRY_COUNT = 1 << 16
# This limits the rotated copy of the rows to 256 MiB.
_MAX_ROTATED_ELEMENTS = 1 << 25
# The number of float64 values that a typical last-level cache holds.
_MAX_CACHED_ELEMENTS = 1 << 21
_CACHE_MISS_COST = 40


class CostModel(NamedTuple):
    """Approximate times, in nanoseconds on one core."""

    exact_distance: float
    """The time to compute one float64 distance."""
    candidate: float
    """The time of `exact_distance` for an arbitrary row, which may miss the CPU cache."""
    scan_build: float
    """The time to build the scan index."""
    scan: float
    """The time to score every entry for one query."""
    byte_scan: float
    """The time of `scan` with 8-bit quantization, or infinity if that is not applicable."""
    tree_leaf: float
    """The time to reach one leaf and quantize a query on its grid."""
    tree_row: float
    """The time to score one entry of a leaf."""
    tree_best_case: float
    """The time of one tree query if the bounding boxes prune as well as possible."""
    tree_build: float
    """The time to build the tree, in excess of the time to build the scan index."""
    rotation: float
    """The time to rotate the rows to their principal axes, or infinity if that is not applicable."""

    @classmethod
    def from_space(cls, space: SearchSpace, entry_count: int) -> "CostModel":
        """Estimate the costs for `entry_count` distinct rows with the columns and the metric of `space`."""
        column_count = len(space.weights)
        numeric_count = len(space.scales)
        nominal_count = column_count - numeric_count
        padded_width = len(space.scaling.scales)
        element_count = entry_count * padded_width
        is_squared = space.scaling.is_squared

        numeric_column_cost = 0.0112 if is_squared else 0.0212
        scan_cost = entry_count * (0.12 + numeric_column_cost * numeric_count + 0.02 * nominal_count)
        byte_scan_cost = math.inf
        if is_squared and numeric_count in _BYTE_SCAN_COLUMN_COUNTS:
            byte_scan_cost = entry_count * (0.2 + 0.006 * numeric_count + 0.02 * nominal_count)

        exact_distance_cost = 16 + 0.25 * padded_width
        leaf_cost = 40 + 0.5 * padded_width
        row_cost = 0.08 + (0.012 if is_squared else 0.006) * padded_width
        # Bounding boxes prune less as the column count grows.
        scored_count = min(entry_count, 64 * column_count * (1 + column_count / 16) ** 2)
        best_case_cost = (row_cost + leaf_cost / 512) * scored_count + 10 * exact_distance_cost
        # A larger tree is deeper, and its rows no longer fit in the CPU cache.
        depth_factor = max(1, math.log2(entry_count / 512) / 3)
        build_cost = 4e4 + entry_count * (25 + 1.1 * padded_width) * depth_factor
        can_rotate = (
            is_squared
            and numeric_count in _ROTATION_COLUMN_COUNTS
            and numeric_count >= 4 * nominal_count
            and entry_count >= _MIN_ROTATED_ENTRY_COUNT
            and len(space.encoded_rows) * numeric_count <= _MAX_ROTATED_ELEMENTS
        )
        return cls(
            exact_distance=exact_distance_cost,
            candidate=exact_distance_cost + (_CACHE_MISS_COST if element_count > _MAX_CACHED_ELEMENTS else 0),
            scan_build=element_count,
            scan=scan_cost,
            byte_scan=byte_scan_cost,
            tree_leaf=leaf_cost,
            tree_row=row_cost,
            tree_best_case=best_case_cost,
            tree_build=build_cost,
            rotation=6 * len(space.encoded_rows) * numeric_count if can_rotate else math.inf,
        )
