"""Each loss and its derivatives with respect to the raw score, for one row of weight 1.

A hessian is a function of the gradient and a ``factor``. Where that can be a constant, a fit stores
one float per row and not two.
Losses are those of scikit-learn's ``train_score_``: squared error and two-class log loss are twice
the function whose gradient is given.
"""

from functools import reduce
from operator import mul

from gpuboost.formulas.elementary import exp, log, maximum, minimum, normal_log
from gpuboost.formulas.kinds import Floats, Ints, Namespace

MAX_NEWTON_STEP = 8.0
# Eleven digits are enough for a score that is only reported.
SCORE_TERMS = 6


def squared_error_gradient(xp: Namespace, raw: Floats, y: Floats) -> Floats:
    return raw - y


def unit_hessian(xp: Namespace, gradient: Floats, factor: Floats) -> Floats:
    return 1.0


def stored_hessian(xp: Namespace, gradient: Floats, factor: Floats) -> Floats:
    return factor


def as_given(xp: Namespace, gradient: Floats, hessian: Floats) -> tuple[Floats, Floats]:
    """The derivatives of a loss that works them out in a pass of its own."""
    return gradient, hessian


def with_least_hessian(
    xp: Namespace, gradient: Floats, hessian: Floats, per_gradient: Floats
) -> tuple[Floats, Floats]:
    """Where a loss is not convex, the size of its curvature still gives a step downhill."""
    return gradient, maximum(xp, xp.abs(hessian), xp.abs(gradient) * per_gradient)


def value_as_given(xp: Namespace, value: Floats) -> Floats:
    return value


def squared_error_of_gradient(xp: Namespace, unit: Floats, gradient: Floats) -> Floats:
    return (gradient * unit) * (gradient * unit)


def exponential(xp: Namespace, raw: Floats, y: Ints) -> Floats:
    return exp(xp, xp.where(y == 1, -raw, raw))


def exponential_gradient(xp: Namespace, raw: Floats, y: Ints) -> Floats:
    return xp.where(y == 1, -1.0, 1.0) * exponential(xp, raw, y)


def exponential_hessian(xp: Namespace, gradient: Floats, factor: Floats) -> Floats:
    return xp.abs(gradient)


def exponential_of_gradient(xp: Namespace, unit: Floats, gradient: Floats) -> Floats:
    return xp.abs(gradient) * unit


def sigmoid(xp: Namespace, raw: Floats) -> Floats:
    return 1.0 / (1.0 + exp(xp, -raw))


def both_sigmoids(xp: Namespace, raw: Floats, factor: Floats) -> tuple[Floats, Floats]:
    return sigmoid(xp, -raw * factor), sigmoid(xp, raw * factor)


def binary_gradient(xp: Namespace, raw: Floats, y: Ints) -> Floats:
    # The wrong class's probability keeps its precision where p - 1 would not.
    sign = xp.where(y == 1, -1.0, 1.0)
    return sign * sigmoid(xp, sign * raw)


def binary_deviance(xp: Namespace, raw: Floats, y: Ints) -> Floats:
    wrong_margin = maximum(xp, xp.where(y == 1, -raw, raw), 0.0)
    return 2.0 * (wrong_margin + log(xp, 1.0 + exp(xp, -xp.abs(raw))))


def binary_deviance_of_gradient(xp: Namespace, unit: Floats, *gradients: Floats) -> Floats:
    chance = reduce(mul, (1.0 - xp.abs(each) for each in gradients))
    return normal_log(xp, chance, 0, SCORE_TERMS) * (-2.0 * unit)


def softmax_numerator(xp: Namespace, raw: Floats, largest: Floats) -> Floats:
    return exp(xp, raw - largest)


def multiclass_gradient(
    xp: Namespace, numerator: Floats, denominator: Floats, y: Ints, own_class: Ints
) -> Floats:
    return numerator / denominator - xp.where(y == own_class, 1.0, 0.0)


def multiclass_log_loss(xp: Namespace, own: Floats, largest: Floats, denominator: Floats) -> Floats:
    return (largest - own) + log(xp, denominator)


def multiclass_log_loss_of_gradient(xp: Namespace, unit: Floats, *gradients: Floats) -> Floats:
    """Only a row's own class has a negative gradient; the others add 0."""
    chance = reduce(mul, (1.0 + minimum(xp, each, 0.0) for each in gradients))
    return normal_log(xp, chance, 0, SCORE_TERMS) * -unit


def log_loss_hessian(xp: Namespace, gradient: Floats, factor: Floats) -> Floats:
    """p(1 - p), times Friedman's ``factor`` K / (K - 1) for K > 2 classes."""
    error = xp.abs(gradient)
    return error * (1.0 - error) * factor


def guarded_hessian(xp: Namespace, gradient: Floats, hessian: Floats) -> Floats:
    """The hessian, raised for badly misjudged rows so that no leaf steps past MAX_NEWTON_STEP.

    Without this, a Newton gain seeks out leaves whose hessians vanish.
    """
    return maximum(xp, hessian, xp.abs(gradient) * (1 / MAX_NEWTON_STEP))


def guarded_log_loss_hessian(xp: Namespace, gradient: Floats, factor: Floats) -> Floats:
    return guarded_hessian(xp, gradient, log_loss_hessian(xp, gradient, factor))


def cross_entropy(xp: Namespace, raw: Floats, y: Floats) -> Floats:
    """``y`` is a probability."""
    return xp.where(raw > 0.0, 1.0 - y, -y) * raw + log(xp, 1.0 + exp(xp, -xp.abs(raw)))


def cross_entropy_derivatives(xp: Namespace, raw: Floats, y: Floats) -> tuple[Floats, Floats]:
    lesser = sigmoid(xp, -xp.abs(raw))  # keeps its precision where 1 - p would not
    return xp.where(raw > 0.0, (1.0 - y) - lesser, lesser - y), lesser * (1.0 - lesser)


def softmax_derivatives(
    xp: Namespace, numerator: Floats, denominator: Floats, y: Floats, factor: Floats
) -> tuple[Floats, Floats]:
    chance = numerator / denominator
    return chance - y, log_loss_hessian(xp, chance, factor)
