"""What a selection needs to know of a row, and the coarse bins by which kernels narrow it down."""

from gpuboost.formulas.elementary import maximum, minimum, small_to_int, sort_key
from gpuboost.formulas.fixed_point import magnitude, wide_bits
from gpuboost.formulas.kinds import Floats, Ints, Namespace

# So many rows of a line tell its residuals' usual size.
SAMPLED_ROWS = 256


def residual_of(xp: Namespace, y: Floats, raw: Floats, absolute: Ints) -> Floats:
    return xp.from_bits(xp.bits_of(y - raw) & xp.where(absolute == 1, 2**63 - 1, -1))


def key_of(xp: Namespace, residual: Floats) -> Ints:
    return sort_key(xp, xp.bits_of(residual), 0x7FF << 52, 2**63 - 1)


def weight_scale_for(n_rows: int) -> float:
    """Steps per unit, for weights below 2."""
    return 2.0 ** (min(wide_bits(n_rows), 51) - 1)


def steps_in_bag(xp: Namespace, weight: Floats, weight_scale: Floats) -> Ints:
    """At least one for a positive weight."""
    return small_to_int(xp, xp.where(weight > 0.0, maximum(xp, weight * weight_scale, 1.0), 0.0))


def rank_at(xp: Namespace, total: Ints, level: Floats) -> Ints:
    """How many of ``total`` steps must lie at or below the quantile: at least one, if any."""
    wanted = xp.to_int(-xp.floor(-(xp.to_float(total) * level)))
    return minimum(xp, maximum(xp, wanted, 1), total)


def exponent_of(xp: Namespace, residual: Floats) -> Ints:
    return magnitude(xp, residual) >> 52


def coarse_bin(xp: Namespace, residual: Floats, usual_exponent: Ints, bits: Ints) -> Ints:
    """One of ``2**bits`` bins, which never falls as the residual's key rises.

    Each sign has up to 16 octaves, most of them below the usual size: boosting draws a leaf's
    quantile towards 0, where the bins are finest.
    """
    one = xp.where(bits > 0, 1, 0)  # a shift needs a value on its left
    half, octave_bits = one << (bits - 1), minimum(xp, bits >> 1, 4)
    fine_bits, top = bits - 1 - octave_bits, usual_exponent + 2 + ((one << octave_bits) >> 2)
    size = (magnitude(xp, residual) >> (52 - fine_bits)) - ((top << fine_bits) - half)
    size = minimum(xp, maximum(xp, size, 0), half - 1)
    return half + (size ^ xp.where(residual < 0.0, -1, 0))
