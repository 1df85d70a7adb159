"""The passes over all K outputs of all N rows that a tree with vector leaves needs.

Inputs of formulas are as in ``ops/elementwise.py``, with outputs in the place of trees.
"""

from typing import Any

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.formulas.kinds import Formula
from gpuboost.ops.dispatch import operation
from gpuboost.ops.elementwise import _evaluate


@operation
def sum_outputs(
    backend: Backend, formula: Formula, inputs: tuple[Any, ...], lines: Array, sums: Array
) -> None:
    """Overwrite ``sums`` [L + 1, N] with sums over the outputs, in index order.

    The formula gives two floats. The first adds to the output's own one of ``lines`` [K], which
    are below L, and the second to the last line.
    """
    shape = lines.shape[0], sums.shape[1]
    own, common = _evaluate(backend, formula, inputs, shape)
    sums[...] = 0.0
    for output, line in enumerate(backend.to_host(lines).tolist()):
        sums[line, :] += own[output, :]
        sums[-1, :] += common[output, :]


@operation
def sum_by_shared_leaf(
    backend: Backend, formula: Formula, inputs: tuple[Any, ...], leaves: Array, n_leaves: int
) -> Array:
    """Sum the formula's integer results by ``leaves`` [1, N]. The first input is [K, N].

    Returns int64[K, n_leaves, results].
    """
    xp, shape = backend.xp, inputs[0].shape
    cells = xp.arange(shape[0])[:, None] * n_leaves + xp.astype(leaves, xp.int64)
    sums = []
    for result in _evaluate(backend, formula, inputs, shape):
        sums.append(xp.zeros(shape[0] * n_leaves, dtype=xp.int64))
        backend.scatter_add(sums[-1], xp.reshape(cells, (-1,)), xp.reshape(result, (-1,)))
    return xp.reshape(xp.stack(sums, axis=1), (shape[0], n_leaves, -1))


@operation
def add_vector_leaves(backend: Backend, raw: Array, leaves: Array, values: Array) -> None:
    """Add to ``raw`` [K, N] the columns of ``values`` [K, any] that ``leaves`` [1, N] name."""
    xp = backend.xp
    raw += xp.take(values, xp.astype(leaves[0, :], xp.int64), axis=1)
