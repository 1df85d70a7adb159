"""Splits on categories: the order of a node's levels, the price of many, and sets of them."""

from gpuboost.formulas.elementary import maximum, minimum
from gpuboost.formulas.fixed_point import wide_bits
from gpuboost.formulas.hashing import derive
from gpuboost.formulas.kinds import Floats, Ints, Namespace
from gpuboost.formulas.splitting import NO_GAIN

# A word of a set is ``block << 32 | mask``, for the members from ``block << BLOCK_BITS`` on.
BLOCK_BITS = 5
BLOCK_MASK = 2**BLOCK_BITS - 1
# A histogram orders up to this many levels exactly. More share as many places on a grid.
MAX_PLACES = 255
# A histogram with more levels than this guards against chance. A level is then *light* if it
# weighs less than a few rows and its gradient is not striking. The light ones are pooled.
FEW_LEVELS, LIGHT_ROWS, STRIKING_DEVIATIONS = 16, 4.5, 4.0
# On pure noise, the best subset gains about 2 / pi variances for each level.
VARIANCES_PER_LEVEL = 0.6


def level_mean(xp: Namespace, amount: Ints, weight: Ints) -> Floats:
    """The best subset is a run of the levels in this order."""
    return xp.to_float(amount) / xp.to_float(weight)


def least_heavy(xp: Namespace, hessian: Ints, count: Ints, n_codes: Ints, n_rows: Ints) -> Ints:
    """The hessian below which a level may be light. Where all levels are small, most are not."""
    rows = minimum(xp, xp.to_float(n_rows) / xp.to_float(n_codes) * 0.5, LIGHT_ROWS)
    return xp.to_int(xp.floor(xp.to_float(hessian) / xp.to_float(count) * rows)) + 1


def least_striking(xp: Namespace, squares: Ints, count: Ints, unit: Floats) -> Ints:
    """The size of a gradient that so few rows would hardly reach by chance."""
    mean_square = (xp.to_float(squares) / xp.to_float(count) + 1.0) / unit  # they were rounded down
    square = minimum(xp, mean_square * (LIGHT_ROWS * STRIKING_DEVIATIONS**2), 2.0**122)
    # Halving a float's bits gives its root, within 7%.
    return xp.to_int(xp.floor(xp.from_bits((xp.bits_of(square) >> 1) + (1023 << 51))))


def random_level_value(xp: Namespace, priority: Ints, code: Ints) -> Floats:
    """Stands for a level where the threshold is drawn, which then draws a subset."""
    return xp.to_float(derive(xp, priority, code))


def grid_scale(xp: Namespace, least: Floats, greatest: Floats) -> Floats:
    return xp.where(greatest > least, (MAX_PLACES - 0.5) / (greatest - least), 0.0)


def grid_place(xp: Namespace, mean: Floats, least: Floats, scale: Floats) -> Ints:
    """From 1 to MAX_PLACES."""
    return xp.to_int(xp.floor((mean - least) * scale)) + 1


def square_unit(packed: bool, n_rows: int) -> float:
    """The factor that keeps the sum of a table's squared gradients inside an int64."""
    return 1.0 if packed else 2.0 ** -wide_bits(n_rows)


def square_steps(xp: Namespace, gradient: Ints, unit: Floats) -> Ints:
    own = xp.to_float(gradient)
    return xp.to_int(xp.floor(own * own * unit))


def gain_beyond_chance(
    xp: Namespace,
    gain: Ints,
    n_heavy: Ints,
    gradient: Ints,
    hessian: Ints,
    squares: Ints,
    count: Ints,
    unit: Floats,
) -> Ints:
    """A subset's gain, less what its levels would gain on noise like the node's."""
    total = xp.to_float(gradient)
    spread = maximum(xp, xp.to_float(squares) / unit - total * total / xp.to_float(count), 0.0)
    chance = spread / xp.to_float(hessian) * (xp.to_float(n_heavy) * VARIANCES_PER_LEVEL)
    own = xp.from_bits(gain) - chance
    return xp.where((gain != NO_GAIN) & (own >= 0.0), xp.bits_of(own), NO_GAIN)


def level_of(xp: Namespace, value: Floats) -> Ints:
    """A level's number; for a missing value, one that is in no set."""
    return xp.to_int(xp.floor(xp.where((value >= 0.0) & (value < 2.0**31), value, 2.0**31)))


def set_side(xp: Namespace, word: Ints, member: Ints, missing_left: Ints) -> Ints:
    """1 if a row goes right, given the word that would hold it. A set goes against missing rows."""
    held = xp.where(word >> 32 == member >> BLOCK_BITS, word >> (member & BLOCK_MASK) & 1, 0)
    return held ^ missing_left ^ 1
