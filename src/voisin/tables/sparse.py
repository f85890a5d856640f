"""Sparse storage of wide, mostly zero tables as CSR arrays. SciPy is imported only when it is needed."""

from typing import TYPE_CHECKING

import numpy as np

from voisin.base.errors import InputError
from voisin.jit.arrays import Matrix

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_DENSE_ELEMENTS = 1 << 30
# With fewer columns or a higher density, a dense matrix is faster to search or needs less memory.
_MIN_SPARSE_COLUMNS = 1000
_MAX_SPARSE_DENSITY = 0.1


def is_sparse(numbers: object) -> bool:
    """Test whether the matrix `numbers` is sparse, without importing SciPy."""
    return not isinstance(numbers, np.ndarray)


def should_stay_sparse(matrix: "csr_array") -> bool:
    """Test whether `matrix` is too large to densify, or is wide and sparse enough to benefit from CSR."""
    row_count, column_count = matrix.shape
    if row_count * column_count > MAX_DENSE_ELEMENTS:
        return True
    max_nonzero_count = _MAX_SPARSE_DENSITY * row_count * column_count
    return bool(column_count >= _MIN_SPARSE_COLUMNS and matrix.nnz <= max_nonzero_count)


def to_sparse(numbers: "Matrix[np.float64] | csr_array") -> "csr_array":
    """Copy `numbers` to a float64 CSR array with sorted indices, no duplicates and no explicit zeros."""
    from scipy.sparse import csr_array

    matrix = csr_array(numbers, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def to_dense(numbers: "Matrix[np.float64] | csr_array") -> Matrix[np.float64]:
    """Convert `numbers` to a C-contiguous array of at most `MAX_DENSE_ELEMENTS`, unless it is dense."""
    if isinstance(numbers, np.ndarray):
        return numbers
    element_count = numbers.shape[0] * numbers.shape[1]
    if element_count > MAX_DENSE_ELEMENTS:
        raise InputError(
            "sparse_matrix_too_large",
            "The sparse matrix has {element_count:,} elements, but at most {max_elements:,} can be converted "
            "to a dense matrix. Tuning, robust scaling, explanations and LVQ need dense data; only plain "
            "k-NN keeps it sparse.",
            element_count=element_count,
            max_elements=MAX_DENSE_ELEMENTS,
        )
    dense_matrix: Matrix[np.float64] = numbers.toarray(order="C")
    return dense_matrix
