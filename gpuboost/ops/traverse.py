"""Walks rows of values down fitted trees."""

from collections.abc import Iterator

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import LEAF_BITS, Array, Routes
from gpuboost.formulas.levels import level_of
from gpuboost.formulas.splitting import value_side
from gpuboost.ops.dispatch import operation
from gpuboost.ops.sets import with_set_sides
from gpuboost.ops.sparse_walk import sparse_too

# Bounds the temporary arrays, which hold one entry for each tree and row.
PATHS_AT_ONCE = 2**18


@sparse_too(finds_leaves=False)
@operation
def traverse(backend: Backend, X: Array, routes: Routes) -> Array:
    """The raw scores float64[K, N]: the baseline plus each tree's leaf values, in tree order."""
    xp = backend.xp
    n_trees, n_outputs, width = routes.roots.shape[0], routes.baseline.shape[0], routes.width
    first_leaves = (routes.roots + xp.arange(n_trees)) // 2
    raw = xp.empty((n_outputs, X.shape[0]), dtype=xp.float64)
    for span, leaves in _walk(backend, X, routes):
        cells, total = (leaves + first_leaves[:, None]) * width, routes.baseline[:, None]
        for tree in range(0, n_trees, n_outputs // width):
            own = cells[tree : tree + n_outputs // width, None, :] + xp.arange(width)[:, None]
            total = total + routes.values[xp.reshape(own, (n_outputs, -1))]
        raw[:, span] = total
    return raw


@sparse_too(finds_leaves=True)
@operation
def find_leaves(backend: Backend, X: Array, routes: Routes) -> Array:
    """int32[T, N]: the number, within its tree, of the leaf that each row reaches."""
    found = backend.xp.empty((routes.roots.shape[0], X.shape[0]), dtype=backend.xp.int32)
    for span, leaves in _walk(backend, X, routes):
        found[:, span] = backend.xp.astype(leaves, backend.xp.int32)
    return found


def _walk(backend: Backend, X: Array, routes: Routes) -> Iterator[tuple[slice, Array]]:
    xp = backend.xp
    n_rows, roots = X.shape[0], routes.roots[:, None]
    thresholds, links = backend.bitcast(routes.links[:, 0], xp.float64), routes.links[:, 1]
    step = max(1, PATHS_AT_ONCE // roots.shape[0])
    for first in range(0, n_rows, step):
        span = slice(first, min(first + step, n_rows))
        block = backend.to_float64(X[span, :])
        rows = xp.arange(block.shape[0])[None, :]
        node = xp.broadcast_to(roots, (roots.shape[0], block.shape[0]))
        for _ in range(int(xp.max(routes.depths))):
            link = links[node]
            value = block[rows, (link & 0xFFFFFFFF) >> 1]
            side = backend.evaluate(value_side, value, thresholds[node], link & 1)
            if routes.sets.shape[0]:
                rule = routes.links[:, 0][node], backend.evaluate(level_of, value), link & 1
                side = with_set_sides(
                    backend, side, routes.sets, routes.set_roots[:-1, None], *rule
                )
            node = roots + (link >> 32) + side
        yield span, routes.links[:, 0][node] - LEAF_BITS
