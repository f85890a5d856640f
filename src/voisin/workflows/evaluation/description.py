"""The description of an evaluation's splits, for the titles of its outputs."""

from voisin.base.formatting import format_count
from voisin.io.paths import get_basename
from voisin.leakage.table_checks import LeakageFindings
from voisin.workflows.evaluation.predictions import HeldOutPredictions


def describe_splits(held_out: HeldOutPredictions) -> str:
    """Describe how the test rows were held out, in a phrase such as "5 stratified folds of 150 rows"."""
    training_table = held_out.training_table
    test_size = format_count(len(held_out.test_table), "row")
    fold_count = len(held_out.model_summaries)
    has_user_groups = training_table.groups is not None and training_table.group_kind == "user"
    if held_out.method == "folds":
        fold_kind = "folds by group" if has_user_groups else "stratified folds"
        return f"{fold_count:,} {fold_kind} of {test_size}{_describe_inferred_groups(held_out.findings)}"
    if held_out.method == "loo":
        unit = "group" if has_user_groups else "row"
        return f"leaving out each {unit} of {test_size}{_describe_inferred_groups(held_out.findings)}"
    if held_out.method == "time" and held_out.folds is not None:
        return f"{fold_count:,} rolling folds of the latest {test_size}"
    training_size = format_count(len(training_table), "row")
    if held_out.method == "time":
        return f"trained on {training_size}, tested on the latest {test_size}"
    source = get_basename(held_out.test_table.source or "the test table")
    return f"trained on {training_size}, tested on {test_size} of {source}"


def _describe_inferred_groups(findings: LeakageFindings) -> str:
    """Return the clause on the runs or duplicates that no split separates, or "" if there are none."""
    if findings.run_count:
        return f", with {format_count(findings.run_count, 'run')} of similar rows kept together"
    if findings.grouped_duplicate_count:
        return f", with {format_count(findings.grouped_duplicate_count, 'duplicate')} kept together"
    return ""
