"""From a row's derivatives and weight to the integers that a tree sums.

Each builder joins a loss's formulas to one pass over the rows, so that a backend can fuse them.
"""

from functools import cache, partial
from typing import Any

from gpuboost.formulas.elementary import maximum, small_to_int
from gpuboost.formulas.fixed_point import (
    NARROW_BITS,
    magnitude,
    pack,
    scale_for,
    to_narrow,
    to_wide,
)
from gpuboost.formulas.hashing import derive
from gpuboost.formulas.kinds import Floats, Formula, Ints, Namespace

# A value of fewer steps than this is too coarse in the narrow format.
FEW_STEPS = 16.0
# Keeps a row of positive weight in the tree when its hessian underflows.
LEAST_HESSIAN = 2.0**-900


def bag_weight(xp: Namespace, weight: Floats, row: Ints, key: Ints, cutoff: Ints) -> Floats:
    """A row's weight if this round draws it, else 0."""
    return xp.where(derive(xp, key, row) < cutoff, weight, 0.0)


def _occupy(xp: Namespace, hessian: Ints, weight: Floats) -> Ints:
    """Give every row of positive weight a step of hessian, so that a zero sum means no rows."""
    return xp.where(weight > 0.0, maximum(xp, hessian, 1), 0)


def _count(xp: Namespace, weight: Floats) -> Ints:
    return xp.where(weight > 0.0, 1, 0)


def _peaks(
    xp: Namespace, hessians: tuple[Formula, ...], gradient: Floats, factor: Floats, weight: Floats
) -> tuple[Ints, ...]:
    """Magnitudes of the weighted gradient and ``hessians``, and of the gradient."""
    values = gradient, *(each(xp, gradient, factor) for each in hessians)
    return *(magnitude(xp, value * weight) for value in values), magnitude(xp, gradient)


@cache
def gradient_and_peaks(gradient_of: Formula, *hessians: Formula) -> Formula:
    """-> gradient; its peaks."""

    def formula(xp: Namespace, weight: Floats, factor: Floats, *inputs: Any) -> tuple[Any, ...]:
        gradient = gradient_of(xp, *inputs)
        return gradient, *_peaks(xp, hessians, gradient, factor, weight)

    return formula


@cache
def derivatives_and_peaks(derivatives_of: Formula, *hessians: Formula) -> Formula:
    """-> gradient and the hessians' factor; their peaks."""

    def formula(xp: Namespace, weight: Floats, *inputs: Any) -> tuple[Any, ...]:
        gradient, factor = derivatives_of(xp, *inputs)
        return gradient, factor, *_peaks(xp, hessians, gradient, factor, weight)

    return formula


@cache
def gradient_alone(derivatives_of: Formula) -> Formula:
    return partial(_first_result, derivatives_of)  # a closure could not be pickled with its loss


def _first_result(formula: Formula, xp: Namespace, *inputs: Any) -> Any:
    return formula(xp, *inputs)[0]


@cache
def wide_statistics(hessian: Formula, counted: bool, short: bool = False) -> Formula:
    """-> gradient, hessian and, if ``counted``, count. ``short`` is quicker, for up to 51 bits."""
    to_steps = small_to_int if short else to_wide

    def formula(
        xp: Namespace,
        gradient: Floats,
        weight: Floats,
        factor: Floats,
        gradient_peak: Ints,
        hessian_peak: Ints,
        bits: Ints,
    ) -> tuple[Ints, ...]:
        slope = gradient * weight * scale_for(xp, gradient_peak, bits)
        curvature = hessian(xp, gradient, factor) * weight * scale_for(xp, hessian_peak, bits)
        statistics = to_steps(xp, slope), _occupy(xp, to_steps(xp, curvature), weight)
        return (*statistics, _count(xp, weight)) if counted else statistics

    return formula


@cache
def narrow_statistics(hessian: Formula, counted: bool) -> Formula:
    """-> packed gradient and hessian; count if ``counted``; a vote on each one's precision.

    A statistic's votes add up to more than 0 if over a quarter of its non-zero values are coarse.
    """

    def formula(
        xp: Namespace,
        gradient: Floats,
        weight: Floats,
        factor: Floats,
        gradient_peak: Ints,
        hessian_peak: Ints,
        row: Ints,
        key: Ints,
    ) -> tuple[Ints, ...]:
        slope = gradient * weight * scale_for(xp, gradient_peak, NARROW_BITS)
        curvature = hessian(xp, gradient, factor) * weight
        curvature = curvature * scale_for(xp, hessian_peak, NARROW_BITS)
        noise = derive(xp, key, row)
        word = pack(
            xp,
            to_narrow(xp, slope, noise >> 16),
            _occupy(xp, to_narrow(xp, curvature, noise & 0xFFFF), weight),
        )
        votes = [
            xp.where(size >= FEW_STEPS, -1, xp.where(size > 0.0, 3, 0))
            for size in (xp.abs(slope), curvature)
        ]
        return (word, _count(xp, weight), *votes) if counted else (word, *votes)

    return formula


@cache
def with_loss(statistics: Formula, loss_of_gradient: Formula) -> Formula:
    """-> the statistics; the weighted loss, in steps that follow from ``peak`` and ``scale``."""

    def formula(
        xp: Namespace, peak: Ints, scale: Floats, gradient: Floats, weight: Floats, *rest: Any
    ) -> tuple[Ints, ...]:
        loss = loss_of_gradient(xp, scale_for(xp, peak, 0), gradient)
        return *statistics(xp, gradient, weight, *rest), small_to_int(xp, loss * (weight * scale))

    return formula


@cache
def pooled_loss(loss_of_gradients: Formula) -> Formula:
    """-> the loss of several rows, in steps. The gradients are followed by a unit and a scale."""

    def formula(xp: Namespace, *inputs: Floats) -> Ints:
        *gradients, unit, scale = inputs
        return small_to_int(xp, loss_of_gradients(xp, unit, *gradients) * scale)

    return formula


@cache
def with_weight(statistics: Formula) -> Formula:
    """-> the statistics; the weight in steps."""

    def formula(
        xp: Namespace, scale: Floats, gradient: Floats, weight: Floats, *rest: Any
    ) -> tuple[Ints, ...]:
        steps = _occupy(xp, to_wide(xp, weight * scale), weight)
        return *statistics(xp, gradient, weight, *rest), steps

    return formula


@cache
def working_response(hessian: Formula) -> Formula:
    """-> the weight and value of a row in the least-squares problem that a tree solves."""

    def formula(
        xp: Namespace,
        gradient: Floats,
        weight: Floats,
        factor: Floats,
        gradient_peak: Ints,
        hessian_peak: Ints,
    ) -> tuple[Floats, Floats]:
        curvature = hessian(xp, gradient, factor) * scale_for(xp, hessian_peak, 0)
        value = gradient * scale_for(xp, gradient_peak, 0) / curvature
        return (
            xp.where(weight > 0.0, maximum(xp, curvature * weight, LEAST_HESSIAN), 0.0),
            xp.where((weight > 0.0) & (curvature > 0.0), value, 0.0),
        )

    return formula


@cache
def loss_and_peak(loss_of: Formula) -> Formula:
    """-> the weighted loss; its magnitude."""

    def formula(xp: Namespace, weight: Floats, *inputs: Any) -> tuple[Floats, Ints]:
        loss = loss_of(xp, *inputs) * weight
        return loss, magnitude(xp, loss)

    return formula


def loss_by_bag(
    xp: Namespace, loss: Floats, weight: Floats, bag: Floats, scale: Floats, weight_scale: Floats
) -> tuple[Ints, ...]:
    """The loss and the weight in steps: if the row is in the bag, and in any case."""
    steps = to_wide(xp, loss * scale), _occupy(xp, to_wide(xp, weight * weight_scale), weight)
    return *(xp.where(bag > 0.0, each, 0) for each in steps), *steps


@cache
def slope_along(gradient_of: Formula) -> Formula:
    """-> the derivative of a row's weighted loss, a ``step`` along its ``direction``."""

    def formula(
        xp: Namespace, step: Floats, direction: Floats, weight: Floats, raw: Floats, *rest: Any
    ) -> Floats:
        slope = gradient_of(xp, raw + step * direction, *rest) * direction
        return xp.where(weight > 0.0, slope * weight, 0.0)

    return formula
