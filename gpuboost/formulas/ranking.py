"""The arithmetic of LambdaMART and NDCG.

Two rows of one query cost ``weight * log(1 + exp(worse score - better score))``. The weight is the
change in DCG if they swapped places, over their distance in score, and counts as a constant.
Gains are in whole steps, and so are the terms that rows and queries add up.
"""

from gpuboost.formulas.elementary import (
    LN2_HIGH,
    LN2_LOW,
    exp,
    log,
    maximum,
    minimum,
    power_of_two,
    small_to_int,
    sort_key,
    value_of_key,
)
from gpuboost.formulas.fixed_point import to_wide
from gpuboost.formulas.hashing import derive
from gpuboost.formulas.kinds import Floats, Ints, Namespace
from gpuboost.formulas.losses import MAX_NEWTON_STEP

LN2 = LN2_HIGH + LN2_LOW
# Added to a pair's distance, so that close pairs count for more but ties not for everything.
LEAST_DISTANCE = 0.03
# Two rows in one leaf move together, so their pair's hessian only shortens its step. This share of
# the hessians counts. It and the distance were chosen by held-out NDCG.
HESSIAN_SHARE = 0.75
# Keeps the square of a sum of odds finite. Two rows beyond it on one side count as tied.
MAX_LOG_ODDS = 300.0
# The discounts of this many places add up to under 2**10, which ``top_gain`` leaves room for.
MAX_TRUNCATION = 10_000


def top_gain(longest: int) -> float:
    """The steps in a query's greatest gain, such that all its pairs add up inside an int64."""
    return 2.0 ** (47 - longest.bit_length())


def exponential_gain(xp: Namespace, relevance: Floats) -> Floats:
    """``2**relevance - 1``, exact for whole numbers."""
    whole = xp.floor(relevance)
    return power_of_two(xp, xp.to_int(whole)) * exp(xp, (relevance - whole) * LN2) - 1.0


def gain_steps(xp: Namespace, gain: Floats, greatest: Floats, top: Floats) -> Floats:
    return xp.where(greatest > 0.0, xp.floor(gain / greatest * top + 0.5), 0.0)


def discount(xp: Namespace, place: Floats) -> Floats:
    """Places count from 0."""
    return LN2 / log(xp, place + 2.0)


def falling_key(xp: Namespace, score: Floats) -> Ints:
    """An integer that is least for the highest score."""
    return -sort_key(xp, xp.bits_of(score), 0x7FF << 52, 2**63 - 1)


def score_of_key(xp: Namespace, key: Ints) -> Floats:
    return value_of_key(xp, -key)


def odds(xp: Namespace, score: Floats, anchor: Floats) -> Floats:
    """A pair's chances are a ratio of these, which takes one exp a row and none a pair."""
    return exp(xp, minimum(xp, maximum(xp, score - anchor, -MAX_LOG_ODDS), MAX_LOG_ODDS))


def pair_terms(
    xp: Namespace,
    upper_score: Floats,
    upper_odds: Floats,
    upper_gain: Floats,
    upper_discount: Floats,
    lower_score: Floats,
    lower_odds: Floats,
    lower_gain: Floats,
    lower_discount: Floats,
) -> tuple[Ints, Ints]:
    """The lower row's gradient, which is minus the upper's, and the hessian of each.

    Both are 0 unless the upper row has the greater discount.
    """
    gap, both = upper_gain - lower_gain, upper_odds + lower_odds
    change = gap * maximum(xp, upper_discount - lower_discount, 0.0)
    distance = xp.abs(upper_score - lower_score) + LEAST_DISTANCE
    weight = change / (distance * (both * both))
    slope = weight * (both * xp.where(gap > 0.0, lower_odds, upper_odds))
    curvature = xp.abs(weight) * (upper_odds * lower_odds)
    return small_to_int(xp, slope), small_to_int(xp, curvature)


def query_unit(xp: Namespace, total: Ints, ideal: Ints) -> Floats:
    """What a step is worth in a query with that ideal DCG, whose |slopes| have that total.

    The total is damped from s to log2(1 + s), or long queries would outweigh the others.
    """
    steps = 2.0 * xp.to_float(total)
    return xp.where(total > 0, log(xp, 1.0 + steps / xp.to_float(ideal)) / (LN2 * steps), 0.0)


def in_units(xp: Namespace, steps: Ints, unit: Floats) -> Floats:
    return xp.to_float(steps) * unit


def row_derivatives(xp: Namespace, gradient: Floats, hessian: Floats) -> tuple[Floats, Floats]:
    """The hessian gets the floor that log loss has."""
    floor = xp.abs(gradient) * (1 / MAX_NEWTON_STEP)
    return gradient, maximum(xp, hessian * HESSIAN_SHARE, floor)


def tied_gain(xp: Namespace, total: Ints, n_tied: Ints, own_discount: Floats) -> Ints:
    """What a place adds to the DCG: rows of equal score share the ``total`` of their gains."""
    return small_to_int(xp, xp.to_float(total) / xp.to_float(n_tied) * own_discount)


def weighted_ndcg(
    xp: Namespace, dcg: Ints, ideal: Ints, weight: Floats, scale: Floats
) -> tuple[Ints, Ints]:
    """A query's NDCG times its weight, and its weight, in steps. With no relevant row it is 0."""
    share = xp.where(ideal > 0, minimum(xp, xp.to_float(dcg) / xp.to_float(ideal), 1.0), 0.0)
    return to_wide(xp, share * weight * scale), to_wide(xp, weight * scale)


def tie_key(xp: Namespace, place: Ints, size: Ints, total_gain: Ints) -> Ints:
    """Shuffles a query's rows, whatever its name and whichever rows lie between them."""
    return derive(xp, derive(xp, size, total_gain ^ (total_gain >> 32)), place)
