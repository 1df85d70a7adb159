"""Grows many independent CART trees on one encoded table."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost import progress
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Entries, Ranks, Routes
from gpuboost.data.table import Table
from gpuboost.model.branches import LEAF, routes_on
from gpuboost.model.grove import Grove
from gpuboost.ops.traverse import find_leaves, traverse
from gpuboost.tree.cart import CartGrower, CartSettings
from gpuboost.tree.leaves import Outputs

GOLDEN_RATIO = (5**0.5 - 1) / 2
# Bounds the temporary arrays, which hold one entry for each tree and row.
DRAWS_AT_ONCE = 2**22

# Given a worker's backend, a function from a member's seed to its weights [N].
Weigher = Callable[[Backend], Callable[[int], Array]]


def grow_members(
    backend: Backend,
    ranks: Ranks | Entries | Table,
    outputs: Outputs,
    settings: CartSettings,
    seeds: NDArray[np.int64],
    weigher: Weigher,
    *,
    weight_exponent: int = 0,
    report: Callable[[range], None] = lambda members: None,
    **by_member: NDArray[Any],
) -> list[Grove]:
    """A tree for each seed. ``by_member`` may hold CartGrower.grow's features and levels."""
    most = -(-len(seeds) // backend.n_threads) if backend.name == "cpu" else len(seeds)
    size = CartGrower(backend, ranks, outputs, settings, most).batch_size
    bar = progress.expect(len(seeds), "tree")

    def start(worker: Backend) -> Callable[[int], list[Grove]]:
        grower, weights_of = CartGrower(worker, ranks, outputs, settings, size), weigher(worker)

        def grow(first: int) -> list[Grove]:
            batch = slice(first, first + size)
            weights = worker.xp.stack([weights_of(seed) for seed in seeds[batch].tolist()])
            own: dict[str, Any] = {name: each[batch] for name, each in by_member.items()}
            planted = grower.grow(weights, seeds[batch], weight_exponent=weight_exponent, **own)
            report(range(len(seeds))[batch])
            bar.advance(weights.shape[0])
            return planted.trees.split()

        return grow

    batches = backend.each_apart(start, range(0, len(seeds), size))
    return [tree for batch in batches for tree in batch]


def routes_over_columns(grove: Grove, columns: Sequence[NDArray[np.int64]]) -> Routes:
    """Routes through the whole table, for trees that each know only their own ``columns``."""
    if all(np.array_equal(own, np.arange(len(own))) for own in columns):
        return grove.routes()
    branches, starts = grove.branches, np.cumsum([0, *map(len, columns[:-1])])
    feature = np.concatenate(columns)[starts.repeat(grove.sizes) + branches.feature]
    branches = branches._replace(feature=np.where(branches.feature == LEAF, LEAF, feature))
    return grove.routes()._replace(links=branches.pack())


def out_of_bag_means(
    backend: Backend, X: Array, routes: Routes, bags: Iterable[Array]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Each row's mean [N, V] over the trees whose ``bags`` leave it out, and whether any does."""
    xp, ends = backend.xp, [*routes.roots[1:].tolist(), len(routes.links)]
    sums = xp.zeros((routes.width, X.shape[0]), dtype=xp.float64)
    counts = xp.zeros(X.shape[0], dtype=xp.float64)
    for tree, (root, end, bag) in enumerate(zip(routes.roots.tolist(), ends, bags, strict=True)):
        own = routes._replace(
            links=routes.links[root:end],
            values=routes.values[
                (root + tree) // 2 * routes.width : (end + tree + 1) // 2 * routes.width
            ],
            roots=routes.roots[:1],
            depths=routes.depths[tree : tree + 1],
            sets=routes.sets[routes.set_roots[tree] : routes.set_roots[tree + 1]],
            set_roots=routes.set_roots[tree : tree + 2] - routes.set_roots[tree],
        )
        is_out = xp.astype(bag == 0.0, xp.float64)
        sums += traverse(backend, X, routes_on(backend, own)) * is_out
        counts += is_out
    means = sums / xp.where(counts > 0.0, counts, 1.0)
    return backend.to_host(means).T, backend.to_host(counts > 0.0)


def quantile_levels(first: int, stop: int) -> NDArray[np.float64]:
    """The quantile that each of these trees keeps. Any run of them covers (0, 1) evenly."""
    return (0.5 + np.arange(first, stop) * GOLDEN_RATIO) % 1.0


def quantiles_over_trees(backend: Backend, X: Array, grove: Grove, levels: list[float]) -> Array:
    """float64[N, V, levels]. The k-th lowest of T draws stands at level (k - 1/2) / T."""
    xp, n_rows, n_trees = backend.xp, X.shape[0], len(grove.sizes)
    routes = routes_on(backend, grove.routes(grove.drawn_values))
    first_leaves = backend.from_host(grove.first_leaves)
    found = xp.empty((n_rows, routes.width, len(levels)), dtype=xp.float64)
    step = max(1, DRAWS_AT_ONCE // n_trees)
    for first in range(0, n_rows, step):
        span = slice(first, min(first + step, n_rows))
        leaves = xp.astype(find_leaves(backend, X[span, :], routes), xp.int64).T + first_leaves
        for output in range(routes.width):
            draws = xp.sort(routes.values[leaves * routes.width + output], axis=1, stable=False)
            for at, level in enumerate(levels):
                share, low = math.modf(min(max(level * n_trees - 0.5, 0), n_trees - 1))
                below, above = draws[:, int(low)], draws[:, min(int(low) + 1, n_trees - 1)]
                between = xp.minimum(below + (above * share - below * share), above)
                found[span, output, at] = between
    return found
