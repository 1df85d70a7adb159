"""A sparse table between the user and the engine."""

import copy
from typing import Any

import numpy as np
from scipy import sparse

MAX_SIDE = 2**31 - 1


class SparseTable(sparse.csr_array):  # type: ignore[misc]
    """A user's table as floats, with sorted indices and no duplicates. It stays on the host."""

    gpu: int | None = None  # where the user's table lies, and so where results go
    long_values: Any = None  # its 64-bit integers, which may be ids that floats would merge

    @staticmethod
    def of(X: Any) -> SparseTable:
        """The values of SciPy's ``X.toarray()``. It may share memory with ``X``."""
        if X.ndim != 2 or 0 in X.shape:
            raise ValueError(f"X must have rows and columns; got shape {X.shape}.")
        if max(X.shape) > MAX_SIDE:  # before anything of that length is allocated
            raise ValueError(f"X has shape {X.shape}; the limit on either side is {MAX_SIDE:,}.")
        if X.dtype.kind == "c":
            raise ValueError("Complex data not supported in X.")
        X = copy.copy(X)  # SciPy notes what it learns of a matrix on the object
        try:
            _check_indices(X)
            table = SparseTable(X)
            _check_indices(table)
        except ValueError as error:
            raise ValueError(f"X is not a valid sparse matrix: {error}") from error
        if not table.has_canonical_format:
            table = table.copy()
            table.sum_duplicates()
        if table.nnz < X.nnz and X.dtype.kind == "f" and X.format != "dia":
            # SciPy has added the duplicates in another order than it does for a dense copy.
            given, table.data = X.tocoo(), np.zeros_like(table.data)
            cells = given.row.astype(np.int64) * X.shape[1] + given.col
            with np.errstate(all="ignore"):
                np.add.at(table.data, np.unique(cells, return_inverse=True)[1], given.data)
        table.long_values = table.data if table.dtype in (np.int64, np.uint64) else None
        table.data = np.ascontiguousarray(table.data, "f4" if table.dtype == "f4" else "f8")
        return table

    def get(self) -> Any:
        """The table in SciPy's own class."""
        return sparse.csr_array(self)

    def exact(self) -> Any:
        """The table in SciPy's own class, with no value rounded."""
        values = self.data if self.long_values is None else self.long_values
        return sparse.csr_array((values, self.indices, self.indptr), self.shape)

    @property
    def nbytes(self) -> int:
        return int(self.data.nbytes + self.indices.nbytes + self.indptr.nbytes)


def _check_indices(X: Any) -> None:
    """SciPy's conversions trust them, as our kernels do."""
    if X.format == "coo":
        sparse.coo_array((X.data, (X.row, X.col)), X.shape)  # which checks them
    elif X.format == "lil" and list(map(len, X.rows)) != list(map(len, X.data)):
        raise ValueError("its rows must have as many values as columns")
    elif hasattr(X, "check_format"):
        # SciPy leaves this out where there are no entries.
        if (X.indptr[1:] < X.indptr[:-1]).any():
            raise ValueError("indptr must not decrease")
        X.check_format()
