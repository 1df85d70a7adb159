"""Walks rows of values down fitted trees."""

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Routes
from gpuboost.formulas.splitting import value_side
from gpuboost.ops.dispatch import operation

# Bounds the temporary arrays, which hold one entry for each tree and row.
PATHS_AT_ONCE = 2**18


@operation
def traverse(backend: Backend, X: Array, routes: Routes) -> Array:
    """The raw scores float64[K, N]: the baseline plus each tree's leaf value, in tree order."""
    xp = backend.xp
    n_rows, n_trees, n_outputs = X.shape[0], routes.roots.shape[0], routes.baseline.shape[0]
    thresholds, links = backend.bitcast(routes.links[:, 0], xp.float64), routes.links[:, 1]
    raw = xp.empty((n_outputs, n_rows), dtype=xp.float64)
    step = max(1, PATHS_AT_ONCE // n_trees)
    for first in range(0, n_rows, step):
        span = slice(first, min(first + step, n_rows))
        block = backend.to_float64(X[span, :])
        rows = xp.arange(block.shape[0])[None, :]
        node = xp.broadcast_to(routes.roots[:, None], (n_trees, block.shape[0]))
        for _ in range(int(xp.max(routes.depths))):
            link = links[node]
            value = block[rows, (link & 0xFFFFFFFF) >> 1]
            node = (link >> 32) + backend.evaluate(value_side, value, thresholds[node], link & 1)
        values, total = routes.values[node], routes.baseline[:, None]
        for tree in range(0, n_trees, n_outputs):
            total = total + values[tree : tree + n_outputs, :]
        raw[:, span] = total
    return raw
