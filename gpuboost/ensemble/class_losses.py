"""Losses whose raw scores stand for probabilities."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array
from gpuboost.ensemble.losses import Loss
from gpuboost.formulas import losses
from gpuboost.formulas.elementary import log
from gpuboost.formulas.kinds import Formula
from gpuboost.ops.elementwise import map_rows
from gpuboost.ops.probabilities import sigmoids, softmax, softmax_parts, sum_of_lines
from gpuboost.ops.sums import exact_sum

# A row's probabilities may miss 1 by this much for each class, as when rounded to three digits.
SUM_TOLERANCE = 0.001


class ClassLoss(Loss):
    """Two classes share one raw score, of which each label has its own. More have one each."""

    n_classes, link = 2, "logit"
    log_odds_per_score = 1.0
    # A tree that makes no mistake would have no finite step.
    max_line_step = 16.0
    # A leaf of confident mistakes has almost no hessian, and its step would make more of them.
    max_move = 16.0

    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        def total(part: Array) -> float:
            if weights is None and part.dtype == xp.bool:
                return float(backend.shard.sum(int(xp.count_nonzero(part))))
            part = xp.astype(part, xp.float64)
            return exact_sum(backend, part if weights is None else weights * part, 1)

        xp, shares = backend.xp, []
        for label in range(1 if self.is_joint else self.n_outputs):
            totals = [total(self._membership(y, label, at)) for at in range(self.n_classes)]
            shares.append(np.array(totals) / math.fsum(totals))
        return self.scores_for(np.column_stack(shares)).ravel()

    def scores_for(self, shares: NDArray[np.float64]) -> NDArray[np.float64]:
        """Raw scores [K, N] from probabilities [classes, N]. They are finite for a share of 0."""
        logs: NDArray[np.float64] = HOST.evaluate(log, np.maximum(shares, 2.0**-52))
        if self.n_classes == 2:
            return (logs[1:] - logs[:1]) / self.log_odds_per_score
        return logs - sum(logs) / len(logs)

    def predictions(self, backend: Backend, raw: Array) -> Array:
        """The probability that each raw score stands for."""
        if self.is_joint:
            return softmax(backend, raw)
        parts = backend.empty(raw.shape, backend.xp.float64)
        map_rows(backend, losses.sigmoid, (raw * self.log_odds_per_score,), (parts,))
        return parts

    def scores_of(self, predictions: NDArray[np.float64]) -> NDArray[np.float64]:
        return self.scores_for(np.stack([1 - predictions, predictions]))[0]  # type: ignore[no-any-return]

    def probabilities(self, backend: Backend, raw: Array) -> Array:
        """float64[N, classes or labels] from raw scores [K, N]."""
        if self.n_outputs > 1:
            return self.predictions(backend, raw).T
        return sigmoids(backend, raw, self.log_odds_per_score).T

    def _membership(self, y: Array, label: int, own_class: int) -> Array:
        return y[label, :] == own_class


class Exponential(ClassLoss):
    link, log_odds_per_score = "half logit", 2.0

    def __init__(self, n_labels: int = 1) -> None:
        self.n_outputs = n_labels
        self.value, self.value_of_gradient = losses.exponential, losses.exponential_of_gradient
        self.gradient = losses.exponential_gradient
        self.hessian = self.newton_hessian = losses.exponential_hessian


class LogLoss(ClassLoss):
    """For two classes. ``y`` holds class numbers."""

    # Nearer to 1, a gradient has too few digits of the right class's probability.
    max_gradient = 1 - 2.0**-30
    pools_rows = True

    def __init__(self, n_labels: int = 1) -> None:
        self.n_outputs = n_labels
        self.value, self.gradient = losses.binary_deviance, losses.binary_gradient
        self.value_of_gradient = losses.binary_deviance_of_gradient
        self.hessian, self.newton_hessian = losses.log_loss_hessian, losses.guarded_log_loss_hessian


class MulticlassLogLoss(LogLoss):
    is_joint = True

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.n_classes = self.n_outputs = n_classes
        self.value, self.gradient = losses.multiclass_log_loss, losses.multiclass_gradient
        self.value_of_gradient = losses.multiclass_log_loss_of_gradient
        self.hessian_factor = n_classes / (n_classes - 1)

    def value_inputs(self, backend: Backend, raw: Array, y: Array) -> tuple[Any, ...]:
        xp = backend.xp
        own = raw[xp.astype(y[0, :], xp.int64), xp.arange(y.shape[1])][None, :]
        return own, *softmax_parts(backend, raw, backend.empty(raw.shape, xp.float64))

    def gradient_inputs(
        self, backend: Backend, raw: Array, y: Array, scratch: Array
    ) -> tuple[Any, ...]:
        _, denominator = softmax_parts(backend, raw, scratch)
        return scratch, denominator, y, backend.xp.arange(self.n_classes)

    def along(
        self, backend: Backend, raw: Array, y: Array, output: int
    ) -> tuple[Formula, tuple[Any, ...]]:
        is_own = backend.xp.astype(y == output, backend.xp.uint8)
        return losses.binary_gradient, (_log_odds(backend, raw, output), is_own)


class CrossEntropy(ClassLoss):
    """``y`` holds the probability of the second class."""

    def __init__(self, n_outputs: int = 1) -> None:
        self.n_outputs, self.value = n_outputs, losses.cross_entropy
        self._use_derivatives(losses.cross_entropy_derivatives, losses.guarded_hessian)

    def check_targets(self, backend: Backend, y: Array, name: str) -> None:
        for bound in (float(backend.xp.min(y)), float(backend.xp.max(y))):
            if not 0 <= bound <= 1:
                raise ValueError(
                    f"loss='cross_entropy' needs probabilities from 0 to 1; {name} holds {bound}."
                )

    def _membership(self, y: Array, label: int, own_class: int) -> Array:
        return y[label, :] if own_class else 1.0 - y[label, :]


class MulticlassCrossEntropy(CrossEntropy):
    """``y`` has a line of probabilities for each class."""

    is_joint = True

    def __init__(self, n_classes: int) -> None:
        self.n_classes = self.n_outputs = n_classes
        self.value = losses.multiclass_log_loss
        self._use_derivatives(losses.softmax_derivatives, losses.guarded_hessian)

    def value_inputs(self, backend: Backend, raw: Array, y: Array) -> tuple[Any, ...]:
        scratch = backend.empty(raw.shape, backend.xp.float64)
        return sum_of_lines(raw * y), *softmax_parts(backend, raw, scratch)

    def gradient_inputs(
        self, backend: Backend, raw: Array, y: Array, scratch: Array
    ) -> tuple[Any, ...]:
        _, denominator = softmax_parts(backend, raw, scratch)
        return scratch, denominator, y, self.n_classes / (self.n_classes - 1)

    def along(
        self, backend: Backend, raw: Array, y: Array, output: int
    ) -> tuple[Formula, tuple[Any, ...]]:
        inputs = _log_odds(backend, raw, output), y[output : output + 1, :]
        return CrossEntropy().gradient, inputs

    def _membership(self, y: Array, label: int, own_class: int) -> Array:
        return y[own_class, :]


def as_distributions(backend: Backend, y: Array, name: str) -> Array:
    """Probabilities [classes, N], scaled to add up to 1. Of two classes, only the second's."""
    CrossEntropy().check_targets(backend, y, name)
    totals = sum_of_lines(y)
    for total in (float(backend.xp.min(totals)), float(backend.xp.max(totals))):
        if abs(total - 1) > min(SUM_TOLERANCE * y.shape[0], 0.1):
            raise ValueError(
                f"Each row of {name} must hold probabilities that add up to 1; one has {total}."
            )
    return (y[1:, :] if y.shape[0] == 2 else y) / totals


def _log_odds(backend: Backend, raw: Array, output: int) -> Array:
    """One class against the rest is a two-class problem."""
    xp = backend.xp
    others = xp.take(raw, backend.from_host(np.delete(range(raw.shape[0]), output)), axis=0)
    parts = softmax_parts(backend, others, backend.empty(others.shape, xp.float64))
    return -backend.evaluate(losses.multiclass_log_loss, raw[output : output + 1, :], *parts)
