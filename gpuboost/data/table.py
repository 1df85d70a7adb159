"""A training table as the histogram route sees it."""

from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.chunks import Chunks, is_streamed
from gpuboost.backends.layout import MAX_CODES, Array, Bins, Codes, padded_width
from gpuboost.data.bins import find_bins
from gpuboost.data.bundles import find_bundles
from gpuboost.data.level_codes import LevelColumn, code_levels
from gpuboost.formulas.levels import FEW_LEVELS
from gpuboost.model.sets import CodeLevels
from gpuboost.ops.encode import encode


class Table(NamedTuple):
    codes: Codes
    bins: Bins
    n_rows: int
    n_features: int
    n_bins: int
    levels: CodeLevels | None = None


def encode_table(
    backend: Backend,
    X: Array,
    weights: Array | None,
    max_bins: int,
    outliers: Array | None = None,
    is_categorical: NDArray[np.bool_] | None = None,
) -> Table:
    """Bin ``X``, a float32 or float64 matrix on the backend's device, or Chunks."""
    bins = find_bins(backend, X, weights, max_bins, outliers)
    return encode_with_levels(backend, X, bins, is_categorical)


def encode_with_levels(
    backend: Backend,
    X: Array,
    bins: Bins,
    is_categorical: NDArray[np.bool_] | None,
    keeps_all: bool = False,
) -> Table:
    """Overwrites the bins of categorical features. See LevelColumn for ``keeps_all``."""
    if is_categorical is None or not is_categorical.any():
        return encode_with(backend, X, bins)
    n_codes, levels, wide = np.diff(bins.offsets), {}, {}
    for feature, values in _columns(X, np.flatnonzero(is_categorical).tolist()):
        column = LevelColumn(backend, values, keeps_all)
        del values  # or it would keep its whole group
        levels[feature], n_codes[feature] = column.levels, len(column.levels) + 1
        bins.lowest[feature], bins.highest[feature], bins.categorical[feature] = np.nan, np.inf, 1
        if column.is_wide:
            wide[feature] = column.codes()
        else:
            for bounds in (bins.lowest, bins.highest):
                bounds[feature, 1 : n_codes[feature]] = column.levels
    bins = bins._replace(offsets=np.cumulative_sum(n_codes, include_initial=True))
    table = encode_with(backend, X, bins, wide)
    has_spread = max(map(len, levels.values())) > FEW_LEVELS
    return table._replace(
        codes=table.codes._replace(has_spread=has_spread),
        n_bins=table.n_bins + has_spread,
        levels=code_levels(table.n_features, levels),
    )


def _columns(X: Array, features: list[int]) -> Iterator[tuple[int, Array]]:
    if not isinstance(X, Chunks):
        yield from ((feature, X[:, feature]) for feature in features)
        return
    for group in batched(features, X.columns_at_once, strict=False):
        lines = X.by_column(lambda block: block.T, list(group))
        for at, feature in enumerate(group):
            yield feature, lines[at, :]
        del lines


def encode_with(
    backend: Backend, X: Array, host_bins: Bins, unbundled: dict[int, Array] | None = None
) -> Table:
    """``unbundled`` has the codes of the features that a byte cannot hold."""
    (n_rows, n_features), xp, unbundled = X.shape, backend.xp, unbundled or {}
    bins = Bins(*(backend.from_host(array) for array in host_bins))
    is_view = is_streamed(X) and not unbundled
    # Features that each fill a byte keep their order.
    n_codes = np.full(n_features, MAX_CODES) if is_view else np.diff(host_bins.offsets)
    bundles, digits = find_bundles(n_codes, unbundled)
    by_row = backend.empty((n_rows, padded_width(len(bundles) - 1)), xp.uint8)
    dtype = xp.uint16 if unbundled and isinstance(X, Chunks) else xp.uint8
    codes = Codes(
        by_row,
        by_row[:, :n_features].T if is_view else backend.empty((n_features, n_rows), dtype),
        backend.from_host(bundles),
        backend.from_host(digits),
        backend.from_host(np.array(list(unbundled), np.int64)),
    )
    if isinstance(X, Chunks):
        for span, block in X.blocks():
            own = backend.empty(block.shape[::-1], xp.uint8)
            encode(backend, block, bins, codes._replace(by_row=by_row[span], by_feature=own))
            if not is_view:
                codes.by_feature[:, span] = own
    else:
        encode(backend, X, bins, codes)
    if unbundled:
        codes = codes._replace(by_feature=xp.astype(codes.by_feature, xp.uint16, copy=False))
        for feature, own in unbundled.items():
            codes.by_feature[feature, :] = own
    return Table(codes, bins, n_rows, n_features, int(host_bins.offsets[-1]))
