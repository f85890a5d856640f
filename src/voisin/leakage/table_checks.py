"""The entry point that runs all leakage checks on a table before a model is scored on it."""

from dataclasses import dataclass, replace

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.notices import notify
from voisin.base.validation import check_choice
from voisin.encoding.hash_table import find_first_occurrences
from voisin.jit.arrays import Vector
from voisin.jit.workers import precompile
from voisin.leakage import separability
from voisin.leakage.duplicates import assign_duplicate_sets
from voisin.leakage.hashing import compute_value_codes, renumber_occurrences
from voisin.leakage.modes import DUPLICATE_MODES
from voisin.leakage.runs import MAX_ADJACENT_OFFSET, Runs, find_runs
from voisin.leakage.target_leaks import Leak, find_leaks
from voisin.leakage.unique_rows import UniqueRows, find_connected_components
from voisin.tables.table import Table

_MIN_GROUP_COUNT = 10
_MIN_REPORTED_FRACTION = 0.05


@dataclass(frozen=True)
class LeakageFindings:
    """The results of the leakage checks on one table."""

    duplicate_count: int
    """The number of rows that duplicate an earlier row."""
    grouped_duplicate_count: int
    """The number of rows that stay with an earlier row in every split."""
    leakage_warnings: tuple[Diagnostic, ...]
    """Possible causes of optimistic scores, which only the user can confirm."""
    leaks: tuple[Leak, ...] = ()
    run_count: int = 0
    """The number of runs of similar consecutive rows that stay together in every split."""

    def to_dict(self) -> dict[str, int]:
        """Return the counts under their JSON keys."""
        return {
            "copies": self.grouped_duplicate_count,
            "repeats": self.duplicate_count,
            "runs": self.run_count,
        }


def check_leakage(
    table: Table, duplicate_mode: str, jobs: int, *, detect_runs: bool = True
) -> tuple[Table, LeakageFindings]:
    """Return `table` with its duplicates and runs as groups, and the findings.

    `table` must have only usable rows. `duplicate_mode` is the value of `copies`. Runs are detected only if
    `detect_runs` is set and the table has no user-defined groups.
    """
    # This kernel is never interpreted, so interpreting the earlier ones would only add time.
    precompile(separability)
    check_choice("copies", duplicate_mode, DUPLICATE_MODES)
    if not table.schema.features:
        return table, LeakageFindings(duplicate_count=0, grouped_duplicate_count=0, leakage_warnings=())
    unique_rows = UniqueRows.from_table(table, compute_value_codes(table, jobs)[1], jobs)
    return check_unique_rows(table, unique_rows, duplicate_mode, jobs, detect_runs=detect_runs)


def check_unique_rows(
    table: Table, unique_rows: UniqueRows, duplicate_mode: str, jobs: int, *, detect_runs: bool = True
) -> tuple[Table, LeakageFindings]:
    """Run the checks of `check_leakage` on a `table` that has features, given its `unique_rows`."""
    row_count = len(table)
    set_codes = assign_duplicate_sets(
        table, unique_rows, jobs, group_all_duplicates=duplicate_mode == "together"
    )
    duplicate_count = row_count - len(unique_rows.counts)
    copy_count = row_count - 1 - int(set_codes.max())
    grouped_table = _group_duplicates(table, set_codes) if copy_count else table
    runs = _find_table_runs(grouped_table, jobs) if detect_runs else None
    # Duplicates are grouped for this check in every mode. Otherwise each column would resemble a subject ID.
    leaks = find_leaks(grouped_table, grouped_table.groups if runs is None else runs.codes)

    leakage_warnings = []
    if copy_count:
        warning = _create_split_duplicates_warning(table, grouped_table, copy_count, duplicate_mode)
        if warning is None:
            notify(
                "duplicates_grouped",
                "{duplicate_count:,} of {row_count:count:row} "
                "{duplicate_count:plural:is a duplicate/are duplicates} of another row. Duplicates stay on "
                "one side of every split, unless you set `copies='apart'`. A model counts each duplicate as "
                "a separate row, so it may perform better without them.",
                duplicate_count=copy_count,
                row_count=row_count,
            )
        else:
            leakage_warnings.append(warning)
            grouped_table = table
            copy_count = 0
    elif duplicate_count >= _MIN_REPORTED_FRACTION * row_count and duplicate_mode == "auto":
        notify(
            "chance_duplicates",
            "{duplicate_count:,} of {row_count:count:row} {duplicate_count:plural:is/are} equal to another "
            "row, which is consistent with chance in such a table, so they are split like other rows. If "
            "they are true duplicates, set `copies='together'`.",
            duplicate_count=duplicate_count,
            row_count=row_count,
        )

    run_count = 0
    if runs is not None:
        leaks = _add_runs_warning(leaks, _create_runs_warning(runs, table, duplicate_mode))
        if duplicate_mode != "apart":
            grouped_table = replace(table, groups=runs.codes, group_kind="runs")
            run_count = int(runs.codes.max()) + 1
    leakage_warnings += [leak.message for leak in leaks]
    findings = LeakageFindings(duplicate_count, copy_count, tuple(leakage_warnings), tuple(leaks), run_count)
    return replace(grouped_table, is_leakage_checked=True), findings


def group_runs(table: Table, jobs: int) -> Table:
    """Return `table` with its runs, if any, as groups. It must have been checked with `detect_runs=False`."""
    runs = _find_table_runs(table, jobs)
    return table if runs is None else replace(table, groups=runs.codes, group_kind="runs")


def _find_table_runs(table: Table, jobs: int) -> Runs | None:
    """Find runs among the first rows of the duplicate sets. Each duplicate joins its original's run."""
    if table.groups is None:
        return find_runs(table, np.arange(len(table)), jobs)
    if table.group_kind != "duplicates":
        return None
    first_indices, set_codes = renumber_occurrences(find_first_occurrences(table.groups))
    runs = find_runs(table, first_indices, jobs)
    return None if runs is None else replace(runs, codes=runs.codes[set_codes])


def _create_split_duplicates_warning(
    table: Table, grouped_table: Table, duplicate_count: int, duplicate_mode: str
) -> Diagnostic | None:
    """Create the warning that duplicates will not be kept together. Return None if they will be."""
    if duplicate_mode == "apart":
        return Diagnostic(
            "duplicates_split",
            "{duplicate_count:,} of {row_count:count:row} "
            "{duplicate_count:plural:is a duplicate/are duplicates} of another row, and `copies='apart'` "
            "lets a model be tested on rows that it was trained on. If new rows will not duplicate these, "
            "the scores are optimistic.",
            duplicate_count=duplicate_count,
            row_count=len(table),
        )
    if duplicate_mode == "auto" and _has_collapsed_groups(table, grouped_table):
        return Diagnostic(
            "duplicates_across_groups",
            "{duplicate_count:,} of {row_count:count:row} "
            "{duplicate_count:plural:is a duplicate/are duplicates} of another row, in some cases of a row "
            "in another group, so a model may be tested on rows that it was trained on. Remove the "
            "duplicates, or set `copies='together'` to merge those groups.",
            duplicate_count=duplicate_count,
            row_count=len(table),
        )
    return None


def _create_runs_warning(runs: Runs, table: Table, duplicate_mode: str) -> Diagnostic:
    """Create the warning that `table` has `runs`, which says how `duplicate_mode` treats them."""
    run_count = int(runs.codes.max()) + 1
    if duplicate_mode == "apart":
        consequence = Diagnostic(
            "runs_split",
            "`copies='apart'` splits such runs, so the scores are optimistic for new subjects or times.",
        )
    else:
        consequence = Diagnostic(
            "runs_grouped",
            "Therefore {run_count:count:run} of consecutive rows each stay on one side of every split; "
            "`copies='apart'` disables this.",
            run_count=run_count,
        )
    parameters = Diagnostic(
        "subject_parameters", "`groups`" if table.source is None else "`groups` or `group_prefix`"
    )
    return Diagnostic(
        "similar_adjacent_rows",
        "Adjacent rows are near-duplicates, like replicates or readings over time: for "
        "{adjacent_fraction:percent} of the rows, the nearest neighbour is within {max_offset} rows. "
        "{consequence} For an exact split, identify the subject with {parameters}, or evaluate with `time`.",
        adjacent_fraction=runs.adjacent_fraction,
        max_offset=MAX_ADJACENT_OFFSET,
        run_count=run_count,
        consequence=consequence,
        parameters=parameters,
    )


def _add_runs_warning(leaks: list[Leak], warning: Diagnostic) -> list[Leak]:
    """Return `leaks` with the `warning` about runs.

    It is appended to the warning about a subject column if there is one, since both describe the same leak.
    """
    for index, leak in enumerate(leaks):
        if leak.kind == "subject":
            combined_warning = Diagnostic(
                leak.message.code,
                "{subject_warning} {runs_warning}",
                subject_warning=leak.message,
                runs_warning=warning,
                column_names=leak.column_names,
            )
            return [*leaks[:index], leak._replace(message=combined_warning), *leaks[index + 1 :]]
    return [Leak("runs", [], warning), *leaks]


def _group_duplicates(table: Table, set_codes: Vector[np.int32]) -> Table:
    """Return `table` with each duplicate set in one group. Existing groups that share a set are merged."""
    if table.groups is None:
        return replace(table, groups=set_codes, group_kind="duplicates")
    first_indices = np.unique(set_codes, return_index=True)[1]
    original_groups = table.groups[first_indices[set_codes]]
    components = find_connected_components(table.groups, original_groups, int(table.groups.max()) + 1)
    return replace(table, groups=renumber_occurrences(components)[1][table.groups])


def _has_collapsed_groups(table: Table, merged_table: Table) -> bool:
    """Return whether duplicates merge so many user-defined groups that the requested folds may not exist."""
    if table.groups is None or merged_table.groups is None:
        return False
    original_sizes = np.bincount(table.groups)
    merged_sizes = np.bincount(merged_table.groups)
    min_group_count = min(int(np.count_nonzero(original_sizes)), _MIN_GROUP_COUNT)
    has_too_few_groups = np.count_nonzero(merged_sizes) < min_group_count
    has_oversized_group = merged_sizes.max() > max(2 * original_sizes.max(), len(table) // 2)
    return bool(has_too_few_groups or has_oversized_group)
