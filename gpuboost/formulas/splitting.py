"""How good a split is, where its threshold lies, and which way it sends a row."""

from gpuboost.formulas.kinds import Bools, Floats, Ints, Namespace

MISSING_CODE = 0
NO_GAIN = -1


def split_gain(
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
) -> Ints:
    """The bits of a split's gain, which order as gains do, or NO_GAIN if it is not allowed."""
    own = contrast(xp, left_gradient, left_hessian, gradient, hessian, l2)
    total = xp.to_float(gradient)
    gain = penalised_gain(xp, own * own, total * total, left_hessian, hessian, l2)
    sizes = left_hessian, left_count, hessian, count, min_leaf, min_split, min_hessian
    return xp.where(sides_suffice(xp, *sizes) & (gain >= 0.0), xp.bits_of(gain), NO_GAIN)


def sides_suffice(
    xp: Namespace,
    left_hessian: Ints,
    left_count: Ints,
    hessian: Ints,
    count: Ints,
    min_leaf: Ints,
    min_split: Ints,
    min_hessian: Ints,
) -> Bools:
    big_enough = (left_count >= min_leaf) & (count - left_count >= min_leaf) & (count >= min_split)
    return big_enough & (left_hessian >= min_hessian) & (hessian - left_hessian >= min_hessian)


def contrast(
    xp: Namespace, left: Ints, left_weight: Ints, total: Ints, weight: Ints, l2: Floats
) -> Floats:
    """The difference of the two sides' means, times both their weights."""
    on_left, on_right = xp.to_float(left_weight) + l2, xp.to_float(weight - left_weight) + l2
    return xp.to_float(left) * on_right - xp.to_float(total - left) * on_left


def penalised_gain(
    xp: Namespace, contrasts: Floats, totals: Floats, left_weight: Ints, weight: Ints, l2: Floats
) -> Floats:
    """GL²/(HL+l2) + GR²/(HR+l2) - G²/(H+l2), from the squares of the contrast and of G.

    Written this way, an offset common to all gradients cancels before it is squared.
    """
    left, right = xp.to_float(left_weight) + l2, xp.to_float(weight - left_weight) + l2
    whole = xp.to_float(weight) + l2
    return contrasts / (left * right * (whole + l2)) - totals * l2 / (whole * (whole + l2))


def drawn_cut(xp: Namespace, draw: Ints, n_draws: Ints, n_cuts: Ints, priority: Ints) -> Ints:
    """Which of ``n_cuts`` a draw takes. Draws are evenly spaced, from a random start.

    The priority's high bits have chosen the feature, so the start comes from the low ones.
    """
    place = xp.to_float(draw) + xp.to_float(priority & 0xFFFF) * 2.0**-16
    return xp.to_int(xp.floor(place * (xp.to_float(n_cuts) / xp.to_float(n_draws))))


def left_is_heavier(xp: Namespace, left_hessian: Ints, hessian: Ints) -> Bools:
    """Where missing values go at a node that saw none."""
    return left_hessian > hessian - left_hessian


def midpoint(xp: Namespace, below: Floats, above: Floats) -> Floats:
    """A threshold with ``below <= threshold < above``, even for adjacent or infinite values."""
    middle = below * 0.5 + above * 0.5
    return xp.where((middle >= below) & (middle < above), middle, below)


def code_side(xp: Namespace, code: Ints, cut: Ints, missing_left: Ints) -> Ints:
    """1 if a row with this code goes right, else 0."""
    return xp.where(code == MISSING_CODE, 1 - missing_left, xp.where(code > cut, 1, 0))


def value_side(xp: Namespace, value: Floats, threshold: Floats, missing_left: Ints) -> Ints:
    """1 if a row with this value goes right, else 0."""
    return xp.where(value != value, 1 - missing_left, xp.where(value > threshold, 1, 0))
