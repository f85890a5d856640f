"""The text output of `voisin rank`."""

from voisin.base.formatting import format_count, format_percent
from voisin.base.json_values import JsonObject
from voisin.report.layout import align_columns, sanitize_text
from voisin.report.text.run_record import format_with_run_record


def format_ranking(ranking: JsonObject) -> str:
    """Format the ranked column subsets with their scores, and a description of the search."""
    rows = [["", "score", "rank", "columns"]]
    for position, subset in enumerate(ranking["subsets"], 1):
        names = ", ".join(map(sanitize_text, subset["columns"]))
        relative_score = format_percent(subset["rank"] / 100)
        rows.append([str(position), format_percent(subset["score"]), relative_score, names])
    subset_size = format_count(len(ranking["subsets"][0]["columns"]), "column")
    if ranking["search"] == "all":
        title = f"The best of {format_count(ranking['possible'], 'subset')} of {subset_size}:"
    else:
        title = f"The best subsets that a beam search found, of {subset_size}:"
    scored_rows = format_count(ranking["rows"], "row")
    if ranking["screened_on"]:
        scored_rows += f", after a screening on {ranking['screened_on']:,}"
    score_note = f"The score is the leave-one-out balanced accuracy of 5-NN on {scored_rows}."
    text = "\n".join([title, "", *align_columns(rows, left_aligned=(3,)), "", score_note, ranking["note"]])
    return format_with_run_record(
        text, ranking["cautions"], {"Settings": ranking["settings"]}, ranking["notices"]
    )
