"""The encoding that gives the peers Voisin's distance: z-scores and one-hot levels, computed for speed.

It is several times faster than scikit-learn's transformers: it validates nothing, uses the peer's float type
from the start, and knows beforehand which columns are text and whether any number is missing.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

# A larger matrix with one-hot columns is sparse.
_MAX_DENSE_ELEMENTS = 5e8


class PeerEncoder:
    """An encoder of one task. The constructor inspects the input, and is not timed."""

    def __init__(self, task, metric):
        self._inputs = (task.X_train, task.X_test)
        self._one_hot_weight = 0.5 if metric == "manhattan" else 0.5**0.5
        self._nominal_names = []
        self._numeric_indices = None
        if isinstance(task.X_train, pd.DataFrame):
            is_numeric = np.array([dtype.kind in "fiu" for dtype in task.X_train.dtypes])
            self._nominal_names = list(task.X_train.columns[~is_numeric])
            self._numeric_indices = np.flatnonzero(is_numeric)
        self._has_missing_numbers = any(np.isnan(self._get_numbers(X, float)).any() for X in self._inputs)

    def encode(self, dtype=np.float64):
        """Return the training rows and the queries as matrices of `dtype`."""
        numbers = self._standardize(*(self._get_numbers(X, dtype) for X in self._inputs))
        if not self._nominal_names:
            return tuple(map(np.ascontiguousarray, numbers))
        training_size, numeric_count = numbers[0].shape
        row_count = training_size + len(numbers[1])
        column_indices = np.empty((len(self._nominal_names), row_count), np.intp)
        width = numeric_count
        for indices, name in zip(column_indices, self._nominal_names, strict=True):
            codes, level_count = _factorize([X[name].array for X in self._inputs])
            np.add(codes, width, out=indices)
            width += level_count
        if row_count * width < _MAX_DENSE_ELEMENTS:
            matrix = np.zeros((row_count, width), dtype)
            matrix[:training_size, :numeric_count], matrix[training_size:, :numeric_count] = numbers
            column_indices += np.arange(0, matrix.size, width)
            matrix.ravel()[column_indices] = self._one_hot_weight
        else:
            values = np.full(column_indices.size, self._one_hot_weight, dtype)
            row_offsets = np.arange(0, values.size + 1, len(column_indices))
            one_hot = sparse.csr_matrix((values, column_indices.T.ravel() - numeric_count, row_offsets))
            matrix = sparse.hstack([sparse.csr_matrix(np.vstack(numbers)), one_hot], "csr")
        return matrix[:training_size], matrix[training_size:]

    def _get_numbers(self, X, dtype):
        """Return a new matrix with the numeric columns of `X`."""
        if self._numeric_indices is None:
            return X.astype(dtype)
        if not len(self._numeric_indices):
            return np.empty((len(X), 0), dtype)
        return X.take(self._numeric_indices, axis=1).to_numpy(dtype, copy=True)

    def _standardize(self, training_numbers, query_numbers):
        """Convert both matrices to z-scores in place, with 0 for a missing value, and return them."""
        matrices = (training_numbers, query_numbers)
        value_counts = len(training_numbers)
        if self._has_missing_numbers:
            missing_masks = [np.isnan(matrix) for matrix in matrices]
            value_counts = np.maximum(value_counts - missing_masks[0].sum(axis=0), 1)
            training_numbers[missing_masks[0]] = 0
        # A matrix product sums columns faster than `sum` does.
        means = np.ones(len(training_numbers), training_numbers.dtype) @ training_numbers / value_counts
        for index, matrix in enumerate(matrices):
            matrix -= means.astype(matrix.dtype)
            if self._has_missing_numbers:
                matrix[missing_masks[index]] = 0
        deviations = np.sqrt(np.einsum("ij,ij->j", training_numbers, training_numbers) / value_counts)
        scales = (deviations > 0) / np.where(deviations > 0, deviations, 1)
        for matrix in matrices:
            matrix *= scales.astype(matrix.dtype)
        return matrices


def _factorize(arrays):
    """Return the level codes of the concatenated pandas `arrays`, and the level count. Missing is a level."""
    if getattr(arrays[0].dtype, "storage", None) == "pyarrow":
        chunks = [chunk for array in arrays for chunk in array.__arrow_array__().chunks]
        encoded = pa.concat_arrays(chunks).dictionary_encode("encode")
        return encoded.indices.to_numpy(), len(encoded.dictionary)
    codes, levels = pd.factorize(np.concatenate([np.asarray(array) for array in arrays]))
    if codes.min() < 0:
        return codes + 1, len(levels) + 1
    return codes, len(levels)
