"""Which nodes to expand next, and which splits to keep in the end."""

from heapq import heappop, heappush
from typing import NamedTuple, Protocol

import numpy as np

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import CHILD, DEPTH, GAIN, KEY, Array
from gpuboost.formulas.splitting import NO_GAIN
from gpuboost.tree.constraints import FeatureRules
from gpuboost.tree.grown import Grown

# How far below the last tree's least gain, and below the best gain that waits, a pick is still
# expanded. Gains are compared by their bits, in which 2**52 is a factor of two.
BAR_MARGIN = 2**49
BEST_MARGIN = 2**51
FEW_NODES = 256  # room for this many is made at once


class TreeShape(NamedTuple):
    max_depth: int | None
    max_leaves: int | None
    n_drawn: int  # features that a node chooses among
    features: FeatureRules | None = None


class Order(Protocol):
    def next_parents(self, nodes: Array, n_nodes: int) -> Array | None:
        """The nodes to expand, now that the first ``n_nodes`` are evaluated; None to stop."""

    def finish(self, nodes: Array) -> Grown:
        """The trees, from all their nodes."""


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
        host = self.backend.copy_to_host(nodes)
        return Grown(host, self.n_trees, host[:, GAIN] != NO_GAIN)

    def _parents(self, nodes: Array, first: int) -> Array | None:
        (places,) = self.backend.xp.nonzero(nodes[first : self.n_nodes, GAIN] != NO_GAIN)
        return first + places if places.shape[0] else None


class FixedLevels(Levels):
    """Level by level, expanding every node, so that it never has to look at them."""

    def __init__(self, backend: Backend, n_trees: int, max_depth: int, node_ids: Array) -> None:
        super().__init__(backend, n_trees, max_depth)
        self.node_ids = node_ids

    def _parents(self, nodes: Array, first: int) -> Array:
        return self.node_ids[first : self.n_nodes]


class BestFirst:
    """The highest gain first, up to ``max_leaves``, in a few steps and not one for each split.

    Each step replays that order over the gains known so far, and expands every node it picks.
    Some of those later give way to better ones; their children are then merged back.
    To waste less, picks below a tree's entry in ``bars`` wait while there are better ones.
    The last step overwrites the bars from the gains it kept. They never affect the result.
    """

    def __init__(self, backend: Backend, max_depth: int, max_leaves: int, bars: Array) -> None:
        self.backend, self.bars, self.limits = backend, bars, (max_depth, max_leaves - 1)
        self.replay = backend.compiled(_replay)
        self.picked, self.waiting = np.empty(FEW_NODES, np.bool_), np.empty(FEW_NODES, np.int64)

    def next_parents(self, nodes: Array, n_nodes: int) -> Array | None:
        host = self.backend.to_host(nodes[:n_nodes, :])
        if len(self.waiting) < n_nodes:
            self.picked, self.waiting = (
                np.empty(4 * n_nodes, np.bool_),
                np.empty(4 * n_nodes, np.int64),
            )
        if n_parents := self.replay(host, self.limits, self.bars, self.picked, self.waiting):
            return self.backend.from_host(self.waiting[:n_parents])
        self.picked = self.picked[:n_nodes]
        # Rows need not be sent down the splits that lost.
        self.host = host.copy()
        self.host[~self.picked, GAIN] = NO_GAIN
        self.backend.assign(nodes[:n_nodes, :], self.host)
        return None

    def finish(self, nodes: Array) -> Grown:
        return Grown(self.host, len(self.bars), self.picked)


def _replay(
    nodes: Array, limits: tuple[int, int], bars: Array, picked: Array, waiting: Array
) -> int:
    """Mark the nodes that best-first order picks. Lists those to expand now, and counts them."""
    (max_depth, max_splits), n_picks, n_waiting = limits, 0, 0
    for node in range(len(nodes)):
        picked[node] = False
    for tree in range(len(bars)):
        queue = [(-nodes[tree, GAIN], nodes[tree, KEY], tree)]
        stop, first_waiting, best, least = n_picks + max_splits, n_waiting, 0, 2**63 - 1
        while queue and queue[0][0] != -NO_GAIN and n_picks < stop:
            node = heappop(queue)[2]
            picked[node] = True
            n_picks, least, left = n_picks + 1, min(least, nodes[node, GAIN]), nodes[node, CHILD]
            if left:
                for child in range(left, left + 2):
                    heappush(queue, (-nodes[child, GAIN], nodes[child, KEY], child))
            elif nodes[node, DEPTH] + 1 < max_depth and n_picks < stop:
                best = max(best, nodes[node, GAIN])
                if nodes[node, GAIN] >= min(bars[tree], best - BEST_MARGIN):
                    waiting[n_waiting], n_waiting = node, n_waiting + 1
        if n_waiting == first_waiting:
            bars[tree] = least - BAR_MARGIN
    return n_waiting
