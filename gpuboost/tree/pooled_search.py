"""The sorted route over binned rows that lie in several shards, for one tree with one output.

Rows that share a node, a code and a class are never parted by a candidate. So the shards add up
histograms, and each scans the occupied cells as it would rows.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Growth, Rule, Statistics, Targets, Work
from gpuboost.data.ranks import ranks_of
from gpuboost.data.table import Table
from gpuboost.formulas.criteria import Criterion
from gpuboost.ops.histogram import histogram
from gpuboost.ops.node_rows import Cells, NodeRows
from gpuboost.ops.split_rows import fold_channels, search_rows
from gpuboost.tree.searches import RowSearch

# Bounds a message and the scan of it. It must be the same in every shard.
CELLS_AT_ONCE = 2**20
# The planes, from the end: a kernel skips a row whose last is 0, and classes have no amount.
AMOUNT, WEIGHT, SIZE = -3, -2, -1


class PooledSearch(RowSearch):
    def __init__(
        self, backend: Backend, table: Table, rule: Rule, criterion: Criterion | None
    ) -> None:
        super().__init__(backend, ranks_of(backend, table), rule, criterion)
        self._codes, self._bins = table.codes._replace(has_spread=False), table.bins
        sizes = np.diff(offsets := backend.to_host(table.bins.offsets))
        self._feature_of = backend.from_host(np.arange(table.n_features).repeat(sizes))
        self._n_bins = int(offsets[-1])
        self._planes = backend.xp.ones((1, -AMOUNT, table.n_rows), dtype=backend.xp.int64)

    def claim_sets(self, growth: Growth, first_node: int, n_nodes: int, n_used: int) -> int:
        """A shard's own rows say nothing of how many levels a node has."""
        starts = n_used + growth.set_words * self.backend.xp.arange(n_nodes)
        growth.nodes[first_node : first_node + n_nodes, layout.SLOT] = starts
        return n_nodes * growth.set_words

    def evaluate(self, growth: Growth, data: Targets, first_node: int, n_nodes: int) -> None:
        assert self.criterion is not None, "medians are no sums"
        scoring = partial(fold_channels, self.criterion, data), self.criterion.degree
        pool = partial(self._pool, growth, data)
        step = max(1, CELLS_AT_ONCE // (self._n_bins * data.n_channels))
        for done in range(0, n_nodes, step):
            work = Work(first_node + done, min(step, n_nodes - done), False, 0)
            search_rows(self.backend, self.ranks, data, growth, work, self.rule, *scoring, pool)

    def _pool(
        self, growth: Growth, targets: Targets, rows: NodeRows, searching: Array
    ) -> tuple[NodeRows, Cells]:
        """A *group* is a node's rows, or if they are labelled, those of one class."""
        backend, xp, n_channels = self.backend, self.backend.xp, targets.n_channels
        backend.put(self._planes[0, WEIGHT, :], rows.row, rows.weight)
        planes, group, listed = self._planes, rows.owner, rows.row
        if targets.labelled:
            planes, group = planes[:, WEIGHT:, :], group * n_channels + rows.amounts[0]
            is_short = searching.shape[0] * n_channels <= 2**16  # NumPy then sorts by counting
            order = xp.argsort(xp.astype(group, xp.uint16) if is_short else group, stable=True)
            group, listed = group[order], listed[order]
        else:
            backend.put(planes[0, AMOUNT, :], rows.row, rows.amounts[0])
        wanted = backend.from_host(np.flatnonzero(backend.to_host(searching).repeat(n_channels)))
        spans = (backend.to_host(xp.searchsorted(group, wanted + end)) for end in (0, 1))
        sums = backend.across_shards(self._histograms(growth, planes, listed, *spans))

        sums = xp.reshape(sums, (-1, planes.shape[1]))
        (occupied,) = xp.nonzero(sums[:, SIZE])
        sums, group = xp.take(sums, occupied, axis=0), wanted[occupied // self._n_bins]
        feature = self._feature_of[occupied % self._n_bins]
        pooled = rows._replace(
            owner=group // n_channels,
            row=None,
            weight=sums[:, WEIGHT],
            values=[],
            amounts=[group % n_channels if targets.labelled else sums[:, AMOUNT]],
        )
        code = occupied % self._n_bins - self._bins.offsets[feature]
        return pooled, Cells(feature, code, sums[:, SIZE])

    def _histograms(
        self,
        growth: Growth,
        planes: Array,
        rows: Array,
        begins: NDArray[np.int64],
        ends: NDArray[np.int64],
    ) -> Array:
        """int64[spans, bins, planes], over these spans of ``rows``."""
        backend, xp = self.backend, self.backend.xp
        nodes = np.zeros((len(begins), layout.N_FIELDS), np.int64)
        nodes[:, layout.BEGIN], nodes[:, layout.END], nodes[:, layout.DEPTH] = begins, ends, 1
        sums = xp.zeros((len(nodes), self._n_bins, planes.shape[1]), dtype=xp.int64)
        if (ends > begins).any():  # the kernels leave an empty span's sums as they are
            spans = growth._replace(
                nodes=backend.from_host(nodes),
                rows=xp.astype(rows, xp.int32),
                histograms=sums,
                constraints=None,
            )
            statistics, work = Statistics(planes, False, None), Work(0, len(nodes), False, 0)
            histogram(backend, self._codes, self._bins, statistics, spans, work)
        return sums
