"""Chooses each column's bins from the weighted quantiles of all its rows."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.chunks import Chunks, by_column, is_streamed
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import MAX_CODES, Array, Bins, key_limits
from gpuboost.data.sorted_columns import SortedColumns, distinct, lowest_keys, sorted_columns, union
from gpuboost.ops.encode import column_keys, count_below

# Quantiles are probed this finely to find the common values: those that would fill over two bins.
PROBES_PER_BIN = 8
# Weights add up to less than this, which leaves room to multiply by a probe's number.
WEIGHT_BITS = 50
# Short columns are binned together, up to these limits. A value takes about this much memory.
MAX_GROUP_COLUMNS = 256
MAX_GROUP_VALUES = 2**23
BINNING_BYTES = 32


def find_bins(
    backend: Backend, X: Array, weights: Array | None, max_bins: int, outliers: Array | None = None
) -> Bins:
    """Host arrays that describe at most ``max_bins`` bins a column. ``weights`` are in (0, 2).

    If the rows in ``outliers`` have few values in a column, each of those gets a bin to itself.
    """
    xp = backend.xp
    n_rows, n_features = backend.shard.sum(X.shape[0]), X.shape[1]
    if weights is not None:
        steps = weights * 2.0 ** (WEIGHT_BITS - 1 - n_rows.bit_length())
        weights = xp.astype(xp.ceil(steps), xp.int64)
    float_type = np.dtype(np.float32 if X.dtype == xp.float32 else np.float64)
    missing = key_limits(float_type.itemsize)[1]
    bounds_of = partial(_column_bounds, backend, weights, outliers, max_bins, missing)

    (step, group), parts = _column_steps(backend, X, float_type.itemsize), list[Any]()
    each = backend.each if backend.shard.is_whole else map  # shards must keep in step
    for first in range(0, n_features, step):
        columns = slice(first, min(first + step, n_features))
        keys = by_column(X, partial(column_keys, backend), columns)
        starts = range(0, n_keys := keys.shape[0], group)
        parts += each(bounds_of, [keys[at : min(at + group, n_keys), :] for at in starts])
        del keys

    low, high = map(np.concat, zip(*parts, strict=True))
    lowest = np.full((n_features, MAX_CODES), np.nan)
    highest = np.full((n_features, MAX_CODES), np.inf)
    is_bin = high != missing
    np.copyto(lowest[:, 1 : max_bins + 1], _values_of(low, float_type), where=is_bin)
    np.copyto(highest[:, 1 : max_bins + 1], _values_of(high, float_type), where=is_bin)
    offsets = np.cumulative_sum(is_bin.sum(axis=1) + 1, include_initial=True)
    return Bins(offsets, lowest, highest, np.zeros(n_features, np.uint8))


def _column_steps(backend: Backend, X: Array, itemsize: int) -> tuple[int, int]:
    """How many columns to read at once, and how many of those to bin together."""
    # Of a matrix, up to a cache line of each row, in no more memory than the codes will take.
    line = X.columns_at_once if isinstance(X, Chunks) else min(64, X.shape[1]) // itemsize
    if not backend.shard.is_whole:  # few groups mean few round trips
        short = MAX_GROUP_VALUES // backend.shard.merge(X.shape[0], max)
        group = max(1, min(short if is_streamed(X) else max(line, short), MAX_GROUP_COLUMNS))
        return max(line, group), group
    n_values = min(backend.batch_bytes // BINNING_BYTES, MAX_GROUP_VALUES)
    group = max(1, min(n_values // X.shape[0], MAX_GROUP_COLUMNS))
    return max(line, group * backend.n_side_by_side), group


def _column_bounds(
    backend: Backend,
    weights: Array | None,
    outliers: Array | None,
    max_bins: int,
    missing: int,
    keys: Array,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The lowest and highest key of each bin, as [columns, max_bins] filled up with ``missing``."""
    apart = None if outliers is None else backend.to_host(backend.xp.take(keys, outliers, axis=1))
    columns = sorted_columns(backend, keys, weights, missing)
    n_probes = PROBES_PER_BIN * max_bins
    probes = columns.keys_at(_ranks(columns.totals, n_probes, n_probes))
    has_few = np.count_nonzero(probes[:, 1:] != probes[:, :-1], axis=1) < max_bins
    if has_few.any():
        first = columns.first_keys(has_few, max_bins + 1)
        has_few &= first[:, -1] == missing
        if has_few.all():
            return first[:, :-1], first[:, :-1]

    later = probes[:, 2 * PROBES_PER_BIN :]
    common = distinct(np.where(later == probes[:, : later.shape[1]], later, missing), missing)
    if apart is not None:
        n_missing = backend.shard.merge((apart == missing).any(axis=1), np.logical_or)
        apart = lowest_keys(backend, apart, max_bins // 16 + 1, missing)
        room = np.minimum(max_bins // 16, (max_bins - 1) // 2 - _count(common, missing))
        apart = np.where(_count(apart, missing) + n_missing[:, None] <= room, apart, missing)
        common = union(missing, common, apart)
    highest = np.full((len(probes), max_bins), missing, probes.dtype)
    cuts = _cut_around(columns, common, probes[:, -1:], max_bins)
    highest[:, : cuts.shape[1]] = cuts
    if has_few.any():
        highest[has_few] = first[has_few, :-1]
    before = np.pad(highest[:, :-1], ((0, 0), (1, 0)), constant_values=-missing)
    return columns.keys_above(before), highest


def _cut_around(
    columns: SortedColumns, common: NDArray[Any], last: NDArray[Any], max_bins: int
) -> NDArray[Any]:
    """Each bin's highest key, giving ``common`` keys a bin each and the other rows equal shares."""
    missing = columns.missing
    if not common.size:
        return distinct(columns.keys_at(_ranks(columns.totals, max_bins, max_bins)), missing)
    begins, ends = columns.weight_below(common), columns.weight_up_to(common)
    fixed = union(missing, last, common, columns.keys_at(begins))
    skipped = np.cumulative_sum(ends - begins, axis=1, include_initial=True)
    n_parts = max_bins - _count(fixed, missing) + 1
    ranks = _ranks(columns.totals - skipped[:, -1:], n_parts, max_bins)
    ranks += np.take_along_axis(skipped, count_below(HOST, begins - skipped[:, :-1], ranks), axis=1)
    return union(missing, fixed, columns.keys_at(ranks * (np.arange(1, max_bins + 1) < n_parts)))


def _ranks(totals: NDArray[np.int64], n_parts: Any, n_ranks: int) -> NDArray[np.int64]:
    """The ends, rounded up, of the first ``n_ranks`` parts when each total has ``n_parts``."""
    return np.asarray(-(-np.arange(1, n_ranks + 1) * totals // n_parts))


def _count(keys: NDArray[Any], missing: int) -> NDArray[np.int64]:
    return np.asarray(np.count_nonzero(keys != missing, axis=1, keepdims=True))


def _values_of(keys: NDArray[Any], float_type: np.dtype[Any]) -> NDArray[Any]:
    magnitudes = np.abs(keys).view(float_type)
    return np.asarray(np.where(keys < 0, -magnitudes, magnitudes))
