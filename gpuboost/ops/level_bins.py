"""Puts the bins of a categorical feature in order, so that its subsets are scanned like cuts."""

from typing import NamedTuple

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Bins
from gpuboost.formulas import levels
from gpuboost.ops.groups import Groups
from gpuboost.ops.level_rows import PresentLevels
from gpuboost.ops.sets import store_sets


class Placed(NamedTuple):
    """For W nodes. A level's *place* is the code under which its sums now stand."""

    histograms: Array  # int64[W, B, S]
    places: Array  # int64[W, B]: 0 for a missing, absent or numeric code
    n_heavy: Array  # int64[W, F]: the levels that are not light; -1 if it has only a few


def place_levels(
    backend: Backend,
    bins: Bins,
    histograms: Array,
    feature_of: Array,
    spread: Array,
    unit: float,
    n_rows: int,
) -> Placed:
    """Levels take places by their mean gradient, and then by code. ``spread`` is the last bin.

    The light ones take one place together, as if they were a level that comes before code 1.
    """
    xp, (n_nodes, n_bins, n_statistics) = backend.xp, histograms.shape
    code = xp.arange(n_bins) - bins.offsets[feature_of]
    is_level = (histograms[..., 1] > 0) & ((bins.categorical[feature_of] == 1) & (code > 0))
    (cell,) = xp.nonzero(xp.reshape(is_level, (-1,)))
    lines = xp.reshape(histograms, (-1, n_statistics), copy=True)
    sums, n_features = xp.take(lines, cell, axis=0), bins.categorical.shape[0]
    node, feature = cell // n_bins, feature_of[cell % n_bins]
    pair = node * n_features + feature
    pairs = Groups(backend, pair, n_nodes * n_features)
    n_levels = pairs.count()

    hessian = xp.sum(histograms[:, : int(bins.offsets[1]), 1], axis=1)[node]
    n_codes = bins.offsets[feature + 1] - bins.offsets[feature]
    sizes = hessian, spread[:, 1][node], n_codes, xp.asarray(n_rows)
    has_many = n_levels > levels.FEW_LEVELS
    is_light = has_many[pair] & (sums[:, 1] < backend.evaluate(levels.least_heavy, *sizes))
    striking = backend.evaluate(levels.least_striking, spread[:, 0], spread[:, 1], unit)
    is_light &= xp.abs(sums[:, 0]) < striking[node]
    n_heavy = xp.where(has_many, pairs.sum(xp.astype(~is_light, xp.int64)), -1)
    place = cell
    if cell.shape[0]:
        items = PresentLevels.among(pairs, xp.where(is_light, 0, code[cell % n_bins]))
        place = _place_items(backend, items, sums)[items.entries.owner]

    backend.scatter_add(lines, cell, -sums)
    backend.scatter_add(lines, cell - code[cell % n_bins] + place, sums)
    places = xp.zeros(n_nodes * n_bins, dtype=xp.int64)
    backend.put(places, cell, place)
    return Placed(
        xp.reshape(lines, histograms.shape),
        xp.reshape(places, (n_nodes, n_bins)),
        xp.reshape(n_heavy, (n_nodes, n_features)),
    )


def _place_items(backend: Backend, items: PresentLevels, sums: Array) -> Array:
    totals, pairs = (items.entries.sum(sums[:, at]) for at in (0, 1)), items.groups
    means = backend.evaluate(levels.level_mean, *totals)
    least, greatest = (each[pairs.owner] for each in pairs.range(means))
    scale = backend.evaluate(levels.grid_scale, least, greatest)
    on_grid = backend.evaluate(levels.grid_place, means, least, scale)
    is_crowded = pairs.count()[pairs.owner] > levels.MAX_PLACES
    return backend.xp.where(is_crowded, on_grid, pairs.ranks(means) + 1)


def store_placed_sets(
    backend: Backend,
    sets: Array,
    starts: Array,
    places: Array,
    codes: Array,
    last_left: Array,
    missing_left: Array,
) -> None:
    """``codes`` [W, B] is negative but for the bins of each node's split, if that is on levels."""
    owner, at = backend.xp.nonzero(codes >= 0)
    place = places[owner, at]
    is_member = (place > 0) & ((place > last_left[owner]) == missing_left[owner])
    store_sets(backend, sets, starts, owner, codes[owner, at], is_member)
