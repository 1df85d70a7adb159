"""exp, log and float formats from exactly rounded steps: library versions differ by device."""

from typing import Any

from gpuboost.formulas.kinds import Floats, Ints, Namespace

# ln 2 in two parts; the first is short enough that its product with an exponent is exact.
LN2_HIGH = float.fromhex("0x1.62e42feep-1")
LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
# Adding this rounds a small float to a whole number, and leaves that number in the low bits.
ROUNDER = 1.5 * 2.0**52
ROUNDER_BITS = 0x4338000000000000


def minimum(xp: Namespace, a: Any, b: Any) -> Any:
    return xp.where(b < a, b, a)


def maximum(xp: Namespace, a: Any, b: Any) -> Any:
    return xp.where(b > a, b, a)


def small_to_int(xp: Namespace, x: Floats) -> Ints:
    """The nearest integer to ``|x| < 2**51``. Unlike ``to_int``, it vectorises under AVX2."""
    return xp.bits_of(x + ROUNDER) - ROUNDER_BITS


def power_of_two(xp: Namespace, exponent: Ints) -> Floats:
    """``2**exponent`` for exponents from -1022 to 1023."""
    return xp.from_bits(((exponent + 1023) & 2047) << 52)


def exp(xp: Namespace, x: Floats) -> Floats:
    x = minimum(xp, maximum(xp, x, -746.0), 710.0)
    shifted = x * 1.4426950408889634 + ROUNDER
    whole = shifted - ROUNDER
    r = (x - whole * LN2_HIGH) - whole * LN2_LOW
    # The [6/6] Padé approximant is within 1e-18 for |r| <= ln(2) / 2.
    square = r * r
    even = ((square + 840.0) * square + 75600.0) * square + 665280.0
    odd = ((square * 42.0 + 10080.0) * square + 332640.0) * r
    fraction = 1.0 + (odd + odd) / (even - odd)
    # Two factors, since one cannot reach the subnormals or overflow.
    biased = (xp.bits_of(shifted) + 2048) & 4095
    half = biased >> 1
    return fraction * power_of_two(xp, half - 1024) * power_of_two(xp, biased - half - 1024)


def normal_log(xp: Namespace, x: Floats, shift: Ints, n_terms: int) -> Floats:
    """``log(x / 2**shift)`` for a positive, normal ``x``. Each term gives five more bits."""
    bits = xp.bits_of(x)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a fraction in [sqrt(1/2), sqrt(2))
    fraction = xp.from_bits(bits - exponent * 2**52)
    s = (fraction - 1.0) / (fraction + 1.0)
    square = s * s
    series = square * (2 / (2 * n_terms + 1))
    for odd in range(2 * n_terms - 1, 1, -2):
        series = (series + 2 / odd) * square
    whole = xp.to_float(exponent - shift)
    return whole * LN2_HIGH + ((s + s) + (s * series + whole * LN2_LOW))


def log(xp: Namespace, x: Floats) -> Floats:
    subnormal = x < 2.0**-1022
    raised = xp.abs(xp.where(subnormal, x * 2.0**54, x))
    finite = normal_log(xp, raised, xp.where(subnormal, 54, 0), 11)
    outside = xp.where(x == 0.0, -float("inf"), xp.where(x > 0.0, x, float("nan")))
    return xp.where((x > 0.0) & (x < float("inf")), finite, outside)


def restore_subnormal(xp: Namespace, converted: Floats, bits: Ints) -> Floats:
    """The float32 with these ``bits``, given a conversion that flushed subnormals as CuPy does."""
    magnitude = xp.to_float(bits & 0x7FFFFF) * 2.0**-149
    return xp.where((bits & 0x7F800000) == 0, xp.where(bits < 0, -magnitude, magnitude), converted)


def sort_key(xp: Namespace, bits: Ints, infinity: Ints, largest: Ints) -> Ints:
    """An integer that sorts like the float with these ``bits``: one zero, and NaN last.

    ``infinity`` is the bits of infinity and ``largest`` the largest integer of the same width.
    """
    magnitude = bits & largest
    return xp.where(magnitude > infinity, largest, xp.where(bits < 0, -magnitude, magnitude))


def value_of_key(xp: Namespace, key: Ints) -> Floats:
    """The float64 behind a ``sort_key``."""
    return xp.where(key < 0, -xp.from_bits(-key), xp.from_bits(key))
