"""CART's criteria. A gain is the fall in impurity times weight, added up over channels.

A channel is one sum over rows: of an output's weighted values, or of the weights of one class.
"""

from functools import cache
from typing import Any, NamedTuple

from gpuboost.formulas.confining import confined_squares, gain_if_allowed
from gpuboost.formulas.elementary import log, maximum, minimum
from gpuboost.formulas.fixed_point import magnitude, scale_for, to_wide
from gpuboost.formulas.hashing import KEY_RANGE, derive
from gpuboost.formulas.kinds import Floats, Formula, Ints, Namespace
from gpuboost.formulas.splitting import NO_GAIN, contrast, midpoint, penalised_gain
from gpuboost.formulas.trace import Kind

# A larger penalty, in integer steps, would overflow the gain; this one already forbids any step.
MAX_L2_STEPS = 2.0**200

# The kinds of a conclusion's inputs after the state.
CONCLUSION_KINDS: tuple[Kind, ...] = (
    "int",
    "int",
    "float",
    "int",
    "int",
    "float",
    "float",
    "float",
    "int",
)


class Criterion(NamedTuple):
    """``fold(xp, *state, left, total, left_weight, weight, l2, ends_output)`` takes in a channel.

    ``finish(xp, *state, left_weight, weight, l2)`` gives the gain; a negative one is not allowed.
    A class with no rows must change nothing, since kernels may skip it.
    """

    start: tuple[Any, ...]
    fold: Formula
    finish: Formula
    degree: int  # the gain grows as the values do, to this power


def _fold_squares(
    xp: Namespace,
    contrasts: Floats,
    totals: Floats,
    left: Ints,
    total: Ints,
    left_weight: Ints,
    weight: Ints,
    l2: Floats,
    ends_output: Ints,
) -> tuple[Floats, Floats]:
    own, whole = contrast(xp, left, left_weight, total, weight, l2), xp.to_float(total)
    return contrasts + own * own, totals + whole * whole


def _divergence(xp: Namespace, part: Ints, part_weight: Ints, total: Ints, weight: Ints) -> Floats:
    amount = xp.to_float(part)
    ratio = amount * xp.to_float(weight) / (xp.to_float(total) * xp.to_float(part_weight))
    return xp.where(part > 0, amount * log(xp, ratio), 0.0)


def _fold_entropy(
    xp: Namespace,
    gain: Floats,
    left: Ints,
    total: Ints,
    left_weight: Ints,
    weight: Ints,
    l2: Floats,
    ends_output: Ints,
) -> tuple[Floats]:
    right = _divergence(xp, total - left, weight - left_weight, total, weight)
    return (gain + (_divergence(xp, left, left_weight, total, weight) + right),)


def _fold_poisson(xp: Namespace, gain: Floats, left: Ints, total: Ints, *rest: Any) -> tuple[Any]:
    """A side whose mean is 0 would predict an impossible rate."""
    (gain,) = _fold_entropy(xp, gain, left, total, *rest)
    return (xp.where((left > 0) & (left < total), gain, -float("inf")),)


def _finish_divergence(
    xp: Namespace, gain: Floats, left_weight: Ints, weight: Ints, l2: Floats
) -> Floats:
    return xp.where(gain > -float("inf"), maximum(xp, gain, 0.0), gain)  # rounding may go below 0


def _finish_ratio(
    xp: Namespace, gain: Floats, left_weight: Ints, weight: Ints, l2: Floats
) -> Floats:
    whole = xp.to_float(weight)
    left, right = xp.to_float(left_weight) / whole, xp.to_float(weight - left_weight) / whole
    return maximum(xp, gain, 0.0) / -(left * log(xp, left) + right * log(xp, right))


def _fold_error(
    xp: Namespace,
    gain: Floats,
    contrasts: Floats,
    most_left: Ints,
    most_right: Ints,
    most: Ints,
    left: Ints,
    total: Ints,
    left_weight: Ints,
    weight: Ints,
    l2: Floats,
    ends_output: Ints,
) -> tuple[Any, ...]:
    contrasts, _ = _fold_squares(xp, contrasts, 0.0, left, total, left_weight, weight, l2, 0)
    majorities = [
        maximum(xp, *pair)
        for pair in ((most_left, left), (most_right, total - left), (most, total))
    ]
    corrected = xp.to_float(majorities[0] + majorities[1] - majorities[2])
    ends = ends_output == 1
    gain = xp.where(ends, gain + corrected, gain)
    return gain, contrasts, *(xp.where(ends, 0, each) for each in majorities)


def _finish_error(xp: Namespace, gain: Floats, contrasts: Floats, *rest: Any) -> Floats:
    """Where no split corrects a row, Gini decides. The first cut would grow a chain."""
    gini = penalised_gain(xp, contrasts, 0.0, *rest[3:])
    return xp.where(gain > 0.0, gain, gini * 2.0**-90)


SQUARES = Criterion((0.0, 0.0), _fold_squares, penalised_gain, 2)
ENTROPY = Criterion((0.0,), _fold_entropy, _finish_divergence, 1)
GAIN_RATIO = Criterion((0.0,), _fold_entropy, _finish_ratio, 1)
POISSON = Criterion((0.0,), _fold_poisson, _finish_divergence, 1)
ERROR = Criterion((0.0, 0.0, 0, 0, 0), _fold_error, _finish_error, 1)


@cache
def conclusion(criterion: Criterion, confines: bool) -> Formula:
    """``finish``, with six more inputs: the last channel's ``left`` and ``total``, and a fence.

    Only squared error has a gain inside a fence. The others keep their own, if the cut is allowed.
    """

    def formula(xp: Namespace, *inputs: Any) -> Floats:
        *state, left_weight, weight, l2, left, total = inputs[:-4]
        cut = left, total, left_weight, weight, l2, *inputs[-4:]
        if confines and criterion == SQUARES:
            return confined_squares(xp, *cut)
        gain = criterion.finish(xp, *state, left_weight, weight, l2)
        return gain_if_allowed(xp, gain, *cut) if confines else gain

    return formula


def admit(
    xp: Namespace,
    gain: Floats,
    left_weight: Ints,
    weight: Ints,
    left_count: Ints,
    count: Ints,
    min_leaf: Ints,
    min_weight: Floats,
) -> Ints:
    """The bits of a gain, which order as gains do, or NO_GAIN if its split is not allowed."""
    enough_rows = (left_count >= min_leaf) & (count - left_count >= min_leaf)
    heavy = (xp.to_float(left_weight) >= min_weight) & (
        xp.to_float(weight - left_weight) >= min_weight
    )
    return xp.where(enough_rows & heavy & (gain >= 0.0), magnitude(xp, gain), NO_GAIN)


# Each node has units of its own, so a deep one keeps full precision whatever lies elsewhere.


def centre_of(xp: Namespace, least: Floats, greatest: Floats, centred: Ints) -> Floats:
    return xp.where(centred == 1, least * 0.5 + greatest * 0.5, 0.0)


def reach_of(xp: Namespace, least: Floats, greatest: Floats, centre: Floats) -> Ints:
    """The peak of a node's values about their centre."""
    return maximum(xp, magnitude(xp, greatest - centre), magnitude(xp, least - centre))


def value_scale_of(xp: Namespace, reach: Ints) -> Floats:
    return scale_for(xp, reach, 0)


def weight_steps(xp: Namespace, weight: Floats, weight_scale: Floats) -> Ints:
    """At least one, so that a sum of 0 means no rows."""
    return maximum(xp, to_wide(xp, weight * weight_scale), 1)


def value_steps(xp: Namespace, value: Floats, centre: Floats, scale: Floats, steps: Ints) -> Ints:
    return to_wide(xp, (value - centre) * scale * xp.to_float(steps))


def mean_of(
    xp: Namespace,
    amount: Ints,
    weight: Ints,
    centre: Floats,
    scale: Floats,
    least: Floats,
    greatest: Floats,
) -> Floats:
    """Never outside the values, though very uneven weights could round it there."""
    mean = centre + xp.to_float(amount) / xp.to_float(weight) / scale
    return minimum(xp, maximum(xp, mean, least), greatest)


def l2_steps(xp: Namespace, l2: Floats, weight_scale: Floats) -> Floats:
    return minimum(xp, l2 * weight_scale, MAX_L2_STEPS)


def tree_gain(
    xp: Namespace,
    gain: Ints,
    weight_scale: Floats,
    value_scale: Floats,
    degree: Ints,
    min_gain: Floats,
) -> Ints:
    """A node's gain in the units of its tree's weights and values, or NO_GAIN if too small."""
    own = xp.from_bits(gain) / weight_scale / value_scale
    own = minimum(xp, xp.where(degree == 2, own / value_scale, own), 2.0**1000)  # stays finite
    return xp.where((gain != NO_GAIN) & (own >= min_gain), xp.bits_of(own), NO_GAIN)


def random_threshold(xp: Namespace, below: Floats, above: Floats, priority: Ints) -> Floats:
    """Uniform in ``[below, above)``, drawn from a node's priority for the feature."""
    share = (xp.to_float(derive(xp, priority, 0)) + 0.5) * (1 / KEY_RANGE)
    drawn = below * (1.0 - share) + above * share
    return xp.where((drawn >= below) & (drawn < above), drawn, midpoint(xp, below, above))
