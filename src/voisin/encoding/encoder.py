"""The encoder, which holds the scales, fill values and level codes that are fitted on a training table."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from voisin.base.array_checks import require
from voisin.base.errors import InputError
from voisin.base.json_values import State
from voisin.encoding.level_codes import count_levels, recode_levels
from voisin.encoding.moments import Moments
from voisin.encoding.out_of_range import fill_missing, find_missing_or_out_of_range
from voisin.encoding.robust import compute_robust_moments
from voisin.encoding.rows import EncodedRows
from voisin.encoding.sample_check import SampleCheck
from voisin.encoding.scalings import check_scale
from voisin.jit.arrays import Matrix, Vector
from voisin.jit.lanes import pad_to_lanes
from voisin.tables.levels import MISSING, LevelIndex
from voisin.tables.schema import Schema, get_ordinal_levels
from voisin.tables.sparse import is_sparse, to_dense, to_sparse
from voisin.tables.table import Table
from voisin.tables.text import DEFAULT_MISSING_MARKERS

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MIN_UNSCALED_RANGE = 1e-100
_MAX_UNSCALED_RANGE = 1e100
# A value is out of range if it lies more than this multiple of the training range beyond either end of it.
_OUT_OF_RANGE_FACTOR = 3


@dataclass(frozen=True, eq=False)
class Encoder:
    """A fitted transformer from tables to `EncodedRows`."""

    schema: Schema
    moments: Moments
    levels: tuple[LevelIndex, ...]
    """The training levels of each nominal feature, sorted by code point."""
    scale: bool | str = True
    drop_singleton_levels: bool = False
    """Whether a level that occurs in only one training row is dropped, and so encoded as UNSEEN."""
    robust_moments: Moments | None = None
    """The moments of the winsorized columns, if `scale` is "robust"."""
    has_sparse_output: bool = False
    """Whether `transform` returns the numeric features as a sparse matrix."""

    @classmethod
    def fit(
        cls, table: Table, *, scale: bool | str = True, drop_singleton_levels: bool = False, jobs: int = 1
    ) -> "Encoder":
        """Fit an encoder on every row of `table`. The caller must first remove the unusable rows."""
        if not table.schema.features:
            raise InputError(
                "no_feature_columns",
                "The table has no feature column. At least one is required to compute distances.",
                file=table.source,
            )
        if scale == "robust":
            table = table.to_dense()
        moments = Moments.from_array(table.numbers, jobs)
        if not scale:
            _check_unscaled_ranges(table, moments)
        counts_by_column = count_levels(table)
        min_count = 2 if drop_singleton_levels else 1
        levels = []
        for names, level_counts in zip(table.levels, counts_by_column, strict=True):
            used_names = [name for name, count in zip(names, level_counts, strict=True) if count >= min_count]
            sorted_names = tuple(sorted(used_names))
            # With the table's own tuple, `transform` can tell that its codes need no change.
            levels.append(LevelIndex(names if names == sorted_names else sorted_names))
        return cls(
            schema=table.schema,
            moments=moments,
            levels=tuple(levels),
            scale=scale if scale in ("robust", "range") else bool(scale),
            drop_singleton_levels=drop_singleton_levels,
            robust_moments=compute_robust_moments(table.numbers, jobs) if scale == "robust" else None,
            has_sparse_output=is_sparse(table.numbers),
        )

    def check_squared_differences(self) -> None:
        """Reject unscaled columns whose squared differences would underflow to 0."""
        if self.scale:
            return
        ranges = self.moments.high - self.moments.low
        is_too_narrow = (ranges > 0) & (ranges < _MIN_UNSCALED_RANGE)
        if is_too_narrow.any():
            raise InputError(
                "unscaled_range_too_narrow",
                "The range of the values is below {min_range:g}, which is too small for an unscaled "
                "Euclidean distance. Enable scaling, or multiply this column by a constant.",
                min_range=_MIN_UNSCALED_RANGE,
                column=self.schema.numeric[is_too_narrow.argmax()].name,
            )

    def create_sample_check(self, previous_row_count: int = 0) -> SampleCheck:
        """Create the check that `transform` fills, for rows that follow `previous_row_count` others."""
        return SampleCheck(
            self.schema, self.moments, self.levels, self.drop_singleton_levels, previous_row_count
        )

    def merge(self, other: "Encoder") -> "Encoder":
        """Return the encoder for the concatenation of the training tables of `self` and `other`."""
        level_pairs = zip(self.levels, other.levels, strict=True)
        levels = tuple(LevelIndex(sorted({*left.names, *right.names})) for left, right in level_pairs)
        return Encoder(self.schema, self.moments.merge(other.moments), levels, self.scale)

    @property
    def scaling_moments(self) -> Moments:
        """The moments that give each column's center and standard deviation."""
        return self.robust_moments or self.moments

    @cached_property
    def scales(self) -> Vector[np.float64]:
        """The multiplier of differences in each numeric column, such as 1/σ; 0 for a constant column."""
        moments = self.scaling_moments
        has_variance = moments.has_variance
        spreads = moments.high - moments.low if self.scale == "range" else moments.std
        return has_variance / np.where(has_variance & bool(self.scale), spreads, 1.0)

    @cached_property
    def fill_values(self) -> Vector[np.float64]:
        """The value that replaces a missing value in each numeric column."""
        return self.scaling_moments.rounded_mean

    @cached_property
    def _range_bounds(self) -> Matrix[np.float64]:
        """The lower and upper bounds beyond which a value is out of range, padded to the SIMD width."""
        moments = self.moments
        bounds = np.zeros((2, pad_to_lanes(len(self.scales))))
        margins = _OUT_OF_RANGE_FACTOR * np.where(moments.has_variance, moments.high - moments.low, 0)
        bounds[:, : len(margins)] = np.where(
            moments.has_variance, [moments.low - margins, moments.high + margins], [[-np.inf], [np.inf]]
        )
        return bounds

    def select_features(self, table: Table) -> Table:
        """Return `table` with only the features of this encoder."""
        if table.schema is self.schema or table.schema.features == self.schema.features:
            return table
        return table.select_features([column.name for column in self.schema.features])

    def transform(
        self,
        table: Table,
        check: SampleCheck | None = None,
        *,
        assume_no_missing: bool = False,
        jobs: int = 1,
    ) -> EncodedRows:
        """Encode `table`, which must have this encoder's features, and record any mismatches in `check`.

        `assume_no_missing` skips the scan for missing numeric values, unless there is a `check`.
        """
        table = self.select_features(table)
        if self.has_sparse_output:
            return self._transform_sparse(table, check)
        numbers = to_dense(table.numbers)
        missing_mask = None
        if check is not None:
            range_check = find_missing_or_out_of_range(numbers, self._range_bounds)
            assume_no_missing = range_check is None or not range_check.missing_counts.any()
            if range_check is not None:
                check.add_numbers(table, range_check)
        if not assume_no_missing:
            numbers, missing_mask = fill_missing(numbers, self.fill_values, jobs)
        codes = self._encode_levels(table, check)
        if check is not None:
            check.add_rows(len(table), _find_blank_rows(table, missing_mask))
        return EncodedRows(numbers, codes, missing_mask)

    def _encode_levels(self, table: Table, check: SampleCheck | None) -> Matrix[np.int32]:
        """Convert the level codes of `table`. A column with this encoder's own levels is unchanged."""
        missing_markers = DEFAULT_MISSING_MARKERS if self.schema.missing is None else self.schema.missing
        matches = {
            index: level_index.match_levels(table.levels[index], missing_markers)
            for index, level_index in enumerate(self.levels)
            if table.levels[index] is not level_index.names
        }
        codes, counts_by_column = recode_levels(
            table, {index: match[0].tolist() for index, match in matches.items()}
        )
        if check is not None:
            check.add_missing_levels(table)
            for (index, match), level_counts in zip(matches.items(), counts_by_column, strict=True):
                check.add_levels(self.schema.nominal[index].name, table.levels[index], level_counts, *match)
        return codes

    def _transform_sparse(self, table: Table, check: SampleCheck | None) -> EncodedRows:
        """Encode `table` as a sparse matrix, which is copied if it has missing values to fill."""
        matrix: csr_array = table.numbers if is_sparse(table.numbers) else to_sparse(table.numbers)
        missing_mask = np.isnan(matrix.data)
        if missing_mask.any():
            matrix = to_sparse(matrix)
            matrix.data[missing_mask] = self.fill_values[matrix.indices[missing_mask]]
        if check is not None:
            check.add_rows(len(table), [])
        return EncodedRows(matrix, table.codes)

    def to_state(self) -> State:
        """Serialize the encoder for a model file."""
        return {
            "schema": self.schema.to_state(),
            "moments": self.moments.to_state(),
            "levels": [list(level_index.names) for level_index in self.levels],
            "scale": self.scale,
            "robust": None if self.robust_moments is None else self.robust_moments.to_state(),
            "repeated_only": self.drop_singleton_levels,
            "sparse": self.has_sparse_output,
        }

    @classmethod
    def from_state(cls, state: State) -> "Encoder":
        """Validate the result of `to_state`, and restore the encoder from it."""
        schema = Schema.from_state(state["schema"])
        moments = Moments.from_state(state["moments"], len(schema.numeric))
        robust_moments = None
        if state["scale"] == "robust":
            robust_moments = Moments.from_state(state["robust"], len(schema.numeric))
        check_scale(state["scale"])
        for ordinal_levels in get_ordinal_levels(schema).values():
            require(
                ordinal_levels and all(isinstance(name, str) for name in ordinal_levels),
                "the levels of an ordinal column are empty or not strings",
            )
        levels = tuple(LevelIndex(names) for names in state["levels"])
        require(len(levels) == len(schema.nominal), "the levels do not match the nominal columns")
        require(
            all(isinstance(name, str) for level_index in levels for name in level_index.names),
            "the levels of a nominal column are not strings",
        )
        return cls(
            schema=schema,
            moments=moments,
            levels=levels,
            scale=state["scale"],
            drop_singleton_levels=bool(state["repeated_only"]),
            robust_moments=robust_moments,
            has_sparse_output=state["sparse"] is True,
        )


def _check_unscaled_ranges(table: Table, moments: Moments) -> None:
    """Reject a numeric column of `table` whose range exceeds `_MAX_UNSCALED_RANGE`."""
    is_too_wide = moments.high - moments.low > _MAX_UNSCALED_RANGE
    if is_too_wide.any():
        raise InputError(
            "unscaled_range_too_wide",
            "The range of the values exceeds {max_range:g}, which is too large for an unscaled distance. "
            "Enable scaling, or divide this column by a constant.",
            max_range=_MAX_UNSCALED_RANGE,
            file=table.source,
            column=table.schema.numeric[is_too_wide.argmax()].name,
        )


def _find_blank_rows(table: Table, missing_mask: Matrix[np.bool_] | None) -> list[int]:
    """Return the indices of the rows in which all features are missing. `missing_mask` covers the numbers."""
    if missing_mask is not None:
        candidate_indices = np.flatnonzero(missing_mask.all(axis=1))
    elif table.schema.numeric:
        return []
    else:
        candidate_indices = np.flatnonzero(table.codes[:, 0] == MISSING)
    is_blank = (table.codes[candidate_indices] == MISSING).all(axis=1)
    blank_row_indices: list[int] = candidate_indices[is_blank].tolist()
    return blank_row_indices
