"""Tweedie's losses, whose raw score is the log of the mean. Power 1 is Poisson's, and 2 gamma."""

from typing import NamedTuple

from gpuboost.formulas.elementary import exp, log
from gpuboost.formulas.kinds import Floats, Namespace


class Family(NamedTuple):
    """Its methods are formulas. At either end of the range, one of two exponentials is 1."""

    is_poisson: bool
    is_gamma: bool

    def derivatives(self, xp: Namespace, raw: Floats, y: Floats, power: Floats) -> Floats:
        rising, falling = self._terms(xp, raw, y, power)
        return rising - falling, (2.0 - power) * rising + (power - 1.0) * falling

    def least(self, xp: Namespace, y: Floats, power: Floats) -> Floats:
        """The loss of a perfect score."""
        return xp.where(y > 0.0, self._loss(xp, log(xp, y), y, power), 0.0)

    def deviance(
        self, xp: Namespace, raw: Floats, y: Floats, least: Floats, power: Floats
    ) -> Floats:
        return 2.0 * (self._loss(xp, raw, y, power) - least)

    def _loss(self, xp: Namespace, raw: Floats, y: Floats, power: Floats) -> Floats:
        rising, falling = self._terms(xp, raw, y, power)
        first = raw if self.is_gamma else rising * (1.0 / (2.0 - power))
        return first + (-y * raw if self.is_poisson else falling * (1.0 / (power - 1.0)))

    def _terms(self, xp: Namespace, raw: Floats, y: Floats, power: Floats) -> tuple[Floats, Floats]:
        rising = 1.0 if self.is_gamma else exp(xp, (2.0 - power) * raw)
        if self.is_poisson:
            return rising, y
        return rising, xp.where(y > 0.0, y * exp(xp, (1.0 - power) * raw), 0.0)


# Kernels are cached by formula, and a method is the same formula only on the same object.
POISSON, GAMMA, BETWEEN = Family(True, False), Family(False, True), Family(False, False)


def tempered_step(xp: Namespace, newton: Floats, power: Floats, reach: Floats) -> Floats:
    """Of a leaf's Newton step and ``reach`` times the exact step that it implies, the shorter.

    The former overshoots on the flat side of the loss, and the latter is infinite for zeros alone.
    """
    exact = reach * log(xp, (1.0 + (2.0 - power) * newton) / (1.0 - (power - 1.0) * newton))
    # For a tiny step the two agree, and the logarithm has lost its digits.
    is_shorter = (xp.abs(exact) < xp.abs(newton)) & (xp.abs(newton) > 2.0**-20)
    return xp.where(is_shorter, exact, newton)
