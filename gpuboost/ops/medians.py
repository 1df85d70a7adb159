"""Absolute error, which is no sum of channels and so has array code alone."""

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.formulas.confining import REFUSED, clip, may_part
from gpuboost.formulas.elementary import maximum
from gpuboost.ops.groups import Groups, running_sum
from gpuboost.ops.node_rows import NodeRows
from gpuboost.ops.split_rows import Candidates


def absolute_error_gains(
    backend: Backend, rows: NodeRows, source: Array, candidates: Candidates
) -> Array:
    """A Scorer for ``search_rows``."""
    xp = backend.xp
    begin, low, high, end = candidates[:4]
    # The whole node, the left side and the right, each as two spans.
    sets = [(begin, end, end, end), (low, high, high, high), (begin, low, high, end)]
    bounds = [xp.concat(column) for column in zip(*sets, strict=True)]
    gains = xp.zeros(begin.shape[0], dtype=xp.float64)
    nodes = Groups(backend, rows.owner, rows.count.shape[0])
    for values, amounts in zip(rows.values, rows.amounts, strict=True):
        entries = nodes.ranks(values)[source], rows.weight[source], amounts[source]
        found = _errors_about_medians(backend, *entries, bounds)
        errors, medians = (xp.reshape(each, (3, begin.shape[0])) for each in found)
        gains += errors[0, :] - (errors[1, :] + errors[2, :])
    gains = backend.evaluate(maximum, gains, 0.0)
    if (fence := candidates.fence) is None:
        return gains
    sides = (backend.evaluate(clip, medians[at, :], fence.lower, fence.upper) for at in (1, 2))
    differ = medians[1, :] != medians[2, :]
    return xp.where(backend.evaluate(may_part, *sides, differ, fence.sign), gains, REFUSED)


def weighted_medians(backend: Backend, groups: Groups, values: Array, weights: Array) -> Array:
    """Of groups that all have rows, whose ``weights`` are positive integers.

    Where the weight divides evenly between two values, the median is halfway between them.
    """
    totals = groups.sum(weights)
    lower, upper = _values_at(backend, groups, values, weights, (totals + 1) // 2, totals // 2 + 1)
    return backend.xp.where(lower == upper, lower, lower * 0.5 + upper * 0.5)


def weighted_quantiles(
    backend: Backend, groups: Groups, values: Array, weights: Array, levels: Array
) -> Array:
    """Each group's least value that has at least its level of the weight at or below it."""
    xp, totals = backend.xp, groups.sum(weights)
    ranks = xp.astype(xp.ceil(xp.astype(totals, xp.float64) * levels), xp.int64)
    return _values_at(backend, groups, values, weights, xp.minimum(ranks, totals))[0]


def _values_at(
    backend: Backend, groups: Groups, values: Array, weights: Array, *ranks: Array
) -> list[Array]:
    xp, order = backend.xp, groups.order(values)
    ordered = Groups(backend, groups.owner[order], groups.n_groups)
    before, starts = running_sum(backend, weights[order]), running_sum(backend, groups.count())[:-1]
    up_to = before[1:] - before[starts[ordered.owner]]
    passed = (ordered.sum(xp.astype(up_to < rank[ordered.owner], xp.int64)) for rank in ranks)
    return [values[order[starts + n_passed]] for n_passed in passed]


def _errors_about_medians(
    backend: Backend, places: Array, weights: Array, amounts: Array, bounds: list[Array]
) -> tuple[Array, Array]:
    """For each set of entries, the weighted sum of distances to its median, and that median.

    This descends a wavelet matrix: the entries are split stably by each bit of their place in the
    node's order, from the highest, and every set follows the half that holds its median.
    """
    xp = backend.xp

    def over_sets(integers: Array) -> Array:
        before = running_sum(backend, integers)
        return before[bounds[1]] - before[bounds[0]] + (before[bounds[3]] - before[bounds[2]])

    # What lies at or above the median, less what lies below.
    weight, amount = over_sets(weights), over_sets(amounts)
    for bit in reversed(range(int(xp.max(places)).bit_length())):
        is_high = (places >> bit) & 1
        low_weight, low_amount = (over_sets(each * (1 - is_high)) for each in (weights, amounts))
        goes_high = low_weight < weight - low_weight
        weight = xp.where(goes_high, weight - low_weight - low_weight, weight)
        amount = xp.where(goes_high, amount - low_amount - low_amount, amount)
        lows = running_sum(backend, 1 - is_high)
        bounds = [xp.where(goes_high, lows[-1] + at - lows[at], lows[at]) for at in bounds]
        order = xp.argsort(is_high, stable=True)
        places, weights, amounts = places[order], weights[order], amounts[order]
    amount, weight, own_amount, own_weight = (
        xp.astype(each, xp.float64)
        for each in (amount, weight, over_sets(amounts), over_sets(weights))
    )
    median = own_amount / xp.where(own_weight > 0.0, own_weight, 1.0)
    return amount - median * weight, median
