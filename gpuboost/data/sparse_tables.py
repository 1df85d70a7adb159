"""Reads SciPy's and CuPy's sparse tables, and never modifies them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuboost.backends.cuda.arrays import gpu_of, is_sparse_on_gpu, on_host, to_gpu
from gpuboost.backends.layout import MAX_CODES, Array
from gpuboost.backends.sparse import SparseTable

# A dense copy is quicker to boost on, and not much larger than a fit's sparse state, up to about
# so many cells for each stored entry and for each row. It also serves tables that are small anyway.
CELLS_PER_ENTRY, CELLS_PER_ROW = 5, 32
FREE_CELLS = 2**18
MAX_BINS_IN_ALL = 2**31 - 1


def is_sparse(X: Any) -> bool:
    return sparse.issparse(X) or is_sparse_on_gpu(X)


def sparse_table(X: Any) -> SparseTable:
    table = SparseTable.of(on_host(X))
    table.gpu = gpu_of(X)
    return table


def sparse_block(X: Any) -> Array:
    """A SparseTable or, where that would save nothing, a dense matrix where ``X`` lies."""
    table = sparse_table(X)
    gpu, (n_rows, n_columns) = table.gpu, table.shape
    most_cells = CELLS_PER_ENTRY * table.nnz + CELLS_PER_ROW * n_rows + FREE_CELLS
    # The bins of a dense column take as much as this many more rows.
    if (n_rows + 2 * MAX_CODES) * n_columns > most_cells:
        return table
    dense = table.exact().toarray()
    return dense if gpu is None else to_gpu(dense, gpu)


def check_size(table: SparseTable) -> None:
    if table.nnz + 2 * table.shape[1] > MAX_BINS_IN_ALL:
        raise ValueError(
            f"X has {table.nnz:,} stored entries and {table.shape[1]:,} columns; the entries plus "
            f"twice the columns must not pass {MAX_BINS_IN_ALL:,}."
        )


def blank_columns(table: SparseTable) -> NDArray[np.bool_]:
    n_missing = np.bincount(table.indices[np.isnan(table.data)], minlength=table.shape[1])
    return np.asarray(n_missing == table.shape[0])


def with_columns(table: SparseTable, columns: dict[int, NDArray[Any]]) -> SparseTable:
    """The table with these dense columns in the place of its own."""
    if not columns:
        return table
    order = np.arange(table.shape[1])
    order[list(columns)] = len(order) + np.arange(len(columns))
    added = sparse.csr_array(np.column_stack(list(columns.values())))
    patched = SparseTable.of(sparse.hstack([table, added], "csr")[:, order])
    patched.gpu = table.gpu
    return patched


def refuse_categories(is_categorical: NDArray[np.bool_]) -> None:
    if is_categorical.any():
        raise ValueError(
            f"Cannot fit categories on a sparse X, and column {is_categorical.argmax()} is "
            "categorical. Pass a dense table, or one-hot encode the column."
        )
