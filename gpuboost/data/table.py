"""A training table as the grower sees it."""

from typing import NamedTuple

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Bins, Codes, padded_width
from gpuboost.data.bins import find_bins
from gpuboost.data.bundles import find_bundles
from gpuboost.ops.encode import encode


class Table(NamedTuple):
    codes: Codes
    bins: Bins
    n_rows: int
    n_features: int
    n_bins: int


def encode_table(
    backend: Backend, X: Array, weights: Array | None, max_bins: int, outliers: Array | None = None
) -> Table:
    """Bin ``X``, a float32 or float64 matrix on the backend's device."""
    return encode_with(backend, X, find_bins(backend, X, weights, max_bins, outliers))


def encode_with(backend: Backend, X: Array, host_bins: Bins) -> Table:
    n_rows, n_features = X.shape
    bins = Bins(*(backend.from_host(array) for array in host_bins))
    bundles, digits = find_bundles(host_bins.offsets[1:] - host_bins.offsets[:-1])
    codes = Codes(
        backend.empty((n_rows, padded_width(len(bundles) - 1)), backend.xp.uint8),
        backend.empty((n_features, n_rows), backend.xp.uint8),
        backend.from_host(bundles),
        backend.from_host(digits),
    )
    encode(backend, X, bins, codes)
    return Table(codes, bins, n_rows, n_features, int(host_bins.offsets[-1]))
