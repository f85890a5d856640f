"""Size limits on input, set well above realistic use. The manual lists them."""

from voisin.base.errors import InputError

MAX_COLUMNS = 100_000
MAX_LEVELS = 1_000_000
MAX_CELL_BYTES = 1_000_000
# The limit for row weights and class weights. A vote is their product, divided by a distance.
MAX_WEIGHT = 1e100
MAX_ROW_BYTES = 64_000_000
# Implicit cells are not stored in the file: the padding of short rows, and the empty region of a sheet.
MAX_IMPLICIT_CELLS = 100_000_000
# A sheet is rejected if it exceeds both limits. The ratio is that of the cells that it spans to the cells in
# its non-empty rows and columns.
MAX_SPARSE_SHEET_CELLS = 3_000_000
MAX_SPARSE_SHEET_RATIO = 5
# A compressed file that is held in memory is rejected if it exceeds both limits.
MAX_DECOMPRESSED_BYTES = 2_000_000_000
MAX_COMPRESSION_RATIO = 200


def check_column_count(column_count: int, file: str) -> None:
    """Raise an `InputError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            "too_many_columns",
            "The table has {column_count:,} columns, but the limit is {max_columns:,}.",
            column_count=column_count,
            max_columns=MAX_COLUMNS,
            file=file,
        )


def check_decompressed_size(decompressed_size: float, compressed_size: float, file: str) -> None:
    """Raise an `InputError` if the sizes, in bytes, exceed both the size limit and the ratio limit."""
    if decompressed_size > max(MAX_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * compressed_size):
        raise InputError(
            "decompressed_size_exceeded",
            "The decompressed data exceeds the limit of {max_gigabytes:g} GB and {max_ratio} times the file "
            "size. If the file is a valid table, supply it as uncompressed text.",
            max_gigabytes=MAX_DECOMPRESSED_BYTES / 1e9,
            max_ratio=MAX_COMPRESSION_RATIO,
            file=file,
        )


def create_cell_size_error(file: str, line: int, column: str | None = None) -> InputError:
    """Create the error for a cell that exceeds `MAX_CELL_BYTES`."""
    return InputError(
        "cell_too_long",
        "A cell exceeds the limit of {max_bytes:,} bytes. Shorten it, or add its closing quote.",
        max_bytes=MAX_CELL_BYTES,
        file=file,
        line=line,
        column=column,
    )


def create_row_size_error(file: str, line: int) -> InputError:
    """Create the error for a row that exceeds `MAX_ROW_BYTES`."""
    return InputError(
        "row_too_long",
        "A row exceeds the limit of {max_bytes:,} bytes. Check that the file is a table.",
        max_bytes=MAX_ROW_BYTES,
        file=file,
        line=line,
    )
