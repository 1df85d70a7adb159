"""From the raw scores of classes to their probabilities."""

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.formulas.losses import both_sigmoids, softmax_numerator
from gpuboost.ops.dispatch import operation
from gpuboost.ops.elementwise import map_rows


@operation
def sigmoids(backend: Backend, raw: Array, factor: float) -> Array:
    """float64[2, N] from raw scores [1, N], which times ``factor`` are the log odds."""
    shares = backend.empty((2, raw.shape[1]), backend.xp.float64)
    map_rows(backend, both_sigmoids, (raw, factor), (shares[:1, :], shares[1:, :]))
    return shares


@operation
def softmax(backend: Backend, raw: Array) -> Array:
    """float64[K, N] from raw scores of the same shape."""
    shares = backend.empty(raw.shape, backend.xp.float64)
    shares /= softmax_parts(backend, raw, shares)[1]
    return shares


def softmax_parts(backend: Backend, raw: Array, numerators: Array) -> tuple[Array, Array]:
    """Overwrite ``numerators`` [K, N]. Returns the largest score and their sum, each [1, N]."""
    largest = backend.xp.max(raw, axis=0, keepdims=True)
    map_rows(backend, softmax_numerator, (raw, largest), (numerators,))
    return largest, sum_of_lines(numerators)


def sum_of_lines(lines: Array) -> Array:
    """[1, N], added in order."""
    total = lines[:1, :] + (lines[1:2, :] if lines.shape[0] > 1 else 0.0)
    for at in range(2, lines.shape[0]):
        total += lines[at : at + 1, :]
    return total
