"""Losses with no useful hessian. A leaf's step comes from a quantile of its residuals."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.ensemble.losses import Loss
from gpuboost.formulas import losses
from gpuboost.ops.groups import Groups
from gpuboost.tree.leaves import LeafRows, Outputs


class RobustLoss(Loss):
    level = 0.5

    def __init__(self) -> None:
        self.hessian = self.newton_hessian = losses.unit_hessian

    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        """With equal weights it lies between two values, as ``numpy.quantile`` does."""
        xp = backend.xp
        if weights is not None and xp.any(weights != weights[0]):
            return np.array([_quantile(backend, y, weights, self.level)])
        ordered, (at, share) = xp.sort(y, stable=False), divmod((y.shape[0] - 1) * self.level, 1)
        below, above = (float(ordered[int(at) + step]) for step in (0, int(share > 0)))
        value = below if below == above else below * (1 - share) + above * share
        return np.array([value + 0.0])  # a sort may put either zero first

    def leaf_steps(self, leaves: Groups, residuals: Array, weights: Array) -> NDArray[np.float64]:
        """For groups that all have rows, of positive weight."""
        return _quantiles(leaves, residuals, weights, self.level)


class Quantile(RobustLoss):
    """The pinball loss, times ``factor``. Twice that of the median is absolute error."""

    def __init__(self, level: float, factor: float = 1.0) -> None:
        super().__init__()
        self.level, self.constants = level, (factor * (1 - level), factor * level)
        self.value, self.gradient = losses.pinball, losses.pinball_gradient


class Huber(RobustLoss):
    """Squared for the ``share`` of the weight with the least errors, and linear for the rest."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share, self.value, self.gradient = share, losses.huber, losses.huber_gradient

    def delta_for(self, backend: Backend, raw: Array, y: Array, weights: Array | None) -> float:
        """The one of ``constants``, for a round that starts at these scores."""
        return _quantile(backend, backend.xp.abs(y - raw[0, :]), weights, self.share)

    def leaf_steps(self, leaves: Groups, residuals: Array, weights: Array) -> NDArray[np.float64]:
        """Friedman's: the median, and one step of clipped least squares from there."""
        backend, medians = leaves.backend, super().leaf_steps(leaves, residuals, weights)
        centres = backend.from_host(medians)[leaves.owner]
        clipped = backend.evaluate(self.gradient, residuals, centres, *self.constants)
        means, _ = _rows(leaves, clipped, weights).values_and_spreads("squared_error")
        return np.asarray(medians + means[:, 0])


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
