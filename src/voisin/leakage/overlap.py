"""Detection of test rows that also occur in the training table."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.jit.arrays import Vector
from voisin.leakage.duplicates import assign_duplicate_sets
from voisin.leakage.hashing import compute_value_codes
from voisin.leakage.unique_rows import UniqueRows
from voisin.tables.levels import UNSEEN, LevelIndex, remap_codes
from voisin.tables.sparse import is_sparse, to_dense, to_sparse
from voisin.tables.table import Table

_MAX_Z_SCORE = 3


class TrainTestOverlap(NamedTuple):
    """The test rows that duplicate a training row, and whether chance explains them."""

    is_in_training: Vector[np.bool_]
    """Per test row, whether a training row has the same target and features, except for missing values."""
    is_by_chance: bool
    """Whether new rows are expected to duplicate training rows at the same rate."""

    @classmethod
    def from_tables(cls, training: Table, test: Table, jobs: int) -> "TrainTestOverlap":
        """Find the overlap of two tables of usable rows. `test.labels` must start with `training.labels`."""
        combined_table = _concatenate_tables(training, test)
        _, value_codes = compute_value_codes(combined_table, jobs)
        unique_rows = UniqueRows.from_table(combined_table, value_codes, jobs)
        overlap_mask = _find_codes_in_training(unique_rows.inverse_indices, len(training))
        if not overlap_mask.any():
            return cls(overlap_mask, is_by_chance=True)
        # By chance, a test row matches a training row as often as a training row matches another one.
        training_codes = unique_rows.inverse_indices[: len(training)]
        expected_count = len(test) * np.mean(np.bincount(training_codes)[training_codes] > 1)
        standard_error = np.sqrt(
            expected_count * (1 - expected_count / len(test)) * (1 + 2 * len(test) / len(training)) + 1
        )
        set_codes = assign_duplicate_sets(combined_table, unique_rows, jobs)
        copy_mask = _find_codes_in_training(set_codes, len(training))
        is_count_plausible = overlap_mask.sum() <= expected_count + _MAX_Z_SCORE * standard_error
        return cls(overlap_mask, is_by_chance=is_count_plausible and not (overlap_mask & copy_mask).any())

    def create_diagnostic(self, remaining_score: Diagnostic) -> Diagnostic | None:
        """Return the message about the overlap, or None if there is no overlap.

        `remaining_score` is a clause with the score of the other test rows, such as "the accuracy is 80%".
        """
        if not self.is_in_training.any():
            return None
        if self.is_in_training.all():
            remainder = Diagnostic("no_remaining_rows", "No other test row is left to score.")
        else:
            remainder = Diagnostic("remaining_score", "Without those rows, {score}.", score=remaining_score)
        return Diagnostic(
            "chance_train_test_overlap" if self.is_by_chance else "train_test_overlap",
            "The training table also contains {overlap_count:,} of the {test_row_count:count:test row}, "
            "which is consistent with chance. {remainder}"
            if self.is_by_chance
            else "The training table also contains {overlap_count:,} of the {test_row_count:count:test row}, "
            "so the scores are optimistic for new rows. {remainder}",
            overlap_count=int(self.is_in_training.sum()),
            test_row_count=len(self.is_in_training),
            remainder=remainder,
        )


def _find_codes_in_training(codes: Vector[np.int32], training_row_count: int) -> Vector[np.bool_]:
    """Return a mask of the test rows whose code occurs in the first `training_row_count` rows.

    `codes` must be numbered in order of first occurrence.
    """
    max_training_code: np.int32 = codes[:training_row_count].max()
    return codes[training_row_count:] <= max_training_code


def _concatenate_tables(training: Table, test: Table) -> Table:
    """Concatenate the features and targets, recoding the levels of `test` to match those of `training`."""
    assert training.target is not None and test.target is not None
    test_codes = np.empty_like(test.codes)
    for j, (training_levels, test_levels) in enumerate(zip(training.levels, test.levels, strict=True)):
        matched_codes = LevelIndex(training_levels).match_levels(test_levels)[0]
        new_codes = len(training_levels) + np.arange(len(test_levels), dtype=np.int32)
        code_mapping = np.where(matched_codes == UNSEEN, new_codes, matched_codes)
        test_codes[:, j] = remap_codes(test.codes[:, j], code_mapping)
    if is_sparse(training.numbers):
        from scipy.sparse import vstack

        numbers = vstack([training.numbers, to_sparse(test.numbers)], format="csr")
    else:
        numbers = np.vstack([training.numbers, to_dense(test.numbers)])
    target = np.append(training.target, test.target)
    return replace(training, numbers=numbers, codes=np.vstack([training.codes, test_codes]), target=target)
