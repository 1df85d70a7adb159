"""The pinball loss and Huber's, for one row of weight 1."""

from gpuboost.formulas.elementary import maximum, minimum, small_to_int
from gpuboost.formulas.fixed_point import magnitude, scale_for
from gpuboost.formulas.kinds import Floats, Ints, Namespace
from gpuboost.formulas.quantiles import steps_in_bag


def pinball_gradient(
    xp: Namespace, raw: Floats, y: Floats, over: Floats, under: Floats, at_kink: Floats
) -> Floats:
    """``over`` and ``under`` are the costs of predicting one unit too much and too little."""
    return xp.where(raw > y, over, xp.where(raw < y, -under, at_kink))


def pinball(
    xp: Namespace, raw: Floats, y: Floats, over: Floats, under: Floats, at_kink: Floats
) -> Floats:
    return (raw - y) * xp.where(raw > y, over, -under)


def huber_gradient(xp: Namespace, raw: Floats, y: Floats, delta: Floats) -> Floats:
    return minimum(xp, maximum(xp, raw - y, -delta), delta)


def huber(xp: Namespace, raw: Floats, y: Floats, delta: Floats) -> Floats:
    clipped = huber_gradient(xp, raw, y, delta)
    return clipped * ((raw - y) - clipped * 0.5)


def unit_for(xp: Namespace, delta: Floats) -> Floats:
    """The power of two that brings ``delta`` just under 1."""
    return scale_for(xp, magnitude(xp, delta), 0)


def clipped_error(
    xp: Namespace, error: Floats, delta: Floats, weight: Floats, weight_scale: Floats
) -> tuple[Ints, Ints]:
    """The weighted error, clipped and times ``unit_for(delta)``, and the weight: both in steps."""
    steps = steps_in_bag(xp, weight, weight_scale)
    clipped = huber_gradient(xp, error, 0.0, delta) * unit_for(xp, delta)
    return small_to_int(xp, clipped * xp.to_float(steps)), steps
