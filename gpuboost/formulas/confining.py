"""Splits whose sides' values are shrunk by L1, kept within bounds, and in a given order.

A *fence* is what confines a cut: ``l1``, the node's ``lower`` and ``upper`` bounds, and a ``sign``,
which is 1 if the right side's value may not be the lower, -1 for the reverse, and 0 for neither.
"""

from gpuboost.formulas.elementary import maximum, minimum
from gpuboost.formulas.fixed_point import magnitude
from gpuboost.formulas.kinds import Bools, Floats, Ints, Namespace
from gpuboost.formulas.splitting import NO_GAIN, contrast, sides_suffice

NO_FEATURE = -1
INFINITE_BITS = 0x7FF << 52
REFUSED = -1.0  # as a gain


def clip(xp: Namespace, value: Floats, lower: Floats, upper: Floats) -> Floats:
    return minimum(xp, maximum(xp, value, lower), upper)


def shrunk_mean(xp: Namespace, amount: Ints, weight: Ints, l2: Floats, l1: Floats) -> Floats:
    total = xp.to_float(amount)
    return (total - clip(xp, total, -l1, l1)) / (xp.to_float(weight) + l2)


def sign_of_cut(xp: Namespace, sign: Ints, left_weight: Ints, present_weight: Ints) -> Ints:
    """With missing values on the right. A cut that parts only those from the rest is free."""
    return xp.where(left_weight == present_weight, 0, sign)


def may_part(xp: Namespace, left: Floats, right: Floats, differ: Bools, sign: Ints) -> Bools:
    """Whether confined values are in order, and have not lost all that made their sides differ."""
    rise = right - left
    return xp.where(rise == 0.0, xp.where(differ, 0, 1) == 1, rise * xp.to_float(sign) >= 0.0)


def _sides(
    xp: Namespace, left: Ints, total: Ints, left_weight: Ints, weight: Ints, *rule: Floats
) -> tuple[Floats, Floats]:
    l2, l1, lower, upper = rule
    on_left = shrunk_mean(xp, left, left_weight, l2, l1)
    on_right = shrunk_mean(xp, total - left, weight - left_weight, l2, l1)
    return clip(xp, on_left, lower, upper), clip(xp, on_right, lower, upper)


def gain_if_allowed(
    xp: Namespace,
    gain: Floats,
    left: Ints,
    total: Ints,
    left_weight: Ints,
    weight: Ints,
    l2: Floats,
    l1: Floats,
    lower: Floats,
    upper: Floats,
    sign: Ints,
) -> Floats:
    """Any criterion's gain, unless the means of the two sides cannot be parted."""
    values = _sides(xp, left, total, left_weight, weight, l2, l1, lower, upper)
    differ = contrast(xp, left, left_weight, total, weight, l2) != 0.0
    return xp.where(may_part(xp, *values, differ, sign), gain, REFUSED)


def confined_squares(
    xp: Namespace,
    left: Ints,
    total: Ints,
    left_weight: Ints,
    weight: Ints,
    l2: Floats,
    l1: Floats,
    lower: Floats,
    upper: Floats,
    sign: Ints,
) -> Floats:
    """The fall in penalised squared error when the sides leave their node's confined value."""
    whole = clip(xp, shrunk_mean(xp, total, weight, l2, l1), lower, upper)
    values = _sides(xp, left, total, left_weight, weight, l2, l1, lower, upper)
    sums = (left, left_weight), (total - left, weight - left_weight)
    gain = (2.0 * l1 * xp.abs(whole)) - l2 * whole * whole
    for value, (amount, own_weight) in zip(values, sums, strict=True):
        pull = 2.0 * xp.to_float(amount) - (xp.to_float(own_weight) + l2) * (value + whole)
        gain = gain + ((value - whole) * pull - 2.0 * l1 * xp.abs(value))
    differ = contrast(xp, left, left_weight, total, weight, l2) != 0.0
    return xp.where(may_part(xp, *values, differ, sign), gain, REFUSED)


def confined_gain(
    xp: Namespace,
    left_gradient: Ints,
    left_hessian: Ints,
    left_count: Ints,
    gradient: Ints,
    hessian: Ints,
    count: Ints,
    l2: Floats,
    min_leaf: Ints,
    min_split: Ints,
    min_hessian: Ints,
    l1: Floats,
    lower: Floats,
    upper: Floats,
    sign: Ints,
) -> Ints:
    """``split_gain`` inside a fence."""
    sums = left_gradient, gradient, left_hessian, hessian
    gain = confined_squares(xp, *sums, l2, l1, lower, upper, sign)
    sizes = left_hessian, left_count, hessian, count, min_leaf, min_split, min_hessian
    return xp.where(sides_suffice(xp, *sizes) & (gain >= 0.0), magnitude(xp, gain), NO_GAIN)


def middle_of(xp: Namespace, left: Floats, right: Floats, lower: Floats, upper: Floats) -> Floats:
    """The bound between the two sides of a split on a monotone feature."""
    middle = clip(xp, left, lower, upper) * 0.5 + clip(xp, right, lower, upper) * 0.5
    return clip(xp, middle, lower, upper)


def middle_of_sums(
    xp: Namespace,
    left: Ints,
    total: Ints,
    left_weight: Ints,
    weight: Ints,
    l2: Floats,
    l1: Floats,
    lower: Floats,
    upper: Floats,
) -> Floats:
    values = _sides(xp, left, total, left_weight, weight, l2, l1, lower, upper)
    return middle_of(xp, *values, lower, upper)


def bound_steps(xp: Namespace, bound: Floats, centre: Floats, value_scale: Floats) -> Floats:
    """A bound in the units of a node on the sorted route."""
    return (bound - centre) * value_scale


def l1_steps(xp: Namespace, l1: Floats, weight_scale: Floats, value_scale: Floats) -> Floats:
    """No sum of steps reaches the cap."""
    return minimum(xp, l1 * weight_scale * value_scale, 2.0**64)


def child_bounds(
    xp: Namespace, lower: Ints, upper: Ints, middle: Ints, threshold: Ints, sign: Ints, side: Ints
) -> tuple[Ints, Ints]:
    """From the bits of its parent's. An infinite threshold sends only missing values right."""
    way = xp.where(threshold == INFINITE_BITS, 0, sign * (2 * side - 1))
    return xp.where(way > 0, middle, lower), xp.where(way < 0, middle, upper)


def child_features(
    xp: Namespace, first: Ints, second: Ints, feature: Ints, most_features: Ints
) -> tuple[Ints, Ints]:
    """A path's first feature; and its last, as the second, once it has ``most_features``."""
    first = xp.where(first == NO_FEATURE, feature, first)
    is_full = (most_features == 1) | ((most_features == 2) & (feature != first))
    return first, xp.where(is_full, feature, second)


def fits_path(xp: Namespace, first: Ints, second: Ints, feature: Ints) -> Bools:
    return (second == NO_FEATURE) | (feature == first) | (feature == second)
