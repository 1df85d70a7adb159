"""From a table of floats to sortable columns, and to codes."""

from itertools import pairwise

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Bins, Codes, key_limits
from gpuboost.formulas.elementary import sort_key
from gpuboost.formulas.splitting import MISSING_CODE
from gpuboost.ops.dispatch import operation


@operation
def column_keys(backend: Backend, X: Array) -> Array:
    """The columns of ``X`` [N, C] as integers [C, N] of the same width that sort like them."""
    xp = backend.xp
    dtype, width = (xp.int32, 4) if X.dtype == xp.float32 else (xp.int64, 8)
    bits = xp.astype(backend.bitcast(X, dtype), xp.int64)
    return xp.astype(backend.evaluate(sort_key, bits, *key_limits(width)), dtype).T


@operation
def count_below(backend: Backend, lines: Array, keys: Array) -> Array:
    """int64[C, any]: for each of ``keys``, how many are below it in its one of the sorted lines."""
    xp = backend.xp
    return xp.stack([xp.searchsorted(lines[at, :], keys[at, :]) for at in range(lines.shape[0])])


@operation
def encode(backend: Backend, X: Array, bins: Bins, codes: Codes) -> None:
    """Overwrite ``codes`` with the first code whose highest value each of ``X`` does not pass."""
    xp = backend.xp
    codes.by_row[...] = 0
    digits = backend.to_host(codes.digits).tolist()
    for byte, (first, last) in enumerate(pairwise(backend.to_host(codes.bundles).tolist())):
        for feature, place in digits[first:last]:
            values = backend.to_float64(X[:, feature])
            found = xp.searchsorted(bins.highest[feature, 1:], values) + 1
            column = xp.where(xp.isnan(values), MISSING_CODE, found)
            codes.by_feature[feature, :] = xp.astype(column, xp.uint8)
            codes.by_row[:, byte] += xp.astype(column * place, xp.uint8)
