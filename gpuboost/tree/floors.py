"""Takes back the splits of nodes that gain too little, or are nearly pure."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Growth
from gpuboost.formulas.splitting import NO_GAIN
from gpuboost.ops.groups import Groups
from gpuboost.ops.members import members_of
from gpuboost.tree.leaves import LeafRows, Outputs
from gpuboost.tree.searches import Search


class Purity(NamedTuple):
    """When the nodes of a batch are pure enough, in the units of ``rows_of``."""

    min_spreads: NDArray[np.float64]  # by tree: the least standard deviation that splits
    gain_units: NDArray[np.float64]  # by tree: from the search's gains to these units
    rows_of: Callable[[int], tuple[Array, Array]]  # a tree's weights, below 1, and values, each [N]


class FlooredSearch:
    """Another search, under MIN_GAIN and ``purity``. The latter may be replaced between batches."""

    never_syncs = False
    purity: Purity | None = None

    def __init__(self, backend: Backend, search: Search) -> None:
        self.backend, self.search = backend, search
        self.by_feature, self.bytes_per_tree = search.by_feature, search.bytes_per_tree
        self.levels, self.keeps_one_line = search.levels, search.keeps_one_line
        self.n_features = search.n_features

    def new_histograms(self, batch_size: int, n_extra: int) -> Array:
        return self.search.new_histograms(batch_size, n_extra)

    def claim_sets(self, growth: Growth, first_node: int, n_nodes: int, n_used: int) -> int:
        return self.search.claim_sets(growth, first_node, n_nodes, n_used)

    def find_middles(self, growth: Growth, data: Any, parents: Array) -> None:
        self.search.find_middles(growth, data, parents)

    def evaluate(self, growth: Growth, data: Any, first_node: int, n_nodes: int) -> None:
        self.search.evaluate(growth, data, first_node, n_nodes)
        span = growth.nodes[first_node : first_node + n_nodes, :]
        nodes = self.backend.copy_to_host(span)
        gains, tree = nodes[:, layout.GAIN].view(np.float64), nodes[:, layout.TREE]
        # NO_GAIN reads as NaN, which is below nothing.
        refused = gains < self.backend.to_host(growth.limits)[tree, layout.MIN_GAIN]
        if (purity := self.purity) is not None:
            # No split gains more than its node's squared error, so most nodes need no look.
            sizes = nodes[:, layout.END] - nodes[:, layout.BEGIN]
            doubtful = gains * purity.gain_units[tree] <= 2 * sizes * purity.min_spreads[tree] ** 2
            for own in set(tree[doubtful].tolist()):
                (lines,) = (doubtful & (tree == own)).nonzero()
                spreads = self._spreads(growth, nodes[lines], *purity.rows_of(own))
                refused[lines] |= spreads < purity.min_spreads[own]
        if refused.any():
            nodes[refused, layout.GAIN], nodes[refused, layout.FEATURE :] = NO_GAIN, 0
            self.backend.assign(span, nodes)

    def _spreads(self, growth: Growth, nodes: Array, weights: Array, values: Array) -> Array:
        backend = self.backend
        members = members_of(backend, growth, backend.from_host(nodes), weights.shape[0])
        used = weights[members.row] > 0.0
        groups, rows = Groups(backend, members.owner[used], len(nodes)), members.row[used]
        node_rows = LeafRows(Outputs(values[None, :], None), groups, rows, weights[rows])
        return node_rows.values_and_spreads("squared_error")[1]
