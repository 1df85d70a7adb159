"""A training table for the sorted route: a code for each distinct value, or for each bin."""

from functools import partial

import numpy as np

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import MAX_CODES, Array, Ranks, key_limits
from gpuboost.data.bins import find_bins
from gpuboost.data.table import encode_with
from gpuboost.ops.encode import column_keys

# Sorting a value takes about this much working memory.
SORTING_BYTES = 64


def rank_table(backend: Backend, X: Array, weights: Array | None, max_bins: int | None) -> Ranks:
    """``X`` is a float32 or float64 matrix on the device. ``weights``, below 2, place the bins."""
    if max_bins is None:
        return _exact_ranks(backend, X)
    xp, weighted = backend.xp, X
    if weights is not None and not xp.all(used := weights > 0.0):
        weighted, weights = xp.take(X, xp.nonzero(used)[0], axis=0), weights[used]
    table = encode_with(backend, X, find_bins(backend, weighted, weights, max_bins))
    bounds = (xp.reshape(each, (-1,)) for each in (table.bins.lowest, table.bins.highest))
    codes, offsets = table.codes.by_feature, xp.arange(X.shape[1] + 1) * MAX_CODES
    return Ranks._make([codes, offsets, *bounds, backend.transposed(codes), None])


def _exact_ranks(backend: Backend, X: Array) -> Ranks:
    xp, (n_rows, n_features) = backend.xp, X.shape
    by_feature, parts = backend.empty((n_features, n_rows), xp.int32), []
    step = max(1, backend.batch_bytes // (SORTING_BYTES * n_rows))
    group = step * max(backend.n_threads, 8 // step)
    for first in range(0, n_features, group):
        keys = column_keys(backend, X[:, first : min(first + group, n_features)])
        spans = [slice(at, min(at + step, keys.shape[0])) for at in range(0, keys.shape[0], step)]
        codes = by_feature[first : first + keys.shape[0], :]
        parts += backend.each(partial(_rank_columns, backend, keys, codes), spans)
    sizes, distinct = zip(*parts, strict=True)
    values = xp.concat(distinct)
    n_codes = np.concat(sizes)
    offsets = backend.from_host(np.cumulative_sum(n_codes, include_initial=True))
    by_feature = xp.astype(by_feature, xp.uint8) if n_codes.max() <= MAX_CODES else by_feature
    return Ranks(by_feature, offsets, values, values, backend.transposed(by_feature), X)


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
        order = xp.argsort(keys, axis=1, stable=False)
        return keys[xp.arange(keys.shape[0])[:, None], order], order
    # Sorting words that carry their place is several times as fast as argsort.
    words = backend.sort_spare(xp.astype(keys, xp.int64) * 2**32 + xp.arange(keys.shape[1]))
    return xp.astype(words >> 32, xp.int32), words & 0xFFFFFFFF
