"""Finds each node's best split by sorting its rows, so that a feature may have any number of codes.

The candidates and the ties are those of ``split_histograms``. A *pair* is a node and one feature
that it has drawn, and an *entry* is a pair and one of the node's rows. A categorical feature's
levels are ordered by each channel in turn, and the first of those with the best gain wins.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import SET_BITS, Array, Growth, Ranks, Rule, Targets, Work
from gpuboost.formulas import criteria
from gpuboost.formulas.criteria import Criterion
from gpuboost.formulas.hashing import KEY_RANGE, feature_priority
from gpuboost.formulas.levels import random_level_value
from gpuboost.formulas.splitting import MISSING_CODE, NO_GAIN, left_is_heavier, midpoint
from gpuboost.ops.constraints import Fence, are_open, fence_in_steps, fence_of, signs_of
from gpuboost.ops.dispatch import operation
from gpuboost.ops.groups import Groups, RowGroups, running_sum
from gpuboost.ops.level_rows import CODE_RANGE, PresentLevels, orderings
from gpuboost.ops.members import Members, members_of
from gpuboost.ops.node_rows import Cells, NodeRows, quantise_rows
from gpuboost.ops.sets import store_sets

# Bounds the temporary arrays.
ENTRIES_AT_ONCE = 2**20


class Candidates(NamedTuple):
    """Spans of the sorted entries. A pair has ``begin`` to ``end``; ``low`` to ``high`` go left."""

    begin: Array
    low: Array
    high: Array
    end: Array
    left_weight: Array
    weight: Array
    l2: Array
    fence: Fence | None


# From the rows, which of them each sorted entry is, and the candidates, to their gains.
Scorer = Callable[[Backend, NodeRows, Array, Candidates], Array]
# From a shard's rows, and which nodes are searched, to those nodes' sums over all shards.
Pooler = Callable[[NodeRows, Array], tuple[NodeRows, Cells]]


class _Best(NamedTuple):
    """Each pair's best split. A random split's code is 1 at its threshold, or 2 for missing.

    That of another split on levels is a place in the order of its ``channel``.
    """

    gain: Array
    code: Array
    missing_left: Array
    channel: Array
    drawn_threshold: Array  # as bits
    feature: Array
    priority: Array


@operation
def split_rows(
    backend: Backend,
    ranks: Ranks,
    targets: Targets,
    growth: Growth,
    work: Work,
    rule: Rule,
    criterion: Criterion,
) -> None:
    """Overwrite the fields from GAIN on of the nodes in ``work``.

    A node chooses among ``rule.n_drawn`` of its tree's open features, and draws on while none can
    split it. Rows of weight 0 count for nothing, but the cut sends them as the threshold would.
    """
    scorer = partial(fold_channels, criterion, targets)
    search_rows(backend, ranks, targets, growth, work, rule, scorer, criterion.degree)


def search_rows(
    backend: Backend,
    ranks: Ranks,
    targets: Targets,
    growth: Growth,
    work: Work,
    rule: Rule,
    scorer: Scorer,
    degree: int,
    pool: Pooler | None = None,
) -> None:
    """``split_rows`` for any way of scoring candidates. Rows in several shards need ``pool``."""
    xp = backend.xp
    span = slice(work.first_node, work.first_node + work.n_nodes)
    nodes = growth.nodes[span, :]
    members = members_of(backend, growth, nodes, ranks.by_feature.shape[1])
    used = targets.weights[members.tree, members.row] > 0.0
    groups = RowGroups(backend, members.owner[used], work.n_nodes)
    rows = quantise_rows(backend, targets, groups, members.tree[used], members.row[used])
    limits = xp.take(growth.limits, nodes[:, layout.TREE], axis=0)
    searching = rows.impure & (rows.count >= rule.min_split)
    rows, cells = (rows, None) if pool is None else pool(rows, searching)

    given = backend, ranks, targets, rule, scorer
    search = _Search(*given, rows, cells, nodes, limits, growth, span.start)
    best = search.best_of_drawn(searching)
    units = rows.weight_scale, rows.value_scale, xp.asarray(degree), limits[:, layout.MIN_GAIN]
    gain = backend.evaluate(criteria.tree_gain, best.gain, *units)
    cut, threshold = _place_threshold(
        backend, ranks, rule, best, *search.codes(best, members, used)
    )
    threshold = backend.bitcast(threshold, xp.int64)
    if growth.set_words and xp.any(has_set := search.has_levels(best.feature) & (gain != NO_GAIN)):
        search.store_sets(growth.sets, best, has_set)
        cut = xp.where(has_set, 0, cut)
        threshold = xp.where(has_set, SET_BITS + nodes[:, layout.SLOT], threshold)
    fields = best.feature, cut, best.missing_left, threshold
    fields_if_split = (xp.where(gain == NO_GAIN, 0, field) for field in fields)
    growth.nodes[span, layout.GAIN :] = xp.stack([gain, *fields_if_split], axis=1)


class _Search(NamedTuple):
    backend: Backend
    ranks: Ranks
    targets: Targets
    rule: Rule
    scorer: Scorer
    rows: NodeRows
    cells: Cells | None
    nodes: Array
    limits: Array
    growth: Growth
    first_node: int

    def best_of_drawn(self, searching: Array) -> _Best:
        """Takes each node's features in order of priority, a few turns at a time."""
        backend, xp, rule = self.backend, self.backend.xp, self.rule
        n_nodes, n_features = self.nodes.shape[0], rule.features.shape[1]
        keys = self.nodes[:, layout.KEY][:, None]
        priorities = backend.evaluate(feature_priority, keys, xp.arange(n_features))
        every_node = xp.arange(n_nodes)
        if self.growth.closes:
            columns = xp.take(rule.features, self.nodes[:, layout.TREE], axis=0)
            is_open = are_open(backend, self.growth, self.first_node + every_node[:, None], columns)
            priorities = xp.where(is_open, priorities, KEY_RANGE)
            n_features = int(xp.max(xp.count_nonzero(is_open, axis=1)))
        order, n_drawn = xp.argsort(priorities, axis=1), min(rule.n_drawn, n_features)
        best = _Best(xp.full(n_nodes, NO_GAIN), *[xp.zeros(n_nodes, dtype=xp.int64)] * 6)
        turn = 0
        while turn < n_features:
            drawing_on = turn >= n_drawn
            searching = searching & (best.gain == NO_GAIN) if drawing_on else searching
            (chosen,) = xp.nonzero(searching[self.rows.owner])
            if not chosen.shape[0]:
                break
            n_entries = chosen.shape[0] if self.cells is None else 0  # cells are not repeated
            stop = turn + max(1, ENTRIES_AT_ONCE // max(n_nodes, n_entries))
            places = order[:, turn : min(stop, n_features if drawing_on else n_drawn)]
            features = rule.features[self.nodes[:, layout.TREE][:, None], places]
            found = self._best_of_pairs(chosen, features, priorities[every_node[:, None], places])
            merits = xp.astype(found.gain != NO_GAIN, xp.int8) if drawing_on else found.gain
            winner = xp.argmax(merits, axis=1)
            better = found.gain[every_node, winner] > best.gain
            both = zip(found, best, strict=True)
            best = _Best(*(xp.where(better, new[every_node, winner], old) for new, old in both))
            turn += places.shape[1]
        return best

    def _best_of_pairs(self, chosen: Array, features: Array, priorities: Array) -> _Best:
        """For the ``chosen`` rows, and ``features`` [nodes, turns]."""
        backend, xp, n_pairs = self.backend, self.backend.xp, features.size
        feature, (pair, source, code) = xp.reshape(features, (-1,)), self._entries(chosen, features)
        pairs, priority = Groups(backend, pair, n_pairs), xp.reshape(priorities, (-1,))
        drawn, channel = xp.zeros(n_pairs, dtype=xp.float64), xp.zeros_like(feature)
        if self.rule.random:
            code, drawn = self._cut_at_random(pairs, code, feature, priority)
        if self.rule.random or self.ranks.levels is None:
            found = [*self._scan(pairs, code, source, features), channel]
        else:
            found = self._scan_with_levels(pairs, code, source, features)
        found[0] = xp.where(priority < KEY_RANGE, found[0], NO_GAIN)  # the others are closed
        found += backend.bitcast(drawn, xp.int64), feature, priority
        return _Best(*(xp.reshape(each, features.shape) for each in found))

    def _entries(self, chosen: Array, features: Array) -> tuple[Array, Array, Array]:
        """Each entry's pair, place among the rows, and code."""
        xp, rows, (n_nodes, n_turns) = self.backend.xp, self.rows, features.shape
        if self.cells is None:
            pair = xp.reshape(rows.owner[chosen][:, None] * n_turns + xp.arange(n_turns), (-1,))
            source = chosen[xp.arange(pair.shape[0]) // n_turns]
            code = self.ranks.by_feature[xp.reshape(features, (-1,))[pair], rows.row[source]]
            return pair, source, xp.astype(code, xp.int64)
        n_features = self.ranks.by_feature.shape[0]
        pair_of = xp.full(n_nodes * n_features, -1, dtype=xp.int64)
        places = xp.reshape(xp.arange(n_nodes)[:, None] * n_features + features, (-1,))
        self.backend.put(pair_of, places, xp.arange(features.size))
        pair = pair_of[rows.owner[chosen] * n_features + self.cells.feature[chosen]]
        source = chosen[pair >= 0]
        return pair[pair >= 0], source, self.cells.code[source]

    def codes(self, best: _Best, members: Members, used: Array) -> tuple[Array, Array, Array]:
        """For every row: its node, its code of that node's best feature, and if it has weight."""
        xp, every = self.backend.xp, self.backend.xp.arange(self.rows.owner.shape[0])
        owner, _, code = self._entries(every, best.feature[:, None])
        (unused,) = xp.nonzero(~used)
        others = members.owner[unused]
        more = xp.astype(self.ranks.by_feature[best.feature[others], members.row[unused]], xp.int64)
        is_used = xp.arange(owner.shape[0] + others.shape[0]) < owner.shape[0]
        return xp.concat([owner, others]), xp.concat([code, more]), is_used

    def has_levels(self, feature: Array) -> Array:
        return self.ranks.categorical[feature] == 1

    def _scan_with_levels(
        self, pairs: Groups, code: Array, source: Array, features: Array
    ) -> list[Array]:
        """``_scan``, and each pair's best channel."""
        backend, xp, n_pairs = self.backend, self.backend.xp, pairs.n_groups
        has_levels = self.has_levels(xp.reshape(features, (-1,)))
        best = [xp.full(n_pairs, NO_GAIN), *[xp.zeros(n_pairs, dtype=xp.int64)] * 3]

        def improve(own: Array, code: Array, channel: int) -> None:
            if own.shape[0]:
                found = self._scan(
                    Groups(backend, pairs.owner[own], n_pairs), code, source[own], features
                )
                both = zip((*found, channel), best, strict=True)
                best[:] = [xp.where(found[0] > best[0], new, old) for new, old in both]

        (numeric,), (own,) = (xp.nonzero(each[pairs.owner]) for each in (~has_levels, has_levels))
        improve(numeric, code[numeric], 0)
        if own.shape[0]:
            levels, rows = (
                PresentLevels.among(Groups(backend, pairs.owner[own], n_pairs), code[own]),
                source[own],
            )
            for channel, (amounts, orders) in enumerate(
                orderings(backend, self.targets, self.rows)
            ):
                places = levels.places(amounts[rows], self.rows.weight[rows])[levels.entries.owner]
                is_ordered = orders[self.rows.owner[rows]]
                improve(own[is_ordered], places[is_ordered], channel)
        return best

    def store_sets(self, sets: Array, best: _Best, has_set: Array) -> None:
        backend, xp, rows = self.backend, self.backend.xp, self.rows
        _, own, code = self._entries(xp.nonzero(has_set[rows.owner])[0], best.feature[:, None])
        own, code = own[code != MISSING_CODE], code[code != MISSING_CODE]
        levels = PresentLevels.among(Groups(backend, rows.owner[own], has_set.shape[0]), code)
        node = levels.groups.owner
        if self.rule.random:
            values = backend.evaluate(random_level_value, best.priority[node], levels.code)
            beyond = values > backend.bitcast(best.drawn_threshold, xp.float64)[node]
            places = 1 + xp.astype(beyond, xp.int64)
        else:
            amounts = xp.zeros_like(rows.weight)
            for channel, (each, _) in enumerate(orderings(backend, self.targets, rows)):
                amounts = xp.where(best.channel[rows.owner] == channel, each, amounts)
            places = levels.places(amounts[own], rows.weight[own])
        is_member = (places > best.code[node]) == (best.missing_left[node] == 1)
        store_sets(backend, sets, self.nodes[:, layout.SLOT], node, levels.code, is_member)

    def _cut_at_random(
        self, pairs: Groups, code: Array, feature: Array, priority: Array
    ) -> tuple[Array, Array]:
        """Draw each pair's threshold. Returns codes 1 and 2 for its sides, and the thresholds."""
        backend, xp, ranks = self.backend, self.backend.xp, self.ranks
        at, is_missing = ranks.offsets[feature][pairs.owner] + code, code == MISSING_CODE
        lowest, highest = ranks.lowest[at], ranks.highest[at]
        if ranks.levels is not None:
            values = backend.evaluate(random_level_value, priority[pairs.owner], code)
            has_levels = self.has_levels(feature)[pairs.owner]
            lowest, highest = (xp.where(has_levels, values, each) for each in (lowest, highest))
        present = Groups(backend, pairs.owner[~is_missing], pairs.n_groups)
        bounds = present.range(highest[~is_missing])[0], present.range(lowest[~is_missing])[1]
        drawn = backend.evaluate(criteria.random_threshold, *bounds, priority)
        return xp.where(
            is_missing, code, 1 + xp.astype(lowest > drawn[pairs.owner], xp.int64)
        ), drawn

    def _scan(
        self, pairs: Groups, code: Array, source: Array, features: Array
    ) -> tuple[Array, ...]:
        """Each pair's best gain, code and side for missing values, from its entries."""
        backend, xp, rows, n_pairs = self.backend, self.backend.xp, self.rows, pairs.n_groups
        keys = pairs.owner * CODE_RANGE + code
        order = xp.argsort(keys, stable=False)
        keys, source = keys[order], source[order]
        starts, presents, has_missing, last, side = list_candidates(backend, keys, n_pairs)

        pair = keys[last] // CODE_RANGE
        node, begin, end, high = pair // features.shape[1], starts[pair], starts[pair + 1], last + 1
        low, before = xp.where(side == 1, begin, presents[pair]), self._weights_before(source)
        weights = before[high] - before[low], before[end] - before[begin]
        l2 = backend.evaluate(criteria.l2_steps, self.limits[:, layout.L2], rows.weight_scale)
        fence = None
        if self.growth.confines:
            signs = signs_of(self.growth, xp.reshape(features, (-1,)))[pair]
            signs = xp.where(high == end, 0, signs)  # only missing values go right
            fence = fence_of(backend, self.growth, self.first_node + node, signs)
            fence = fence_in_steps(backend, fence, rows, node)
        candidates = Candidates(begin, low, high, end, *weights, l2[node], fence)
        gains = self.scorer(backend, rows, source, candidates)
        min_weight = (self.limits[:, layout.MIN_WEIGHT] * rows.weight_scale)[node]
        sizes = high - low, end - begin
        if self.cells is not None:
            before = running_sum(backend, self.cells.size[source])
            sizes = before[high] - before[low], before[end] - before[begin]
        least = self.rule.min_leaf, min_weight
        gains = backend.evaluate(criteria.admit, gains, *weights, *sizes, *least)

        pairs = Groups(backend, pair, n_pairs)
        gain = pairs.max(gains, NO_GAIN)
        heavier = xp.astype(backend.evaluate(left_is_heavier, *weights), xp.int64)
        choice = 2 * (keys[last] % CODE_RANGE) + xp.where(has_missing[pair], side, heavier)
        choice = pairs.min(xp.where(gains == gain[pair], choice, 2 * CODE_RANGE), 2 * CODE_RANGE)
        return gain, choice // 2, choice % 2

    def _weights_before(self, source: Array) -> Array:
        return running_sum(self.backend, self.rows.weight[source])


def list_candidates(backend: Backend, keys: Array, n_pairs: int) -> tuple[Array, ...]:
    """From the sorted keys ``pair * CODE_RANGE + code`` of some entries.

    By pair: where its entries start, where its present ones do, and whether any is missing.
    By candidate: the last entry that goes left, and 1 if the missing ones go with it.
    """
    xp = backend.xp
    starts = xp.searchsorted(keys, xp.arange(n_pairs + 1) * CODE_RANGE)
    presents = xp.searchsorted(keys, xp.arange(n_pairs) * CODE_RANGE + 1)
    ends_run = xp.concat([keys[1:] != keys[:-1], xp.ones(1, dtype=xp.bool)])
    (last,) = xp.nonzero(ends_run & (keys % CODE_RANGE != MISSING_CODE))
    has_missing = presents > starts[:-1]
    again = last[has_missing[keys[last] // CODE_RANGE]]
    side = xp.concat([xp.zeros_like(last), xp.ones_like(again)])
    return starts, presents, has_missing, xp.concat([last, again]), side


def fold_channels(
    criterion: Criterion,
    targets: Targets,
    backend: Backend,
    rows: NodeRows,
    source: Array,
    candidates: Candidates,
) -> Array:
    xp = backend.xp
    begin, low, high, end, *weights_and_l2, fence = candidates
    state, weight = [xp.asarray(start) for start in criterion.start], rows.weight[source]
    channels = pairwise(backend.to_host(targets.channels).tolist())
    for amounts, (first, stop) in zip(rows.amounts, channels, strict=True):
        amount = amounts[source]
        for channel in range(first, stop):
            own = xp.where(amount == channel, weight, 0) if targets.labelled else amount
            before = running_sum(backend, own)
            sums = before[high] - before[low], before[end] - before[begin]
            ends_output = xp.asarray(int(channel == stop - 1))
            state = backend.evaluate(criterion.fold, *state, *sums, *weights_and_l2, ends_output)
    return conclude(backend, criterion, (*state, *weights_and_l2), sums, fence)


def conclude(
    backend: Backend,
    criterion: Criterion,
    folded: tuple[Array, ...],
    last_sums: tuple[Array, Array],
    fence: Fence | None,
) -> Array:
    """The gains, from the inputs of ``criterion.finish`` and the sums of the last channel."""
    if fence is None:
        return backend.evaluate(criterion.finish, *folded)
    return backend.evaluate(criteria.conclusion(criterion, True), *folded, *last_sums, *fence)


def _place_threshold(
    backend: Backend, ranks: Ranks, rule: Rule, best: _Best, owner: Array, code: Array, used: Array
) -> tuple[Array, Array]:
    """The cut and the threshold, which never falls inside a bin that holds rows of the node."""
    xp = backend.xp
    nodes, start = RowGroups(backend, owner, best.gain.shape[0]), ranks.offsets[best.feature]
    lowest = ranks.lowest[start[owner] + code]
    if rule.random:
        middle = backend.bitcast(best.drawn_threshold, xp.float64)
        later = (lowest > middle[owner]) & (best.code == 1)[owner]
    else:
        later = code > best.code[owner]
    following = nodes.min(xp.where(used & later, code, CODE_RANGE), CODE_RANGE)
    is_last = following == CODE_RANGE
    if not rule.random:
        above = ranks.lowest[start + xp.where(is_last, best.code, following)]
        middle = backend.evaluate(midpoint, ranks.highest[start + best.code], above)
    middle = xp.where(is_last, xp.inf, middle)
    cut = nodes.max(xp.where(lowest <= middle[owner], code, 0), 0)
    top = ranks.highest[start + cut]
    return cut, xp.where(top > middle, top, middle)
