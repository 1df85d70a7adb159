"""Losses with no useful hessian. A leaf's step comes from a quantile of its residuals."""

import copy
from abc import abstractmethod
from inspect import unwrap
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array
from gpuboost.ensemble.losses import Loss
from gpuboost.formulas import robust_losses
from gpuboost.formulas.kinds import Ints, Namespace
from gpuboost.formulas.losses import squared_error_gradient, unit_hessian
from gpuboost.formulas.quantiles import weight_scale_for
from gpuboost.formulas.robust_losses import clipped_error, unit_for
from gpuboost.ops.elementwise import add_leaves, map_rows, sum_by_leaf
from gpuboost.ops.quantiles import residual_quantiles
from gpuboost.ops.sums import exact_sum

# A target is common if its rows outweigh this share of the lighter side of the quantile.
COMMON_SHARE = 0.25


class Residuals(NamedTuple):
    """``y - raw`` in groups, as ``residual_quantiles`` takes them."""

    y: Array
    raw: Array
    weights: Array | None
    leaves: Array
    group_of: Array

    def quantiles(self, backend: Backend, levels: Array, absolute: bool = False) -> Array:
        # The kernels select among one shard's rows.
        select = residual_quantiles if backend.shard.is_whole else unwrap(residual_quantiles)
        return select(backend, *self, backend.from_host(levels), absolute)


class Leaves(NamedTuple):
    """A batch's leaves that have rows in the bag, as the groups of ``rows``."""

    rows: Residuals
    group_of: NDArray[np.int64]  # by label
    output_of: NDArray[np.int64]  # by group


class RobustLoss(Loss):
    """It has an output for each of ``levels``, or one level for all its outputs."""

    levels: tuple[float, ...] = (0.5,)
    is_additive = True

    def __init__(self, n_outputs: int) -> None:
        self.n_outputs = n_outputs
        self.hessian = self.newton_hessian = unit_hessian

    @property
    def output_levels(self) -> NDArray[np.float64]:
        return np.resize(self.levels, self.n_outputs)

    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        """With equal weights it lies between two values, as ``numpy.quantile`` does."""
        if weights is not None and len({*backend.range_of(weights)}) > 1:
            targets = self._targets(backend, y, weights)
            return backend.to_host(targets.quantiles(backend, self.output_levels))
        n_rows, targets = backend.shard.sum(y.shape[1]), self._targets(backend, y, None)
        places, shares = np.divmod((n_rows - 1) * self.output_levels, 1)
        below, above = (
            backend.to_host(targets.quantiles(backend, (at + 0.5) / n_rows))
            for at in (places, places + (shares > 0))
        )
        return np.where(below == above, below, below * (1 - shares) + above * shares) + 0.0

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
        is_leaf = has_rows & (merged == np.arange(len(merged)))
        if not is_leaf.any():
            return np.zeros(len(merged))
        # A leaf with no rows in the bag adds no weight to the group that it is lumped with.
        group_of = np.maximum(is_leaf.cumsum() - 1, 0)[merged]
        lines = y if y.shape[0] == 1 else y[outputs, :], raw[outputs, :]
        weights = None if isinstance(bag, float) else bag
        rows = Residuals(*lines, weights, leaves, backend.from_host(group_of))
        output_of = np.full(int(is_leaf.sum()), outputs.start)
        if leaves.shape[0] > 1:
            trees = _tree_of_label(backend, leaves, len(merged))
            np.maximum.at(output_of, group_of[has_rows], outputs.start + trees[has_rows])
        steps = self._steps(backend, outputs, Leaves(rows, group_of, output_of))
        if not np.isfinite(steps).all():
            raise ValueError(
                "The residuals overflowed float64: lower learning_rate, or scale y down."
            )
        return np.where(has_rows, steps[group_of], 0.0)

    @abstractmethod
    def _steps(self, backend: Backend, outputs: slice, leaves: Leaves) -> NDArray[np.float64]:
        """By group."""

    def _targets(self, backend: Backend, y: Array, weights: Array | None) -> Residuals:
        """The residuals of scores of 0, with a group for each output."""
        xp, shape = backend.xp, (self.n_outputs, y.shape[1])
        labels = backend.empty(shape, xp.uint16 if self.n_outputs < 2**16 else xp.int32)
        labels[...] = xp.arange(self.n_outputs, dtype=labels.dtype)[:, None]
        weights = None if weights is None else weights[None, :]
        zeros = xp.zeros(shape, dtype=xp.float64)
        return Residuals(y, zeros, weights, labels, xp.arange(self.n_outputs))


class Quantile(RobustLoss):
    """The pinball loss, times ``factor``. Twice that of the median is absolute error."""

    def __init__(self, levels: tuple[float, ...], factor: float = 1.0, n_outputs: int = 1) -> None:
        super().__init__(n_outputs)
        self.levels, self.factor = levels, factor
        if len(levels) > 1:
            self.link = f"sorted into the order {np.argsort(levels).tolist()}"
        self.value, self.gradient = robust_losses.pinball, robust_losses.pinball_gradient

    def for_rows(self, backend: Backend, y: Array, weights: Array | None) -> Self:
        """A row that is predicted exactly counts as predicted too low, as in scikit-learn.

        If boosting starts at a common target, such as a 0 that most rows have, that would hide
        the rows above it from every tree. Then an exact row has no gradient.
        """
        own, levels = copy.copy(self), self.output_levels
        starts = self._targets(backend, y, weights).quantiles(backend, levels)
        shares = _shares_of(backend, y == starts[:, None], weights)
        is_common = shares > COMMON_SHARE * np.minimum(levels, 1 - levels)
        slopes = 1 - levels, levels, np.where(is_common, 0.0, -levels)
        own.constants = tuple(backend.from_host(self.factor * each) for each in slopes)
        # Moving those exact rows costs at once, so no step along the mean gradients would pay.
        own.searches_along_steps = bool(is_common.any())
        return own

    def predictions(self, backend: Backend, raw: Array) -> Array:
        """Each row's scores are handed to the levels in rising order, so that none cross."""
        if len(self.levels) == 1:
            return raw
        places = np.argsort(np.argsort(self.levels, stable=True))
        ordered = backend.xp.sort(raw + 0.0, axis=0, stable=False)  # of one kind of zero
        return backend.xp.take(ordered, backend.from_host(places), axis=0)

    def _steps(self, backend: Backend, outputs: slice, leaves: Leaves) -> NDArray[np.float64]:
        return backend.to_host(leaves.rows.quantiles(backend, self.output_levels[leaves.output_of]))


class Huber(RobustLoss):
    """Squared for the ``share`` of the weight with the least errors, and linear for the rest."""

    _errors: Residuals

    def __init__(self, share: float, n_outputs: int = 1) -> None:
        super().__init__(n_outputs)
        self.share = share
        self.value, self.gradient = robust_losses.huber, robust_losses.huber_gradient

    def for_rows(self, backend: Backend, y: Array, weights: Array | None) -> Self:
        own = copy.copy(self)
        own._errors = self._targets(backend, y, weights)  # its scores are scratch from now on
        return own

    def start_round(self, backend: Backend, raw: Array, y: Array, weights: Array | None) -> None:
        """Each output gets its own delta.

        A delta of 0 would end all learning, so then ``share`` is of the errors that are not 0.
        """
        errors, shares = self._errors._replace(raw=raw), np.full(self.n_outputs, self.share)
        deltas = errors.quantiles(backend, shares, absolute=True)
        self._deltas = backend.to_host(deltas)
        if not self._deltas.all():
            exact = np.where(self._deltas == 0, _shares_of(backend, y == raw, weights), 0.0)
            deltas = errors.quantiles(backend, exact + (1 - exact) * shares, absolute=True)
            self._deltas = backend.to_host(deltas)
        self.constants = (deltas,)

    def _steps(self, backend: Backend, outputs: slice, leaves: Leaves) -> NDArray[np.float64]:
        """Friedman's: the median, and one step of clipped least squares from there."""
        (rows, group_of, output_of), (deltas,) = leaves, self.constants
        medians = rows.quantiles(backend, np.full(len(output_of), 0.5))
        errors = self._errors.raw[outputs, : rows.raw.shape[1]]
        map_rows(backend, squared_error_gradient, (rows.raw, rows.y), (errors,))
        add_leaves(backend, errors, rows.leaves, medians[rows.group_of])

        weights = 1.0 if rows.weights is None else rows.weights
        scale = weight_scale_for(backend.shard.sum(errors.shape[1]))
        inputs = errors, deltas[outputs], weights, scale
        by_label = sum_by_leaf(backend, clipped_error, inputs, rows.leaves, len(group_of))
        sums = np.zeros((len(output_of), 2), np.int64)
        np.add.at(sums, group_of, backend.to_host(by_label))
        units = HOST.evaluate(unit_for, self._deltas)[output_of]
        return np.asarray(backend.to_host(medians) - sums[:, 0] / sums[:, 1] / units)


def _shares_of(backend: Backend, chosen: Array, weights: Array | None) -> NDArray[np.float64]:
    """Of the weight, for each line of bool[K, N]."""
    xp = backend.xp
    weights = xp.ones(chosen.shape[1], dtype=xp.float64) if weights is None else weights
    sums = [exact_sum(backend, line, 1) for line in xp.unstack(xp.where(chosen, weights, 0.0))]
    return np.asarray(np.divide(sums, exact_sum(backend, weights, 1)))


def _tree_of_label(backend: Backend, leaves: Array, n_labels: int) -> NDArray[np.int64]:
    """0 for a label that no row has."""
    numbers = (backend.xp.arange(leaves.shape[0]),)
    sums = backend.to_host(sum_by_leaf(backend, _counted, numbers, leaves, n_labels))
    return np.asarray(sums[:, 0] // np.maximum(sums[:, 1], 1))


def _counted(xp: Namespace, number: Ints) -> tuple[Ints, Ints]:
    return number, (number & 0) + 1
