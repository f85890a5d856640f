"""The `rank` workflow: search for the feature subsets with the highest leave-one-out score."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, combinations
from typing import NamedTuple

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.json_values import JsonObject
from voisin.base.progress import track_progress
from voisin.base.threads import Executor
from voisin.base.validation import check_integer
from voisin.knn.model import count_min_remaining_rows
from voisin.leakage.table_checks import LeakageFindings, check_leakage
from voisin.tables.sampling import compute_strata, draw_stratified_sample
from voisin.tables.table import Table
from voisin.workflows.context import Runtime, WorkflowInput
from voisin.workflows.run_record import RunRecord, record_run
from voisin.workflows.subset_scoring import RANKING_K, ScoredSubset, Subset, score_subsets

_SELECTION_BIAS_NOTE = (
    "These scores were used to select the subsets, so they do not estimate performance on new rows. "
    "A study does."
)
_DEFAULT_SUBSET_COUNT = 10
DEFAULT_SUBSET_SIZE = 3
MAX_EXHAUSTIVE_SUBSETS = 20_000
MAX_SCORED_SUBSETS = 200_000

# The number of subsets that a beam search aims to score after its first step. It determines the beam width.
_BEAM_EVALUATION_BUDGET = 8000
_BEAM_POOL_SIZE = 400
_MIN_BEAM_WIDTH = 3
# The budget of the screening pass, in subsets times sampled rows.
_SCREENING_ROW_BUDGET = 3_000_000
# The minimum row count of the screening sample.
_MIN_SCREENING_ROWS = 1000
# The minimum number of subsets that are scored again on all rows after screening.
_MIN_RESCORED_SUBSETS = 50


class RankedSubset(NamedTuple):
    """A feature subset and its score. The field names are JSON keys."""

    columns: tuple[str, ...]
    numbers: tuple[int, ...]
    """The 1-based positions of `columns` among the features."""
    score: float
    rank: float
    """The score as a percentage of the best score."""


class Ranking(NamedTuple):
    """The best subsets in descending order of score, and the search. The field names are JSON keys."""

    subsets: list[RankedSubset]
    search: str
    """The search strategy: "all", "beam" or "named"."""
    possible: int
    """The number of candidate subsets."""
    screened_on: int | None = None
    """The row count of the screening sample, or None if every subset was scored on all rows."""


@dataclass(frozen=True, eq=False)
class TableRanking:
    """The result of the `rank` workflow."""

    ranking: Ranking
    row_count: int
    findings: LeakageFindings
    record: RunRecord

    @property
    def leakage_warnings(self) -> Sequence[Diagnostic]:
        return self.findings.leakage_warnings

    @property
    def json_values(self) -> JsonObject:
        """The JSON values of `voisin rank --json`."""
        result = self.findings.to_dict() | {"rows": self.row_count} | self.ranking._asdict()
        result["subsets"] = [subset._asdict() for subset in self.ranking.subsets]
        result["note"] = _SELECTION_BIAS_NOTE
        return self.record.to_dict(self.leakage_warnings, result)


def rank_table(
    data: WorkflowInput,
    runtime: Runtime,
    *,
    size: int | None,
    subset_count: int | None,
    copies: str,
    seed: int,
) -> TableRanking:
    """Find the `subset_count` best subsets of `size` columns."""
    check_integer("size", size, 1, optional=True)
    check_integer("subsets", subset_count, 1, optional=True)
    with record_run(data, {"size": size, "copies": copies, "seed": seed}, runtime.style) as record:
        table, findings = check_leakage(data.table.select_usable_rows().to_dense(), copies, runtime.jobs)
        ranking = rank_subsets(table, size, subset_count or _DEFAULT_SUBSET_COUNT, seed, runtime.executor)
    return TableRanking(ranking, len(table), findings, record)


def rank_subsets(table: Table, size: int | None, subset_count: int, seed: int, executor: Executor) -> Ranking:
    """Find the `subset_count` best subsets of `size` features. `table` must contain only usable rows.

    The search is exhaustive up to `MAX_EXHAUSTIVE_SUBSETS` candidates, and a beam search beyond that. For a
    large table it runs on a stratified sample, and the best subsets are then scored again on all rows.
    """
    check_classification_table(table)
    feature_count = len(table.schema.features)
    size = min(size or DEFAULT_SUBSET_SIZE, feature_count)
    candidate_count = math.comb(feature_count, size)
    if candidate_count > 1:
        _check_row_count(table)
    beam_search = None
    evaluation_count = candidate_count
    if candidate_count > MAX_EXHAUSTIVE_SUBSETS:
        beam_search = _BeamSearch.from_sizes(feature_count, size)
        evaluation_count = beam_search.evaluation_count

    rescored_count = max(_MIN_RESCORED_SUBSETS, 2 * subset_count)
    sample_size = max(_MIN_SCREENING_ROWS, _SCREENING_ROW_BUDGET // evaluation_count)
    is_screened = evaluation_count > rescored_count and len(table) > 2 * sample_size
    sample = table
    if is_screened:
        strata = compute_strata(table)
        sample = table.take(draw_stratified_sample(strata, sample_size, seed, min_per_stratum=4 * RANKING_K))
    if sample.groups is not None and count_min_remaining_rows(len(sample), sample.groups) <= RANKING_K:
        sample = table
        is_screened = False

    progress_total = evaluation_count * len(sample)
    if is_screened:
        progress_total += rescored_count * len(table)
    with track_progress("Ranking columns", progress_total) as advance:
        score_on_sample = partial(score_subsets, sample, executor=executor, advance=advance)
        if beam_search is None:
            scored_subsets = score_on_sample(list(combinations(range(feature_count), size)))
        else:
            scored_subsets = beam_search.run(score_on_sample)
        if is_screened:
            best_subsets = [subset for subset, _ in scored_subsets[:rescored_count]]
            scored_subsets = score_subsets(table, best_subsets, executor, advance)
    return Ranking(
        subsets=_create_ranked_subsets(table, scored_subsets[:subset_count]),
        search="all" if beam_search is None else "beam",
        possible=candidate_count,
        screened_on=len(sample) if is_screened else None,
    )


def rank_named_subsets(table: Table, subsets: Sequence[Subset], executor: Executor) -> Ranking:
    """Rank the user's `subsets` on all rows of `table`, without a search."""
    check_classification_table(table)
    with track_progress("Ranking columns", len(subsets) * len(table)) as advance:
        scored_subsets = score_subsets(table, subsets, executor, advance)
    return Ranking(_create_ranked_subsets(table, scored_subsets), "named", len(subsets))


def check_classification_table(table: Table) -> None:
    """Raise `InputError` unless `table` has a class target, a feature and at least two classes."""
    assert table.target is not None
    if table.is_regression:
        raise InputError(
            "class_target_required",
            "The target is numeric, but ranking columns requires classes. If its values are class labels, "
            "declare it with `nominal`.",
            file=table.source,
        )
    if not table.schema.features:
        raise InputError(
            "no_features", "The table has no feature column to compute distances from.", file=table.source
        )
    if table.target.min() == table.target.max():
        raise InputError(
            "single_class",
            "All rows have the same class, but ranking columns requires at least two classes.",
            file=table.source,
        )


def _check_row_count(table: Table) -> None:
    """Raise `InputError` if leave-one-out can leave `RANKING_K` rows or fewer, which are all neighbors."""
    remaining_count = count_min_remaining_rows(len(table), table.groups)
    if remaining_count > RANKING_K:
        return
    if table.groups is None:
        held_out_unit = "one row"
    elif table.group_kind == "duplicates":
        held_out_unit = "a row and its duplicates"
    else:
        held_out_unit = "the largest group"
    raise InputError(
        "too_few_rows_to_rank",
        "Cannot rank columns with only {row_count:count:row}: holding out {held_out_unit} leaves "
        "{remaining_count}, so the {k} nearest neighbours are the same for every subset. Add rows or, in a "
        "study, name the columns with `features`.",
        row_count=len(table),
        held_out_unit=held_out_unit,
        remaining_count=remaining_count,
        k=RANKING_K,
        file=table.source,
    )


class _BeamSearch(NamedTuple):
    """A forward beam search, which extends the `beam_width` best subsets by one feature per step."""

    feature_count: int
    initial_size: int
    """The subset size of the first step, which is exhaustive: 2 if there are few enough pairs, else 1."""
    final_size: int
    pool_size: int
    """The number of features that can extend a subset. They come from the first step's best subsets."""
    beam_width: int

    @classmethod
    def from_sizes(cls, feature_count: int, size: int) -> "_BeamSearch":
        """Configure a search for `size` of `feature_count` features, within `MAX_SCORED_SUBSETS`."""
        initial_size = 2 if math.comb(feature_count, 2) <= MAX_EXHAUSTIVE_SUBSETS else 1
        pool_size = min(feature_count, max(_BEAM_POOL_SIZE, 2 * size))
        step_count = max(1, size - initial_size)
        beam_width = max(_MIN_BEAM_WIDTH, _BEAM_EVALUATION_BUDGET // (pool_size * step_count))
        search = cls(feature_count, initial_size, size, pool_size, beam_width)
        if search.evaluation_count > MAX_SCORED_SUBSETS:
            raise InputError(
                "too_many_subsets",
                "Selecting {size:,} of {feature_count:,} columns requires scoring {subset_count:,} subsets, "
                "but the limit is {max_subset_count:,}. Lower `size`, or exclude columns with `ignore`.",
                size=size,
                feature_count=feature_count,
                subset_count=search.evaluation_count,
                max_subset_count=MAX_SCORED_SUBSETS,
            )
        return search

    @property
    def evaluation_count(self) -> int:
        """An upper bound on the number of subsets that the search scores."""
        extension_count = sum(
            self.beam_width * (self.pool_size - size) for size in range(self.initial_size, self.final_size)
        )
        return math.comb(self.feature_count, self.initial_size) + extension_count

    def run(self, score_candidates: Callable[[list[Subset]], list[ScoredSubset]]) -> list[ScoredSubset]:
        """Return the scored subsets of the last step. `score_candidates` must sort by descending score."""
        scored_subsets = score_candidates(list(combinations(range(self.feature_count), self.initial_size)))
        ranked_features = dict.fromkeys(chain.from_iterable(subset for subset, _ in scored_subsets))
        feature_pool = list(ranked_features)[: self.pool_size]
        for _ in range(self.initial_size, self.final_size):
            beam = [subset for subset, _ in scored_subsets[: self.beam_width]]
            candidates = {
                tuple(sorted((*subset, feature_index)))
                for subset in beam
                for feature_index in feature_pool
                if feature_index not in subset
            }
            scored_subsets = score_candidates(sorted(candidates))
        return scored_subsets


def _create_ranked_subsets(table: Table, scored_subsets: list[ScoredSubset]) -> list[RankedSubset]:
    """Add column names and relative scores to `scored_subsets`, which must start with the best subset."""
    features = table.schema.features
    _, best_score = scored_subsets[0]
    return [
        RankedSubset(
            columns=tuple(features[index].name for index in subset),
            numbers=tuple(index + 1 for index in subset),
            score=score,
            rank=100 * (score / best_score) if best_score else 100.0,
        )
        for subset, score in scored_subsets
    ]
