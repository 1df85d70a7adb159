"""The loss on the rows that some booster holds out, by which a fit stops and blends."""

import copy
import math

import numpy as np
from numpy.typing import NDArray

from gpuboost.auto.problem import Problem, ready_loss
from gpuboost.backends.layout import Array
from gpuboost.ensemble.class_losses import CrossEntropy
from gpuboost.ensemble.custom_loss import CustomLoss
from gpuboost.ensemble.derivatives import Derivatives
from gpuboost.ensemble.losses import SquaredError
from gpuboost.ensemble.robust_losses import Huber, RobustLoss

LEAST_EXPONENT = -1000
WILD_SHARE = 0.01


class Judge:
    """Of the raw scores of these ``outputs``, which depend on these ``columns`` of y alone."""

    def __init__(self, problem: Problem, outputs: slice, columns: slice) -> None:
        backend, loss, y, weights, *_ = problem.training
        xp, rows = backend.xp, backend.from_host(problem.folds.held_rows)
        self.backend, self.outputs, y = backend, outputs, xp.take(y[columns, :], rows, axis=1)
        self.start = xp.take(problem.start[outputs, :], rows, axis=1)
        self._weights = None if weights is None else weights[rows]
        self._exponent, self._least, loss = 0, 0.0, copy.copy(loss)
        if isinstance(loss, SquaredError | Huber):  # squares of errors may lie outside float64
            peak = float(xp.max(xp.abs(y / 2 - self.start / 2)))
            self._exponent = max(math.frexp(peak)[1], LEAST_EXPONENT)
        self._given_y, self._y, loss.n_outputs = y, self._in_unit(y), self.start.shape[0]
        self.loss = ready_loss(backend, loss, self._in_unit(self.start), self._y, self._weights)
        self._scorer = self.loss.scorer(backend, self._y, self._weights)
        if isinstance(loss, CrossEntropy):  # which is not 0 for a perfect prediction
            best = (loss.scores_for if loss.is_joint else loss.scores_of)(backend.to_host(y))
            self._least = self._scorer.mean_losses(backend.from_host(best))[0]

    def loss_of(self, raw: Array) -> float:
        """In a unit of its own. Unless the loss is a custom one, it is 0 at best."""
        if math.isnan(loss := self._scorer.mean_losses(self._in_unit(raw))[0]):
            raise ValueError(
                "A custom loss must return each row's loss as well as its gradient and hessian, "
                "since the fit stops and blends by that."
            )
        return max(loss - self._least, 0.0) if self._least else loss

    def ordinary_loss_of(self, raw: Array) -> float:
        """The loss that chance gains are a share of.

        Under a robust loss a wild target gains no more than another, so its error is cut down.
        """
        if not isinstance(self.loss, RobustLoss):
            return self.loss_of(raw)
        xp, errors, n_rows = self.backend.xp, raw - self._given_y, raw.shape[1]
        place = max(n_rows - 1 - math.ceil(WILD_SHARE * n_rows), 0)
        limits = xp.sort(xp.abs(errors), axis=1, stable=False)[:, place : place + 1]
        return self.loss_of(self._given_y + xp.minimum(xp.maximum(errors, -limits), limits))

    def as_reported(self, losses: list[float]) -> NDArray[np.float64]:
        """Results of ``loss_of``, in the units of a booster's scores."""
        with np.errstate(over="ignore"):
            return np.asarray(np.ldexp(np.add(losses, self._least), 2 * self._exponent))

    def gradients(self, raw: Array) -> NDArray[np.float64]:
        """Weighted, and in a unit of their own."""
        derivatives = Derivatives(self.backend, self.loss, self._y, True, False)
        derivatives.update(self._in_unit(raw), 1.0)
        weights = 1.0 if self._weights is None else self._weights
        return self.backend.to_host(derivatives.gradients * weights)

    def _in_unit(self, values: Array) -> Array:
        return values * math.ldexp(1.0, -self._exponent) if self._exponent else values


def judges_for(problem: Problem) -> list[Judge]:
    """One for each column of y that has a loss of its own, so that none drowns another."""
    _, loss, y, *_ = problem.training
    if loss.is_joint or isinstance(loss, CustomLoss) or y.shape[0] == 1:
        return [Judge(problem, slice(0, loss.n_outputs), slice(0, y.shape[0]))]
    return [Judge(problem, slice(at, at + 1), slice(at, at + 1)) for at in range(y.shape[0])]


def mean_reported(judges: list[Judge], losses: list[list[float]]) -> NDArray[np.float64]:
    """Over the judges, of lists that are alike in length."""
    shares = [
        judge.as_reported(own) / len(judges) for judge, own in zip(judges, losses, strict=True)
    ]
    return np.asarray(sum(shares))
