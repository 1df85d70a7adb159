"""What a node's impurity is the weighted mean of: over its classes' shares, or over its rows."""

from gpuboost.formulas.elementary import log, maximum
from gpuboost.formulas.kinds import Floats, Namespace

LN2 = 0.6931471805599453


def gini_term(xp: Namespace, share: Floats) -> Floats:
    return share * (1.0 - share)


def entropy_term(xp: Namespace, share: Floats) -> Floats:
    return xp.where(share > 0.0, xp.abs(share * log(xp, share)) / LN2, 0.0)


def squared_error(xp: Namespace, y: Floats, predicted: Floats) -> Floats:
    return (y - predicted) * (y - predicted)


def absolute_error(xp: Namespace, y: Floats, predicted: Floats) -> Floats:
    return xp.abs(y - predicted)


def poisson(xp: Namespace, y: Floats, predicted: Floats) -> Floats:
    """Half the deviance."""
    return maximum(xp, xp.where(y > 0.0, y * log(xp, y / predicted), 0.0) + (predicted - y), 0.0)


ROW_LOSSES = {loss.__name__: loss for loss in (squared_error, absolute_error, poisson)}


def degree_of(criterion: str) -> int:
    """The impurity grows as y does, to this power."""
    return {"squared_error": 2, "absolute_error": 1, "poisson": 1}.get(criterion, 0)
