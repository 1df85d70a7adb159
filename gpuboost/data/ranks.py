"""A training table for the sorted route: a code for each distinct value, or for each bin."""

from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.chunks import Chunks
from gpuboost.backends.layout import MAX_CODES, Array, Ranks, key_limits
from gpuboost.data.bins import find_bins
from gpuboost.data.level_codes import code_levels
from gpuboost.data.table import Table, encode_with, encode_with_levels
from gpuboost.ops.encode import column_keys

# Sorting a value takes about this much working memory.
SORTING_BYTES = 64


def rank_table(
    backend: Backend,
    X: Array,
    weights: Array | None,
    max_bins: int | None,
    is_categorical: NDArray[np.bool_] | None = None,
) -> Ranks:
    """``X`` is a float32 or float64 matrix on the device. ``weights``, below 2, place the bins.

    Every level of a categorical feature gets a code, whatever ``max_bins`` is.
    """
    xp, n_features = backend.xp, X.shape[1]
    is_categorical = np.zeros(n_features, np.bool_) if is_categorical is None else is_categorical
    features = np.flatnonzero(is_categorical).tolist()
    ranked = (
        _exact_ranks(backend, X) if max_bins is None else _binned(backend, X, weights, max_bins)
    )
    if features and max_bins is not None:
        own = xp.take(X, backend.from_host(np.array(features)), axis=1)
        ranked = _replace_features(backend, ranked, features, _exact_ranks(backend, own))
    codes, offsets, lowest, highest = ranked
    levels = {
        at: backend.to_host(lowest[offsets[at] + 1 : offsets[at + 1]]).astype(np.int64)
        for at in features
    }
    return Ranks(
        codes,
        backend.from_host(np.array(offsets)),
        lowest,
        highest,
        backend.transposed(codes),
        X if max_bins is None else None,
        backend.from_host(is_categorical.astype(np.uint8)),
        code_levels(n_features, levels),
    )


def encode_chunks(
    backend: Backend,
    X: Chunks,
    weights: Array | None,
    max_bins: int,
    is_categorical: NDArray[np.bool_],
) -> Table:
    """The codes of ``rank_table``, as histograms need them. Levels must be few enough for those."""
    weighted = X
    if weights is not None:
        weighted, weights = X.where(backend.to_host(used := weights > 0.0)), weights[used]
    backend.shard.require_rows(weighted.shape[0])
    bins = find_bins(backend, weighted, weights, max_bins)
    return encode_with_levels(backend, X, bins, is_categorical, keeps_all=True)


def ranks_of(backend: Backend, table: Table) -> Ranks:
    """A view of the table for array code. Levels stand for no values."""
    codes, bins = table.codes.by_feature, table.bins
    n_spare = int(np.diff(backend.to_host(bins.offsets)).max())  # so that any code has a place
    spare = backend.xp.zeros(n_spare, dtype=backend.xp.float64)
    lowest, highest = (
        backend.xp.concat([backend.xp.reshape(each, (-1,)), spare])
        for each in (bins.lowest, bins.highest)
    )
    offsets = backend.xp.arange(table.n_features + 1) * MAX_CODES
    return Ranks(codes, offsets, lowest, highest, codes.T, None, bins.categorical, table.levels)


class _Ranked(NamedTuple):
    by_feature: Array
    offsets: list[int]
    lowest: Array
    highest: Array


def _replace_features(backend: Backend, old: _Ranked, features: list[int], new: _Ranked) -> _Ranked:
    xp = backend.xp
    codes = xp.astype(old.by_feature, new.by_feature.dtype, copy=False)
    sources = [(old, at) for at in range(codes.shape[0])]
    for at, feature in enumerate(features):
        codes[feature, :], sources[feature] = new.by_feature[at, :], (new, at)
    spans = [(own, slice(own.offsets[at], own.offsets[at + 1])) for own, at in sources]
    return _Ranked(
        codes,
        [0, *accumulate(span.stop - span.start for _, span in spans)],
        xp.concat([own.lowest[span] for own, span in spans]),
        xp.concat([own.highest[span] for own, span in spans]),
    )


def _binned(backend: Backend, X: Array, weights: Array | None, max_bins: int) -> _Ranked:
    xp, weighted = backend.xp, X
    if weights is not None and not xp.all(used := weights > 0.0):
        weighted, weights = xp.take(X, xp.nonzero(used)[0], axis=0), weights[used]
    table = encode_with(backend, X, find_bins(backend, weighted, weights, max_bins))
    lowest, highest = (xp.reshape(each, (-1,)) for each in (table.bins.lowest, table.bins.highest))
    offsets = list(range(0, lowest.shape[0] + 1, MAX_CODES))
    return _Ranked(table.codes.by_feature, offsets, lowest, highest)


def _exact_ranks(backend: Backend, X: Array) -> _Ranked:
    xp, (n_rows, n_features) = backend.xp, X.shape
    by_feature, parts = backend.empty((n_features, n_rows), xp.int32), []
    step = max(1, backend.batch_bytes // (SORTING_BYTES * n_rows))
    group = step * max(backend.n_side_by_side, 8 // step)
    for first in range(0, n_features, group):
        keys = column_keys(backend, X[:, first : min(first + group, n_features)])
        spans = [slice(at, min(at + step, keys.shape[0])) for at in range(0, keys.shape[0], step)]
        codes = by_feature[first : first + keys.shape[0], :]
        parts += backend.each(partial(_rank_columns, backend, keys, codes), spans)
    sizes, distinct = zip(*parts, strict=True)
    values = xp.concat(distinct)
    n_codes = np.concat(sizes)
    by_feature = xp.astype(by_feature, xp.uint8) if n_codes.max() <= MAX_CODES else by_feature
    return _Ranked(by_feature, [0, *n_codes.cumsum().tolist()], values, values)


def _rank_columns(backend: Backend, keys: Array, codes: Array, span: slice) -> tuple[Array, Array]:
    """Overwrite these columns' codes. Returns how many each has, and the value of each code."""
    xp, keys = backend.xp, keys[span, :]
    (n_columns, n_rows), is_single = keys.shape, keys.dtype == xp.int32
    in_order, order = _sort_lines(backend, keys)
    order += n_rows * xp.arange(n_columns)[:, None]
    # Each column starts with the key of NaN, which stands for code 0.
    missing_key = key_limits(4 if is_single else 8)[1]
    ordered = xp.full((n_columns, n_rows + 1), missing_key, dtype=keys.dtype)
    ordered[:, 1:] = in_order
    is_present, is_new = ordered[:, 1:] != missing_key, xp.ones(ordered.shape, dtype=xp.bool)
    is_new[:, 1:] = (ordered[:, 1:] != ordered[:, :-1]) & is_present
    ranks = xp.cumulative_sum(xp.astype(is_new[:, 1:], xp.int32), axis=1, dtype=xp.int32)
    placed, present_ranks = xp.zeros(keys.size, dtype=xp.int32), xp.where(is_present, ranks, 0)
    backend.put(placed, xp.reshape(order, (-1,)), xp.reshape(present_ranks, (-1,)))
    codes[span, :] = xp.reshape(placed, keys.shape)

    distinct = ordered[is_new]
    sizes = backend.to_float64(
        backend.bitcast(xp.abs(distinct), xp.float32 if is_single else xp.float64)
    )
    n_codes = backend.to_host(xp.astype(ranks[:, -1], xp.int64) + 1)
    return n_codes, xp.where(distinct < 0, -sizes, sizes)


def _sort_lines(backend: Backend, keys: Array) -> tuple[Array, Array]:
    """Each line in order, and where its keys were."""
    xp = backend.xp
    if keys.dtype == xp.int64:
        order = backend.order_lines(keys)
        return keys[xp.arange(keys.shape[0])[:, None], order], order
    # Sorting words that carry their place is several times as fast as argsort.
    words = backend.sort_spare(xp.astype(keys, xp.int64) * 2**32 + xp.arange(keys.shape[1]))
    return xp.astype(words >> 32, xp.int32), words & 0xFFFFFFFF
