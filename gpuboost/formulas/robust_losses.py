"""The pinball loss and Huber's, for one row of weight 1."""

from __future__ import annotations

from gpuboost.formulas.elementary import maximum, minimum
from gpuboost.formulas.kinds import Floats, Namespace


def pinball_gradient(xp: Namespace, raw: Floats, y: Floats, over: Floats, under: Floats) -> Floats:
    """``over`` and ``under`` are the costs of predicting one unit too much and too little."""
    return xp.where(raw > y, over, -under)


def pinball(xp: Namespace, raw: Floats, y: Floats, over: Floats, under: Floats) -> Floats:
    return (raw - y) * pinball_gradient(xp, raw, y, over, under)


def huber_gradient(xp: Namespace, raw: Floats, y: Floats, delta: Floats) -> Floats:
    return minimum(xp, maximum(xp, raw - y, -delta), delta)


def huber(xp: Namespace, raw: Floats, y: Floats, delta: Floats) -> Floats:
    clipped = huber_gradient(xp, raw, y, delta)
    return clipped * ((raw - y) - clipped * 0.5)
