"""One formula over every row of every tree.

An input is an array [T, N] or [1, N], an array [T] with one value a tree, a Python scalar, or
ROW_NUMBER. Integer arrays of any width reach the formula as int64. Reductions take in every shard.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import numpy as np

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import ROW_NUMBER, Array, Reduction
from gpuboost.formulas.kinds import Formula
from gpuboost.ops.dispatch import operation


def _across_shards[Operation: Callable[..., Any]](own_rows: Operation) -> Operation:
    @wraps(own_rows)
    def all_rows(backend: Backend, *arguments: Any) -> Array:
        if backend.shard.is_whole:
            return own_rows(backend, *arguments)
        is_max = isinstance(arguments[-1], str) and arguments[-1] == "max"
        return backend.across_shards(
            own_rows(backend, *arguments), np.maximum if is_max else np.add
        )

    return cast(Operation, all_rows)


@_across_shards
@operation
def map_rows(
    backend: Backend,
    formula: Formula,
    inputs: tuple[Any, ...],
    outputs: tuple[Array, ...],
    reduction: Reduction = "sum",
) -> Array:
    """Store the formula's first results in ``outputs``, each [T, N], and reduce the others.

    Returns int64[others, T]. Reduced results are integers, and not negative for "max". With no
    outputs, the first input is [T, N].
    """
    xp = backend.xp
    shape = (outputs or inputs)[0].shape
    results = _evaluate(backend, formula, inputs, shape)
    for output, result in zip(outputs, results, strict=False):
        output[...] = result
    reduced = xp.empty((len(results) - len(outputs), shape[0]), dtype=xp.int64)
    for at, result in enumerate(results[len(outputs) :]):
        reduced[at, :] = getattr(xp, reduction)(result, axis=1)
    return reduced


@_across_shards
@operation
def sum_by_leaf(
    backend: Backend, formula: Formula, inputs: tuple[Any, ...], leaves: Array, n_leaves: int
) -> Array:
    """Sum the formula's integer results by ``leaves`` [T, N]. Returns int64[n_leaves, results]."""
    xp = backend.xp
    indices = xp.astype(xp.reshape(leaves, (-1,)), xp.int64)
    sums = []
    for result in _evaluate(backend, formula, inputs, leaves.shape):
        sums.append(xp.zeros(n_leaves, dtype=xp.int64))
        backend.scatter_add(sums[-1], indices, xp.reshape(result, (-1,)))
    return xp.stack(sums, axis=1)


@operation
def add_leaves(backend: Backend, raw: Array, leaves: Array, values: Array) -> None:
    """Add to each of ``raw`` [T, N] the one of ``values`` that its leaf names."""
    xp = backend.xp
    raw += values[xp.astype(leaves, xp.int64)]


def _evaluate(
    backend: Backend, formula: Formula, inputs: tuple[Any, ...], shape: tuple[int, int]
) -> list[Array]:
    xp = backend.xp
    arrays = []
    for given in inputs:
        array = xp.arange(shape[1])[None, :] if given is ROW_NUMBER else xp.asarray(given)
        if array.dtype != xp.float64:
            array = xp.astype(array, xp.int64)
        arrays.append(array[:, None] if array.ndim == 1 else array)
    results = backend.evaluate(formula, *arrays)
    results = results if isinstance(results, tuple) else (results,)
    return [xp.broadcast_to(result, shape) for result in results]
