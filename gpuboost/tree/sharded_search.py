"""The histogram route over rows that lie in several shards. Each grows the same trees."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import BEGIN, END, TREE, Array, Growth, Statistics, Work
from gpuboost.data.table import Table
from gpuboost.formulas.splitting import NO_GAIN
from gpuboost.ops.groups import Groups
from gpuboost.ops.histogram import histogram, statistics_of
from gpuboost.ops.members import members_of
from gpuboost.ops.split import split_histograms
from gpuboost.tree.orders import TreeShape
from gpuboost.tree.searches import HistogramSearch

# So many of a node's rows nearly always show that it is not pure.
GLANCED_ROWS = 64
STAND_INS = 4


class ShardedSearch(HistogramSearch):
    """Shards agree on each node's size and purity, and then add up their histograms."""

    never_syncs = False

    def __init__(self, backend: Backend, table: Table, shape: TreeShape, n_statistics: int) -> None:
        self.n_all_rows = backend.shard.sum(table.n_rows)
        super().__init__(backend, table._replace(n_rows=self.n_all_rows), shape, n_statistics)
        self._stand_ins: dict[tuple[int, ...], tuple[Statistics, Array]] = {}

    def _run(self, growth: Growth, statistics: Statistics, work: Work) -> None:
        backend, growth = self.backend, growth._replace(n_all_rows=self.n_all_rows)
        span = growth.nodes[work.first_node : work.first_node + work.n_nodes, :]
        own = backend.copy_to_host(span)
        summary = own[:, END] - own[:, BEGIN], *self._target_ranges(growth, statistics, own)
        sizes, least, greatest = backend.shard.merge(summary, _joined)
        built = np.arange(work.n_jobs)
        if work.paired:
            built = 2 * built + (sizes[1::2] < sizes[::2])
        self._add_histograms(growth, statistics, work, own, built)

        # The search reads rows only to tell which sibling was built, and whether a node is pure.
        # Here each node gets stand-ins that are not pure, and fewer of them if it was built.
        shown, n_shown = own.copy(), np.full(len(own), STAND_INS - 1)
        n_shown[built] -= 1
        shown[:, BEGIN] = own[:, TREE] * STAND_INS
        shown[:, END] = shown[:, BEGIN] + n_shown * (sizes > 0)
        backend.assign(span, shown)
        stand_ins, rows = self._stand_ins_for(statistics)
        given = self.table.bins, stand_ins, growth._replace(rows=rows), work, self.n_drawn
        split_histograms(backend, *given)
        own[:, layout.SLOT :] = backend.to_host(span)[:, layout.SLOT :]
        is_pure = least >= greatest
        own[is_pure, layout.GAIN], own[is_pure, layout.FEATURE :] = NO_GAIN, 0
        backend.assign(span, own)

    def _add_histograms(
        self,
        growth: Growth,
        statistics: Statistics,
        work: Work,
        own: NDArray[np.int64],
        built: NDArray[np.int64],
    ) -> None:
        backend, rules = self.backend, growth.constraints
        if rules is not None:
            ids = backend.from_host(work.first_node + built)
            rules = rules._replace(paths=backend.xp.take(rules.paths, ids, axis=0))
        chosen = growth._replace(nodes=backend.from_host(own[built]), constraints=rules)
        jobs = Work(0, work.n_jobs, False, work.first_slot)
        histogram(backend, self.table.codes, self.table.bins, statistics, chosen, jobs)
        slots = growth.histograms[work.first_slot : work.first_slot + work.n_jobs, ...]
        sums = backend.to_host(slots)
        sums[own[built, END] == own[built, BEGIN]] = 0  # the kernels skip a node with no rows
        backend.assign(slots, backend.shard.sum(sums))

    def _target_ranges(
        self, growth: Growth, statistics: Statistics, nodes: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """The least and greatest target in the bag, among enough rows to tell if they differ."""
        backend, ranges = self.backend, np.empty((2, len(nodes)))
        unsure, n_seen = np.arange(len(nodes)), GLANCED_ROWS
        while len(unsure):
            lines = backend.from_host(nodes[unsure])
            members = members_of(backend, growth, lines, statistics.targets.shape[1], n_seen)
            in_bag = statistics_of(backend, statistics, members.tree, members.row)[1] > 0
            targets = statistics.targets[members.tree, members.row][in_bag]
            found = Groups(backend, members.owner[in_bag], len(unsure)).range(targets)
            ranges[:, unsure] = least, greatest = [*map(backend.to_host, found)]
            has_more = nodes[unsure, END] - nodes[unsure, BEGIN] > n_seen
            unsure, n_seen = unsure[has_more & (least >= greatest)], 32 * n_seen
        return ranges

    def _stand_ins_for(self, statistics: Statistics) -> tuple[Statistics, Array]:
        (n_trees, n_planes, _), send = statistics.planes.shape, self.backend.from_host
        if (key := (n_trees, n_planes)) not in self._stand_ins:
            rows = np.tile(np.arange(STAND_INS, dtype=np.int32), (n_trees, 1))
            planes = np.ones((n_trees, n_planes, STAND_INS), np.int64)
            made = Statistics(send(planes), statistics.packed, send(rows.astype(np.float64)))
            self._stand_ins[key] = made, send(rows.ravel())
        return self._stand_ins[key]


def _joined(one: tuple[Array, ...], other: tuple[Array, ...]) -> tuple[Array, ...]:
    return one[0] + other[0], np.minimum(one[1], other[1]), np.maximum(one[2], other[2])
