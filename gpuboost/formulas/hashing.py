"""Randomness as a hash of what it is for, so that no order of work can change it."""

from enum import IntEnum

from gpuboost.formulas.kinds import Floats, Ints, Namespace

KEY_RANGE = 2**32


class Purpose(IntEnum):
    """Keeps the draws made from one seed apart."""

    BAG = 1
    ROUNDING = 2
    ROOT = 3
    MEMBER = 4
    FEATURES = 5
    VALIDATION = 6
    SKETCH = 7
    ORDER = 8
    BLEND = 9


def derive(xp: Namespace, key: Ints, value: Ints) -> Ints:
    """A 32-bit hash of a 32-bit ``key`` and ``value``. Under one key no two values collide.

    Multipliers are below 2**31, so nothing overflows an int64.
    """
    mask = KEY_RANGE - 1
    x = (key + (value & mask) * 0x4F1BBCDD) & mask
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & mask
    x = ((x ^ (x >> 15)) * 0x735A2D97) & mask
    return x ^ (x >> 15)


def child_key(xp: Namespace, parent_key: Ints, side: Ints) -> Ints:
    return derive(xp, parent_key, side + 1)


def feature_priority(xp: Namespace, node_key: Ints, feature: Ints) -> Ints:
    """A node draws its features, and breaks ties between them, lowest priority first."""
    return derive(xp, node_key, feature + 3)


def uniform_below(xp: Namespace, key: Ints, draw: Ints, bound: Floats) -> Ints:
    """A whole number below ``bound``, from 52 bits. Hashing twice keeps keys' sequences apart."""
    high = derive(xp, key, derive(xp, key, draw))
    share = xp.from_bits(0x3FF0000000000000 | high << 20 | derive(xp, high, draw) >> 12) - 1.0
    return xp.to_int(xp.floor(share * bound))
