"""Detection of columns that may leak the target. Only the user can confirm a leak, so each gets a warning."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from voisin.base.diagnostics import Diagnostic
from voisin.encoding.hash_table import find_first_occurrences
from voisin.jit.arrays import IndexVector, Matrix, TargetVector, Vector
from voisin.leakage.hashing import MISSING_CODE, compute_value_codes
from voisin.leakage.separability import find_separating_columns
from voisin.tables.arrow import (
    cast_to_string,
    combine_chunks,
    from_numpy,
    get_string_offsets,
    to_numpy,
    to_string_array,
)
from voisin.tables.inference.counters import MIN_ROW_COUNT
from voisin.tables.levels import MISSING
from voisin.tables.sampling import compute_strata
from voisin.tables.sparse import is_sparse
from voisin.tables.table import Table
from voisin.tables.text import extract_prefixes, normalize_texts

_MAX_SAMPLE_ROW_COUNT = 10_000
_MAX_SAMPLE_ELEMENT_COUNT = 1 << 21
# Agreement is 0 for a column that is independent of the target, and 1 if equal values imply equal targets.
_FULL_AGREEMENT = 0.97
_HIGH_AGREEMENT = 0.85
_MIN_AGREEMENT = 0.5
_MIN_Z_SCORE = 4.0
_MIN_SUBJECT_COUNT = 20
# A feature with this many values, each in this few rows, resembles a subject ID rather than a predictor.
_HIGH_CARDINALITY = 50
_MAX_ROWS_PER_SUBJECT = 10
_MAX_CANDIDATE_COUNT = 200
_MAX_PROXY_FRACTION = 0.75


class Leak(NamedTuple):
    """A suspected leak, with the names of the columns involved and its warning."""

    kind: Literal["proxy", "subject", "row numbers", "runs"]
    column_names: list[str]
    message: Diagnostic


def find_leaks(table: Table, split_groups: Vector[np.int32] | None) -> list[Leak]:
    """Find the columns of `table` that may leak the target.

    Each duplicate set must be one of `table.groups`. `split_groups` are the groups that every split will
    keep together, which may be larger.
    """
    row_indices = _sample_rows(table)
    sample = _select_dense_columns(table.take(row_indices))
    sample_groups = np.arange(len(row_indices)) if split_groups is None else split_groups[row_indices]
    proxy_names = _find_proxy_columns(sample, sample_groups)
    row_number_names = _find_row_number_columns(sample, len(table))
    proxy_names = [name for name in proxy_names if name not in row_number_names]
    subject_names, prefix_names = _find_subject_columns(sample, len(table))
    subject_names = [name for name in subject_names if name not in proxy_names]

    target_noun = "target" if table.is_regression else "class"
    leaks = []
    if proxy_names:
        warning = Diagnostic(
            "target_proxy",
            "The {target_noun} can be predicted almost perfectly from {column_names:plural:column/columns} "
            "{column_names:list}. If such a column encodes the {target_noun}, or is unknown at prediction "
            "time, the scores are optimistic: exclude it with `ignore`.",
            target_noun=target_noun,
            column_names=proxy_names,
        )
        leaks.append(Leak("proxy", proxy_names, warning))
    if subject_names:
        warning = Diagnostic(
            "subject_column",
            "Rows with the same value in {column_names:plural:column/columns} {column_names:list} tend to "
            "have the same {target_noun}. If they belong to one subject, such as a patient, the scores are "
            "optimistic for new subjects: keep them together with `groups`. If the value is derived from the "
            "{target_noun}, exclude the column with `ignore`.",
            target_noun=target_noun,
            column_names=subject_names,
        )
        leaks.append(Leak("subject", subject_names, warning))
    if prefix_names:
        parameter = Diagnostic(
            "subject_parameters",
            "`groups`" if table.source is None else "`group_prefix={column_name:quoted}`",
            column_name=prefix_names[0],
        )
        warning = Diagnostic(
            "subject_prefix",
            "Rows with the same prefix in {column_names:plural:column/columns} {column_names:list} tend to "
            "have the same {target_noun}. If the prefix identifies a subject, as P07 does in P07_2, the "
            "scores are optimistic for new subjects: keep each subject's rows together with {parameter}.",
            target_noun=target_noun,
            column_names=prefix_names,
            parameter=parameter,
        )
        leaks.append(Leak("subject", prefix_names, warning))
    if row_number_names:
        warning = Diagnostic(
            "row_number_leak",
            "The integers in {column_names:plural:column/columns} {column_names:list} look like row numbers, "
            "and they are associated with the {target_noun}. If they are row numbers, the scores are "
            "optimistic: exclude them with `ignore`.",
            target_noun=target_noun,
            column_names=row_number_names,
        )
        leaks.append(Leak("row numbers", row_number_names, warning))
    return leaks


def _sample_rows(table: Table) -> Vector[np.intp]:
    """Return the shuffled indices of a sample. A rare class is sampled at a higher rate, or completely."""
    assert table.target is not None
    column_count = _MAX_CANDIDATE_COUNT if is_sparse(table.numbers) else len(table.schema.features)
    sample_size = min(_MAX_SAMPLE_ROW_COUNT, max(500, _MAX_SAMPLE_ELEMENT_COUNT // column_count))
    rng = np.random.default_rng(0)
    if len(table) <= sample_size or table.is_regression:
        return rng.choice(len(table), min(sample_size, len(table)), replace=False)
    class_sizes = np.bincount(table.target).clip(1)
    sampling_rates = np.maximum(sample_size / len(table), sample_size / (10 * len(class_sizes)) / class_sizes)
    return rng.permutation(np.flatnonzero(rng.random(len(table)) < sampling_rates[table.target]))


def _select_dense_columns(sample: Table) -> Table:
    """Reduce a sparse `sample` to the columns with the highest class-balanced density, as a dense table."""
    if not is_sparse(sample.numbers):
        return sample
    strata = compute_strata(sample)
    densities = (sample.numbers != 0).T @ (1 / np.bincount(strata)[strata])
    column_indices = np.sort(np.argsort(-densities, kind="stable")[:_MAX_CANDIDATE_COUNT]).tolist()
    schema = replace(sample.schema, columns=tuple(sample.schema.numeric[index] for index in column_indices))
    return sample.take_columns(schema, column_indices, []).to_dense()


def _find_proxy_columns(sample: Table, groups: IndexVector) -> list[str]:
    """Return the names of the features that determine the class, or the decile of a regression target."""
    columns = np.vstack([sample.numbers.T, np.where(sample.codes == MISSING, np.nan, sample.codes).T])
    proxy_mask = find_separating_columns(columns, compute_strata(sample), groups)
    if proxy_mask.sum() > max(1, _MAX_PROXY_FRACTION * len(columns)):
        # The classes are well separated in most columns, so only a column that recodes them is reported.
        cardinalities = np.count_nonzero(find_first_occurrences(columns) == np.arange(len(sample)), axis=1)
        proxy_mask &= cardinalities <= len(sample.labels) + 1
    features = sample.schema.numeric + sample.schema.nominal
    return sorted(features[index].name for index in np.flatnonzero(proxy_mask))


def _find_subject_columns(sample: Table, row_count: int) -> tuple[list[str], list[str]]:
    """Return the names of the columns whose values, and of those whose prefixes, resemble subject IDs.

    A subject is a set of rows that tend to share one target. Metadata columns are tested too, since a model
    can recognize their subjects from the features. `row_count` is the size of the table that was sampled.
    """
    target = sample.target
    assert target is not None
    feature_names, feature_codes = compute_value_codes(sample)
    metadata = _get_metadata_texts(sample)
    prefixes = {
        name: extract_prefixes(texts) for name, texts in (metadata | _get_identifier_texts(sample)).items()
    }
    names = [*feature_names, *metadata, *prefixes]
    codes = np.vstack([feature_codes, *map(_encode_texts, [*metadata.values(), *prefixes.values()])])

    # Each row is paired with the first row that has the same value, unless both are in one group.
    groups = np.arange(len(sample)) if sample.groups is None else sample.groups
    partner_indices = find_first_occurrences(codes)
    paired_mask = (groups[partner_indices] != groups) & (codes != MISSING_CODE)
    agreements, standard_errors = _compute_agreements(target, partner_indices, paired_mask)
    cardinalities = np.count_nonzero(
        (partner_indices == np.arange(len(sample))) & (codes != MISSING_CODE), axis=1
    )
    numeric_index_by_name = {column.name: index for index, column in enumerate(sample.schema.numeric)}

    def is_subject_column(index: int) -> bool:
        agreement = agreements[index]
        cardinality = cardinalities[index]
        has_repeated_values = paired_mask[index].mean() * row_count >= len(sample) / 3
        has_many_values = (
            cardinality >= max(_MIN_SUBJECT_COUNT, 2 * len(sample.labels)) and has_repeated_values
        )
        if index >= len(feature_names):
            return bool(has_many_values)
        has_few_rows_per_value = cardinality >= max(_HIGH_CARDINALITY, len(sample) / _MAX_ROWS_PER_SUBJECT)
        is_subject_like = has_many_values and (has_few_rows_per_value or agreement >= _HIGH_AGREEMENT)
        is_deterministic = agreement >= _FULL_AGREEMENT and has_repeated_values
        if names[index] not in numeric_index_by_name:
            return bool(is_subject_like or is_deterministic)
        numbers = sample.numbers[:, numeric_index_by_name[names[index]]]
        is_integer_code = is_deterministic and not sample.is_regression and not np.nansum(numbers % 1)
        if is_integer_code:
            return True
        # In a measurement, unlike an ID, close values predict the target as well as equal values do.
        return bool(
            is_subject_like and agreement - _compute_successor_agreement(target, numbers) >= _MIN_AGREEMENT
        )

    candidate_indices = np.flatnonzero(
        agreements >= np.maximum(_MIN_AGREEMENT, _MIN_Z_SCORE * standard_errors)
    )
    order = np.argsort(-agreements[candidate_indices], kind="stable")
    candidate_indices = candidate_indices[order][:_MAX_CANDIDATE_COUNT]
    subject_indices = [index for index in candidate_indices.tolist() if is_subject_column(index)]
    subject_names = {names[index] for index in subject_indices if index < len(names) - len(prefixes)}
    prefix_names = {names[index] for index in subject_indices} - subject_names
    return sorted(subject_names), sorted(prefix_names)


def _get_metadata_texts(sample: Table) -> dict[str, pa.Array]:
    """Return the normalized text of each metadata column in `sample.schema`, by name."""
    if sample.metadata is None:
        return {}
    metadata_names = {column.name for column in sample.schema.columns if column.role == "meta"}
    columns = zip(sample.metadata.column_names, sample.metadata.columns, strict=True)
    return {
        name: normalize_texts(cast_to_string(combine_chunks(array)))
        for name, array in columns
        if name in metadata_names
    }


def _get_identifier_texts(sample: Table) -> dict[str, pa.Array]:
    """Return the text of the high-cardinality nominal features, since a frame's identifiers are features."""
    return {
        column.name: cast_to_string(to_string_array(levels).take(from_numpy(codes.clip(0), codes == MISSING)))
        for column, codes, levels in zip(sample.schema.nominal, sample.codes.T, sample.levels, strict=True)
        if 2 * len(levels) > len(sample)
    }


def _encode_texts(texts: pa.Array) -> Vector[np.int32]:
    """Return a code from 1 for each distinct string in `texts`, and `MISSING_CODE` for the empty string."""
    codes = to_numpy(texts.dictionary_encode().indices) + 1
    return np.where(np.diff(get_string_offsets(texts)) == 0, MISSING_CODE, codes)


def _compute_agreements(
    target: TargetVector, partner_indices: Matrix[np.integer], paired_mask: Matrix[np.bool_]
) -> tuple[Vector[np.float64], Vector[np.float64]]:
    """Compute, per column, the chance-corrected target agreement of paired rows, and its standard error.

    For classes, it is (Σ match rate of each class − 1) / (n_classes − 1). For a regression target, it is
    1 − mean squared rank difference / (2 × rank variance). `partner_indices` and `paired_mask` have the shape
    (n_columns, n_rows).
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        pair_counts = np.count_nonzero(paired_mask, axis=1)
        if target.dtype.kind == "f":
            ranks = np.searchsorted(np.sort(target), target).astype(np.float64)
            squared_differences = ((ranks[partner_indices] - ranks) ** 2 * paired_mask).sum(axis=1)
            return 1 - squared_differences / pair_counts / (2 * ranks.var()), pair_counts**-0.5
        # Classes have equal weight. Otherwise a constant column would score well if one class is rare.
        order = np.argsort(target, kind="stable")
        class_starts = np.flatnonzero(np.diff(target[order], prepend=-1))
        match_mask = paired_mask & (target[partner_indices] == target)
        match_counts = np.add.reduceat(match_mask[:, order], class_starts, axis=1, dtype=np.int32)
        class_pair_counts = np.add.reduceat(paired_mask[:, order], class_starts, axis=1, dtype=np.int32)
        class_counts = np.count_nonzero(class_pair_counts, axis=1)
        agreements = (np.nansum(match_counts / class_pair_counts, axis=1) - 1) / (class_counts - 1)
        reciprocal_sums = np.where(class_pair_counts > 0, 1 / class_pair_counts, 0).sum(axis=1)
        standard_errors = np.sqrt(reciprocal_sums / (class_counts - 1)) / class_counts
        return np.where(class_counts > 1, agreements, np.nan), standard_errors


def _compute_successor_agreement(target: TargetVector, numbers: Vector[np.float64]) -> float:
    """Compute the target agreement when each row is paired with a row of the next higher of `numbers`."""
    _, first_indices, value_ranks = np.unique(numbers, return_index=True, return_inverse=True)
    paired_mask = (value_ranks < len(first_indices) - 1) & ~np.isnan(numbers)
    partner_indices = np.roll(first_indices, -1)[value_ranks]
    agreements, _ = _compute_agreements(target, partner_indices[None], paired_mask[None])
    return float(agreements[0])


def _find_row_number_columns(sample: Table, row_count: int) -> list[str]:
    """Return the names of the features that resemble row numbers and are associated with the target.

    Row numbers remain features if they come from a frame, start at an offset or have gaps. `row_count` is
    the size of the table that was sampled.
    """
    if sample.group_kind == "duplicates" and sample.groups is not None:
        sample = sample.take(np.unique(sample.groups, return_index=True)[1])
    assert sample.target is not None
    numbers = sample.numbers
    value_ranges = np.ptp(numbers, axis=0)
    integer_mask = (numbers == np.rint(numbers)).all(axis=0)
    candidate_mask = (value_ranges < 3 * row_count) & (value_ranges >= len(sample) - 1) & integer_mask
    return sorted(
        sample.schema.numeric[index].name
        for index in np.flatnonzero(candidate_mask)[:_MAX_CANDIDATE_COUNT]
        if len(np.unique(numbers[:, index])) == len(sample) >= MIN_ROW_COUNT
        and _compute_successor_agreement(sample.target, numbers[:, index]) >= _MIN_AGREEMENT
    )
