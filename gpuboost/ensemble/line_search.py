"""One step for a whole tree: where the loss along its output stops falling."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.ensemble.losses import Loss, lines_of
from gpuboost.formulas.statistics import slope_along
from gpuboost.ops.elementwise import map_rows
from gpuboost.ops.sums import exact_sum

RELATIVE_WIDTH = 2.0**-40
MAX_TRIALS = 100
# The outputs of a joint loss are shifted in turn, this many times.
SWEEPS = 3


def slope_function(
    backend: Backend, loss: Loss, raw: Array, y: Array, output: int, direction: Array, weights: Any
) -> Callable[[float], float]:
    """The mean slope of the loss, when one output takes a given step along ``direction`` [1, N]."""
    xp, line = backend.xp, loss.along(backend, raw, y, output)
    by_row, n_rows = backend.empty(direction.shape, xp.float64), backend.shard.sum(y.shape[1])

    def slope(step: float) -> float:
        if line is not None:
            map_rows(backend, slope_along(line[0]), (step, direction, weights, *line[1]), (by_row,))
        else:
            moved = xp.asarray(raw, copy=True)
            moved[output : output + 1, :] += step * direction
            inputs = loss.gradient_inputs(backend, moved, y, xp.empty_like(raw))
            map_rows(backend, loss.gradient, lines_of(inputs, output), (by_row,))
            by_row[...] = by_row * direction * weights
        return exact_sum(backend, by_row[0, :], n_rows)

    return slope


def best_constants(
    backend: Backend, loss: Loss, raw: Array, y: Array, weights: Array | None
) -> NDArray[np.float64]:
    """What to add to each line of ``raw`` for the least loss. It overwrites ``raw``."""
    xp, shifts = backend.xp, np.zeros(loss.n_outputs)
    ones, by_row = xp.ones((1, raw.shape[1]), dtype=xp.float64), 1.0
    for output in list(range(loss.n_outputs)) * (SWEEPS if loss.is_joint else 1):
        given = ones, by_row if weights is None else weights[None, :]
        slope = slope_function(backend, loss, raw, y, output, *given)
        sign = -1.0 if slope(0.0) > 0 else 1.0
        step = best_step(lambda at: sign * slope(sign * at), 1.0, loss.max_line_step)  # noqa: B023
        if step < loss.max_line_step:  # or the loss has no least value
            shifts[output] += sign * step
            raw[output, :] += sign * step
    return shifts


def best_step(slope: Callable[[float], float], guess: float, limit: float) -> float:
    """Where a rising ``slope`` passes 0, from 0 to ``limit``: the Illinois method."""
    low, high, falling = 0.0, min(guess, limit), slope(0.0)
    if falling >= 0 or high == 0:
        return 0.0
    while (rising := slope(high)) < 0 and high < limit:
        low, falling, high = high, rising, min(2 * high, limit)
    last_moved = 0
    for _ in range(MAX_TRIALS):
        if rising <= 0 or high - low <= RELATIVE_WIDTH * high:
            break
        step = low + (high - low) * (falling / (falling - rising))
        step = step if low < step < high else low + (high - low) / 2
        # Halving the slope at an end that stays put twice keeps both ends closing in.
        if (found := slope(step)) < 0:
            low, falling, rising, last_moved = step, found, rising / (1 + (last_moved < 0)), -1
        else:
            high, rising, falling, last_moved = step, found, falling / (1 + (last_moved > 0)), 1
    return high
