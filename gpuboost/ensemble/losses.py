"""A loss as boosting needs it: a first score, the formulas of its derivatives, a link.

Raw scores are [K, N]. Targets ``y`` have a line for each output, or one for all.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.ensemble.scores import Scorer
from gpuboost.formulas import losses
from gpuboost.formulas.impurities import squared_error
from gpuboost.formulas.kinds import Formula
from gpuboost.formulas.statistics import gradient_alone
from gpuboost.ops.sums import exact_mean

# A target is an outlier if it lies this many mean distances from the mean.
OUTLIER_DISTANCES = 64


class Loss(ABC):
    # The estimator's ``loss``, and its ``_loss_parameters``. They are enough to make this again.
    name: Any
    arguments: Mapping[str, Any]
    n_outputs = 1
    link = "identity"  # a warm start may change the loss, but not this
    is_joint = False  # whether a row has one loss, and not the mean of one for each output
    is_additive = False  # whether it depends only on ``y - raw``
    value: Formula
    gradient: Formula
    hessian: Formula  # for update="gradient"
    newton_hessian: Formula
    hessian_factor = 1.0
    # Gives the gradient and each row's own ``hessian_factor``, if the loss needs that.
    derivatives: Formula | None = None
    max_move = math.inf  # of a raw score in one round, after shrinking
    max_line_step = math.inf
    searches_along_steps = False  # whether a line search scales the leaves' steps, not gradients
    constants: tuple[Any, ...] = ()  # the last inputs of ``value`` and ``gradient``
    # The loss times ``unit**degree``, from a gradient of size up to ``max_gradient``, if it can be
    # had that way. It must stay under 64 wherever ``abs(gradient * unit) < 1``.
    value_of_gradient: Formula | None = None
    pools_rows = False  # whether that formula takes any number of gradients, and adds their losses
    degree = 1
    max_gradient = math.inf

    @abstractmethod
    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        """The constant raw scores [K] of least loss."""

    def check_targets(self, backend: Backend, y: Array, name: str) -> None:  # noqa: B027
        """Raise if a target is outside the domain."""

    def for_rows(self, backend: Backend, y: Array, weights: Array | None) -> Self:
        """This loss, or a copy with what it keeps about these rows. Do so before scoring them."""
        return self

    def start_round(  # noqa: B027
        self, backend: Backend, raw: Array, y: Array, weights: Array | None
    ) -> None:
        """Set ``constants``, if they follow the scores. Held-out rows have one start only."""

    def scorer(self, backend: Backend, y: Array, weights: Array | None) -> Scorer:
        return Scorer(backend, self, y, weights)

    def outliers(self, backend: Backend, y: Array, weights: Array | None) -> Array | None:
        """Rows that trees must be able to set apart, or their error would spread to the rest."""
        return None

    def value_inputs(self, backend: Backend, raw: Array, y: Array) -> tuple[Any, ...]:
        return raw, y, *self.constants

    def gradient_inputs(
        self, backend: Backend, raw: Array, y: Array, scratch: Array
    ) -> tuple[Any, ...]:
        """Those of ``gradient`` and ``derivatives``. It may overwrite ``scratch`` [K, N]."""
        return raw, y, *self.constants

    def along(
        self, backend: Backend, raw: Array, y: Array, output: int
    ) -> tuple[Formula, tuple[Any, ...]] | None:
        """The gradient when one output alone moves, and its inputs, of which the first moves.

        None if no formula of one row gives it.
        """
        return self.gradient, lines_of((raw, y, *self.constants), output)

    def limit_steps(self, steps: NDArray[np.float64], learning_rate: float) -> NDArray[np.float64]:
        """Leaves' Newton steps, made safe. A larger step never comes out smaller."""
        limit = self.max_move / max(learning_rate, 2.0**-48)
        return np.minimum(np.maximum(steps, -limit), limit)

    def predictions(self, backend: Backend, raw: Array) -> Array:
        """A regressor's outputs [K, N]."""
        return raw

    def scores_of(self, predictions: NDArray[np.float64]) -> NDArray[np.float64]:
        """The inverse of ``predictions``, on the host."""
        return predictions

    def _use_derivatives(self, formula: Formula, newton: Formula = losses.stored_hessian) -> None:
        self.derivatives, self.gradient = formula, gradient_alone(formula)
        self.hessian, self.newton_hessian = losses.stored_hessian, newton


def lines_of(inputs: tuple[Any, ...], output: int) -> tuple[Any, ...]:
    """The inputs of ``map_rows`` for one output alone."""
    return tuple(
        each[output : output + 1, ...] if getattr(each, "ndim", 0) and each.shape[0] > 1 else each
        for each in inputs
    )


def means_of(backend: Backend, lines: Array, weights: Array | None) -> NDArray[np.float64]:
    return np.array([exact_mean(backend, line, weights) for line in backend.xp.unstack(lines)])


class SquaredError(Loss):
    degree, is_additive = 2, True

    def __init__(self, n_outputs: int = 1) -> None:
        self.n_outputs = n_outputs
        self.value, self.value_of_gradient = squared_error, losses.squared_error_of_gradient
        self.gradient = losses.squared_error_gradient
        self.hessian = self.newton_hessian = losses.unit_hessian

    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        return means_of(backend, y, weights)

    def outliers(self, backend: Backend, y: Array, weights: Array | None) -> Array | None:
        xp, centres = backend.xp, backend.from_host(means_of(backend, y, weights))
        distances = xp.abs(y / 2 - centres[:, None] / 2)  # halves cannot overflow
        limits = backend.from_host(OUTLIER_DISTANCES * means_of(backend, distances, weights))
        (rows,) = xp.nonzero(xp.any(distances > limits[:, None], axis=0))
        return rows if backend.shard.any(rows.shape[0]) else None
