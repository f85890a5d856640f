"""The parsed table, independent of the file or data frame that it was read from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.base.errors import InputError
from voisin.base.formatting import format_count
from voisin.base.notices import notify
from voisin.jit.arrays import Matrix, TargetVector, Vector
from voisin.tables.arrow import from_numpy
from voisin.tables.export import export_features, export_target
from voisin.tables.levels import MISSING, align_labels, remap_codes
from voisin.tables.schema import Schema
from voisin.tables.sparse import is_sparse, to_dense, to_sparse

if TYPE_CHECKING:
    from scipy.sparse import csr_array

GroupKind = Literal["user", "duplicates", "runs"]
RowSelection = slice | NDArray[np.integer]


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """The parsed rows of a table, as `read_table` returns them.

    `X`, `y` and `weights` can be passed to an estimator's `fit`. `len(table)` is the number of rows.

    Attributes
    ----------
    X : pyarrow.Table or scipy.sparse.csr_array of shape (n_samples, n_features)
        The features.
    y : ndarray of shape (n_samples,) or None
        The class labels or the regression target.
    weights : ndarray of shape (n_samples,) or None
        The row weights, if the table has a weight column.
    schema : Schema
        The name, kind and role of each column.
    numbers : ndarray or scipy.sparse.csr_array of shape (n_samples, n_numeric_features)
        The float64 values of `schema.numeric`, with NaN for a missing value. Only a table without nominal
        features can be sparse.
    codes : ndarray of shape (n_samples, n_nominal_features)
        The values of `schema.nominal`, as int32 indices into `levels`, with -1 for a missing value.
    levels : tuple of length n_nominal_features
        The tuple of levels of each nominal feature, in arbitrary order. A level may occur in no row.
    target : ndarray of shape (n_samples,) or None
        The int32 indices into `labels`, with -1 for a missing label. For regression, the float64 values, with
        NaN for a missing value.
    labels : tuple of str, of length n_classes
        The class labels, sorted by value if all are numbers and otherwise by code point.
    groups : ndarray of shape (n_samples,) or None
        The non-negative group codes. Rows with the same code are on the same side of every split.
    times : ndarray of shape (n_samples,) or None
        The values of the column that the `time` option specifies.
    line_numbers : ndarray of shape (n_samples,) or None
        The 1-based line on which each row starts in its file.
    metadata : pyarrow.Table of shape (n_samples, n_metadata_columns) or None
        The metadata columns, as text.
    source : str or None
        The file name, for messages.
    group_kind : {"user", "duplicates", "runs"}
        The origin of `groups`: the user, sets of duplicate rows, or runs of similar consecutive rows.
    is_leakage_checked : bool
        Whether the table has been checked for duplicates and for other leakage that could inflate a score.
    read_options : mapping of str to object
        The options that the file was read with, where they differ from the defaults.

    See Also
    --------
    read_table : Read a file into a `Table`.
    Schema : The name, kind and role of each column.
    """

    schema: Schema
    numbers: Matrix[np.float64]
    codes: Matrix[np.int32]
    levels: tuple[tuple[str, ...], ...]
    target: TargetVector | None = None
    labels: tuple[str, ...] = ()
    weights: Vector[np.float64] | None = None
    groups: Vector[np.int32] | None = None
    times: Vector[np.float64] | None = None
    line_numbers: Vector[np.int64] | None = None
    metadata: pa.Table | None = None
    source: str | None = None
    group_kind: GroupKind = "user"
    is_leakage_checked: bool = False
    read_options: Mapping[str, object] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.codes)

    def __repr__(self) -> str:
        row_text = format_count(len(self), "row")
        feature_text = format_count(len(self.schema.features), "feature")
        return f"<Table: {row_text}, {feature_text}>"

    @property
    def is_regression(self) -> bool:
        """Whether the table has a regression target."""
        return self.target is not None and self.target.dtype.kind == "f"

    @cached_property
    def X(self) -> "pa.Table | csr_array":
        """The features, in a form that Voisin's estimators accept directly.

        Returns
        -------
        X : pyarrow.Table or scipy.sparse.csr_array of shape (n_samples, n_features)
            A sparse array if `numbers` is sparse. Otherwise an Arrow table with the columns of
            `schema.features`, and nulls for missing values. Numeric features are float64, nominal features
            dictionary arrays, and ordinal features ordered dictionary arrays. Time features are timestamps,
            or float64 if the file gave them as numbers of seconds.
        """
        if is_sparse(self.numbers):
            return self.numbers
        return export_features(self.schema, self.numbers, self.codes, self.levels)

    @cached_property
    def y(self) -> NDArray[Any] | None:
        """The class label or the regression target of each row.

        Returns
        -------
        y : ndarray of shape (n_samples,) or None
            None if the table has no target. A regression target is float64, with NaN for a missing value.
            Class labels are integers if they are distinct integers without leading zeros, and otherwise
            strings. A missing label is None, in an array of dtype object.
        """
        if self.target is None or self.is_regression:
            return self.target
        return export_target(self.target, self.labels)

    def take(self, row_indices: RowSelection) -> "Table":
        """Return the rows at `row_indices`, an array or a slice. Levels and labels keep their codes."""
        selected_fields = {}
        for name in ("numbers", "codes", "target", "weights", "groups", "times", "line_numbers"):
            if (values := getattr(self, name)) is not None:
                selected_fields[name] = values[row_indices]
        if self.metadata is not None:
            if isinstance(row_indices, slice):
                selected_fields["metadata"] = self.metadata[row_indices]
            else:
                selected_fields["metadata"] = self.metadata.take(from_numpy(np.asarray(row_indices)))
        return replace(self, **selected_fields)

    def to_dense(self) -> "Table":
        """Return the table with `numbers` as a dense array."""
        return replace(self, numbers=to_dense(self.numbers)) if is_sparse(self.numbers) else self

    def drop_target(self) -> "Table":
        """Return the table without its target, weights and groups."""
        return replace(self, target=None, labels=(), weights=None, groups=None)

    def select_features(self, names: Collection[str]) -> "Table":
        """Return the table with only the features in `names`."""
        selected_names = set(names)
        schema = self.schema
        numeric_indices = [
            index for index, column in enumerate(schema.numeric) if column.name in selected_names
        ]
        nominal_indices = [
            index for index, column in enumerate(schema.nominal) if column.name in selected_names
        ]
        return self.take_columns(schema.select_features(selected_names), numeric_indices, nominal_indices)

    def take_columns(
        self, schema: Schema, numeric_indices: Sequence[int], nominal_indices: Sequence[int]
    ) -> "Table":
        """Return the table with only these columns of `numbers` and `codes`, which `schema` must describe."""
        if is_sparse(self.numbers):
            numbers = to_sparse(self.numbers[:, numeric_indices])
        else:
            numbers = self.numbers.take(numeric_indices, axis=1)
        codes = self.codes.take(nominal_indices, axis=1)
        levels = tuple(self.levels[index] for index in nominal_indices)
        return replace(self, schema=schema, numbers=numbers, codes=codes, levels=levels)

    def recode_labels(self, labels: Sequence[str]) -> "Table":
        """Return the table with its target encoded by the training `labels`. Unseen labels are appended."""
        if self.target is None or self.is_regression:
            return self
        new_codes, aligned_labels = align_labels(self.labels, labels, self.source)
        return replace(self, target=remap_codes(self.target, new_codes), labels=aligned_labels)

    @property
    def labeled_mask(self) -> Vector[np.bool_]:
        """The mask of the rows whose target is not missing. Raises `InputError` if `target` is None."""
        if self.target is None:
            raise InputError(
                "no_target_column",
                "The table has no target column. Specify one with `target`.",
                file=self.source,
            )
        is_present: Vector[np.bool_] = (
            ~np.isnan(self.target) if self.is_regression else self.target != MISSING
        )
        return is_present

    @property
    def is_usable(self) -> Vector[np.bool_]:
        """The mask of the rows that are usable for training: those with a target and a positive weight."""
        return self.labeled_mask if self.weights is None else self.labeled_mask & (self.weights > 0)

    def find_usable_rows(self) -> Vector[np.intp]:
        """Return the indices of the usable rows. Report unlabeled rows, and raise if no row is usable."""
        labeled_count = int(np.count_nonzero(self.labeled_mask))
        row_indices = np.flatnonzero(self.is_usable)
        unlabeled_count = len(self) - labeled_count
        report_unusable_rows(
            unlabeled_count, labeled_count, len(row_indices), self.is_regression, self.source
        )
        return row_indices

    def select_usable_rows(self) -> "Table":
        """Return the table with only the rows that `find_usable_rows` finds."""
        row_indices = self.find_usable_rows()
        return self if len(row_indices) == len(self) else self.take(row_indices)


def report_unusable_rows(
    unlabeled_count: int, labeled_count: int, usable_count: int, is_regression: bool, source: str | None
) -> None:
    """Issue a notice if `unlabeled_count` is positive, and raise an `InputError` if no row is usable."""
    if not labeled_count:
        raise InputError(
            "no_labeled_rows",
            "No row has a target value, so the model cannot be trained."
            if is_regression
            else "No row has a class label, so the model cannot be trained.",
            file=source,
        )
    if unlabeled_count:
        notify(
            "unlabeled_rows_dropped",
            "Dropped {row_count:count:row} without a target value."
            if is_regression
            else "Dropped {row_count:count:row} without a class label.",
            row_count=unlabeled_count,
        )
    if not usable_count:
        # scikit-learn's estimator checks match "weight" and "zero".
        raise InputError(
            "all_weights_zero",
            "All row weights are zero. At least one row needs a positive weight.",
            file=source,
        )
