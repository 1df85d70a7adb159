"""Chooses each column's bins from the weighted quantiles of all its rows."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import MAX_CODES, Array, Bins, key_limits
from gpuboost.ops.encode import column_keys

# Quantiles are probed this finely to find the common values: those that would fill over two bins.
PROBES_PER_BIN = 8
# Weights add up to less than this, which leaves room to multiply by a probe's number.
WEIGHT_BITS = 50


def find_bins(
    backend: Backend, X: Array, weights: Array | None, max_bins: int, outliers: Array | None = None
) -> Bins:
    """Host arrays that describe at most ``max_bins`` bins a column. ``weights`` are in (0, 2).

    If the rows in ``outliers`` have few values in a column, each of those gets a bin to itself.
    """
    xp = backend.xp
    n_rows, n_features = X.shape
    if weights is not None:
        steps = weights * 2.0 ** (WEIGHT_BITS - 1 - n_rows.bit_length())
        weights = xp.astype(xp.ceil(steps), xp.int64)
    float_type = np.dtype(np.float32 if X.dtype == xp.float32 else np.float64)
    bounds_of = partial(
        _column_bounds, backend, weights, outliers, max_bins, key_limits(float_type.itemsize)[1]
    )

    lowest = np.full((n_features, MAX_CODES), np.nan)
    highest = np.full((n_features, MAX_CODES), np.inf)
    n_codes = []
    # Up to a cache line of each row at a time, in no more memory than the codes will take.
    step = max(backend.n_threads, min(64, n_features) // float_type.itemsize)
    for first in range(0, n_features, step):
        keys = column_keys(backend, X[:, first : min(first + step, n_features)])
        bounds = backend.each(bounds_of, [keys[at, :] for at in range(keys.shape[0])])
        del keys
        for feature, (low, high) in enumerate(bounds, first):
            n_codes.append(len(high) + 1)
            lowest[feature, 1 : n_codes[-1]] = _values_of(low, float_type)
            highest[feature, 1 : n_codes[-1]] = _values_of(high, float_type)
    return Bins(np.cumsum([0, *n_codes]), lowest, highest, np.zeros(n_features, np.uint8))


class _SortedColumn:
    """A column's present keys in order. A rank is a weight: that of a key and all before it."""

    def __init__(
        self, backend: Backend, keys: Array, weights: Array | None, missing_key: int
    ) -> None:
        xp, self.backend, self.running = backend.xp, backend, None
        order = None if weights is None else xp.argsort(keys, stable=False)
        ordered = backend.sort_spare(keys) if order is None else keys[order]
        self.total = int(xp.searchsorted(ordered, xp.full(1, missing_key, dtype=keys.dtype))[0])
        self.keys = ordered[: self.total]
        if weights is not None and order is not None:
            self.running = xp.cumulative_sum(weights[order[: self.total]], include_initial=True)
            self.total = int(self.running[-1])

    def keys_at(self, ranks: NDArray[np.int64]) -> NDArray[Any]:
        counts = self.backend.from_host(ranks)
        if self.running is not None:
            counts = self.backend.xp.searchsorted(self.running, counts)
        return self.backend.to_host(self.keys[counts - 1])

    def weight_before(self, keys: NDArray[Any], side: str) -> NDArray[np.int64]:
        """The weight of the rows below each key; with side "right", of those equal to it too."""
        counts = self.backend.xp.searchsorted(self.keys, self.backend.from_host(keys), side=side)
        return self.backend.to_host(counts if self.running is None else self.running[counts])


def _column_bounds(
    backend: Backend,
    weights: Array | None,
    outliers: Array | None,
    max_bins: int,
    missing_key: int,
    keys: Array,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The lowest and highest key of each bin."""
    apart = None if outliers is None else np.unique(backend.to_host(keys[outliers]))
    column = _SortedColumn(backend, keys, weights, missing_key)
    if column.total == 0:
        return backend.to_host(column.keys), backend.to_host(column.keys)
    probes = column.keys_at(_ranks(column.total, PROBES_PER_BIN * max_bins))
    distinct, counts = np.unique(probes, return_counts=True)
    if len(distinct) <= max_bins:
        is_last = column.keys[1:] != column.keys[:-1]
        if int(backend.xp.count_nonzero(is_last)) < max_bins:
            distinct = np.append(backend.to_host(column.keys[:-1][is_last]), probes[-1])
            return distinct, distinct

    common = distinct[counts > 2 * PROBES_PER_BIN]
    if apart is not None and len(apart) <= min(max_bins // 16, (max_bins - 1) // 2 - len(common)):
        common = np.union1d(common, apart[apart != missing_key])
    highest = (
        _cut_around(column, common, probes[-1:], max_bins)
        if len(common)
        else np.unique(probes[PROBES_PER_BIN - 1 :: PROBES_PER_BIN])
    )
    return column.keys_at(np.append(0, column.weight_before(highest[:-1], "right")) + 1), highest


def _cut_around(
    column: _SortedColumn, common: NDArray[Any], last: NDArray[Any], max_bins: int
) -> NDArray[Any]:
    """Each bin's highest key, giving ``common`` keys a bin each and the other rows equal shares."""
    begins, ends = column.weight_before(common, "left"), column.weight_before(common, "right")
    fixed = np.unique(np.concatenate([last, common, column.keys_at(begins[begins > 0])]))
    skipped = np.cumulative_sum(ends - begins, include_initial=True)
    ranks = _ranks(column.total - int(skipped[-1]), max_bins - len(fixed) + 1)[:-1]
    ranks += skipped[np.searchsorted(begins - skipped[:-1], ranks)]
    return np.union1d(fixed, column.keys_at(ranks))


def _ranks(total: int, n_parts: int) -> NDArray[np.int64]:
    """The ends, rounded up, of ``n_parts`` equal parts of ``total``."""
    return -(-np.arange(1, n_parts + 1) * total // n_parts)


def _values_of(keys: NDArray[Any], float_type: np.dtype[Any]) -> NDArray[Any]:
    magnitudes = np.abs(keys).view(float_type)
    return np.asarray(np.where(keys < 0, -magnitudes, magnitudes))
