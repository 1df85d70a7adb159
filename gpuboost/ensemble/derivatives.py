"""Turns a round's scores into the integer statistics that its trees grow on."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import ROW_NUMBER, Array, Statistics, key_limits
from gpuboost.ensemble.losses import Loss
from gpuboost.formulas.fixed_point import NARROW_BITS, scale_for, wide_bits
from gpuboost.formulas.losses import unit_hessian
from gpuboost.formulas.statistics import gradient_and_peaks, narrow_statistics, wide_statistics
from gpuboost.ops.elementwise import map_rows, sum_by_leaf

# Smaller tables gain no speed from the narrow format, so they keep full precision.
MIN_NARROW_ROWS = 20_000
GRADIENT, SPLIT_HESSIAN, LEAF_HESSIAN = range(3)


class Scales(NamedTuple):
    """Integer steps per unit, for each of a round's trees."""

    gradient: NDArray[np.float64]
    hessian: NDArray[np.float64]


class Derivatives:
    """Holds one round's gradients at a time, in memory that every round reuses."""

    def __init__(
        self, backend: Backend, loss: Loss, y: Array, newton: bool, counted: bool, centred: bool
    ) -> None:
        xp = backend.xp
        self.backend, self.loss, self.y, self.counted = backend, loss, y, counted
        # An offset common to all gradients would use up the narrow format's few bits.
        self.may_narrow = centred and y.shape[0] >= MIN_NARROW_ROWS
        self.leaf_hessian = loss.newton_hessian if newton else loss.hessian
        self.split_hessian = self.leaf_hessian if newton else unit_hessian
        self.n_statistics, self.wide_bits = 2 + counted, wide_bits(y.shape[0])
        self.gradients = backend.empty((loss.n_outputs, y.shape[0]), xp.float64)
        self._planes = backend.empty((self.n_statistics * self.gradients.size,), xp.int64)

    def update(self, raw: Array, weights: Any, rounding_key: int) -> tuple[Statistics, Scales]:
        """``weights`` is an array [1, N] or a float. The result lasts until the next call."""
        backend, loss = self.backend, self.loss
        self.weights = weights
        inputs = loss.gradient_inputs(backend, raw, self.y, self.gradients)
        formula = gradient_and_peaks(loss.gradient, self.split_hessian, self.leaf_hessian)
        self._peaks = map_rows(
            backend, formula, (weights, loss.hessian_factor, *inputs), (self.gradients,), "max"
        )
        peaks = backend.to_host(self._peaks)
        if peaks.max() >= key_limits(8)[0]:
            raise ValueError(
                "The gradients overflowed float64: lower learning_rate, or scale y down."
            )

        statistics = None
        if self.may_narrow:
            statistics, votes = self._quantise(True, ROW_NUMBER, rounding_key)
            if (backend.to_host(votes) > 0).any():
                statistics = None
        if statistics is None:
            statistics, _ = self._quantise(False, self.wide_bits)

        self._wide_scales = HOST.evaluate(scale_for, peaks, self.wide_bits)
        scales = HOST.evaluate(
            scale_for, peaks, NARROW_BITS if statistics.packed else self.wide_bits
        )
        return statistics, Scales(scales[GRADIENT], scales[SPLIT_HESSIAN])

    def sum_by_leaf(
        self, trees: slice, leaves: Array, n_labels: int
    ) -> tuple[NDArray[np.int64], Scales]:
        """Each label's gradient and hessian [n_labels, 2], always in full precision."""
        inputs = (*self._inputs(trees, LEAF_HESSIAN), self.wide_bits)
        formula = wide_statistics(self.leaf_hessian, False)
        sums = self.backend.to_host(sum_by_leaf(self.backend, formula, inputs, leaves, n_labels))
        scales = self._wide_scales[:, trees]
        return sums, Scales(scales[GRADIENT], scales[LEAF_HESSIAN])

    def _quantise(self, packed: bool, *last_inputs: Any) -> tuple[Statistics, Array]:
        (n_trees, n_rows), n_planes = self.gradients.shape, self.n_statistics - packed
        memory = self._planes[: n_planes * self.gradients.size]
        planes = self.backend.xp.reshape(memory, (n_trees, n_planes, n_rows), copy=False)
        build = narrow_statistics if packed else wide_statistics
        votes = map_rows(
            self.backend,
            build(self.split_hessian, self.counted),
            (*self._inputs(slice(None), SPLIT_HESSIAN), *last_inputs),
            tuple(planes[:, at, :] for at in range(n_planes)),
        )
        return Statistics(planes, packed, self.gradients), votes

    def _inputs(self, trees: slice, hessian: int) -> tuple[Any, ...]:
        peaks = self._peaks[GRADIENT, trees], self._peaks[hessian, trees]
        return self.gradients[trees, :], self.weights, self.loss.hessian_factor, *peaks
