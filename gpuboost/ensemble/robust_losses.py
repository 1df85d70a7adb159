"""Losses with no useful hessian. A leaf's step comes from a quantile of its residuals."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.ensemble.losses import Loss
from gpuboost.formulas import robust_losses
from gpuboost.formulas.losses import unit_hessian
from gpuboost.ops.groups import Groups
from gpuboost.tree.leaves import LeafRows, Outputs


class RobustLoss(Loss):
    """It has an output for each of ``levels``, or one level for all its outputs."""

    levels: tuple[float, ...] = (0.5,)
    is_additive = True

    def __init__(self, n_outputs: int) -> None:
        self.n_outputs = n_outputs
        self.hessian = self.newton_hessian = unit_hessian

    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        return np.array(
            [
                _first_score(backend, y[at % y.shape[0], :], weights, self._level(at))
                for at in range(self.n_outputs)
            ]
        )

    def leaf_steps(
        self,
        backend: Backend,
        outputs: slice,
        raw: Array,
        y: Array,
        bag: Any,
        leaves: Array,
        merged: NDArray[np.int64],
        has_rows: NDArray[np.bool_],
    ) -> NDArray[np.float64]:
        """The step of each label, for the trees of these ``outputs``, whose labels are ``leaves``.

        ``merged`` is the label that stands for each label's leaf, and ``has_rows`` whether that
        leaf has rows in the ``bag``, which is weights [1, N] or 1.0.
        """
        xp, steps = backend.xp, np.zeros(len(merged))
        for tree, output in enumerate(range(outputs.start, outputs.stop)):
            residuals = y[output % y.shape[0], :] - raw[output, :]
            labels = backend.from_host(merged)[xp.astype(leaves[tree, :], xp.int64)]
            weights = xp.ones_like(residuals) if isinstance(bag, float) else bag[0, :]
            labels, residuals, weights = (a[weights > 0.0] for a in (labels, residuals, weights))
            if len(own := np.unique(backend.to_host(labels))):
                owner = xp.astype(xp.searchsorted(backend.from_host(own), labels), xp.int64)
                groups = Groups(backend, owner, len(own))
                steps[own] = self._steps(output, groups, residuals, weights)
        if not np.isfinite(steps).all():
            raise ValueError(
                "The residuals overflowed float64: lower learning_rate, or scale y down."
            )
        return np.where(has_rows, steps[merged], 0.0)

    def _level(self, output: int) -> float:
        return self.levels[output % len(self.levels)]

    def _steps(self, output: int, leaves: Groups, residuals: Array, weights: Array) -> Array:
        return _quantiles(leaves, residuals, weights, self._level(output))


class Quantile(RobustLoss):
    """The pinball loss, times ``factor``. Twice that of the median is absolute error."""

    def __init__(self, levels: tuple[float, ...], factor: float = 1.0, n_outputs: int = 1) -> None:
        super().__init__(n_outputs)
        self.levels, self.factor = levels, factor
        self.value, self.gradient = robust_losses.pinball, robust_losses.pinball_gradient

    def for_rows(self, backend: Backend, y: Array, weights: Array | None) -> Self:
        own, levels = copy.copy(self), np.array([self._level(k) for k in range(self.n_outputs)])
        own.constants = tuple(backend.from_host(self.factor * s) for s in (1 - levels, levels))
        return own


class Huber(RobustLoss):
    """Squared for the ``share`` of the weight with the least errors, and linear for the rest."""

    def __init__(self, share: float, n_outputs: int = 1) -> None:
        super().__init__(n_outputs)
        self.share = share
        self.value, self.gradient = robust_losses.huber, robust_losses.huber_gradient

    def for_rows(self, backend: Backend, y: Array, weights: Array | None) -> Self:
        return copy.copy(self)

    def start_round(self, backend: Backend, raw: Array, y: Array, weights: Array | None) -> None:
        errors = backend.xp.unstack(backend.xp.abs(y - raw))
        self.deltas = [_quantile(backend, line, weights, self.share) for line in errors]
        self.constants = (backend.from_host(np.array(self.deltas)),)

    def _steps(self, output: int, leaves: Groups, residuals: Array, weights: Array) -> Array:
        """Friedman's: the median, and one step of clipped least squares from there."""
        backend, medians = leaves.backend, super()._steps(output, leaves, residuals, weights)
        centres = backend.from_host(medians)[leaves.owner]
        clipped = backend.evaluate(self.gradient, residuals, centres, self.deltas[output])
        means, _ = _rows(leaves, clipped, weights).values_and_spreads("squared_error")
        return np.asarray(medians + means[:, 0])


def _first_score(backend: Backend, y: Array, weights: Array | None, level: float) -> float:
    """With equal weights it lies between two values, as ``numpy.quantile`` does."""
    xp = backend.xp
    if weights is not None and xp.any(weights != weights[0]):
        return _quantile(backend, y, weights, level)
    ordered, (at, share) = xp.sort(y, stable=False), divmod((y.shape[0] - 1) * level, 1)
    below, above = (float(ordered[int(at) + step]) for step in (0, int(share > 0)))
    value = below if below == above else below * (1 - share) + above * share
    return value + 0.0  # a sort may put either zero first


def _rows(groups: Groups, values: Array, weights: Array) -> LeafRows:
    every_row = groups.backend.xp.arange(values.shape[0])
    return LeafRows(Outputs(values[None, :], None), groups, every_row, weights)


def _quantiles(groups: Groups, values: Array, weights: Array, level: float) -> NDArray[np.float64]:
    levels = groups.backend.from_host(np.full(groups.n_groups, level))
    found = _rows(groups, values, weights).quantiles(levels)[:, 0]
    return np.asarray(found + 0.0)  # a sort may put either zero first


def _quantile(backend: Backend, values: Array, weights: Array | None, level: float) -> float:
    xp = backend.xp
    if weights is None:
        return float(xp.sort(values, stable=False)[int(np.ceil(values.shape[0] * level)) - 1])
    everyone = Groups(backend, xp.zeros(values.shape[0], dtype=xp.int64), 1)
    return float(_quantiles(everyone, values, weights, level)[0])
