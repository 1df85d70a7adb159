"""The hash, and floats as integers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import chisquare

from gpuboost.backends.host import HOST
from gpuboost.formulas import fixed_point
from gpuboost.formulas.hashing import KEY_RANGE, derive, feature_priority

COUNTING = np.arange(2**16)


def assert_uniform(cells, n_cells):
    assert chisquare(np.bincount(cells, minlength=n_cells)).pvalue > 1e-4


@pytest.mark.parametrize("fixed", [0, 1, KEY_RANGE - 1])
@pytest.mark.parametrize("varied", ["key", "value"])
def test_hashes_of_consecutive_numbers_are_distinct_and_uniform(fixed, varied):
    hashes = HOST.evaluate(derive, *((COUNTING, fixed) if varied == "key" else (fixed, COUNTING)))
    assert len(set(hashes)) == len(hashes)
    assert set(hashes // KEY_RANGE) == {0}
    for shift in (0, 8, 16, 24):
        assert_uniform(hashes >> shift & 255, 256)
    assert_uniform(hashes[::2] >> 28 << 4 | hashes[1::2] >> 28, 256)


def test_a_row_draws_independently_under_neighbouring_keys():
    first, second = (HOST.evaluate(derive, key, COUNTING) >> 28 for key in (7, 8))
    assert_uniform(first << 4 | second, 256)


def test_every_feature_is_as_likely_to_come_first():
    priorities = HOST.evaluate(feature_priority, COUNTING[:, None], np.arange(11))
    assert_uniform(priorities.argmin(axis=1), 11)


@pytest.mark.parametrize("n_rows", [1, 1023, 1024, 2**31 - 1])
@pytest.mark.parametrize("peak", [1e-280, 1.0, np.nextafter(2, 0), 1e308])
def test_wide_values_fill_an_int64_without_overflow(n_rows, peak):
    magnitude = HOST.evaluate(fixed_point.magnitude, np.array([-peak]))
    scale = HOST.evaluate(fixed_point.scale_for, magnitude, fixed_point.wide_bits(n_rows))
    assert 2**60 <= n_rows * int(HOST.evaluate(fixed_point.to_wide, peak * scale)[0]) <= 2**62


@pytest.mark.parametrize("value", [-32767.75, -0.25, 0.0, 0.001, 5.5])
def test_narrow_rounding_has_no_bias(value):
    rounded = HOST.evaluate(fixed_point.to_narrow, np.array(value), COUNTING)
    assert set(rounded) == {np.floor(value), np.ceil(value)}
    assert rounded.mean() == pytest.approx(value, abs=2**-16)


def test_packed_words_add_up_like_their_halves():
    top = 2**fixed_point.NARROW_BITS
    halves = np.array([[-top, top, -1, 0], [top, top, 0, 1]])
    total = HOST.evaluate(fixed_point.pack, *halves) * fixed_point.PACKED_ROWS
    assert_array_equal(HOST.evaluate(fixed_point.unpack, total), halves * fixed_point.PACKED_ROWS)
