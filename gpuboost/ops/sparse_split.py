"""Both routes to a split, for one tree on a sparse table.

A search overwrites GAIN, FEATURE, MISSING_LEFT and THRESHOLD. ``spread_splits`` then completes the
splits, which are those of the dense table. ``kept`` is for what a kernel keeps from call to call.
"""

from itertools import pairwise
from typing import Any

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import (
    Array,
    Draws,
    Entries,
    Growth,
    Ranks,
    Rule,
    Statistics,
    Targets,
    Work,
)
from gpuboost.formulas import criteria
from gpuboost.formulas.confining import confined_gain
from gpuboost.formulas.criteria import Criterion
from gpuboost.formulas.splitting import NO_GAIN, split_gain
from gpuboost.ops.constraints import fence_in_steps
from gpuboost.ops.dispatch import operation
from gpuboost.ops.groups import Groups
from gpuboost.ops.histogram import statistics_of
from gpuboost.ops.medians import absolute_error_gains
from gpuboost.ops.members import members_of
from gpuboost.ops.node_rows import quantise_rows
from gpuboost.ops.sparse_cuts import ENTRIES_AT_ONCE, Cuts, SparseNodes, Splits, spans
from gpuboost.ops.split_rows import conclude, search_rows


@operation
def split_sparse_bins(
    backend: Backend,
    entries: Entries,
    draws: Draws,
    statistics: Statistics,
    growth: Growth,
    work: Work,
    kept: dict[str, Any],
) -> None:
    """As ``split_histograms``, on the root or on pairs of siblings. Each feature has one place."""
    xp, nodes = backend.xp, _nodes_of(growth, work)
    members = members_of(backend, growth, nodes, entries.shape[0])
    sums = statistics_of(backend, statistics, members.tree, members.row)
    used = sums[1] > 0
    rows, row = Groups(backend, members.owner[used], work.n_nodes), members.row[used]
    floors = layout.MIN_LEAF, layout.MIN_SPLIT, layout.MIN_WEIGHT
    rule = (
        growth.limits[:1, layout.L2],
        *(xp.astype(growth.limits[:1, at], xp.int64) for at in floors),
    )

    def gains_of(cuts: Cuts) -> Array:
        left, total = zip(*(cuts.sums(each[used]) for each in sums), strict=True)
        given = *left[:2], left[-1], *total[:2], total[-1], *rule
        if cuts.fence is None:
            return backend.evaluate(split_gain, *given)
        return backend.evaluate(confined_gain, *given, *cuts.fence)

    least, greatest = rows.range(statistics.targets[0, :][row])
    listed = nodes[:, layout.KEY], rows, row, sums[1][used]
    search = SparseNodes(entries, draws, False, *listed, gains_of, growth, work.first_node)
    _store(backend, nodes, search.best_splits(least < greatest))


@operation
def split_sparse_rows(
    backend: Backend,
    entries: Entries,
    draws: Draws,
    targets: Targets,
    growth: Growth,
    work: Work,
    rule: Rule,
    criterion: Criterion,
    kept: dict[str, Any],
) -> None:
    """As ``split_rows``."""
    xp, nodes, limits = backend.xp, _nodes_of(growth, work), growth.limits[:1, :]
    members = members_of(backend, growth, nodes, entries.shape[0])
    used = targets.weights[members.tree, members.row] > 0.0
    groups = Groups(backend, members.owner[used], work.n_nodes)
    rows = quantise_rows(backend, targets, groups, members.tree[used], members.row[used])
    l2 = backend.evaluate(criteria.l2_steps, limits[:, layout.L2], rows.weight_scale)
    min_weight = limits[:, layout.MIN_WEIGHT] * rows.weight_scale
    channels = list(pairwise(backend.to_host(targets.channels).tolist()))

    def gains_of(cuts: Cuts) -> Array:
        weights, state = cuts.sums(rows.weight), [xp.asarray(start) for start in criterion.start]
        for amount, (first, stop) in zip(rows.amounts, channels, strict=True):
            for channel in range(first, stop):
                own = xp.where(amount == channel, rows.weight, 0) if targets.labelled else amount
                given = *cuts.sums(own), *weights, l2[cuts.node], xp.asarray(+(channel == stop - 1))
                state = backend.evaluate(criterion.fold, *state, *given)
        fence = cuts.fence and fence_in_steps(backend, cuts.fence, rows, cuts.node)
        gains = conclude(backend, criterion, (*state, *weights, l2[cuts.node]), given[:2], fence)
        sizes = *cuts.sums(xp.ones_like(rows.weight)), rule.min_leaf, min_weight[cuts.node]
        return backend.evaluate(criteria.admit, gains, *weights, *sizes)

    listed = nodes[:, layout.KEY], groups, rows.row, rows.weight
    search = SparseNodes(entries, draws, rule.random, *listed, gains_of, growth, work.first_node)
    best = search.best_splits(rows.impure & (rows.count >= rule.min_split))
    units = rows.weight_scale, rows.value_scale, xp.asarray(criterion.degree)
    gain = backend.evaluate(criteria.tree_gain, best.gain, *units, limits[:, layout.MIN_GAIN])
    _store(backend, nodes, best._replace(gain=gain))


def split_sparse_medians(
    backend: Backend, entries: Entries, targets: Targets, growth: Growth, work: Work, rule: Rule
) -> None:
    """Absolute error needs the rows of a lump one by one, so it visits every cell."""
    bins = entries.offsets, entries.lowest, entries.highest
    ranks = Ranks(_Cells(backend, entries), *bins, None, None, None, None)
    step, stop = max(1, ENTRIES_AT_ONCE // rule.features.shape[1]), work.first_node + work.n_nodes
    for first in range(work.first_node, stop, step):
        part = Work(first, min(step, stop - first), False, 0)
        search_rows(backend, ranks, targets, growth, part, rule, absolute_error_gains, degree=1)


@operation
def spread_splits(
    backend: Backend, entries: Entries, growth: Growth, work: Work, whole_bins: bool, line: Array
) -> None:
    """Write the codes of each split's feature to its rows in ``line`` [1, N], and set its CUT.

    A threshold is raised out of any bin that holds rows of its node; with ``whole_bins``, out of
    any bin. The feature moves to SLOT, and FEATURE names the line, as a partition needs.
    """
    xp, span = backend.xp, _nodes_of(growth, work)
    (splits,) = xp.nonzero(span[:, layout.GAIN] != NO_GAIN)
    if not splits.shape[0]:
        return
    nodes = xp.take(span, splits, axis=0)
    feature, members = nodes[:, layout.FEATURE], members_of(backend, growth, nodes, line.shape[1])
    start, owner = entries.offsets[feature], members.owner
    bins = entries.zero_bins[feature][owner]
    source, at = spans(
        backend, entries.row_starts[members.row], entries.row_starts[members.row + 1]
    )
    is_own = xp.astype(entries.row_features[at], xp.int64) == feature[owner[source]]
    backend.put(bins, source[is_own], xp.astype(entries.row_bins[at[is_own]], xp.int64))
    codes = xp.astype(line[0, :], xp.int64)
    backend.put(codes, members.row, bins - start[owner])
    line[0, :] = xp.astype(codes, line.dtype)

    if whole_bins:
        owner, bins = spans(backend, start, entries.offsets[feature + 1])
    middle = backend.bitcast(nodes[:, layout.THRESHOLD], xp.float64)
    reached = xp.where(entries.lowest[bins] <= middle[owner], bins - start[owner], 0)
    nodes[:, layout.CUT] = cut = Groups(backend, owner, splits.shape[0]).max(reached, 0)
    top = entries.highest[start + cut]
    nodes[:, layout.THRESHOLD] = backend.bitcast(xp.where(top > middle, top, middle), xp.int64)
    nodes[:, layout.SLOT] = feature
    nodes[:, layout.FEATURE] = 0
    backend.put(growth.nodes, work.first_node + splits, nodes)


def _nodes_of(growth: Growth, work: Work) -> Array:
    return growth.nodes[work.first_node : work.first_node + work.n_nodes, :]


def _store(backend: Backend, nodes: Array, best: Splits) -> None:
    nodes[:, layout.SLOT :] = 0
    nodes[:, layout.GAIN] = best.gain
    fields = layout.FEATURE, layout.MISSING_LEFT, layout.THRESHOLD
    for field, found in zip(fields, best[2:], strict=True):
        nodes[:, field] = backend.xp.where(best.gain == NO_GAIN, 0, found)


class _Cells:
    """Stands in for ``Ranks.by_feature``, and looks each code up when it is asked for."""

    def __init__(self, backend: Backend, entries: Entries) -> None:
        self.xp, self.entries, self.shape = backend.xp, entries, entries.shape[::-1]
        xp, (row, _) = self.xp, spans(backend, entries.row_starts[:-1], entries.row_starts[1:])
        cells = row * self.shape[0] + xp.astype(entries.row_features, xp.int64)
        self.cells = xp.concat([cells, xp.full(1, self.shape[0] * self.shape[1])])
        self.bins = xp.concat([xp.astype(entries.row_bins, xp.int64), xp.full(1, 0)])

    def __getitem__(self, index: tuple[Array, Array]) -> Array:
        (feature, row), xp, entries = index, self.xp, self.entries
        at = xp.searchsorted(self.cells, cells := row * self.shape[0] + feature)
        bins = xp.where(self.cells[at] == cells, self.bins[at], entries.zero_bins[feature])
        return bins - entries.offsets[feature]
