"""Floats as integers, whose sums do not depend on the order of the rows."""

from gpuboost.formulas.elementary import minimum, power_of_two, small_to_int
from gpuboost.formulas.kinds import Floats, Ints, Namespace

NARROW_BITS = 15
# A 32-bit half of a packed word can take this many narrow values without overflow.
PACKED_ROWS = 2**16 - 1


def wide_bits(n_rows: int) -> int:
    """The most bits a value can have if ``n_rows`` of them must add up inside an int64."""
    return 62 - n_rows.bit_length()


def magnitude(xp: Namespace, x: Floats) -> Ints:
    """An integer that orders like ``|x|``. The largest over some rows is their peak."""
    return xp.bits_of(x) & 0x7FFFFFFFFFFFFFFF  # a GPU's abs leaves the sign of a NaN


def scale_for(xp: Namespace, peak: Ints, bits: Ints) -> Floats:
    """The largest power of two that keeps values up to ``peak`` below ``2**bits``."""
    return power_of_two(xp, minimum(xp, bits + 1022 - (peak >> 52), 1023))


def to_wide(xp: Namespace, scaled: Floats) -> Ints:
    return xp.to_int(xp.floor(scaled + 0.5))


def to_narrow(xp: Namespace, scaled: Floats, noise: Ints) -> Ints:
    """Round up or down at random, without bias. ``noise`` is 16 random bits."""
    uniform = xp.from_bits(0x3FF0000000000000 | (noise << 36)) - 1.0
    return small_to_int(xp, xp.floor(scaled + uniform))


def pack(xp: Namespace, gradient: Ints, hessian: Ints) -> Ints:
    """Two narrow values in one word, so that one addition adds both."""
    return gradient * 2**32 + hessian


def unpack(xp: Namespace, word: Ints) -> tuple[Ints, Ints]:
    return word >> 32, word & 0xFFFFFFFF
