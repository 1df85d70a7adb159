"""Grows a batch of trees, one work list of nodes at a time, on any backend."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Growth, Statistics, Work
from gpuboost.data.table import Table
from gpuboost.ops.histogram import histogram
from gpuboost.ops.partition import assign_leaves, partition
from gpuboost.ops.split import split_histograms
from gpuboost.tree.grown import Grown
from gpuboost.tree.orders import BestFirst, FixedLevels, Levels, Order

# Up to this depth a level is a fixed list with idle nodes, so that a GPU never syncs in a tree.
MAX_FIXED_DEPTH = 10
# Below about this many rows, building a node's histogram is no dearer than subtracting.
ROWS_PER_SLOT = 128
MAX_POSITIONS = 2**31 - 1


class TreeShape(NamedTuple):
    max_depth: int | None
    max_leaves: int | None
    n_drawn: int  # features that a node chooses among


class Grower:
    """Owns the working memory for up to ``batch_size`` trees, and reuses it from call to call."""

    def __init__(
        self, backend: Backend, table: Table, shape: TreeShape, n_trees: int, n_statistics: int
    ) -> None:
        xp = backend.xp
        self.backend, self.table, self.shape = backend, table, shape
        self.is_fixed = shape.max_leaves is None and (shape.max_depth or np.inf) <= MAX_FIXED_DEPTH

        slot_bytes = 8 * table.n_bins * n_statistics
        slots = self._slots_per_tree()
        fitting = backend.batch_bytes // (slots * slot_bytes + 10 * table.n_rows)
        self.batch_size = max(1, min(n_trees, fitting, MAX_POSITIONS // table.n_rows))
        n_slots = max(1, min(slots * self.batch_size, backend.histogram_bytes // slot_bytes))
        capacity = self.batch_size * (2 ** (shape.max_depth or 0) if self.is_fixed else 64)
        self.growth = Growth(
            nodes=backend.empty((capacity, layout.N_FIELDS), xp.int64),
            rows=xp.zeros(2 * self.batch_size * table.n_rows, dtype=xp.int32),
            histograms=backend.empty((n_slots, table.n_bins, n_statistics), xp.int64),
            limits=backend.empty((self.batch_size, 3), xp.float64),
        )
        self._node_ids = xp.arange(capacity)
        self._leaves: dict[Any, Array] = {}  # by dtype, and never freed: a graph may write there
        self._bars: dict[Hashable, NDArray[np.int64]] = {}

    def grow(
        self,
        statistics: Statistics,
        keys: NDArray[np.int64],
        limits: NDArray[np.float64],
        source: Hashable,
    ) -> tuple[Grown, Array]:
        """Grow a tree for each key. Returns them, and each row's leaf [T, N] until the next call.

        Calls with equal ``source`` must pass their statistics in the same memory.
        """
        backend, n_trees = self.backend, len(keys)
        roots = np.zeros((n_trees, layout.N_FIELDS), np.int64)
        roots[:, layout.TREE], roots[:, layout.KEY] = np.arange(n_trees), keys
        roots[:, layout.BEGIN] = roots[:, layout.TREE] * self.table.n_rows
        roots[:, layout.END] = roots[:, layout.BEGIN] + self.table.n_rows
        backend.assign(self.growth.nodes[:n_trees, :], roots)
        backend.assign(self.growth.limits[:n_trees, :], limits)

        order = self._order(n_trees, source)
        if self.is_fixed:
            backend.repeat(source, lambda: self._run(statistics, order, n_trees))
        else:
            self._run(statistics, order, n_trees)
        grown = order.finish(self.growth.nodes)
        return grown, self._leaves_for(len(grown.nodes))[:n_trees, :]

    def _run(self, statistics: Statistics, order: Order, n_trees: int) -> None:
        backend, codes = self.backend, self.table.codes
        n_slots = self.growth.histograms.shape[0]
        self._evaluate_alone(statistics, 0, n_trees)
        n_nodes = free_slot = n_trees
        while (parents := order.next_parents(self.growth.nodes, n_nodes)) is not None:
            n_parents = parents.shape[0]
            self._reserve(n_nodes + 2 * n_parents)
            partition(backend, codes, self.growth, parents, n_nodes)
            if free_slot + n_parents <= n_slots:
                self._evaluate(statistics, Work(n_nodes, n_parents, True, free_slot))
            else:
                # This overwrites the parents' histograms, so no later step subtracts either.
                self._evaluate_alone(statistics, n_nodes, 2 * n_parents)
            n_nodes, free_slot = n_nodes + 2 * n_parents, free_slot + n_parents

        assign_leaves(backend, codes, self.growth, n_nodes, self._leaves_for(n_nodes)[:n_trees, :])

    def _leaves_for(self, n_nodes: int) -> Array:
        dtype = self.backend.xp.uint16 if 2 * n_nodes <= 2**16 else self.backend.xp.int32
        if dtype not in self._leaves:
            self._leaves[dtype] = self.backend.empty((self.batch_size, self.table.n_rows), dtype)
        return self._leaves[dtype]

    def _evaluate(self, statistics: Statistics, work: Work) -> None:
        backend, table = self.backend, self.table
        histogram(backend, table.codes, table.bins, statistics, self.growth, work)
        split_histograms(backend, table.bins, statistics, self.growth, work, self.shape.n_drawn)

    def _evaluate_alone(self, statistics: Statistics, first: int, n_nodes: int) -> None:
        """Build every node's histogram from its rows, as many at a time as there are slots."""
        n_slots = self.growth.histograms.shape[0]
        for done in range(0, n_nodes, n_slots):
            self._evaluate(statistics, Work(first + done, min(n_slots, n_nodes - done), False, 0))

    def _order(self, n_trees: int, source: Hashable) -> Order:
        max_depth, max_leaves = self.shape.max_depth or self.table.n_rows, self.shape.max_leaves
        if max_leaves is not None:
            bars = self._bars.setdefault(source, np.zeros(n_trees, np.int64))
            return BestFirst(self.backend, max_depth, max_leaves, bars)
        if self.is_fixed:
            return FixedLevels(self.backend, n_trees, max_depth, self._node_ids)
        return Levels(self.backend, n_trees, max_depth)

    def _slots_per_tree(self) -> int:
        """A tree needs one slot, and one more for each node that it expands."""
        slots = max(128, self.table.n_rows // ROWS_PER_SLOT)
        if self.shape.max_depth is not None:
            slots = min(slots, 1 << min(self.shape.max_depth - 1, 32))
        if self.shape.max_leaves is not None:
            slots = min(slots, 2 * self.shape.max_leaves)
        return slots

    def _reserve(self, n_nodes: int) -> None:
        old = self.growth.nodes
        if n_nodes > old.shape[0]:
            nodes = self.backend.empty((2 * n_nodes, layout.N_FIELDS), old.dtype)
            nodes[: old.shape[0], :] = old
            self.growth = self.growth._replace(nodes=nodes)
