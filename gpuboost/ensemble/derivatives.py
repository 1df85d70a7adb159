"""Turns a round's scores into the statistics that its trees grow on."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import ROW_NUMBER, Array, Statistics, key_limits
from gpuboost.ensemble.losses import Loss
from gpuboost.formulas import statistics
from gpuboost.formulas.fixed_point import NARROW_BITS, scale_for, wide_bits
from gpuboost.formulas.losses import unit_hessian
from gpuboost.ops.elementwise import map_rows, sum_by_leaf

# Smaller tables gain no speed from the narrow format, so they keep full precision.
MIN_NARROW_ROWS = 20_000
# The lines of the peaks and the scales. All but the last are of weighted values.
GRADIENT, SPLIT_HESSIAN, LEAF_HESSIAN, OWN_GRADIENT = range(4)
# A weight is under 2, and ``Loss.value_of_gradient`` under 64.
LOSS_HEADROOM_BITS = 7
# A logarithm for each row would add a fifteenth to a large fit. This many rows share one.
POOLED_ROWS = 8


class Scales(NamedTuple):
    """Steps per unit, float64[4, K], in three formats. The last keeps peaks just under 1."""

    wide: NDArray[np.float64]
    narrow: NDArray[np.float64]
    unit: NDArray[np.float64]


class LeafTotals(NamedTuple):
    """Sums over each leaf's rows in the bag."""

    gradient: NDArray[np.float64]  # over the weight, which keeps it finite
    hessian: NDArray[np.float64]
    weight: NDArray[np.float64]
    n_rows: NDArray[np.int32]


def quotient(steps: Array, scale: Array, divisor: Array) -> Array:
    """``steps / scale / divisor``, either of whose halves could overflow alone."""
    fraction, exponent = np.frexp(divisor)
    return np.ldexp(steps / fraction, 1 - exponent - np.frexp(scale)[1])


class Derivatives:
    """Holds one round's gradients at a time, in memory that every round reuses."""

    def __init__(
        self, backend: Backend, loss: Loss, y: Array, newton: bool, weighted: bool, n_folds: int = 1
    ) -> None:
        self.backend, self.loss, self.y, self.weighted = backend, loss, y, weighted
        self.leaf_hessian = loss.newton_hessian if newton else loss.hessian
        self.split_hessian = self.leaf_hessian if newton else unit_hessian
        self.n_folds, self.n_rows = n_folds, y.shape[1] // n_folds
        self.n_all_rows: int = backend.shard.sum(self.n_rows)
        self.wide_bits = wide_bits(self.n_all_rows)
        xp, size = backend.xp, loss.n_outputs * y.shape[1]
        memory = backend.empty((size + POOLED_ROWS,), xp.float64)
        memory[size:] = 0.0  # which adds no loss
        self.gradients = xp.reshape(memory[:size], (-1, self.n_rows), copy=False)  # by tree
        step = -(-size // POOLED_ROWS)
        self._pools = [memory[at * step : (at + 1) * step][None, :] for at in range(POOLED_ROWS)]
        self.factors: Any = loss.hessian_factor
        if loss.derivatives is not None:
            self.factors = backend.empty(self.gradients.shape, xp.float64)
        self._exponents = b""
        self.row_numbers: Array = ROW_NUMBER
        self.weights: Any = backend.empty(self.gradients.shape, xp.float64) if n_folds > 1 else 1.0
        # A leaf's count and weight get sums of their own only where the hessian's will not do.
        curved = self.leaf_hessian is not unit_hessian
        self._sums_counts, self._sums_weights = curved or weighted, curved and weighted
        self._weight_scale = 2.0 ** (self.wide_bits - 1)

    def update(self, raw: Array, weights: Any) -> None:
        """``weights`` is an array [1, N] or a float."""
        backend, loss, outputs = self.backend, self.loss, [self._by_output(self.gradients)]
        inputs = loss.gradient_inputs(backend, raw, self.y, outputs[0])
        hessians = self.split_hessian, self.leaf_hessian
        if loss.derivatives is None:
            formula = statistics.gradient_and_peaks(loss.gradient, *hessians)
            inputs = self.factors, *inputs
        else:
            formula = statistics.derivatives_and_peaks(loss.derivatives, *hessians)
            outputs.append(self._by_output(self.factors))
        self.peaks = map_rows(backend, formula, (weights, *inputs), tuple(outputs), "max")
        if self.n_folds == 1:
            self.weights = weights
        else:
            self._by_output(self.weights)[...] = weights
            self.peaks = backend.xp.repeat(self.peaks, self.n_folds, axis=1)
        self.host_peaks = peaks = backend.to_host(self.peaks)
        # The scales seldom change, and then stay the same object.
        if (exponents := (peaks >> 52).tobytes()) != self._exponents:
            if peaks.max() >= key_limits(8)[0]:
                raise ValueError(
                    "The gradients overflowed float64: lower learning_rate, or scale y down. "
                    "Under a log link, an offset must be the logarithm of the exposure."
                )
            bits = np.array([self.wide_bits, NARROW_BITS, 0])[:, None, None]
            self._exponents, self.scales = exponents, Scales(*HOST.evaluate(scale_for, peaks, bits))

    def inputs(self, trees: slice, hessian: int) -> tuple[Any, ...]:
        """The first inputs of every formula of statistics."""
        peaks = self.peaks[GRADIENT, trees], self.peaks[hessian, trees]
        factors = self.factors if self.loss.derivatives is None else self.factors[trees, :]
        weights = self.weights if self.n_folds == 1 else self.weights[trees, :]
        return self.gradients[trees, :], weights, factors, *peaks

    def _by_output(self, by_tree: Array) -> Array:
        if self.n_folds == 1:
            return by_tree
        return self.backend.xp.reshape(by_tree, (self.loss.n_outputs, -1), copy=False)

    def write_response(self, trees: slice, weights: Array, values: Array) -> None:
        """Overwrite these [T, N] with the trees' least-squares problem, in ``scales.unit``."""
        formula = statistics.working_response(self.split_hessian)
        map_rows(self.backend, formula, self.inputs(trees, SPLIT_HESSIAN), (weights, values))

    def pooled_loss(self) -> float:
        """The sum over rows of weight 1, for a loss that ``pools_rows``."""
        bits = min(
            wide_bits(self.gradients.shape[0] * self.n_all_rows), 51 - POOLED_ROWS.bit_length()
        )
        unit = float(self.scales.unit[OWN_GRADIENT].min())
        scale = 2.0 ** (bits - LOSS_HEADROOM_BITS)
        formula = statistics.pooled_loss(self.loss.value_of_gradient)
        sums = map_rows(self.backend, formula, (*self._pools, unit, scale), ())
        return int(self.backend.to_host(sums)[0, 0]) / scale / unit

    def split_hessian_totals(self) -> NDArray[np.float64]:
        formula = statistics.wide_statistics(self.split_hessian, False)
        inputs = *self.inputs(slice(None), SPLIT_HESSIAN), self.wide_bits
        steps = self.backend.to_host(map_rows(self.backend, formula, inputs, ()))[1]
        return np.asarray(steps / self.scales.wide[SPLIT_HESSIAN])

    def sum_by_leaf(self, trees: slice, leaves: Array, n_labels: int) -> NDArray[np.int64]:
        """Wide steps [n_labels, any]: the gradient, the hessian, and what else ``totals`` needs."""
        short = self.wide_bits <= 51 and self.n_all_rows >= MIN_NARROW_ROWS
        formula = statistics.wide_statistics(self.leaf_hessian, self._sums_counts, short)
        inputs = (*self.inputs(trees, LEAF_HESSIAN), self.wide_bits)
        if self._sums_weights:
            formula, inputs = statistics.with_weight(formula), (self._weight_scale, *inputs)
        return self.backend.to_host(sum_by_leaf(self.backend, formula, inputs, leaves, n_labels))

    def totals(self, sums: NDArray[np.int64], scales: NDArray[np.float64]) -> LeafTotals:
        """From ``sum_by_leaf`` and the wide scales [4, labels or 1] that were in force."""
        weight = hessian = sums[:, 1] / scales[LEAF_HESSIAN]
        count = sums[:, 2] if self._sums_counts else hessian
        if self.leaf_hessian is not unit_hessian:
            weight = sums[:, 3] / self._weight_scale if self._sums_weights else count * 1.0
        gradient = np.where(count > 0, quotient(sums[:, 0], scales[GRADIENT], weight), 0.0)
        return LeafTotals(gradient, hessian, weight, count.astype(np.int32))


class Quantiser:
    """Writes the integer statistics of histograms. With ``scores``, it sums the loss on the way."""

    def __init__(
        self, derivatives: Derivatives, counted: bool, may_narrow: bool, scores: bool
    ) -> None:
        self.backend, self.derivatives, self.counted = derivatives.backend, derivatives, counted
        xp, (n_trees, n_rows) = self.backend.xp, derivatives.gradients.shape
        is_large = derivatives.n_all_rows >= MIN_NARROW_ROWS
        self.may_narrow = may_narrow and is_large
        loss, self._scores = derivatives.loss, scores
        pools = loss.pools_rows and not derivatives.weighted and is_large
        self._loss_of = loss.value_of_gradient if scores and not pools else None
        self._loss_scale = 2.0 ** (min(derivatives.wide_bits, 51) - LOSS_HEADROOM_BITS)
        memory = self.backend.empty(((2 + counted) * n_trees * n_rows,), xp.int64)
        self._formats = []
        for packed in (False, True):
            shape = n_trees, 2 + counted - packed, n_rows
            planes = xp.reshape(memory[: math.prod(shape)], shape, copy=False)
            outputs = tuple(planes[:, at, :] for at in range(shape[1]))
            self._formats.append((Statistics(planes, packed, derivatives.gradients), outputs))

    def quantise(self, rounding_key: int) -> Statistics:
        """The result lasts until the next call."""
        largest = self.derivatives.host_peaks[OWN_GRADIENT].view(np.float64).tolist()
        self._has_loss = self._scores and max(largest) <= self.derivatives.loss.max_gradient
        if self.may_narrow:
            narrow = self._write(True, self.derivatives.row_numbers, rounding_key)
            if max(self._sums[0] + self._sums[1]) <= 0:
                return narrow
        return self._write(False, self.derivatives.wide_bits)

    def mean_loss(self, total_weight: float) -> float | None:
        """At the scores last quantised, if their gradients tell it."""
        if not self._has_loss:
            return None
        if self._loss_of is None:
            return self.derivatives.pooled_loss() / total_weight
        total, units = 0.0, self.derivatives.scales.unit[OWN_GRADIENT].tolist()
        for steps, unit in zip(self._sums[-1], units, strict=True):
            own = steps / self._loss_scale / total_weight / unit
            total += own / unit if self.derivatives.loss.degree == 2 else own
        return total

    def _write(self, packed: bool, *last_inputs: Any) -> Statistics:
        derivatives, (written, outputs) = self.derivatives, self._formats[packed]
        build = statistics.narrow_statistics if packed else statistics.wide_statistics
        formula = build(derivatives.split_hessian, self.counted)
        inputs = *derivatives.inputs(slice(None), SPLIT_HESSIAN), *last_inputs
        if self._loss_of is not None:
            # A scale of 0 mutes the loss, and spares compiling the formula without it.
            formula = statistics.with_loss(formula, self._loss_of)
            inputs = derivatives.peaks[OWN_GRADIENT, :], self._loss_scale * self._has_loss, *inputs
        self._sums = self.backend.to_host(map_rows(self.backend, formula, inputs, outputs)).tolist()
        return written
