"""Each loss's derivatives with respect to the raw score, for one row of weight 1.

A hessian is a function of the gradient, so a fit stores one float per row and not two.
"""

from __future__ import annotations

from gpuboost.formulas.elementary import exp, maximum
from gpuboost.formulas.kinds import Floats, Ints, Namespace

MAX_NEWTON_STEP = 8.0


def squared_error_gradient(xp: Namespace, raw: Floats, y: Floats) -> Floats:
    return raw - y


def unit_hessian(xp: Namespace, gradient: Floats, factor: Floats) -> Floats:
    return 1.0


def sigmoid(xp: Namespace, raw: Floats) -> Floats:
    return 1.0 / (1.0 + exp(xp, -raw))


def both_sigmoids(xp: Namespace, raw: Floats) -> tuple[Floats, Floats]:
    return sigmoid(xp, -raw), sigmoid(xp, raw)


def binary_gradient(xp: Namespace, raw: Floats, y: Ints) -> Floats:
    # The wrong class's probability keeps its precision where p - 1 would not.
    sign = xp.where(y == 1, -1.0, 1.0)
    return sign * sigmoid(xp, sign * raw)


def softmax_numerator(xp: Namespace, raw: Floats, largest: Floats) -> Floats:
    return exp(xp, raw - largest)


def multiclass_gradient(
    xp: Namespace, numerator: Floats, denominator: Floats, y: Ints, own_class: Ints
) -> Floats:
    return numerator / denominator - xp.where(y == own_class, 1.0, 0.0)


def log_loss_hessian(xp: Namespace, gradient: Floats, factor: Floats) -> Floats:
    """p(1 - p), times Friedman's ``factor`` K / (K - 1) for K > 2 classes."""
    error = xp.abs(gradient)
    return error * (1.0 - error) * factor


def guarded_log_loss_hessian(xp: Namespace, gradient: Floats, factor: Floats) -> Floats:
    """The hessian, raised for badly misjudged rows so that no leaf steps past MAX_NEWTON_STEP.

    Without this, a Newton gain seeks out leaves whose hessians vanish.
    """
    floor = xp.abs(gradient) * (1 / MAX_NEWTON_STEP)
    return maximum(xp, log_loss_hessian(xp, gradient, factor), floor)
