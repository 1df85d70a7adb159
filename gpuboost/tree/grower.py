"""Grows a batch of trees, one work list of nodes at a time, on any backend."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Growth
from gpuboost.ops.partition import assign_leaves, partition
from gpuboost.tree.constraints import Signs, Traits
from gpuboost.tree.grown import Grown
from gpuboost.tree.orders import BestFirst, FixedLevels, Levels, Order, TreeShape
from gpuboost.tree.searches import HistogramSearch, Search

# Up to this depth a level is a fixed list with idle nodes, so that a GPU never syncs in a tree.
MAX_FIXED_DEPTH = 10
# Best-first trees are seldom more than this many levels deeper than balanced ones.
LOPSIDED_LEVELS = 3
# Best-first takes many small steps, which more trees must share; and it leaves memory untouched.
BEST_FIRST_BATCHES = 3
MAX_POSITIONS = 2**31 - 1
MAX_NODES = 2**30 - 1  # a row's label, 2 * node + side, is an int32


class Grower:
    """Owns the working memory for up to ``batch_size`` trees, and reuses it from call to call.

    With ``signs``, even all 0, gains also heed the limits L1 and MAX_VALUE. The values of the
    finished leaves must still be put in order: see ``monotone.py``.
    """

    def __init__(
        self,
        backend: Backend,
        search: Search,
        shape: TreeShape,
        n_trees: int,
        signs: Signs | None = None,
    ) -> None:
        xp = backend.xp
        self.backend, self.search, self.shape = backend, search, shape
        self.n_rows = search.by_feature.shape[1]
        n_bytes = backend.batch_bytes * (1 if shape.max_leaves is None else BEST_FIRST_BATCHES)
        fitting = (
            1 if search.keeps_one_line else n_bytes // (search.bytes_per_tree + 10 * self.n_rows)
        )
        fitting = backend.shard.merge(min(fitting, MAX_POSITIONS // self.n_rows), min)
        n_batches = -(-n_trees // max(1, fitting))
        self.batch_size: int = -(-n_trees // n_batches)
        self.fixed_depth = self._count_fixed_levels()
        self.is_fixed = shape.max_leaves is None and self.fixed_depth > 0
        n_fixed_nodes = 2**self.fixed_depth if self.fixed_depth else 0
        capacity = self.batch_size * (n_fixed_nodes + (0 if self.is_fixed else 64))
        set_words = 0 if search.levels is None else search.levels.set_words
        self.growth = Growth(
            nodes=backend.empty((capacity, layout.N_FIELDS), xp.int64),
            rows=xp.zeros(2 * self.batch_size * self.n_rows, dtype=xp.int32),
            histograms=search.new_histograms(
                self.batch_size, 0 if self.is_fixed else n_fixed_nodes
            ),
            limits=backend.empty((self.batch_size, layout.N_LIMITS), xp.float64),
            sets=xp.zeros(capacity * set_words if self.fixed_depth else 0, dtype=xp.int64),
            set_words=set_words,
        )
        self._has_signs = signs is not None and bool(signs.any())
        if shape.features is not None or signs is not None:
            self._traits = Traits(shape.features, signs)
            constraints = self._traits.on(backend, self.batch_size, capacity, search.keeps_one_line)
            self.growth = self.growth._replace(constraints=constraints)
        self._node_ids = xp.arange(capacity)
        self._leaves: dict[Any, Array] = {}  # by dtype, and never freed: a graph may write there
        self._identity = object()  # of the memory that a backend's replays use
        self._n_words = 0  # of the sets in use
        self._limits = b""
        self._bars: dict[Hashable, NDArray[np.int64]] = {}

    def _count_fixed_levels(self) -> int:
        """Best-first also starts with fixed levels, while one costs less than looking would."""
        (max_depth, max_leaves, *_), search = self.shape, self.search
        if not (isinstance(search, HistogramSearch) and search.never_syncs):
            return 0
        if max_leaves is None:
            return max_depth if max_depth and max_depth <= MAX_FIXED_DEPTH else 0
        most = min(max_leaves.bit_length() + LOPSIDED_LEVELS, max_leaves - 1, MAX_FIXED_DEPTH)
        return sum(
            self.batch_size * search.bytes_moved(2**level) <= self.backend.sync_bytes
            for level in range(min(most, max_depth or most))
        )

    def start(
        self,
        data: Any,
        keys: NDArray[np.int64],
        limits: NDArray[np.float64],
        source: Hashable,
        bags: list[Array] | None = None,
    ) -> tuple[Array, int]:
        """Grow a tree for each key. Returns rows' labels [T, N], and how many labels there are.

        The labels last until the next call, and a GPU may still be working on them.
        ``data`` is what the search needs. Calls with equal ``source`` must pass it in the same
        memory. With ``bags``, a tree has only the rows in its own, and the others get no label.
        """
        backend, n_trees = self.backend, len(keys)
        roots = np.zeros((n_trees, layout.N_FIELDS), np.int64)
        roots[:, layout.TREE], roots[:, layout.KEY] = np.arange(n_trees), keys
        roots[:, layout.BEGIN] = roots[:, layout.TREE] * self.n_rows
        roots[:, layout.END] = roots[:, layout.BEGIN] + self.n_rows
        for tree, bag in enumerate(bags or []):
            roots[tree, layout.END] = end = tree * self.n_rows + bag.shape[0]
            self.growth.rows[tree * self.n_rows : end] = backend.xp.astype(bag, backend.xp.int32)
        backend.assign(self.growth.nodes[:n_trees, :], roots)
        if limits.tobytes() != self._limits:
            backend.assign(self.growth.limits[:n_trees, :], limits)
            self._limits = limits.tobytes()
        if self.growth.constraints is not None:
            self._traits.start(backend, self.growth.constraints, keys, limits)

        n_nodes = n_trees * max(1, 2**self.fixed_depth - 1)
        if self.fixed_depth:
            backend.repeat((self._identity, source), lambda: self._grow_fixed(data, n_trees))
            self._n_words = n_nodes * self.growth.set_words  # which a replay does not count
        else:
            self._evaluate(data, 0, n_trees)
        self._order = self._new_order(n_trees, source)
        if not self.is_fixed:
            n_nodes = self._expand(data, self._order, n_nodes)
            self._label_rows(n_trees, n_nodes)
        self._n_nodes = n_nodes
        return self._leaves_for(n_nodes)[:n_trees, :], 2 * n_nodes

    def finish(self) -> Grown:
        """The trees of the last ``start``."""
        grown = self._order.finish(self.growth.nodes[: self._n_nodes, :])
        if self.search.keeps_one_line:
            grown.nodes[:, layout.FEATURE] = grown.nodes[:, layout.SLOT]
        if self.search.levels is not None:
            sets = self.backend.copy_to_host(self.growth.sets[: self._n_words])
            grown = grown._replace(sets=sets, levels=self.search.levels)
        return grown

    def _grow_fixed(self, data: Any, n_trees: int) -> None:
        self._evaluate(data, 0, n_trees)
        order = FixedLevels(self.backend, n_trees, self.fixed_depth, self._node_ids)
        n_nodes = self._expand(data, order, n_trees)
        if self.is_fixed:
            self._label_rows(n_trees, n_nodes)

    def _expand(self, data: Any, order: Order, n_nodes: int) -> int:
        """Go on from ``n_nodes`` evaluated nodes. Returns how many there are in the end."""
        backend, search = self.backend, self.search
        while (parents := order.next_parents(self.growth.nodes, n_nodes)) is not None:
            n_children = 2 * parents.shape[0]
            self._reserve(n_nodes + n_children)
            if self._has_signs:
                search.find_middles(self.growth, data, parents)
            partition(backend, search.by_feature, self.growth, parents, n_nodes)
            self._evaluate(data, n_nodes, n_children)
            n_nodes += n_children
        return n_nodes

    def _label_rows(self, n_trees: int, n_nodes: int) -> None:
        leaves = self._leaves_for(n_nodes)[:n_trees, :]
        assign_leaves(self.backend, self.search.by_feature, self.growth, n_nodes, leaves)

    def _evaluate(self, data: Any, first_node: int, n_nodes: int) -> None:
        if self.growth.set_words:
            n_used, old = self._n_words if first_node else 0, self.growth.sets
            self._n_words = n_used + self.search.claim_sets(
                self.growth, first_node, n_nodes, n_used
            )
            if self._n_words > old.shape[0]:
                more = self.backend.xp.zeros(self._n_words, dtype=old.dtype)
                self._move(sets=self.backend.xp.concat([old, more]))
        self.search.evaluate(self.growth, data, first_node, n_nodes)

    def _leaves_for(self, n_nodes: int) -> Array:
        dtype = self.backend.xp.uint16 if 2 * n_nodes <= 2**16 else self.backend.xp.int32
        if dtype not in self._leaves:
            self._leaves[dtype] = self.backend.xp.zeros((self.batch_size, self.n_rows), dtype=dtype)
        return self._leaves[dtype]

    def _new_order(self, n_trees: int, source: Hashable) -> Order:
        max_depth, max_leaves = self.shape.max_depth or MAX_NODES, self.shape.max_leaves
        if max_leaves is not None:
            bars = self._bars.setdefault(source, np.zeros(n_trees, np.int64))
            return BestFirst(self.backend, max_depth, max_leaves, bars)
        return Levels(self.backend, n_trees, max_depth)

    def _reserve(self, n_nodes: int) -> None:
        if n_nodes > MAX_NODES:
            raise ValueError(
                f"The trees need over {MAX_NODES:,} nodes at once, which is the limit. "
                "Lower max_depth or raise min_samples_leaf."
            )
        if n_nodes <= self.growth.nodes.shape[0]:
            return

        def longer(old: Array) -> Array:
            lines = self.backend.empty((2 * n_nodes, old.shape[1]), old.dtype)
            lines[: old.shape[0], :] = old
            return lines

        rules = self.growth.constraints
        rules = rules and rules._replace(paths=longer(rules.paths))
        self._move(nodes=longer(self.growth.nodes), constraints=rules)

    def _move(self, **arrays: Any) -> None:
        self.growth, self._identity = self.growth._replace(**arrays), object()
