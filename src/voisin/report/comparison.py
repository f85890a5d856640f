"""The text output of `voisin compare`: a table of scores, and the conclusions from it."""

from voisin.base.formatting import MISSING_PLACEHOLDER, format_list, format_number
from voisin.base.json_values import JsonObject
from voisin.report.layout import align_columns, sanitize_text
from voisin.report.metrics import METRIC_FORMATS

_TABLE_METRICS = ("coverage", "accuracy", "balanced_accuracy", "auc", "log_loss", "rmse", "mae", "r2")
_SHORT_METRIC_NAMES = {"balanced_accuracy": "balanced"}


def format_comparison_lines(comparison: JsonObject) -> list[str]:
    """Format the title, the score table and the conclusions of `comparison`."""
    description = sanitize_text(comparison["description"], 200)
    title = f"Predicting {sanitize_text(comparison['target'])}: {description}"
    return [title, "", *align_columns(_build_score_table(comparison)), "", *_build_conclusions(comparison)]


def _build_score_table(comparison: JsonObject) -> list[list[str]]:
    """Build a header, one row per algorithm and one for the baseline. The primary metric comes first."""
    algorithms = comparison["algorithms"]
    primary_metric = comparison["measure"]
    metrics = [
        metric
        for metric in dict.fromkeys((primary_metric, *_TABLE_METRICS))
        if any(metric in algorithm for algorithm in algorithms)
    ]

    def format_scores(scores: JsonObject) -> list[str]:
        return [METRIC_FORMATS[metric].format_value(scores.get(metric)) for metric in metrics]

    headings = [_SHORT_METRIC_NAMES.get(metric, METRIC_FORMATS[metric].name) for metric in metrics]
    rows = [["", *headings, "seconds", "to the best"]]
    for algorithm in algorithms:
        is_best = algorithm["name"] == comparison["best"]
        difference = "" if is_best else _format_difference(algorithm, primary_metric)
        seconds = format_number(algorithm["seconds"], decimals=2)
        rows.append([algorithm["name"], *format_scores(algorithm), seconds, difference])
    rows.append(["baseline", *format_scores(comparison["baseline"]), "", ""])
    return rows


def _build_conclusions(comparison: JsonObject) -> list[str]:
    """Return sentences that name the best algorithm, and say which others are significantly worse."""
    best_name = comparison["best"]
    metric_name = METRIC_FORMATS[comparison["measure"]].name
    algorithms = comparison["algorithms"]
    unscored_names = [algorithm["name"] for algorithm in algorithms if algorithm["difference"] is None]
    others = [algorithm for algorithm in algorithms if algorithm["name"] not in (best_name, *unscored_names)]
    tied_names = [algorithm["name"] for algorithm in others if algorithm["as_good"]]
    worse_names = [algorithm["name"] for algorithm in others if not algorithm["as_good"]]
    test_data = "the folds" if comparison["method"] == "folds" else "the test rows"
    sentences = [f"{best_name} has the best {metric_name}."]
    if tied_names:
        sentences.append(f"On {test_data}, it is not significantly better than {_join_names(tied_names)}.")
    if worse_names:
        sentences.append(f"It is significantly better than {_join_names(worse_names)}.")
    if unscored_names:
        sentences.append(f"No row received a prediction from {_join_names(unscored_names)}.")
    if others:
        sentences.append(f"The last column is the paired difference in {metric_name}, with its 95% margin.")
    return sentences


def _join_names(names: list[str]) -> str:
    return format_list(names, 20, str)


def _format_difference(algorithm: JsonObject, metric: str) -> str:
    """Format the signed difference in `metric` between `algorithm` and the best, with its margin of error."""
    if algorithm["difference"] is None:
        return MISSING_PLACEHOLDER
    factor = 1
    decimals = None
    if "accuracy" in metric:
        factor = 100
        decimals = 1
    elif metric == "auc":
        decimals = 3
    difference_text = format_number(factor * algorithm["difference"], decimals=decimals)
    sign = "" if difference_text.startswith("-") else "+"
    margin = None if algorithm["margin"] is None else factor * algorithm["margin"]
    return f"{sign}{difference_text} ± {format_number(margin, decimals=decimals)}"
