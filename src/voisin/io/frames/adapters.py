"""Selection of the `Frame` adapter for an array, a data frame or records."""

from typing import Any

import numpy as np
import pyarrow as pa

from voisin.io.frames.array_adapter import ArrayFrame, SparseFrame
from voisin.io.frames.arrow_adapter import ArrowFrame
from voisin.io.frames.base import Frame, is_instance_of
from voisin.io.frames.narwhals_adapter import NarwhalsFrame
from voisin.io.frames.pandas_adapter import PandasFrame
from voisin.io.frames.records_adapter import RecordsFrame, is_records
from voisin.tables.sparse import should_stay_sparse

__all__ = ["Frame", "is_dask_frame", "is_dask_series", "open_frame"]


def open_frame(data: Any) -> Frame:
    """Wrap `data` in the adapter for its type.

    Dask and lazy frames are computed. A sparse matrix is densified unless `should_stay_sparse` is true for
    it. An object of any other type is converted to a NumPy array.
    """
    if type(data) is np.ndarray:
        return ArrayFrame(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return ArrowFrame(pa.table(data))
    if is_instance_of(data, "pandas", "DataFrame"):
        return PandasFrame(data)
    if is_dask_frame(data):
        return PandasFrame(data.compute())
    if isinstance(data, np.ma.MaskedArray):
        return ArrayFrame(data)
    if is_instance_of(data, "scipy.sparse", "spmatrix") or is_instance_of(data, "scipy.sparse", "sparray"):
        if data.ndim == 2 and data.dtype.kind != "c" and should_stay_sparse(data):
            return SparseFrame(data)
        return ArrayFrame(data.toarray())
    # This follows the sparse matrices, because one in DOK format is a dict.
    if is_records(data):
        return RecordsFrame(data)
    import narwhals

    frame = narwhals.from_native(data, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, narwhals.DataFrame):
        return NarwhalsFrame(frame)
    array = np.asarray(data)
    if array.dtype.kind in "US":
        # A string dtype would convert the numbers in a list of mixed-type rows to strings.
        array = np.asarray(data, object)
    return ArrayFrame(array)


def is_dask_frame(data: object) -> bool:
    """Return whether `data` is a Dask data frame, without importing Dask."""
    return is_instance_of(data, "dask.dataframe", "DataFrame")


def is_dask_series(data: object) -> bool:
    """Return whether `data` is a Dask series, without importing Dask."""
    return is_instance_of(data, "dask.dataframe", "Series")
