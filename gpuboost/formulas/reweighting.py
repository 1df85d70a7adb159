"""AdaBoost's arithmetic for one row. Weights add up to about 1, and one of 0 stays 0."""

from gpuboost.formulas.elementary import ROUNDER, exp, maximum, small_to_int
from gpuboost.formulas.fixed_point import magnitude
from gpuboost.formulas.kinds import Floats, Ints, Namespace

# However often a row has been right, it keeps this share of the weight.
LEAST_SHARE = 2.0**-52
# An error may be as small as that share, so sums take a coarse word and a fine one.
COARSE_BITS, FINE_BITS = 50, 32

# A row's new value, and two words to sum.
Summed = tuple[Floats, Ints, Ints]


def _two_words(xp: Namespace, share: Floats) -> tuple[Ints, Ints]:
    scaled = share * 2.0**COARSE_BITS
    rest = scaled - ((scaled + ROUNDER) - ROUNDER)
    return small_to_int(xp, scaled), small_to_int(xp, rest * 2.0**FINE_BITS)


def normalise(xp: Namespace, weight: Floats, total: Floats) -> Summed:
    share = xp.where(weight > 0.0, maximum(xp, weight / total, LEAST_SHARE), 0.0)
    return share, *_two_words(xp, share)


def reweigh(xp: Namespace, weight: Floats, fault: Floats, worst: Floats, step: Floats) -> Summed:
    """The worst rows keep their weight and the others lose some, so none can overflow."""
    lowered = maximum(xp, weight * exp(xp, (fault - worst) * step), 2.0**-200)
    lowered = xp.where(weight > 0.0, lowered, 0.0)
    return lowered, *_two_words(xp, lowered)


def wrong_class(xp: Namespace, weight: Floats, predicted: Floats, y: Floats) -> Summed:
    return _weighted(xp, weight, xp.where(predicted == y, 0.0, 1.0))


def distance(xp: Namespace, weight: Floats, predicted: Floats, y: Floats) -> tuple[Floats, Ints]:
    apart = xp.where(weight > 0.0, xp.abs(predicted - y), 0.0)
    return apart, magnitude(xp, apart)


def linear_loss(xp: Namespace, weight: Floats, apart: Floats, farthest: Floats) -> Summed:
    return _weighted(xp, weight, apart / farthest)


def square_loss(xp: Namespace, weight: Floats, apart: Floats, farthest: Floats) -> Summed:
    ratio = apart / farthest
    return _weighted(xp, weight, ratio * ratio)


def exponential_loss(xp: Namespace, weight: Floats, apart: Floats, farthest: Floats) -> Summed:
    return _weighted(xp, weight, 1.0 - exp(xp, -apart / farthest))


def _weighted(xp: Namespace, weight: Floats, loss: Floats) -> Summed:
    return loss, *_two_words(xp, weight * loss)
