"""Tweedie's losses, whose raw score is the log of the mean. Power 1 is Poisson's, and 2 gamma."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from gpuboost.formulas.elementary import exp, log
from gpuboost.formulas.kinds import Floats, Formula, Namespace


class Family(NamedTuple):
    """Formulas of a raw score or a target, then a target if the former, and last the power."""

    least: Formula  # the loss of a perfect score, which the deviance takes before the power
    deviance: Formula
    derivatives: Formula


@cache
def family(is_poisson: bool, is_gamma: bool) -> Family:
    """At either end of the range, one of the two exponentials is 1."""

    def terms(xp: Namespace, raw: Floats, y: Floats, power: Floats) -> tuple[Floats, Floats]:
        rising = 1.0 if is_gamma else exp(xp, (2.0 - power) * raw)
        if is_poisson:
            return rising, y
        return rising, xp.where(y > 0.0, y * exp(xp, (1.0 - power) * raw), 0.0)

    def loss(xp: Namespace, raw: Floats, y: Floats, power: Floats) -> Floats:
        rising, falling = terms(xp, raw, y, power)
        first = raw if is_gamma else rising * (1.0 / (2.0 - power))
        return first + (-y * raw if is_poisson else falling * (1.0 / (power - 1.0)))

    def least(xp: Namespace, y: Floats, power: Floats) -> Floats:
        return xp.where(y > 0.0, loss(xp, log(xp, y), y, power), 0.0)

    def deviance(xp: Namespace, raw: Floats, y: Floats, floor: Floats, power: Floats) -> Floats:
        return 2.0 * (loss(xp, raw, y, power) - floor)

    def derivatives(xp: Namespace, raw: Floats, y: Floats, power: Floats) -> tuple[Floats, Floats]:
        rising, falling = terms(xp, raw, y, power)
        return rising - falling, (2.0 - power) * rising + (power - 1.0) * falling

    return Family(least, deviance, derivatives)


def tempered_step(xp: Namespace, newton: Floats, power: Floats) -> Floats:
    """Of a leaf's Newton step and the exact step that it implies, the shorter.

    The former overshoots on the flat side of the loss, and the latter is infinite for zeros alone.
    """
    exact = log(xp, (1.0 + (2.0 - power) * newton) / (1.0 - (power - 1.0) * newton))
    # For a tiny step the two agree, and the logarithm has lost its digits.
    is_shorter = (xp.abs(exact) < xp.abs(newton)) & (xp.abs(newton) > 2.0**-20)
    return xp.where(is_shorter, exact, newton)
