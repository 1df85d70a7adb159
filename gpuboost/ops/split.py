"""Finds each node's best split in its histogram.

A candidate is a bin and a side for missing values: rows up to that bin's code go left. The
highest gain wins; ties go to the feature of lowest priority, the lowest code, then missing right.
The bins of a categorical feature are first put in order, so that a cut among them is a subset.
"""

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import SET_BITS, Array, Bins, Growth, Statistics, Work
from gpuboost.formulas.confining import confined_gain, middle_of_sums, sign_of_cut
from gpuboost.formulas.hashing import KEY_RANGE, feature_priority
from gpuboost.formulas.levels import gain_beyond_chance, square_unit
from gpuboost.formulas.splitting import NO_GAIN, drawn_cut, left_is_heavier, midpoint, split_gain
from gpuboost.ops.constraints import Fence, are_open, fence_of, signs_of, store_middles
from gpuboost.ops.dispatch import operation
from gpuboost.ops.histogram import built_nodes, statistics_of
from gpuboost.ops.level_bins import place_levels, store_placed_sets
from gpuboost.ops.members import members_of

# Bounds the temporary arrays, which hold one entry for each node and bin.
BINS_AT_ONCE = 2**20


@operation
def split_histograms(
    backend: Backend, bins: Bins, statistics: Statistics, growth: Growth, work: Work, n_drawn: int
) -> None:
    """Overwrite the fields from SLOT on of the nodes in ``work``, whose histograms are built.

    A node chooses among ``n_drawn`` open features, and draws on while none of them can split it.
    One that splits on a monotone feature also gets its path's MIDDLE.
    For paired work, the parents' histograms become those of their larger children.
    """
    xp = backend.xp
    span = slice(work.first_node, work.first_node + work.n_nodes)
    growth.nodes[span, layout.SLOT] = _subtract_siblings(backend, growth, work)
    step = max(1, BINS_AT_ONCE // growth.histograms.shape[1])
    for first in range(span.start, span.stop, step):
        part = slice(first, min(first + step, span.stop))
        nodes = growth.nodes[part, :]
        splits = xp.zeros((nodes.shape[0], layout.N_FIELDS - layout.GAIN), dtype=xp.int64)
        splits[:, 0] = NO_GAIN
        (impure,) = xp.nonzero(_is_impure(backend, statistics, growth, nodes))
        if impure.shape[0]:
            found = _best_splits(backend, bins, statistics, growth, first + impure, n_drawn)
            backend.put(splits, impure, found)
        growth.nodes[part, layout.GAIN :] = splits


def _subtract_siblings(backend: Backend, growth: Growth, work: Work) -> Array:
    """Derive the histograms that were not built. Returns each node's slot, or 0 if it is idle."""
    xp = backend.xp
    nodes = growth.nodes[work.first_node : work.first_node + work.n_nodes, :]
    busy = nodes[:, layout.END] > nodes[:, layout.BEGIN]
    order = xp.arange(work.n_nodes)
    if not work.paired:
        return xp.where(busy, work.first_slot + order, 0)
    own_slot = work.first_slot + order // 2
    parent_slot = growth.nodes[:, layout.SLOT][nodes[:, layout.PARENT]]
    is_built = built_nodes(backend, growth, work)[order // 2] == work.first_node + order
    derived = busy & ~is_built
    siblings = xp.take(growth.histograms, own_slot[derived], axis=0)
    backend.scatter_add(growth.histograms, parent_slot[derived], -siblings)
    return xp.where(busy, xp.where(is_built, own_slot, parent_slot), 0)


def _is_impure(backend: Backend, statistics: Statistics, growth: Growth, nodes: Array) -> Array:
    """Whether two of each node's rows in the bag differ in target."""
    xp = backend.xp
    members = members_of(backend, growth, nodes, statistics.targets.shape[1])
    in_bag = statistics_of(backend, statistics, members.tree, members.row)[1] > 0
    owner, target = members.owner[in_bag], statistics.targets[members.tree, members.row][in_bag]
    changes = xp.zeros(nodes.shape[0], dtype=xp.int64)
    if owner.shape[0]:
        changed = (owner[1:] == owner[:-1]) & (target[1:] != target[:-1])
        backend.scatter_add(changes, owner[1:], xp.astype(changed, xp.int64))
    return changes > 0


def _best_splits(
    backend: Backend, bins: Bins, statistics: Statistics, growth: Growth, ids: Array, n_drawn: int
) -> Array:
    """The fields from GAIN on, for W nodes. It stores their sets."""
    xp = backend.xp
    nodes, starts, n_bins = (
        xp.take(growth.nodes, ids, axis=0),
        bins.offsets[:-1],
        int(bins.offsets[-1]),
    )
    every_node, every_bin = xp.arange(nodes.shape[0]), xp.arange(n_bins)
    feature_of = xp.searchsorted(starts, every_bin, side="right") - 1
    is_missing_bin = every_bin == starts[feature_of]
    whole = xp.take(growth.histograms, nodes[:, layout.SLOT], axis=0)
    histograms, spread = whole[:, :n_bins, :], whole[:, -1, :]  # [W, B, S], and see Codes
    n_rows = growth.n_all_rows or statistics.targets.shape[1]
    unit = square_unit(statistics.packed, n_rows)
    if growth.set_words:
        given = histograms, feature_of, spread, unit, n_rows
        histograms, places, n_heavy = place_levels(backend, bins, *given)
    missing = xp.take(histograms, starts, axis=1)  # [W, F, S]
    total = xp.sum(histograms[:, : int(bins.offsets[1]), :], axis=1, keepdims=True)

    # A feature's present values add up to this, so taking it off restarts the running sum.
    restarts = xp.concat([xp.zeros_like(total), (missing - total)[:, :-1, :]], axis=1)
    left = []  # one [W, B] for each statistic, with missing values on the right
    for at in range(histograms.shape[2]):
        restart = xp.take(restarts[..., at], feature_of, axis=1)
        left.append(
            xp.cumulative_sum(xp.where(is_missing_bin, restart, histograms[..., at]), axis=1)
        )

    limits = xp.take(growth.limits, nodes[:, layout.TREE], axis=0)
    fence = fence_right = None
    if growth.confines:
        fence = fence_of(backend, growth, ids[:, None], signs_of(growth, feature_of))
        present = xp.take((total - missing)[..., 1], feature_of, axis=1)
        signs = backend.evaluate(sign_of_cut, fence.sign, left[1], present)
        fence_right = fence._replace(sign=signs)
    gains = gains_right = _gains(backend, left, total, limits, fence_right)
    if xp.any(missing[..., 1] > 0):
        with_missing = [
            sums + xp.take(missing[..., at], feature_of, axis=1) for at, sums in enumerate(left)
        ]
        gains = xp.maximum(gains_right, _gains(backend, with_missing, total, limits, fence))
    occupied = (histograms[..., 1] > 0) & ~is_missing_bin
    gains = xp.where(occupied, gains, NO_GAIN)
    if n_draws := int(limits[0, layout.N_CUTS]):
        is_drawn = _are_drawn(backend, bins, nodes[:, layout.KEY], occupied, feature_of, n_draws)
        gains = xp.where(is_drawn, gains, NO_GAIN)

    merits = gains
    if whole.shape[1] > n_bins:
        sums = total[..., 0], total[..., 1], spread[:, :1], spread[:, 1:2]
        by_bin = xp.take(n_heavy, feature_of, axis=1)
        lowered = backend.evaluate(gain_beyond_chance, gains, by_bin, *sums, unit)
        merits = xp.where(by_bin < 0, gains, lowered)
    gain, feature = _choose(backend, growth, ids, merits, feature_of, n_drawn)

    is_chosen = feature_of == feature[:, None]
    best = xp.argmax(xp.where(is_chosen, gains, NO_GAIN - 1), axis=1)
    missing_left = xp.where(
        missing[..., 1][every_node, feature] > 0,
        gains_right[every_node, best] != gains[every_node, best],
        backend.evaluate(left_is_heavier, left[1][every_node, best], total[:, 0, 1]),
    )
    if growth.confines:
        on_left = [
            left[at][every_node, best]
            + xp.where(missing_left, missing[..., at][every_node, feature], 0)
            for at in (0, 1)
        ]
        sums = on_left[0], total[:, 0, 0], on_left[1], total[:, 0, 1]
        fence = fence_of(backend, growth, ids, signs_of(growth, feature))
        middles = backend.evaluate(middle_of_sums, *sums, limits[:, layout.L2], *fence[:3])
        is_monotone = (fence.sign != 0) & (gain != NO_GAIN)
        store_middles(backend, growth, ids, xp.where(is_monotone, middles, 0.0))
    later = occupied & (every_bin > best[:, None]) & is_chosen
    following = xp.where(xp.any(later, axis=1), _first(backend, later), best)
    start = starts[feature]
    cut, threshold = _place_threshold(backend, bins, feature, best - start, following - start)
    threshold = backend.bitcast(threshold, xp.int64)
    if growth.set_words and xp.any(has_set := (bins.categorical[feature] == 1) & (gain != NO_GAIN)):
        codes = xp.where(is_chosen & has_set[:, None], every_bin - start[:, None], -1)
        own = ids * growth.set_words
        store_placed_sets(backend, growth.sets, own, places, codes, best - start, missing_left)
        cut, threshold = xp.where(has_set, 0, cut), xp.where(has_set, SET_BITS + own, threshold)
    fields = [feature, cut, xp.astype(missing_left, xp.int64), threshold]
    return xp.stack([gain, *(xp.where(gain == NO_GAIN, 0, field) for field in fields)], axis=1)


def _are_drawn(
    backend: Backend, bins: Bins, keys: Array, occupied: Array, feature_of: Array, n_draws: int
) -> Array:
    """bool[W, B]. The cut that sets missing values apart always is, as are those among levels."""
    xp = backend.xp
    before = xp.cumulative_sum(xp.astype(occupied, xp.int64), axis=1, include_initial=True)
    bounds = xp.take(before, bins.offsets, axis=1)
    firsts, n_cuts = bounds[:, :-1], bounds[:, 1:] - bounds[:, :-1] - 1
    priorities = backend.evaluate(feature_priority, keys[:, None], xp.arange(firsts.shape[1]))

    def is_cut(number: Array) -> Array:
        return before[:, :-1] == xp.take(firsts + number, feature_of, axis=1)

    is_drawn = is_cut(n_cuts) | (bins.categorical[feature_of] == 1)
    for draw in xp.unstack(xp.arange(n_draws)):
        is_drawn |= is_cut(
            backend.evaluate(drawn_cut, draw, xp.asarray(n_draws), n_cuts, priorities)
        )
    return is_drawn


def _gains(
    backend: Backend, left: list[Array], total: Array, limits: Array, fence: Fence | None
) -> Array:
    xp = backend.xp
    sums = [left[0], left[1], left[-1], total[..., 0], total[..., 1], total[..., -1]]
    floors = layout.MIN_LEAF, layout.MIN_SPLIT, layout.MIN_WEIGHT
    sizes = [xp.astype(limits[:, at], xp.int64) for at in floors]
    rule = [limit[:, None] for limit in (limits[:, layout.L2], *sizes)]
    if fence is None:
        return backend.evaluate(split_gain, *sums, *rule)
    return backend.evaluate(confined_gain, *sums, *rule, *fence)


def _choose(
    backend: Backend, growth: Growth, ids: Array, gains: Array, feature_of: Array, n_drawn: int
) -> tuple[Array, Array]:
    """The best of ``gains`` [W, B] among the features that each node draws; its feature."""
    xp, keys = backend.xp, growth.nodes[:, layout.KEY][ids][:, None]
    features = xp.arange(int(feature_of[-1]) + 1)
    priorities = backend.evaluate(feature_priority, keys, features)
    if growth.closes:
        is_open = are_open(backend, growth, ids[:, None], features)
        priorities = xp.where(is_open, priorities, KEY_RANGE)
        gains = xp.where(xp.take(is_open, feature_of, axis=1), gains, NO_GAIN)
    by_bin = xp.take(priorities, feature_of, axis=1)
    if n_drawn < priorities.shape[1]:
        first_usable = xp.min(xp.where(gains != NO_GAIN, by_bin, KEY_RANGE), axis=1)
        last_drawn = xp.maximum(xp.sort(priorities, axis=1)[:, n_drawn - 1], first_usable)
        gains = xp.where(by_bin <= last_drawn[:, None], gains, NO_GAIN)
    gain = xp.max(gains, axis=1)
    return gain, feature_of[xp.argmin(xp.where(gains == gain[:, None], by_bin, KEY_RANGE), axis=1)]


def _place_threshold(
    backend: Backend, bins: Bins, feature: Array, code: Array, following: Array
) -> tuple[Array, Array]:
    """The cut and threshold halfway from ``code`` to the node's next occupied code.

    The threshold never falls inside a bin, so codes and values send rows outside the bag the
    same way. If no code follows (``following == code``), only missing values go right.
    """
    xp = backend.xp
    middle = backend.evaluate(
        midpoint, bins.highest[feature, code], bins.lowest[feature, following]
    )
    middle = xp.where(following == code, xp.inf, middle)
    reached = xp.take(bins.lowest, feature, axis=0)[:, 1:] <= middle[:, None]
    cut = xp.sum(xp.astype(reached, xp.int64), axis=1)
    top = bins.highest[feature, cut]
    return cut, xp.where(top > middle, top, middle)


def _first(backend: Backend, mask: Array) -> Array:
    return backend.xp.argmax(backend.xp.astype(mask, backend.xp.int8), axis=1)
