"""`voisin inspect`: summarize a table or a saved model."""

import json
from typing import Annotated

from typer import Argument

from voisin.cli.message_style import COMMAND_STYLE
from voisin.cli.options.common import Group, GroupPrefix, Json
from voisin.cli.options.tables import ColumnOptions, FormatOptions, build_read_options


def inspect(
    file: Annotated[str, Argument(metavar="FILE", help="A table or a model; - is standard input.")],
    column_options: ColumnOptions,
    format_options: FormatOptions,
    group: Group = None,
    group_prefix: GroupPrefix = None,
    as_json: Json = False,
) -> None:
    """Show how a table is parsed, with everything that was inferred, or summarise a saved model.

    Example: voisin inspect penguins.tab
    """
    from voisin.persistence.signature import is_model_file

    if file != "-" and is_model_file(file):
        from voisin.persistence.model_file import load_model
        from voisin.report.text.model import describe_file_contents, format_model_summary
        from voisin.workflows.model_summary import summarize_model

        predictor = load_model(file)
        summary = summarize_model(predictor.local_model, predictor.decision)
        if as_json:
            print(json.dumps(summary, indent=2, default=str))
        else:
            print(format_model_summary(summary, describe_file_contents(predictor.local_model)))
        return
    from voisin.io.reading.summary import summarize_file
    from voisin.report.text.table import format_table_summary

    read_options = build_read_options(format_options, column_options, group=group, group_prefix=group_prefix)
    # JSON is read by a program, so the user sees the notices only if they also go to stderr.
    summary = summarize_file(file, read_options, COMMAND_STYLE, propagate_notices=as_json)
    print(json.dumps(summary, indent=2, allow_nan=False) if as_json else format_table_summary(summary))
