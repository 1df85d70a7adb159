"""Which nodes to expand next, and which splits to keep in the end."""

from heapq import heappop, heappush
from typing import Protocol

import numpy as np

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.formulas.splitting import NO_GAIN
from gpuboost.tree.grown import Grown

# How far below the last tree's least gain, and below the best gain that waits, a pick is still
# expanded. Gains are compared by their bits, in which 2**52 is a factor of two.
BAR_MARGIN = 2**49
BEST_MARGIN = 2**51


class Order(Protocol):
    def next_parents(self, nodes: Array, n_nodes: int) -> Array | None:
        """The nodes to expand, now that the first ``n_nodes`` are evaluated; None to stop."""

    def finish(self, nodes: Array) -> Grown: ...


class Levels:
    """Level by level, expanding the nodes that have a split. It syncs once a level."""

    def __init__(self, backend: Backend, n_trees: int, max_depth: int) -> None:
        self.backend, self.n_trees, self.levels_left = backend, n_trees, max_depth
        self.n_nodes = 0

    def next_parents(self, nodes: Array, n_nodes: int) -> Array | None:
        first, self.n_nodes = self.n_nodes, n_nodes
        self.levels_left -= 1
        return self._parents(nodes, first) if self.levels_left else None

    def finish(self, nodes: Array) -> Grown:
        host = self.backend.to_host(nodes[: self.n_nodes, :]).copy()
        return Grown(host, self.n_trees, np.flatnonzero(host[:, layout.GAIN] != NO_GAIN))

    def _parents(self, nodes: Array, first: int) -> Array | None:
        level = self.backend.to_host(nodes[first : self.n_nodes, :])
        parents = first + np.flatnonzero(level[:, layout.GAIN] != NO_GAIN)
        return self.backend.from_host(parents) if len(parents) else None


class FixedLevels(Levels):
    """Level by level, expanding every node, so that it never has to look at them."""

    def __init__(self, backend: Backend, n_trees: int, max_depth: int, node_ids: Array) -> None:
        super().__init__(backend, n_trees, max_depth)
        self.node_ids, self.max_depth = node_ids, max_depth

    def finish(self, nodes: Array) -> Grown:
        # A backend may replay the steps without calling next_parents.
        self.n_nodes = self.n_trees * (2**self.max_depth - 1)
        return super().finish(nodes)

    def _parents(self, nodes: Array, first: int) -> Array:
        return self.node_ids[first : self.n_nodes]


class BestFirst:
    """The highest gain first, up to ``max_leaves``, in a few steps and not one for each split.

    Each step replays that order over the gains known so far, and expands every node it picks.
    Some of those later give way to better ones; their children are then merged back.
    To waste less, picks below a tree's entry in ``bars`` wait while there are better ones.
    ``finish`` overwrites the bars from the gains it kept. They never affect the result.
    """

    def __init__(self, backend: Backend, max_depth: int, max_leaves: int, bars: list[int]) -> None:
        self.backend, self.bars, self.n_trees = backend, bars, len(bars)
        self.max_depth, self.max_splits = max_depth, max_leaves - 1
        self.entries: list[tuple[int, int, int]] = []  # by node, as they sort in a queue
        self.can_expand: list[bool] = []
        self.children: dict[int, int] = {}
        # Each tree's queue and picks, up to the first pick that had to wait for its children.
        self.settled: list[tuple[list[tuple[int, int, int]], list[int]]] = []

    def next_parents(self, nodes: Array, n_nodes: int) -> Array | None:
        self.host = self.backend.to_host(nodes[:n_nodes, :])
        for node in self.host[len(self.entries) :].tolist():
            self.entries.append((-node[layout.GAIN], node[layout.KEY], len(self.entries)))
            self.can_expand.append(node[layout.DEPTH] + 1 < self.max_depth)
        if not self.settled:
            self.settled = [([root], []) for root in self.entries]
        parents = [node for tree in range(self.n_trees) for node in self._replay(tree)]
        self.children.update(zip(parents, range(n_nodes, 2**62, 2), strict=False))
        return self.backend.from_host(np.array(parents)) if parents else None

    def _replay(self, tree: int) -> list[int]:
        """Go on from what is settled, and return the picks whose children are not known."""
        queue, picks = self.settled[tree]
        waiting: list[int] = []
        while queue and queue[0][0] != -NO_GAIN and len(picks) < self.max_splits:
            node = queue[0][2]
            left = self.children.get(node)
            if left is None and self.can_expand[node] and len(picks) + 1 < self.max_splits:
                if not waiting:
                    queue, picks = queue.copy(), picks.copy()
                waiting.append(node)
            picks.append(heappop(queue)[2])
            if left is not None:
                heappush(queue, self.entries[left])
                heappush(queue, self.entries[left + 1])
        if not waiting:
            return []
        gains = [-self.entries[node][0] for node in waiting]
        bar = min(self.bars[tree], max(gains) - BEST_MARGIN)
        return [node for node, gain in zip(waiting, gains, strict=True) if gain >= bar]

    def finish(self, nodes: Array) -> Grown:
        for tree, (_, picks) in enumerate(self.settled):
            self.bars[tree] = (
                min((-self.entries[node][0] for node in picks), default=0) - BAR_MARGIN
            )
        kept = sorted(node for _, picks in self.settled for node in picks)
        return Grown(self.host.copy(), self.n_trees, np.array(kept, np.int64))
