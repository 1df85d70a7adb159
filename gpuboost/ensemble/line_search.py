"""One step for a whole tree: where the loss along its output stops falling."""

from collections.abc import Callable
from typing import Any

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.formulas.kinds import Formula
from gpuboost.formulas.statistics import slope_along
from gpuboost.ops.elementwise import map_rows
from gpuboost.ops.sums import exact_sum

RELATIVE_WIDTH = 2.0**-40
MAX_TRIALS = 100


def slope_function(
    backend: Backend, gradient: Formula, inputs: tuple[Any, ...], direction: Array, weights: Any
) -> Callable[[float], float]:
    """The mean slope of the loss, a given step along ``direction`` [1, N]."""
    by_row = backend.empty(direction.shape, backend.xp.float64)

    def slope(step: float) -> float:
        map_rows(backend, slope_along(gradient), (step, direction, weights, *inputs), (by_row,))
        return exact_sum(backend, by_row[0, :], by_row.shape[1])

    return slope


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
