"""The embedding of encoded rows as vectors.

The dimensions are, in order: one per numeric column, those of the class profiles, and one per nominal level.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from voisin.base.array_checks import require, validate_array
from voisin.base.json_values import State
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Matrix, OutMatrix, Vector
from voisin.tables.levels import UNSEEN

# A nominal column with more levels than this gets class profiles.
MAX_LEVELS_WITHOUT_PROFILES = 50
# The cost of a training step is proportional to the number of dimensions. In a column with more levels than
# this, only the MAX_LEVELS_WITHOUT_PROFILES most frequent get a dimension. The others differ only by profile.
MAX_LEVELS = 500
RARE_LEVELS_LABEL = "(rare levels)"
# The nonzero coordinate of a one-hot vector, chosen so that two different levels are at distance 1.
ONE_HOT_VALUE = 0.5**0.5
# Coordinates are clipped to this magnitude, so that their sums of squares are finite.
MAX_COORDINATE = 1e120

_NO_DIMENSION = -1


class EmbeddedRows(NamedTuple):
    """Embedded rows, with each one-hot block stored as the index of its nonzero dimension."""

    numbers: OutMatrix[np.float64]
    """The numeric columns, followed by the class profiles."""
    level_dimensions: OutMatrix[np.int32]
    """Per nominal column, the dimension of the row's level, or `dimension_count` if the level has none."""

    def take(self, row_indices: Vector[np.int64]) -> "EmbeddedRows":
        """Return a copy of the rows at `row_indices`."""
        return EmbeddedRows(self.numbers[row_indices], self.level_dimensions[row_indices])


@dataclass(frozen=True, eq=False)
class Embedding:
    """The mapping between encoded rows and the vector space of the prototypes."""

    encoder: Encoder
    level_offsets: tuple[Vector[np.int32], ...]
    """Per nominal column, the offset of each level within the column's dimensions, or `_NO_DIMENSION`.

    The first entry is for the missing level, which has a dimension only if it occurred in training. In model
    files of Voisin 0.1, rare levels share one offset.
    """
    profiles: dict[int, Matrix[np.float64]] = field(default_factory=dict)
    """The class profiles by nominal column index, with one row per level code, starting at `UNSEEN`."""

    @classmethod
    def fit(cls, encoder: Encoder, encoded_rows: EncodedRows) -> "Embedding":
        """Assign dimensions to the levels in `encoded_rows`. Profiles need the target and are added later."""
        level_offsets = []
        for codes, levels in zip(encoded_rows.codes.T, encoder.levels, strict=True):
            level_counts = np.bincount(codes - UNSEEN, minlength=len(levels.names) + 2)[1:]
            if len(levels.names) <= MAX_LEVELS:
                dimension_count = int(np.count_nonzero(level_counts))
            else:
                dimension_count = MAX_LEVELS_WITHOUT_PROFILES
            frequent_levels = np.sort(np.argsort(-level_counts, kind="stable")[:dimension_count])
            offsets = np.full(len(level_counts), _NO_DIMENSION, np.int32)
            offsets[frequent_levels] = np.arange(dimension_count)
            level_offsets.append(offsets)
        return cls(encoder, tuple(level_offsets))

    @cached_property
    def profile_bounds(self) -> Vector[np.int64]:
        """The first dimension of each column's profile, followed by the end of the last profile."""
        widths = [profile.shape[1] for profile in self.profiles.values()]
        return np.cumsum([len(self.encoder.schema.numeric), *widths])

    @cached_property
    def level_bounds(self) -> Vector[np.int64]:
        """The first dimension of each nominal column's one-hot block, followed by the end of the last block.

        A column without levels has one dimension, which is always 0.
        """
        widths = [max(1, int(offsets.max()) + 1) for offsets in self.level_offsets]
        return np.cumsum([self.profile_bounds[-1], *widths])

    @property
    def dimension_count(self) -> int:
        return int(self.level_bounds[-1])

    @cached_property
    def feature_indices(self) -> Vector[np.int64]:
        """The index in `schema.features` of the column that each dimension belongs to."""
        features = self.encoder.schema.features
        order = np.argsort([column.kind == "nominal" for column in features], kind="stable")
        numeric_indices, nominal_indices = np.split(order, self.profile_bounds[:1])
        profile_indices = np.repeat(nominal_indices[list(self.profiles)], np.diff(self.profile_bounds))
        level_indices = np.repeat(nominal_indices, np.diff(self.level_bounds))
        return np.concatenate([numeric_indices, profile_indices, level_indices])

    def embed(self, encoded_rows: EncodedRows) -> EmbeddedRows:
        """Scale the numeric columns, append the class profiles, and map level codes to dimensions."""
        with np.errstate(over="ignore", invalid="ignore"):
            numbers = np.multiply(encoded_rows.numbers - self._origin, self.encoder.scales, order="C")
        numbers[:, self.encoder.scales == 0] = 0
        np.clip(numbers, -MAX_COORDINATE, MAX_COORDINATE, out=numbers)
        codes = encoded_rows.codes
        return EmbeddedRows(self.append_profiles(numbers, codes), self.get_level_dimensions(codes))

    def append_profiles(self, numbers: Matrix[np.float64], codes: Matrix[np.int32]) -> Matrix[np.float64]:
        """Return `numbers` with the class profiles of the levels in `codes` as additional columns."""
        profiles = [profile[codes[:, j] - UNSEEN] for j, profile in self.profiles.items()]
        return np.hstack([numbers, *profiles]) if profiles else numbers

    def get_level_dimensions(self, codes: Matrix[np.int32]) -> Matrix[np.int32]:
        """Return the dimension of each level code, or `dimension_count` for a level that has none."""
        level_dimensions = np.empty(codes.shape, np.int32)
        for j, dimension_by_code in enumerate(self._dimension_lookups):
            level_dimensions[:, j] = dimension_by_code[codes[:, j] - UNSEEN]
        return level_dimensions

    def to_dense(
        self, vectors: EmbeddedRows, selection: slice | Vector[np.intp] = slice(None)
    ) -> Matrix[np.float64]:
        """Return the rows `selection` of `vectors` as a dense matrix with `dimension_count` columns."""
        numbers = vectors.numbers[selection]
        level_dimensions = vectors.level_dimensions[selection]
        dense = np.zeros((len(numbers), self.dimension_count + 1))
        dense[:, : numbers.shape[1]] = numbers
        np.put_along_axis(dense, level_dimensions, ONE_HOT_VALUE, axis=1)
        return np.ascontiguousarray(dense[:, :-1])

    def decode_numbers(self, dense: Matrix[np.float64]) -> Matrix[np.float64]:
        """Return the numeric columns of the vectors `dense` in their original units."""
        scales = self.encoder.scales
        moments = self.encoder.moments
        numbers = dense[:, : len(scales)] / np.where(scales > 0, scales, 1) + self._origin
        # Clip values that leave the training range only by rounding error, so that 0 does not turn negative.
        clipped = numbers.clip(moments.low, moments.high)
        numbers = np.where(np.abs(numbers - clipped) * scales < 1e-12, clipped, numbers)
        constants = np.where(moments.value_count > 0, moments.mean, np.nan)
        return np.where(scales > 0, numbers, constants)

    def get_level_names(self, column_index: int) -> list[str | None]:
        """Return the level name of each dimension of a nominal column, followed by `RARE_LEVELS_LABEL`.

        The name of the missing level is None.
        """
        offsets = self.level_offsets[column_index]
        names: list[str | None] = [None, *self.encoder.levels[column_index].names]
        embedded_levels = np.flatnonzero(offsets != _NO_DIMENSION)
        _, first_indices, level_counts = np.unique(
            offsets[embedded_levels], return_index=True, return_counts=True
        )
        dimension_names = [
            names[level] if level_count == 1 else f"({level_count:,} rare levels)"
            for level, level_count in zip(embedded_levels[first_indices], level_counts, strict=True)
        ]
        return [*dimension_names, RARE_LEVELS_LABEL]

    def get_level_indices(self, codes: Vector[np.int32], column_index: int) -> Vector[np.int32]:
        """Return the index of each level code in `get_level_names(column_index)`."""
        offsets = np.append(_NO_DIMENSION, self.level_offsets[column_index])
        return np.where(offsets == _NO_DIMENSION, offsets.max() + 1, offsets)[codes - UNSEEN]

    def decode_level_indices(self, dense: Matrix[np.float64], column_index: int) -> Vector[np.intp]:
        """Return the index in `get_level_names(column_index)` of each vector's highest-proportion level."""
        start, stop = self.level_bounds[column_index : column_index + 2]
        proportions = dense[:, start:stop] / ONE_HOT_VALUE
        # Training keeps the sum of all proportions at 1, so the remainder is of levels without a dimension.
        rare_mask = (proportions.sum(axis=1) < 0.5) & self.encoder.drop_singleton_levels
        rare_index = self.level_offsets[column_index].max() + 1
        level_indices: Vector[np.intp] = np.where(rare_mask, rare_index, proportions.argmax(axis=1))
        return level_indices

    def decode_levels(self, dense: Matrix[np.float64], column_index: int) -> list[str | None]:
        """Return the name of each vector's highest-proportion level in a nominal column."""
        names = self.get_level_names(column_index)
        return [names[index] for index in self.decode_level_indices(dense, column_index)]

    def sum_by_feature(self, values: Matrix[np.float64]) -> Matrix[np.float64]:
        """Sum `values` along the last axis, from one value per dimension to one per feature."""
        order = np.argsort(self.feature_indices, kind="stable")
        starts = np.flatnonzero(np.diff(self.feature_indices[order], prepend=-1))
        return np.add.reduceat(values.take(order, axis=-1), starts, axis=-1)

    @cached_property
    def _origin(self) -> Vector[np.float64]:
        """The mean of each numeric column, or 0 without scaling, where rounding would break distance ties."""
        return self.encoder.scaling_moments.mean * bool(self.encoder.scale)

    @cached_property
    def _dimension_lookups(self) -> list[Vector[np.int64]]:
        """The dimension of each level code, starting at `UNSEEN`, for each nominal column."""
        lookups = []
        for offsets, start in zip(self.level_offsets, self.level_bounds, strict=False):
            dimensions = np.where(offsets == _NO_DIMENSION, self.dimension_count, start + offsets)
            lookups.append(np.append(self.dimension_count, dimensions))
        return lookups

    def to_state(self) -> State:
        """Return the stored form of the embedding. Its keys are part of the model file format."""
        return {
            "encoder": self.encoder.to_state(),
            "places": np.concatenate([np.empty(0, np.int32), *self.level_offsets]),
            "profiles": list(self.profiles.items()),
        }

    @classmethod
    def from_state(cls, state: State) -> "Embedding":
        """Validate `state` and restore the embedding from it."""
        encoder = Encoder.from_state(state["encoder"])
        bounds = np.cumsum([0, *(len(levels.names) + 1 for levels in encoder.levels)])
        all_offsets = validate_array(
            state["places"], np.int32, (int(bounds[-1]),), min_value=_NO_DIMENSION, upper_bound=MAX_LEVELS + 1
        )
        level_offsets = tuple(np.split(all_offsets, bounds[1:])[:-1])
        for offsets in level_offsets:
            used_offsets = np.unique(offsets[offsets != _NO_DIMENSION])
            require(
                np.array_equal(used_offsets, range(len(used_offsets))),
                "the level offsets in 'places' are not consecutive",
            )
        profiles = dict(state["profiles"])
        for column_index, profile in profiles.items():
            require(column_index in range(len(level_offsets)), "a column index in 'profiles' is out of range")
            validate_array(
                profile,
                np.float64,
                (len(level_offsets[column_index]) + 1, None),
                min_value=-MAX_COORDINATE,
                upper_bound=MAX_COORDINATE,
            )
        return cls(encoder=encoder, level_offsets=level_offsets, profiles=profiles)
