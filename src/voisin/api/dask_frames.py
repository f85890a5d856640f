"""Estimators on Dask frames: each training partition becomes a shard, and predictions are lazy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import call

import dask.dataframe as dd
import pandas as pd
from dask.dataframe.utils import make_meta, meta_nonempty
from dask.delayed import Delayed, delayed

from voisin.api.inputs import TrainingInput
from voisin.api.layout import FrameLayout
from voisin.api.types import LabelArray
from voisin.base.errors import InputError
from voisin.base.notices import notify
from voisin.distributed.dask_internals import map_partitions_to_tasks
from voisin.distributed.executor import make_constant_task
from voisin.distributed.partitions import compute_aligned, zip_partitions
from voisin.distributed.shards import ShardedKNN, check_shardable, fit_shards
from voisin.distributed.workers import check_worker_versions, compute_tasks, get_current_client
from voisin.encoding.rows import EncodedRows
from voisin.io.frames.adapters import open_frame
from voisin.io.reading.frames import attach_target, read_features
from voisin.io.reading.vectors import read_classes, read_weights
from voisin.knn.settings import KNNSettings
from voisin.prediction.protocols import Prediction, Predictor
from voisin.tables.schema import ColumnFormat, Schema
from voisin.tables.table import Table
from voisin.tables.text import DEFAULT_MISSING_MARKERS


def fit_partitions(
    read_input: Callable[[pd.DataFrame, pd.Series], TrainingInput],
    build_settings: Callable[[TrainingInput], KNNSettings],
    X: dd.DataFrame,
    y: dd.Series,
    sample_weight: dd.Series | None,
) -> tuple[ShardedKNN, FrameLayout]:
    """Fit a sharded k-NN model without computing `X` on the client.

    The estimator's `read_input` and `build_settings` receive a small dummy frame with the dtypes of `X`.
    """
    vectors = [y] if sample_weight is None else [y, sample_weight]
    if not all(isinstance(vector, dd.Series) and vector.npartitions == X.npartitions for vector in vectors):
        raise InputError(
            "unaligned_dask_inputs",
            "If X is a Dask frame, y and sample_weight must be Dask series with the same partitions.",
        )
    dummy_frame = meta_nonempty(_get_meta_with_categories(X)).reset_index(drop=True)
    training_input = read_input(dummy_frame, pd.Series(0, dummy_frame.index, name=y.name))
    settings = build_settings(training_input)
    check_shardable(settings)

    schema = training_input.table.schema
    # Text such as NA is a level in a frame, so it must be one in a sample file too.
    formats = {column.name: ColumnFormat(levels=DEFAULT_MISSING_MARKERS) for column in schema.nominal}
    formats |= {name: column_format for name, column_format in schema.formats.items() if column_format.order}
    create_reader = delayed(partial(_create_partition_reader, Schema(schema.columns, None, formats)))
    with check_worker_versions(get_current_client()):
        model = fit_shards(
            settings, [create_reader(partitions) for partitions in zip_partitions([X, *vectors])]
        )
        if not model.labels:
            return model, training_input.layout
        [classes] = compute_aligned([y.drop_duplicates()])
    label_values = read_classes(classes, len(classes)).original_labels
    return model, replace(training_input.layout, label_values=label_values)


def _get_meta_with_categories(X: dd.DataFrame) -> pd.DataFrame:
    """Return an empty frame like `X`. Ordered categories that Dask does not know come from the partitions."""
    meta = make_meta(X)
    names = [name for name in meta if getattr(meta[name].dtype, "ordered", False) and not X[name].cat.known]
    if not names:
        return meta
    get_dtypes = delayed(lambda partitions: partitions[0].dtypes.to_dict())
    dtypes, *other_dtypes = compute_tasks(
        [get_dtypes(partitions) for partitions in zip_partitions([X[names]])]
    )
    for name in names:
        if any(partition_dtypes[name] != dtypes[name] for partition_dtypes in other_dtypes):
            notify(
                "inconsistent_category_order",
                "The partitions order the categories of {column_name:quoted} differently, so it is read as "
                "nominal.",
                column_name=str(name),
            )
            dtypes[name] = object
    return meta.astype(dtypes)


def _create_partition_reader(
    schema: Schema, partitions: Sequence[pd.Series | pd.DataFrame]
) -> Callable[[], Table]:
    return partial(_read_partition, schema, *partitions)


def _read_partition(
    schema: Schema, X: pd.DataFrame, y: pd.Series, sample_weight: pd.Series | None = None
) -> Table:
    table = read_features(open_frame(X), schema, range(X.shape[1]), copy=True, jobs=1)
    return replace(attach_target(table, y)[0], weights=read_weights(sample_weight, len(table)))


def predict_lazily(
    model: Predictor,
    X: dd.DataFrame,
    encode: Callable[[pd.DataFrame], EncodedRows],
    decode: Callable[[Prediction], LabelArray],
    layout: FrameLayout,
    needs_probabilities: bool,
) -> dd.Series | dd.DataFrame:
    """Return a lazy series of predictions, or frame of probabilities, that is aligned with `X`."""
    predict = partial(model.predict, probabilities=needs_probabilities)
    convert = partial(_convert_to_pandas, decode, layout)
    empty_frame = make_meta(X)
    meta = convert(predict(encode(empty_frame)), empty_frame.index)
    pipeline = _PredictionPipeline(
        _wrap_in_task(encode),
        model if isinstance(model, ShardedKNN) else _wrap_in_task(predict),
        _wrap_in_task(convert),
        needs_probabilities,
    )
    with check_worker_versions(get_current_client()):
        return map_partitions_to_tasks(X, meta, pipeline)


def _wrap_in_task(function: Callable[..., object]) -> Delayed:
    """Make `function` the result of one task, so that it is serialized once and not per partition."""
    return delayed(make_constant_task(function))()


def _convert_to_pandas(
    decode: Callable[[Prediction], LabelArray], layout: FrameLayout, prediction: Prediction, index: pd.Index
) -> pd.Series | pd.DataFrame:
    values = decode(prediction)
    if values.ndim == 1:
        return pd.Series(values, index, values.dtype, "prediction")
    return pd.DataFrame(values, index, layout.classes)


@dataclass(frozen=True, eq=False)
class _PredictionPipeline:
    """The steps from a partition of queries to its predictions."""

    encode: Delayed
    predict: Delayed | ShardedKNN
    convert: Delayed
    needs_probabilities: bool

    def __dask_tokenize__(self) -> str:
        return str(self.encode.key)

    def create_tasks(self, partition: Delayed, partition_index: int) -> Delayed:
        # Pure tasks have the same keys each time that Dask builds the graph.
        call_delayed = delayed(call, pure=True)
        queries = call_delayed(self.encode, partition)
        if isinstance(self.predict, ShardedKNN):
            prediction = self.predict.predict_delayed(queries, self.needs_probabilities, partition_index)
        else:
            prediction = call_delayed(self.predict, queries)
        return call_delayed(self.convert, prediction, partition.index)
