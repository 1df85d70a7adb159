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
from gpuboost.formulas.kinds import Formula
from gpuboost.ops.elementwise import map_rows
from gpuboost.ops.sums import exact_mean, exact_sum

# A target is an outlier if it lies this many mean distances from the mean.
OUTLIER_DISTANCES = 64


class Loss(ABC):
    n_outputs = 1
    gradient: Formula
    hessian: Formula  # for update="gradient"
    newton_hessian: Formula
    hessian_factor = 1.0
    max_step = math.inf

    @abstractmethod
    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        """The constant raw scores [K] of least loss."""

    def outliers(self, backend: Backend, y: Array, weights: Array | None) -> Array | None:
        """Rows that trees must be able to set apart, or their error would spread to the rest."""
        return None

    def gradient_inputs(
        self, backend: Backend, raw: Array, y: Array, scratch: Array
    ) -> tuple[Any, ...]:
        """The inputs of ``gradient``. It may overwrite ``scratch``, shaped like ``raw``."""
        return raw, y[None, :]


class SquaredError(Loss):
    def __init__(self) -> None:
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


class LogLoss(Loss):
    """``y`` holds class numbers. Two classes share one raw score; more have one each."""

    # Only keeps scores finite where hessians underflow.
    max_step = 2.0**52

    def __init__(self, n_classes: int) -> None:
        self.n_classes = n_classes
        self.gradient = losses.binary_gradient
        self.hessian, self.newton_hessian = losses.log_loss_hessian, losses.guarded_log_loss_hessian
        if n_classes > 2:
            self.n_outputs, self.gradient = n_classes, losses.multiclass_gradient
            self.hessian_factor = n_classes / (n_classes - 1)

    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        xp = backend.xp
        totals = [
            float(int(xp.count_nonzero(y == label)))
            if weights is None
            else exact_sum(backend, weights * xp.astype(y == label, xp.float64), 1)
            for label in range(self.n_classes)
        ]
        # A class whose rows all have weight 0 gets a finite score, as in scikit-learn.
        shares = np.maximum(np.array(totals) / math.fsum(totals), 2.0**-52)
        logs: NDArray[np.float64] = HOST.evaluate(log, shares)
        return logs[1:] - logs[0] if self.n_classes == 2 else logs - math.fsum(logs) / len(logs)

    def gradient_inputs(
        self, backend: Backend, raw: Array, y: Array, scratch: Array
    ) -> tuple[Any, ...]:
        if self.n_classes == 2:
            return raw, y[None, :]
        denominator = _softmax_parts(backend, raw, scratch)
        return scratch, denominator, y[None, :], backend.xp.arange(self.n_classes)

    def probabilities(self, backend: Backend, raw: Array) -> Array:
        """float64[N, classes] from raw scores [K, N]."""
        xp = backend.xp
        parts = backend.empty((self.n_classes, raw.shape[1]), xp.float64)
        if self.n_classes == 2:
            map_rows(backend, losses.both_sigmoids, (raw,), (parts[:1, :], parts[1:, :]))
        else:
            parts /= _softmax_parts(backend, raw, parts)
        return parts.T


def _softmax_parts(backend: Backend, raw: Array, numerators: Array) -> Array:
    """Overwrite ``numerators`` [K, N], and return their sum [1, N], added in class order."""
    largest = backend.xp.max(raw, axis=0, keepdims=True)
    map_rows(backend, losses.softmax_numerator, (raw, largest), (numerators,))
    total = numerators[:1, :] + numerators[1:2, :]
    for label in range(2, raw.shape[0]):
        total += numerators[label : label + 1, :]
    return total
