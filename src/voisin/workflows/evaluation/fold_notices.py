"""Notices about the folds of an evaluation, aggregated over all folds."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.json_values import JsonObject
from voisin.base.notices import notify
from voisin.jit.arrays import Vector
from voisin.tables.table import Table

FOLD_NOTICE = "fold_notice"
"""The code of a notice that wraps a notice issued by one or more folds."""

_MAX_NOTICES = 20


def report_fold_notices(notices_by_fold: Sequence[Sequence[Diagnostic]]) -> None:
    """Issue each distinct notice once, with the numbers of the folds that issued it."""
    folds_by_notice: dict[Diagnostic, list[int]] = {}
    for fold_number, notices in enumerate(notices_by_fold, 1):
        for notice in dict.fromkeys(notices):
            folds_by_notice.setdefault(notice, []).append(fold_number)
    for notice, fold_numbers in list(folds_by_notice.items())[:_MAX_NOTICES]:
        is_in_every_fold = len(fold_numbers) == len(notices_by_fold)
        notify(
            FOLD_NOTICE,
            "Every fold: {notice}" if is_in_every_fold else "Fold {folds:join:100}: {notice}",
            folds=fold_numbers,
            notice=notice,
        )
    if len(folds_by_notice) > _MAX_NOTICES:
        notify(
            "fold_notices_omitted",
            "The folds issued {notice_count:count:more notice}.",
            notice_count=len(folds_by_notice) - _MAX_NOTICES,
        )


def report_absent_classes(table: Table, folds: Vector[np.int32], fold_count: int) -> None:
    """Report the classes that are absent from some test folds, and the classes that are in only one."""
    if not table.labels:
        return
    presence_mask = np.zeros((len(table.labels), fold_count), bool)
    presence_mask[table.target, folds] = True
    fold_counts = list(zip(table.labels, presence_mask.sum(axis=1), strict=True))
    absent_labels = [label for label, count in fold_counts if 0 < count < fold_count]
    if absent_labels:
        notify(
            "class_absent_from_folds",
            "Some folds have no row of {labels:list}. The balanced accuracy of such a fold uses the class's "
            "recall over all folds.",
            labels=absent_labels,
        )
    single_fold_labels = [label for label, count in fold_counts if count == 1]
    if single_fold_labels:
        notify(
            "class_in_single_fold",
            "All rows of {labels:list} are in one fold, so that fold's model is trained without the class.",
            labels=single_fold_labels,
        )


def count_selected_columns(summaries: Sequence[JsonObject]) -> dict[str, int]:
    """Count, for each column, the models in which `keep` selected it. The counts are in descending order."""
    counts = Counter[str]()
    for summary in summaries:
        counts.update(summary.get("tuning", {}).get("kept", ()))
    return dict(counts.most_common())


def report_selected_columns(summaries: Sequence[JsonObject]) -> None:
    """Report how many folds selected each column, if the models use feature selection."""
    counts = count_selected_columns(summaries)
    if not counts:
        return
    notify(
        "columns_selected_by_folds",
        "The {fold_count} folds selected {column_count:count:distinct column}, {common_count:,} of them in "
        "every fold. Folds per column: {column_details:join:12}.",
        fold_count=len(summaries),
        column_count=len(counts),
        common_count=list(counts.values()).count(len(summaries)),
        column_details=[
            Diagnostic(
                "column_fold_count", "{column_name:quoted} {fold_count}", column_name=name, fold_count=count
            )
            for name, count in counts.items()
        ],
    )
