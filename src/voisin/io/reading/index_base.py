"""Alignment of a LIBSVM sample's feature indices, which are 0-based or 1-based, with a model's columns."""

from voisin.base.errors import InputError
from voisin.io.formats.text.libsvm import LABEL_COLUMN
from voisin.tables.raw_table import RawTable
from voisin.tables.schema import Schema


def compute_index_offset(raw_table: RawTable, schema: Schema) -> int:
    """Return the difference between a feature's index in `raw_table` and its numeric name in `schema`.

    Raises
    ------
    InputError
        If neither the sample's indices nor the training file determine the index base.
    """
    feature_numbers = [
        int(column.name) for column in schema.columns if column.role != "class" and column.name.isdecimal()
    ]
    if raw_table.index_range is None or not feature_numbers:
        return 0
    min_index, max_index = raw_table.index_range
    first_number = min(feature_numbers)
    feature_count = len(feature_numbers)
    if schema.columns[0].name == LABEL_COLUMN:
        # The model was trained on LIBSVM rows. Their index base applies, unless the sample contradicts it.
        if first_number == 0:
            return 1 if (min_index, max_index) == (1, feature_count) else 0
        if min_index > 0:
            return 0
    if min_index == 0 and max_index < feature_count:
        return -first_number
    if min_index > 0 and max_index == feature_count:
        return 1 - first_number
    if max_index >= feature_count:
        raise InputError(
            "feature_index_out_of_range",
            "The feature indices range from {min_index:,} to {max_index:,}, but the model has "
            "{feature_count:count:column}, indexed either 0 to {last_index:,} or 1 to {feature_count:,}.",
            min_index=min_index,
            max_index=max_index,
            feature_count=feature_count,
            last_index=feature_count - 1,
            **raw_table.get_location(),
        )
    raise InputError(
        "ambiguous_index_base",
        "The feature indices range from {min_index:,} to {max_index:,}, so they may start at 0 or at 1. Add "
        "the pair 0:0 to one row if they start at 0, or {feature_count}:0 if they start at 1.",
        min_index=min_index,
        max_index=max_index,
        feature_count=feature_count,
        **raw_table.get_location(),
    )
