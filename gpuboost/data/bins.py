"""Chooses each column's bins from the weighted quantiles of all its rows."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import MAX_CODES, Array, Bins, key_limits
from gpuboost.ops.encode import column_keys

# Quantiles are probed more finely than needed, so that the bins which a common value would
# waste can go to the other values.
PROBES_PER_BIN = 8
# Weights add up to less than this, which leaves room to multiply by a probe's number.
WEIGHT_BITS = 50


def find_bins(backend: Backend, X: Array, weights: Array | None, max_bins: int) -> Bins:
    """Host arrays that describe at most ``max_bins`` bins a column. ``weights`` are in (0, 2)."""
    xp = backend.xp
    n_rows, n_features = X.shape
    if weights is not None:
        steps = weights * 2.0 ** (WEIGHT_BITS - 1 - n_rows.bit_length())
        weights = xp.astype(xp.ceil(steps), xp.int64)
    float_type = np.dtype(np.float32 if X.dtype == xp.float32 else np.float64)
    bounds_of = partial(
        _column_bounds, backend, weights, max_bins, key_limits(float_type.itemsize)[1]
    )

    lowest = np.full((n_features, MAX_CODES), np.nan)
    highest = np.full((n_features, MAX_CODES), np.inf)
    n_codes = []
    step = 64 // float_type.itemsize  # a cache line of each row at a time
    for first in range(0, n_features, step):
        keys = column_keys(backend, X[:, first : min(first + step, n_features)])
        bounds = backend.each(bounds_of, [keys[at, :] for at in range(keys.shape[0])])
        del keys
        for feature, (low, high) in enumerate(bounds, first):
            n_codes.append(len(high) + 1)
            lowest[feature, 1 : n_codes[-1]] = _values_of(low, float_type)
            highest[feature, 1 : n_codes[-1]] = _values_of(high, float_type)
    return Bins(np.cumsum([0, *n_codes]), lowest, highest)


def _column_bounds(
    backend: Backend, weights: Array | None, max_bins: int, missing_key: int, keys: Array
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The lowest and highest key of each bin."""
    xp = backend.xp
    order = None if weights is None else xp.argsort(keys, stable=False)
    ordered = xp.sort(keys, stable=False) if order is None else keys[order]
    n_present = int(xp.searchsorted(ordered, xp.full(1, missing_key, dtype=keys.dtype))[0])
    ordered = ordered[:n_present]
    if n_present == 0:
        return backend.to_host(ordered), backend.to_host(ordered)

    n_probes = PROBES_PER_BIN * max_bins
    if weights is None or order is None:
        positions = backend.from_host(_ranks(n_present, n_probes) - 1)
    else:
        running = xp.cumulative_sum(weights[order[:n_present]])
        positions = xp.searchsorted(running, backend.from_host(_ranks(int(running[-1]), n_probes)))
    probes = backend.to_host(ordered[positions])

    if np.count_nonzero(probes[1:] != probes[:-1]) < max_bins:
        is_last = ordered[1:] != ordered[:-1]
        if int(xp.count_nonzero(is_last)) < max_bins:
            distinct = np.append(backend.to_host(ordered[:-1][is_last]), probes[-1])
            return distinct, distinct

    highest = _thin(backend, ordered, probes, max_bins)
    following = xp.searchsorted(ordered, backend.from_host(highest[:-1]), side="right")
    return backend.to_host(xp.concat([ordered[:1], ordered[following]])), highest


def _thin(backend: Backend, ordered: Array, probes: NDArray[Any], max_bins: int) -> NDArray[Any]:
    """Pick the bins' highest keys. A value that fills over two bins gets one to itself."""
    distinct, counts = np.unique(probes, return_counts=True)
    is_common = counts > 2 * PROBES_PER_BIN
    fixed = probes[-1:]
    if is_common.any():
        common = distinct[is_common]
        starts = backend.xp.searchsorted(ordered, backend.from_host(common))
        preceding = backend.to_host(ordered[starts[starts > 0] - 1])
        fixed = np.unique(np.concatenate([fixed, common, preceding]))
        probes = probes[np.repeat(~is_common, counts)]
    if len(probes) == 0:
        return fixed
    return np.union1d(fixed, probes[_ranks(len(probes), max_bins - len(fixed) + 1)[:-1] - 1])


def _ranks(total: int, n_parts: int) -> NDArray[np.int64]:
    """The ends, rounded up, of ``n_parts`` equal parts of ``total``."""
    return -(-np.arange(1, n_parts + 1) * total // n_parts)


def _values_of(keys: NDArray[Any], float_type: np.dtype[Any]) -> NDArray[Any]:
    magnitudes = np.abs(keys).view(float_type)
    return np.where(keys < 0, -magnitudes, magnitudes)
