"""Each loss as boosting needs it: a first score, the formulas of its derivatives, a link."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array
from gpuboost.formulas import losses
from gpuboost.formulas.elementary import log
from gpuboost.formulas.impurities import squared_error
from gpuboost.formulas.kinds import Formula
from gpuboost.ops.elementwise import map_rows
from gpuboost.ops.sums import exact_mean, exact_sum

# A target is an outlier if it lies this many mean distances from the mean.
OUTLIER_DISTANCES = 64


class Loss(ABC):
    n_outputs = 1
    value: Formula
    gradient: Formula
    hessian: Formula  # for update="gradient"
    newton_hessian: Formula
    hessian_factor = 1.0
    max_step = math.inf
    max_line_step = math.inf
    constants: tuple[float, ...] = ()  # the last inputs of ``value`` and ``gradient``
    # The loss times ``unit**degree``, from a gradient of size up to ``max_gradient``, if it can be
    # had that way. It must stay under 64 wherever ``abs(gradient * unit) < 1``.
    value_of_gradient: Formula | None = None
    pools_rows = False  # whether that formula takes any number of gradients, and adds their losses
    degree = 1
    max_gradient = math.inf

    @abstractmethod
    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        """The constant raw scores [K] of least loss."""

    def outliers(self, backend: Backend, y: Array, weights: Array | None) -> Array | None:
        """Rows that trees must be able to set apart, or their error would spread to the rest."""
        return None

    def value_inputs(self, backend: Backend, raw: Array, y: Array) -> tuple[Any, ...]:
        return raw, y[None, :], *self.constants

    def gradient_inputs(
        self, backend: Backend, raw: Array, y: Array, scratch: Array
    ) -> tuple[Any, ...]:
        """The inputs of ``gradient``. It may overwrite ``scratch``, shaped like ``raw``."""
        return raw, y[None, :], *self.constants

    def along(
        self, backend: Backend, raw: Array, y: Array, output: int
    ) -> tuple[Formula, tuple[Any, ...]]:
        """The gradient when one output alone moves, and its inputs, of which the first moves."""
        return self.gradient, self.value_inputs(backend, raw, y)


class SquaredError(Loss):
    degree = 2

    def __init__(self) -> None:
        self.value, self.value_of_gradient = squared_error, losses.squared_error_of_gradient
        self.gradient = losses.squared_error_gradient
        self.hessian = self.newton_hessian = losses.unit_hessian

    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        return np.array([exact_mean(backend, y, weights)])

    def outliers(self, backend: Backend, y: Array, weights: Array | None) -> Array | None:
        distances = backend.xp.abs(
            y / 2 - exact_mean(backend, y, weights) / 2
        )  # halves cannot overflow
        limit = OUTLIER_DISTANCES * exact_mean(backend, distances, weights)
        (rows,) = backend.xp.nonzero(distances > limit)
        return rows if rows.shape[0] else None


class ClassLoss(Loss):
    """``y`` holds class numbers. Two classes share one raw score; more have one each."""

    n_classes = 2
    log_odds_per_score = 1.0
    # A tree that makes no mistake would have no finite step.
    max_line_step = 16.0

    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        xp = backend.xp
        totals = [
            float(int(xp.count_nonzero(y == label)))
            if weights is None
            else exact_sum(backend, weights * xp.astype(y == label, xp.float64), 1)
            for label in range(self.n_classes)
        ]
        return self.scores_for(np.array(totals)[:, None] / math.fsum(totals))[:, 0]

    def scores_for(self, shares: NDArray[np.float64]) -> NDArray[np.float64]:
        """Raw scores [K, N] from probabilities [classes, N]. They are finite for a share of 0."""
        logs: NDArray[np.float64] = HOST.evaluate(log, np.maximum(shares, 2.0**-52))
        if self.n_classes == 2:
            return (logs[1:] - logs[:1]) / self.log_odds_per_score
        return logs - sum(logs) / len(logs)

    def probabilities(self, backend: Backend, raw: Array) -> Array:
        """float64[N, classes] from raw scores [K, N]."""
        parts = backend.empty((self.n_classes, raw.shape[1]), backend.xp.float64)
        if self.n_classes == 2:
            inputs = raw, self.log_odds_per_score
            map_rows(backend, losses.both_sigmoids, inputs, (parts[:1, :], parts[1:, :]))
        else:
            parts /= _softmax_parts(backend, raw, parts)[1]
        return parts.T


class Exponential(ClassLoss):
    log_odds_per_score = 2.0

    def __init__(self) -> None:
        self.value, self.value_of_gradient = losses.exponential, losses.exponential_of_gradient
        self.gradient = losses.exponential_gradient
        self.hessian = self.newton_hessian = losses.exponential_hessian


class LogLoss(ClassLoss):
    """For two classes."""

    # Only keeps scores finite where hessians underflow.
    max_step = 2.0**52
    # Nearer to 1, a gradient has too few digits of the right class's probability.
    max_gradient = 1 - 2.0**-30
    pools_rows = True

    def __init__(self) -> None:
        self.value, self.gradient = losses.binary_deviance, losses.binary_gradient
        self.value_of_gradient = losses.binary_deviance_of_gradient
        self.hessian, self.newton_hessian = losses.log_loss_hessian, losses.guarded_log_loss_hessian


class MulticlassLogLoss(LogLoss):
    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.n_classes = self.n_outputs = n_classes
        self.value, self.gradient = losses.multiclass_log_loss, losses.multiclass_gradient
        self.value_of_gradient = losses.multiclass_log_loss_of_gradient
        self.hessian_factor = n_classes / (n_classes - 1)

    def value_inputs(self, backend: Backend, raw: Array, y: Array) -> tuple[Any, ...]:
        xp = backend.xp
        own = raw[xp.astype(y, xp.int64), xp.arange(y.shape[0])][None, :]
        return own, *_softmax_parts(backend, raw, backend.empty(raw.shape, xp.float64))

    def gradient_inputs(
        self, backend: Backend, raw: Array, y: Array, scratch: Array
    ) -> tuple[Any, ...]:
        _, denominator = _softmax_parts(backend, raw, scratch)
        return scratch, denominator, y[None, :], backend.xp.arange(self.n_classes)

    def along(
        self, backend: Backend, raw: Array, y: Array, output: int
    ) -> tuple[Formula, tuple[Any, ...]]:
        """One class against the rest is a two-class problem."""
        xp = backend.xp
        others = xp.take(raw, backend.from_host(np.delete(range(self.n_classes), output)), axis=0)
        parts = _softmax_parts(backend, others, backend.empty(others.shape, xp.float64))
        log_odds = -backend.evaluate(self.value, raw[output : output + 1, :], *parts)
        return losses.binary_gradient, (log_odds, xp.astype(y == output, xp.uint8)[None, :])


def _softmax_parts(backend: Backend, raw: Array, numerators: Array) -> tuple[Array, Array]:
    """Overwrite ``numerators`` [K, N]. Returns the largest score and their sum, each [1, N]."""
    largest = backend.xp.max(raw, axis=0, keepdims=True)
    map_rows(backend, losses.softmax_numerator, (raw, largest), (numerators,))
    total = numerators[:1, :] + numerators[1:2, :]
    for label in range(2, raw.shape[0]):
        total += numerators[label : label + 1, :]
    return largest, total
