"""Sampling of rows and columns for tuning and calibration, independent of their order in the input."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from voisin.base.threads import make_slices
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Matrix, TargetVector, Vector
from voisin.model_selection.splitters import assign_shuffled_folds
from voisin.tables.sampling import allocate_quotas, compute_strata, draw_stratified_sample, rank_within_strata
from voisin.tables.table import Table

_MIN_ROWS_PER_STRATUM = 20
# Under robust scaling the z-score of an outlier is unbounded, and its square could overflow a float32.
_MAX_Z_SCORE = 1e4
_BLOCK_ELEMENT_COUNT = 1 << 18
# The limit on queries × rows × features, which is the cost of one tuning search if the tree prunes nothing.
_SEARCH_COST_BUDGET = 1 << 34


@dataclass(frozen=True, eq=False)
class Sampler:
    """A seeded sampler over a table of usable rows.

    Its columns are the non-constant features: first the numeric, then the nominal ones, each sorted by name.
    """

    table: Table
    encoder: Encoder
    encoded_rows: EncodedRows
    seed: int

    @cached_property
    def numeric_indices(self) -> Vector[np.intp]:
        """The indices of the non-constant numeric features, sorted by name."""
        names = [column.name for column in self.encoder.schema.numeric]
        return _sort_indices_by_name(names, self.encoder.scaling_moments.has_variance)

    @cached_property
    def nominal_indices(self) -> Vector[np.intp]:
        """The indices of the non-constant nominal features, sorted by name."""
        names = [column.name for column in self.encoder.schema.nominal]
        codes = self.encoded_rows.codes
        return _sort_indices_by_name(names, (codes != codes[0]).any(axis=0))

    @cached_property
    def column_names(self) -> list[str]:
        """The names of the features at `numeric_indices`, then of those at `nominal_indices`."""
        schema = self.encoder.schema
        numeric_names = [schema.numeric[index].name for index in self.numeric_indices]
        nominal_names = [schema.nominal[index].name for index in self.nominal_indices]
        return numeric_names + nominal_names

    @cached_property
    def strata(self) -> Vector[np.intp]:
        return compute_strata(self.table)

    @property
    def target(self) -> TargetVector:
        assert self.table.target is not None
        return self.table.target

    def draw_rows(self, sample_size: int, *, reverse: bool = False) -> Vector[np.intp]:
        """Return the shuffled indices of a stratified sample of about `sample_size` rows.

        Rare classes are always represented. `reverse` draws a different sample, from the reversed order.
        """
        order = self._shuffled_indices[::-1] if reverse else self._shuffled_indices
        if sample_size >= len(order):
            return order
        stratum_count = int(self.strata.max()) + 1
        min_per_stratum = max(1, min(_MIN_ROWS_PER_STRATUM, sample_size // (2 * stratum_count)))
        return order[self.select_sample(order, sample_size, min_per_stratum)]

    def select_sample(
        self, order: Vector[np.intp], sample_size: int, min_per_stratum: int
    ) -> Vector[np.intp]:
        """Return the ascending positions of a stratified sample of the shuffled row indices `order`."""
        return draw_stratified_sample(
            self.strata[order], sample_size, self.seed, min_per_stratum=min_per_stratum
        )

    def count_calibration_rows(self, sample_size: int) -> Vector[np.intp]:
        """Count the rows per stratum in a sample of about `sample_size` that has all rows of a rare class."""
        stratum_sizes = np.bincount(self.strata)
        return allocate_quotas(
            stratum_sizes,
            min(sample_size, len(self.table)),
            min_quota=max(1, sample_size // (4 * len(stratum_sizes))),
            max_quotas=stratum_sizes,
        )

    def select_first_rows(self, row_indices: Vector[np.intp], quotas: Vector[np.intp]) -> Vector[np.intp]:
        """Return the first `quotas[s]` of `row_indices` from each stratum s, in their original order."""
        strata = self.strata[row_indices]
        return row_indices[rank_within_strata(strata) < quotas[strata]]

    @cached_property
    def is_scorable(self) -> Vector[np.bool_]:
        """The mask from `find_scorable_rows`."""
        return find_scorable_rows(self.table)

    def assign_folds(self, row_indices: Vector[np.intp], fold_count: int) -> Vector[np.int32]:
        """Return the fold of each of the shuffled `row_indices`, assigned in that order."""
        groups = None if self.table.groups is None else self.table.groups[row_indices]
        return assign_shuffled_folds(self.strata[row_indices], groups, fold_count)

    def compute_query_budget(self, min_count: int, max_count: int) -> int:
        """Return the query count within `_SEARCH_COST_BUDGET`, clipped to [`min_count`, `max_count`]."""
        cost_per_query = len(self.table) * len(self.encoder.schema.features)
        return int(np.clip(_SEARCH_COST_BUDGET // cost_per_query, min_count, max_count))

    def compute_importance_weights(
        self, row_indices: Vector[np.intp], *, balanced: bool
    ) -> Vector[np.float64]:
        """Compute the weights of the sampled `row_indices` in a score. They sum to 1.

        Each stratum gets its total weight in the table, or an equal weight if `balanced` is set.
        """
        weights = np.ones(len(self.table)) if self.table.weights is None else self.table.weights
        weights = weights / weights.max()
        strata = self.strata[row_indices]
        sample_weights = weights[row_indices]
        table_totals = 1.0 if balanced else np.bincount(self.strata, weights)[strata]
        sample_totals = np.maximum(np.bincount(strata, sample_weights)[strata], np.finfo(np.float64).tiny)
        importance_weights: Vector[np.float64] = sample_weights / sample_totals * table_totals
        importance_weights /= importance_weights.sum()
        return importance_weights

    def compute_z_scores(self, row_indices: Vector[np.intp] | slice) -> Matrix[np.float64]:
        """Standardize the numeric columns at `row_indices`. Under robust scaling, clip to `_MAX_Z_SCORE`."""
        moments = self.encoder.scaling_moments
        column_indices = self.numeric_indices
        z_scores: Matrix[np.float64] = (
            self.encoded_rows.numbers[row_indices].take(column_indices, axis=1) - moments.mean[column_indices]
        ) / moments.std[column_indices]
        return z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE) if self.encoder.robust_moments else z_scores

    def get_codes(self, row_indices: Vector[np.intp] | slice) -> Matrix[np.int32]:
        """Return the level codes of the nominal columns at `row_indices`."""
        return self.encoded_rows.codes[row_indices].take(self.nominal_indices, axis=1)

    @cached_property
    def _shuffled_indices(self) -> Vector[np.intp]:
        """The row indices, sorted by a random projection to remove the input order, and then shuffled."""
        rng = np.random.default_rng(self.seed)
        numeric_direction, nominal_direction = np.split(
            1 + rng.random(len(self.column_names)), [len(self.numeric_indices)]
        )
        if self.encoder.has_sparse_output:
            projections = self.encoded_rows.numbers[:, self.numeric_indices] @ numeric_direction
        else:
            projections = np.empty(len(self.table))
            block_size = 1 + _BLOCK_ELEMENT_COUNT // max(1, len(self.encoder.schema.features))
            for block in make_slices(len(self.table), block_size):
                # Unlike a BLAS product, einsum gives equal rows bit-identical projections.
                projections[block] = np.einsum("ij,j->i", self.compute_z_scores(block), numeric_direction)
                projections[block] += np.einsum("ij,j->i", self.get_codes(block), nominal_direction)
        tie_breakers = [self.target] if self.table.weights is None else [self.table.weights, self.target]
        return rng.permutation(np.lexsort([*tie_breakers, projections]))


def find_scorable_rows(table: Table) -> Vector[np.bool_]:
    """Return a mask of the usable rows whose class still occurs when they are held out with their group."""
    assert table.target is not None
    if table.is_regression:
        return np.ones(len(table), bool)
    groups = np.arange(len(table)) if table.groups is None else table.groups
    reference_groups = np.zeros(len(table.labels), np.intp)
    reference_groups[table.target] = groups
    multi_group_mask = np.bincount(table.target, groups != reference_groups[table.target]) > 0
    scorable_mask: Vector[np.bool_] = multi_group_mask[table.target]
    return scorable_mask


def _sort_indices_by_name(names: list[str], mask: Vector[np.bool_]) -> Vector[np.intp]:
    """Return the indices at which `mask` is set, sorted by their `names`."""
    return np.array(sorted(np.flatnonzero(mask).tolist(), key=names.__getitem__), np.intp)
