"""How good a split is, where its threshold lies, and which way it sends a row."""

from __future__ import annotations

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
) -> Ints:
    """The bits of a split's gain, which order as gains do, or NO_GAIN if it is not allowed.

    The gain is GL²/(HL+l2) + GR²/(HR+l2) - G²/(H+l2), written as a difference of the two means
    so that an offset common to all gradients cancels before it is squared.
    """
    left = xp.to_float(left_hessian) + l2
    right = xp.to_float(hessian - left_hessian) + l2
    contrast = xp.to_float(left_gradient) * right - xp.to_float(gradient - left_gradient) * left
    total, whole = xp.to_float(gradient), xp.to_float(hessian) + l2
    penalty = total * total * l2 / (whole * (whole + l2))
    gain = contrast * contrast / (left * right * (whole + l2)) - penalty
    big_enough = (left_count >= min_leaf) & (count - left_count >= min_leaf) & (count >= min_split)
    return xp.where(big_enough & (gain >= 0.0), xp.bits_of(gain), NO_GAIN)


def left_is_heavier(xp: Namespace, left_hessian: Ints, hessian: Ints) -> Bools:
    """Where missing values go at a node that saw none."""
    return left_hessian > hessian - left_hessian


def midpoint(xp: Namespace, below: Floats, above: Floats) -> Floats:
    """A threshold with ``below <= threshold < above``, even for adjacent or infinite values."""
    middle = below * 0.5 + above * 0.5
    return xp.where((middle >= below) & (middle < above), middle, below)


def code_side(xp: Namespace, code: Ints, cut: Ints, missing_left: Ints) -> Ints:
    """1 if a row with this code goes right, else 0."""
    # Lowering every code by one wraps the missing code round to the top.
    shift = 1 - missing_left
    return xp.where(((code - shift) & 255) > cut - shift, 1, 0)


def value_side(xp: Namespace, value: Floats, threshold: Floats, missing_left: Ints) -> Ints:
    """1 if a row with this value goes right, else 0."""
    return xp.where(value != value, 1 - missing_left, xp.where(value > threshold, 1, 0))
