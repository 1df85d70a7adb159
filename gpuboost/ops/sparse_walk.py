"""Prediction on a sparse table, through dense blocks of the columns that the trees use."""

from collections.abc import Callable
from functools import wraps

import numpy as np

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Routes
from gpuboost.backends.sparse import SparseTable
from gpuboost.ops.dispatch import operation

Walk = Callable[[Backend, Array, Routes], Array]

# Bounds a block, unless one row is larger.
BLOCK_BYTES = 2**25
FEATURE_BITS = 0xFFFFFFFE


def sparse_too(*, finds_leaves: bool) -> Callable[[Walk], Walk]:
    """Lets ``traverse`` or ``find_leaves`` take a SparseTable."""

    def extend(walk: Walk) -> Walk:
        @wraps(walk)
        def on_any_table(backend: Backend, X: Array, routes: Routes) -> Array:
            if isinstance(X, SparseTable):
                return walk_sparse(backend, X, routes, walk, finds_leaves)
            return walk(backend, X, routes)

        return on_any_table

    return extend


@operation
def walk_sparse(
    backend: Backend, X: SparseTable, routes: Routes, walk: Walk, finds_leaves: bool
) -> Array:
    """What ``walk`` returns for the dense table. ``finds_leaves`` tells a kernel which it is."""
    xp, parts = backend.xp, []
    X, routes = _used_columns(backend, X, routes)
    (n_rows, n_columns), row_bytes = X.shape, X.shape[1] * X.dtype.itemsize
    step = max(1, min(BLOCK_BYTES // row_bytes, n_rows))
    # Most rows follow one chain of splits, and so read one column at a time. The block is
    # written as bits, and only where there are entries.
    bits = f"i{X.dtype.itemsize}"
    memory = backend.from_host(np.zeros(step * n_columns, bits))
    rows = np.arange(n_rows) % step
    cells = backend.from_host(X.indices * np.int64(step) + rows.repeat(np.diff(X.indptr)))
    values = backend.from_host(X.data.view(bits))
    floats = xp.float32 if X.dtype == np.float32 else xp.float64
    for first in range(0, n_rows, step):
        size = min(step, n_rows - first)
        own = slice(int(X.indptr[first]), int(X.indptr[first + size]))
        backend.put(memory, cells[own], values[own])
        block = xp.reshape(backend.bitcast(memory, floats), (n_columns, step))
        parts.append(walk(backend, block[:, :size].T, routes))
        backend.put(memory, cells[own], xp.zeros_like(values[own]))
    return xp.concat(parts, axis=1)


def _used_columns(backend: Backend, X: SparseTable, routes: Routes) -> tuple[SparseTable, Routes]:
    """Those columns alone, and routes through them, unless the trees outnumber the columns."""
    if routes.links.shape[0] > 2 * X.shape[1]:
        return X, routes
    links = backend.to_host(routes.links).copy()
    used, place = np.unique((links[:, 1] & FEATURE_BITS) >> 1, return_inverse=True)
    links[:, 1] = links[:, 1] & ~FEATURE_BITS | place << 1
    return X[:, used], routes._replace(links=backend.from_host(links))
