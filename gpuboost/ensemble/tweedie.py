"""Poisson, gamma and Tweedie regression."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array
from gpuboost.ensemble.losses import Loss
from gpuboost.formulas import tweedie
from gpuboost.formulas.elementary import exp, log
from gpuboost.ops.elementwise import map_rows
from gpuboost.ops.sums import exact_sum

# A leaf steps by at most this many times its exact step, and after shrinking by at most that step.
MAX_REACH = 2.5


class Tweedie(Loss):
    """For a ``power`` from 1 to 2."""

    link = "log"
    # A tree that sets zeros apart would have no finite step.
    max_line_step = 16.0
    _least: Array  # each row's least loss

    def __init__(self, power: float, n_outputs: int = 1) -> None:
        self.power, self.n_outputs, self.constants = power, n_outputs, (power,)
        self._family = {1.0: tweedie.POISSON, 2.0: tweedie.GAMMA}.get(power, tweedie.BETWEEN)
        self.value = self._family.deviance
        self._use_derivatives(self._family.derivatives)

    def check_targets(self, backend: Backend, y: Array, name: str) -> None:
        least = float(backend.xp.min(y))
        if least < 0 or (least == 0 and self.power == 2):
            domain = "above 0" if self.power == 2 else "of at least 0"
            raise ValueError(f"loss={self.name!r} needs targets {domain}; {name} holds {least}.")

    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        if weights is not None:
            y = y * (weights / exact_sum(backend, weights, 1))
        divisor = backend.shard.sum(y.shape[1]) if weights is None else 1
        means = np.array([exact_sum(backend, line, divisor) for line in backend.xp.unstack(y)])
        if not means.all():
            raise ValueError(
                f"loss={self.name!r} needs a target above 0 in each output; "
                "the rows trained on have only zeros."
            )
        return np.asarray(HOST.evaluate(log, means))

    def for_rows(self, backend: Backend, y: Array, weights: Array | None) -> Self:
        own = copy.copy(self)
        own._least = backend.empty(y.shape, backend.xp.float64)
        map_rows(backend, self._family.least, (y, self.power), (own._least,))
        return own

    def value_inputs(self, backend: Backend, raw: Array, y: Array) -> tuple[Any, ...]:
        return raw, y, self._least, self.power

    def limit_steps(self, steps: NDArray[np.float64], learning_rate: float) -> NDArray[np.float64]:
        # Rounding may take a step past the most that the loss allows.
        down, up = (1 / max(share, 2.0**-52) for share in (2 - self.power, self.power - 1))
        steps = np.minimum(np.maximum(steps, -down), up)
        reach = 1 / min(max(learning_rate, 1 / MAX_REACH), 1.0)
        return np.asarray(HOST.evaluate(tweedie.tempered_step, steps, self.power, reach))

    def predictions(self, backend: Backend, raw: Array) -> Array:
        means = backend.empty(raw.shape, backend.xp.float64)
        map_rows(backend, exp, (raw,), (means,))
        return means

    def scores_of(self, predictions: NDArray[np.float64]) -> NDArray[np.float64]:
        if predictions.min() <= 0:
            raise ValueError(f"loss={self.name!r} needs init to predict values above 0.")
        return np.asarray(HOST.evaluate(log, predictions))
