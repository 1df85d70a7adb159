"""Common scorers of two classes, from raw scores. scikit-learn's would outlast the round's tree."""

import math
from collections.abc import Callable

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.formulas.criteria import weight_steps
from gpuboost.formulas.fixed_point import wide_bits
from gpuboost.ops.groups import running_sum
from gpuboost.ops.sums import exact_sum

Measure = Callable[[Array], float]


def roc_auc(backend: Backend, y: Array, weights: Array | None) -> Measure:
    """The weighted share of the pairs of one row of each class that are in order. A tie is half."""
    xp = backend.xp
    (negatives,), (positives,) = (xp.nonzero(y[0, :] == label) for label in (0, 1))
    steps = None if weights is None else _in_steps(backend, weights)

    def in_order(scores: Array, rows: Array) -> tuple[Array, Array]:
        if steps is None:
            return xp.sort(scores[rows], stable=False), xp.ones_like(rows)
        ordered = rows[xp.argsort(scores[rows], stable=False)]
        return scores[ordered], steps[ordered]

    def measure(raw: Array) -> float:
        if not negatives.shape[0] or not positives.shape[0]:
            return math.nan
        (low, low_steps), (high, high_steps) = (
            in_order(raw[0, :], rows) for rows in (negatives, positives)
        )
        before = running_sum(backend, low_steps)
        below, up_to = (before[xp.searchsorted(low, high, side=side)] for side in ("left", "right"))
        wins = xp.astype(below + up_to, xp.float64) * xp.astype(high_steps, xp.float64)
        return exact_sum(backend, wins, 2 * int(before[-1]) * int(xp.sum(high_steps)))

    return measure


def accuracy(backend: Backend, y: Array, weights: Array | None) -> Measure:
    xp, is_positive = backend.xp, y[0, :] == 1
    steps = xp.ones(y.shape[1], dtype=xp.int64) if weights is None else _in_steps(backend, weights)
    total = int(xp.sum(steps))
    return lambda raw: int(xp.sum(xp.where((raw[0, :] > 0.0) == is_positive, steps, 0))) / total


def _in_steps(backend: Backend, weights: Array) -> Array:
    """With a bit to spare, so that two sums can be added."""
    return backend.evaluate(weight_steps, weights, 2.0 ** (wide_bits(weights.shape[0]) - 2))


BINARY_METRICS = {"roc_auc": roc_auc, "accuracy": accuracy}
