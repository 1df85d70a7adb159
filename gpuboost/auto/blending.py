"""Weights for the members, from their out-of-fold scores."""

import math
from collections.abc import Callable, Sequence
from itertools import permutations

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from gpuboost.backends.layout import Array

# Straying from equal weights by 1 costs as much as this many rows' share of the loss.
PULL_ROWS = 3.0
# The gain that those choices may owe to chance, as this many rows' share of the loss.
CHANCE_ROWS = 4.0
FEW_ROWS = 30  # at which it is twice that
STEPS = 1 / 4, 1 / 16, 1 / 64, 1 / 256
MAX_WEIGHT = 2.0

LossOf = Callable[[Array], float]


def blend_weights(
    start: Array, moves: Sequence[Array], loss_of: LossOf, ordinary_loss_of: LossOf
) -> NDArray[np.float64]:
    """None is negative, which keeps constraints. Their sum is free, which calibrates the scores.

    The search compares exact losses on a grid, so it needs no derivative and no solver.
    """
    n_members, equal = len(moves), np.full(len(moves), 1 / len(moves))
    pull: float = PULL_ROWS * abs(ordinary_loss_of(blended(start, moves, equal))) / start.shape[1]

    def cost(weights: NDArray[np.float64]) -> float:
        if weights.min() < 0 or weights.max() > MAX_WEIGHT:
            return math.inf
        strayed = math.fsum(np.square(weights - equal))
        return loss_of(blended(start, moves, weights)) + pull * strayed

    axes = np.vstack([np.eye(n_members), np.zeros(n_members)])
    weights, least = equal, cost(equal)
    for step in STEPS:
        has_moved = True
        while has_moved:
            has_moved = False
            for more, less in permutations(axes, 2):
                trial = np.maximum(weights + step * (more - less), 0.0)
                if (found := cost(trial)) < least:
                    weights, least, has_moved = trial, found, True
    return weights


def share_beyond_chance(fall: float, loss: float, agreement: float, n_rows: int) -> float:
    """How much of a move to keep, that lowered the mean loss of these rows by ``fall``.

    Choosing rounds and weights on the same rows finds some gain even in noise. A drift or one
    heavy row can dwarf a real gain, but not the move's ``agreement`` with the errors.
    """
    gain = n_rows * max(fall, loss * max(agreement, 0.0) * agreement / 2)
    chance = CHANCE_ROWS * (1 + FEW_ROWS / n_rows) * loss
    return 1 - chance / gain if gain > chance else 0.0


def rank_agreement(moves: NDArray[np.float64], wanted: NDArray[np.float64]) -> float:
    """Spearman's correlation, in the mean over the lines."""
    found, middle = [], (moves.shape[1] + 1) / 2
    for one, other in zip(
        rankdata(moves, axis=1) - middle, rankdata(wanted, axis=1) - middle, strict=True
    ):
        spread = math.sqrt(math.fsum(one * one) * math.fsum(other * other))
        found.append(math.fsum(one * other) / spread if spread else 0.0)
    return math.fsum(found) / len(found)


def blended(start: Array, moves: Sequence[Array], weights: NDArray[np.float64]) -> Array:
    for weight, move in zip(weights.tolist(), moves, strict=True):
        start = start + weight * move
    return start
