"""Selection on every backend, against a sort of each group."""

import math
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

from gpuboost.backends.host import HOST
from gpuboost.formulas.quantiles import coarse_bin
from gpuboost.ops.quantiles import residual_quantiles

from ..support import assert_same_bits, awkward_floats
from ..targets import TARGETS, emulated_gpu
from .watching import place

VALUES = {
    "normal": lambda random, shape: random.normal(size=shape),
    "ties": lambda random, shape: np.round(random.normal(size=shape)) * 0.3,
    "one bin": lambda random, shape: 1e9 + random.integers(3000, size=shape) * 2.0**-23,
    "all sizes": lambda random, shape: (
        random.normal(size=shape) * 2.0 ** random.integers(-1070, 1000, shape)
    ),
    "awkward": lambda random, shape: (
        random.choice(awkward_floats("float64")[:8], shape) * random.choice([-1, 1], shape)
    ),
}
# lines, lines of y, rows, groups in each line, weighted, absolute
SHAPES = [
    (1, 1, 1, 1, False, False),
    (1, 1, 37, 30, True, False),
    (3, 1, 701, 5, False, False),
    (2, 2, 4099, 1, True, True),
    (1, 1, 9001, 7, True, False),
]
MANY_GROUPS = 1, 1, 70_001, 150, True, False


@cache
def make_case(kind, shape):
    """The arguments and the right result. Weights are eighths, so that their sums are exact."""
    n_lines, n_targets, n_rows, n_groups, weighted, absolute = shape
    random = np.random.default_rng(shape)
    y = VALUES[kind](random, (n_targets, n_rows))
    raw = np.zeros((n_lines, n_rows)) + np.arange(n_lines)[:, None]
    weights = random.integers(0, 16, (1, n_rows)) / 8 if weighted else None
    line = np.arange(n_lines)[:, None]
    leaves = random.integers(2 * n_groups, size=raw.shape) + 2 * n_groups * line
    group_of = np.ravel(random.integers(n_groups, size=(n_lines, 2 * n_groups)) + n_groups * line)
    levels = random.choice([1e-9, 0.125, 0.5, 0.75, 1 - 2.0**-30], n_lines * n_groups)
    residuals, expected = abs(y - raw) if absolute else y - raw, np.zeros(len(levels))
    by_row = np.broadcast_to(weights if weighted else 1.0, raw.shape)
    for group, level in enumerate(levels):
        own = (group_of[leaves] == group) & (by_row > 0)
        order = np.argsort(residuals[own])
        if own.any():
            eighths = (8 * by_row[own][order]).cumsum()
            wanted = math.ceil(Fraction(level) * int(eighths[-1]))
            expected[group] = residuals[own][order[np.argmax(eighths >= wanted)]] + 0.0
    leaves = leaves.astype(np.uint16 if n_rows % 4 == 1 else np.int32)
    return (y, raw, weights, leaves, group_of, levels, absolute), expected


def arguments_on(backend, arguments):
    return [place(backend, each) if isinstance(each, np.ndarray) else each for each in arguments]


def check_selection(backend, kind, shape):
    arguments, expected = make_case(kind, shape)
    found = residual_quantiles(backend, *arguments_on(backend, arguments))
    assert_same_bits(backend.to_host(found), expected, f"{kind}, {shape}")


@pytest.mark.parametrize("kind", VALUES)
def test_each_group_gets_the_value_that_a_sort_finds(backend, kind):
    for shape in SHAPES:
        check_selection(backend, kind, shape)


def test_more_bins_than_shared_memory_holds(backend):
    check_selection(backend, "normal", MANY_GROUPS)


@pytest.mark.parametrize(("level", "expected"), [(1e-300, -5.0), (0.5, 1.0), (0.9, np.nan)])
def test_the_least_weight_counts_and_nan_comes_last(backend, level, expected):
    y, weights = np.array([[-np.nan, 1, -5, -7]]), np.array([[0.5, 1, 5e-324, 0]])
    groups = np.zeros((1, 4), np.uint16), np.zeros(1, np.int64), np.array([level])
    arguments = arguments_on(backend, (y, np.zeros((1, 4)), weights, *groups, False))
    found = backend.to_host(residual_quantiles(backend, *arguments))
    np.testing.assert_array_equal(found, [expected])


@pytest.mark.parametrize("bits", range(1, 13))
def test_coarse_bins_keep_the_order_and_are_all_used(bits):
    sizes = np.concat([[0, 5e-324], 2 ** np.arange(-20, 20, 2.0**-8), [1e308, np.inf]])
    values = np.concat([-sizes[::-1], sizes, [np.nan, -np.nan]])
    for usual in (0, 2047, 1023):
        bins = HOST.evaluate(coarse_bin, values, np.array(usual), np.array(bits))
        assert (np.diff(bins, prepend=0, append=2**bits - 1) >= 0).all()
    assert len(set(bins)) == 2**bits


@pytest.mark.emulated
def test_a_gpu_selects_in_four_launches_and_never_syncs():
    target = TARGETS["emulated-kernels"]
    with emulated_gpu() as gpu, target.active(), target.backend() as backend:
        arguments = arguments_on(backend, make_case("ties", SHAPES[-1])[0])
        gpu.counts.reset()
        residual_quantiles(backend, *arguments)
    assert (gpu.counts.launches, gpu.counts.syncs, gpu.counts.bytes_to_device) == (4, 0, 0)
