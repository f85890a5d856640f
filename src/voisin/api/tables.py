"""The `read_table` and `inspect` functions, which read files as the commands do."""

from typing import Any

from voisin.api.docstrings import fill_docstring
from voisin.base.json_values import JsonObject
from voisin.io.paths import FilePath, FilePaths, expand_user, to_path_strings
from voisin.io.reading.sample import open_sample
from voisin.io.reading.summary import summarize_file
from voisin.io.reading.training import read_training_table
from voisin.persistence.model_file import load_model
from voisin.persistence.signature import is_model_file
from voisin.tables.options import ReadOptions
from voisin.tables.schema import Schema
from voisin.tables.table import Table
from voisin.workflows.model_summary import summarize_model


@fill_docstring
def read_table(path: FilePaths, *, schema: Schema | None = None, **options: Any) -> Table:
    """Read a delimited, JSON Lines, Orange, ARFF, KEEL, LIBSVM, Excel or Parquet file, compressed or not.

    Every inference, such as the target column or a decimal comma, is reported as a `Notice`.

    Parameters
    ----------
    path : str, path-like or list of these
        A file, a directory or a glob pattern, or "-" for standard input. Several files form one table.
    schema : Schema, default=None
        The schema of a training table. The file is then read as a sample for it: columns are matched by name,
        no type is inferred, and the target may be absent.
    $read_options

    Returns
    -------
    Table
        `X` holds the features, `y` the targets, `weights` any row weights, and `schema` the type and role of
        each column.

    See Also
    --------
    inspect : Summarize how a file is read.

    Examples
    --------
    >>> from voisin import read_table
    >>> table = read_table("penguins.tab")
    >>> table, table.y[0]
    (<Table: 332 rows, 6 features>, 'Adelie')
    >>> read_table("new-penguins.tsv", schema=table.schema).X.shape
    (12, 6)
    """
    paths = [expand_user(name) for name in to_path_strings(path)]
    if schema is None:
        return read_training_table(paths, ReadOptions(**options))
    with open_sample(paths, ReadOptions(**options)) as sample:
        return sample.read_table(schema)


@fill_docstring
def inspect(path: FilePath, **options: Any) -> JsonObject:
    """Summarize how a table is read, or what a model file contains.

    Parameters
    ----------
    path : str or path-like
        A table or a model file.
    $read_options

    Returns
    -------
    dict
        The JSON output of `voisin inspect`.

    See Also
    --------
    read_table : Read a table.
    load : Load a model.

    Examples
    --------
    >>> from voisin import inspect
    >>> inspect("penguins.tab")["columns"][0]["kind"]
    'nominal'
    """
    path = expand_user(path)
    if is_model_file(path):
        predictor = load_model(path)
        return summarize_model(predictor.local_model, predictor.decision)
    return summarize_file(path, ReadOptions(**options))
