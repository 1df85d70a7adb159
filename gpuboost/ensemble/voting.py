"""From the votes of AdaBoost's members to predictions.

``votes`` [K, N] are the members' weighted mean scores, which add up to 0 over the classes.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.formulas.elementary import log
from gpuboost.formulas.fixed_point import wide_bits
from gpuboost.ops.probabilities import softmax

# Bounds the temporary arrays, which hold one entry for each member and row.
VALUES_AT_ONCE = 2**20


def likeliest(backend: Backend, votes: Array) -> Array:
    return backend.xp.argmax(votes, axis=0)


def decisions(backend: Backend, votes: Array) -> Array:
    return votes[1, :] - votes[0, :] if votes.shape[0] == 2 else votes.T


def probabilities(backend: Backend, votes: Array) -> Array:
    """[N, K]"""
    return softmax(backend, votes / float(max(1, votes.shape[0] - 1))).T


def log_probabilities(backend: Backend, votes: Array) -> Array:
    return backend.evaluate(log, probabilities(backend, votes))


def margins(backend: Backend, votes: Array, numbers: NDArray[np.int64]) -> Array:
    """The share of the vote for each row's class, less the largest share for another."""
    xp, n_classes = backend.xp, votes.shape[0]
    if n_classes == 1:
        return xp.ones_like(votes[0, :])
    is_own = xp.arange(n_classes)[:, None] == backend.from_host(numbers)
    own, rival = (xp.max(xp.where(mask, votes, -np.inf), axis=0) for mask in (is_own, ~is_own))
    return (own - rival) * ((n_classes - 1) / n_classes)


def whole_votes(votes: NDArray[np.float64]) -> tuple[NDArray[np.int64], int]:
    """The votes as integers, which add up exactly, and half their sum."""
    steps = np.ceil(votes / votes.max() * 2.0 ** wide_bits(len(votes))).astype(np.int64)
    return steps, (int(steps.sum()) + 1) // 2


def weighted_medians(
    backend: Backend, values_of: Callable[[slice], Array], n_rows: int, votes: NDArray[np.float64]
) -> Array:
    """For each row, the lowest value that has half the vote at or below it.

    ``values_of`` gives the members' values [rows, T] for a span of rows.
    """
    xp, medians = backend.xp, []
    steps, half = whole_votes(votes)
    weights = backend.from_host(steps)
    size = max(1, VALUES_AT_ONCE // len(votes))
    for first in range(0, n_rows, size):
        values = values_of(slice(first, min(first + size, n_rows)))
        order, rows = xp.argsort(values, axis=1, stable=False), xp.arange(values.shape[0])
        below = xp.cumulative_sum(weights[order], axis=1) < half
        medians.append(values[rows, order[rows, xp.sum(xp.astype(below, xp.int64), axis=1)]])
    return xp.concat(medians) + 0.0  # one kind of zero, so the order of equal values cannot show
