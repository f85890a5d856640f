"""Reading of a training file together with its test file."""

import pyarrow as pa

from voisin.base.notices import notify
from voisin.io.paths import FilePaths
from voisin.io.reading.sample import open_sample
from voisin.io.reading.training import read_training_table, read_training_with_raw_rows
from voisin.tables.names import ColumnNames
from voisin.tables.options import ReadOptions
from voisin.tables.table import Table
from voisin.tables.text import extract_prefixes, normalize_texts


def read_train_test(
    training_source: FilePaths,
    test_source: FilePaths | None,
    options: ReadOptions,
    *,
    include_raw_rows: bool = False,
) -> tuple[Table, Table | None, pa.Table | None]:
    """Read a training table and an optional test table.

    Returns
    -------
    training_table : Table
    test_table : Table or None
        None if `test_source` is None.
    raw_rows : pyarrow.Table or None
        With `include_raw_rows`, the unparsed rows of the test table, or else of the training table.
    """
    if test_source is None:
        if not include_raw_rows:
            return read_training_table(training_source, options), None, None
        training_file = read_training_with_raw_rows(training_source, options)
        return training_file.table, None, training_file.raw_rows
    with open_sample(test_source, options) as sample:
        training_table = read_training_table(training_source, options, sample=sample)
        test_table, raw_rows = sample.read_test_set(training_table.schema, training_table.labels)
    if shared_groups := _get_group_names(training_table, options) & _get_group_names(test_table, options):
        notify(
            "groups_shared_with_test",
            "The training and test files share {group_count:count:group}, so scores on new groups may be "
            "worse.",
            group_count=len(shared_groups),
        )
    return training_table, test_table, raw_rows if include_raw_rows else None


def _get_group_names(table: Table, options: ReadOptions) -> set[str]:
    """Return the distinct non-empty values or prefixes of the group column, if it is in `table.metadata`."""
    if table.metadata is None or options.group_column is None:
        return set()
    column_index = ColumnNames(table.metadata.column_names).find_index(options.group_column)
    if column_index is None:
        return set()
    group_names = normalize_texts(table.metadata[column_index].unique())
    if options.group_prefix is not None:
        group_names = extract_prefixes(group_names)
    return set(group_names.to_pylist()) - {""}
