"""The mean loss of a set of rows: in a round's bag, and out of it."""

import math
from typing import TYPE_CHECKING, Any

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array, key_limits
from gpuboost.formulas.fixed_point import scale_for, wide_bits
from gpuboost.formulas.statistics import loss_and_peak, loss_by_bag
from gpuboost.ops.elementwise import map_rows

if TYPE_CHECKING:
    from gpuboost.ensemble.losses import Loss


class Scorer:
    """The weighted mean loss of one set of rows."""

    def __init__(self, backend: Backend, loss: Loss, y: Array, weights: Array | None) -> None:
        self.backend, self.loss, self.y = backend, loss, y
        self.weights: Any = 1.0 if weights is None else weights[None, :]
        self._by_row: Array = None
        self._bits = wide_bits(backend.shard.sum(y.shape[1]))

    def mean_losses(self, raw: Array, bag: Any = 1.0) -> tuple[float, float]:
        """Over the rows where ``bag`` is positive, and over the others. NaN if there are none."""
        backend, bits = self.backend, self._bits
        if self._by_row is None:
            shape = (1, raw.shape[1]) if self.loss.is_joint else raw.shape
            self._by_row = backend.empty(shape, backend.xp.float64)
        inputs = self.weights, *self.loss.value_inputs(backend, raw, self.y)
        formula = loss_and_peak(self.loss.value)
        peaks = backend.to_host(map_rows(backend, formula, inputs, (self._by_row,), "max"))
        if (peak := peaks.max(axis=1))[0] >= key_limits(8)[0]:
            return math.inf, math.inf
        scales = float(HOST.evaluate(scale_for, peak, bits)[0]), 2.0 ** (bits - 1)
        sums = map_rows(backend, loss_by_bag, (self._by_row, self.weights, bag, *scales), ())
        loss, weight, whole_loss, whole_weight = map(sum, backend.to_host(sums).tolist())
        inside, outside = (
            steps / (size / scales[1]) / scales[0] if size else math.nan
            for steps, size in ((loss, weight), (whole_loss - loss, whole_weight - weight))
        )
        return inside, outside
