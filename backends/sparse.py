"""A sparse table between the user and the engine."""

import copy
from typing import Any

import numpy as np
from scipy import sparse

MAX_SIDE = 2**31 - 1


class SparseTable(sparse.csr_array):  # type: ignore[misc]
    """A user's table as floats, with sorted indices and no duplicates. It stays on the host."""

    gpu: int | None = None  # where the user's table lies, and so where results go

    @staticmethod
    def of(X: Any) -> "SparseTable":
        """The values of SciPy's ``X.toarray()``. It may share memory with ``X``."""
        if X.ndim != 2 or 0 in X.shape:
            raise ValueError(f"X must have rows and columns; got shape {X.shape}.")
        if max(X.shape) > MAX_SIDE:  # before anything of that length is allocated
            raise ValueError(f"X has shape {X.shape}; the limit on either side is {MAX_SIDE:,}.")
        if X.dtype.kind == "c":
            raise ValueError("Complex data not supported in X.")
        X = copy.copy(X)  # SciPy notes what it learns of a matrix on the object
        if hasattr(X, "check_format"):
            try:
                X.check_format()
            except ValueError as error:
                raise ValueError(f"X is not a valid sparse matrix: {error}") from error
        table = SparseTable(X)
        if not table.has_canonical_format:
            table = table.copy()
            table.sum_duplicates()
        if table.nnz < X.nnz and X.dtype.kind == "f" and X.format != "dia":
            # SciPy has added the duplicates in another order than it does for a dense copy.
            given, table.data = X.tocoo(), np.zeros_like(table.data)
            cells = given.row.astype(np.int64) * X.shape[1] + given.col
            with np.errstate(all="ignore"):
                np.add.at(table.data, np.unique(cells, return_inverse=True)[1], given.data)
        table.data = np.ascontiguousarray(table.data, "f4" if table.dtype == "f4" else "f8")
        return table

    def get(self) -> Any:
        """The table in SciPy's own class."""
        return sparse.csr_array(self)

    @property
    def nbytes(self) -> int:
        return int(self.data.nbytes + self.indices.nbytes + self.indptr.nbytes)
