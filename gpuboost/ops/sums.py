"""Sums of floats that no order of addition can change."""

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.formulas.fixed_point import magnitude, scale_for, to_wide, wide_bits
from gpuboost.formulas.kinds import Floats, Ints, Namespace
from gpuboost.ops.elementwise import map_rows


def exact_mean(backend: Backend, values: Array, weights: Array | None) -> float:
    # Centred, so that the precision goes to the spread and a constant is exact.
    least, greatest = backend.range_of(values)
    centre = least / 2 + greatest / 2
    if weights is None:
        return centre + exact_sum(backend, values - centre, backend.shard.sum(values.shape[0]))
    shares = weights / exact_sum(backend, weights, 1)
    return centre + exact_sum(backend, (values - centre) * shares, 1)


def exact_sum(backend: Backend, values: Array, divisor: int) -> float:
    """``sum(values) / divisor``, through integers so that no order of addition shows."""
    row, bits = values[None, :], wide_bits(backend.shard.sum(values.shape[0]))
    peak = map_rows(backend, magnitude, (row,), (), "max")[0, :]
    scale = float(backend.evaluate(scale_for, peak, bits)[0])
    return int(map_rows(backend, _scaled_to_wide, (row, scale), ())[0, 0]) / divisor / scale


def _scaled_to_wide(xp: Namespace, value: Floats, scale: Floats) -> Ints:
    return to_wide(xp, value * scale)
