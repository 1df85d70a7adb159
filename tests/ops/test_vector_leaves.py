import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuboost.ops.vector_leaves import add_vector_leaves, sum_by_shared_leaf, sum_outputs

from ..support import assert_same_bits
from .test_elementwise import value_and_one
from .watching import place

# Outputs, rows, leaves and their type. The last has more leaves than a GPU block stages.
SIZES = [
    (2, 1, 1, "uint16"),
    (13, 33, 14, "uint16"),
    (3, 8211, 6, "uint16"),
    (2, 999, 7000, "int32"),
]


def product_and_square(xp, value, factor):
    return value * factor, value * value


@pytest.mark.parametrize(("n_outputs", "n_rows", "n_lines"), [(2, 1, 1), (13, 33, 4), (5, 8211, 2)])
def test_sum_outputs_adds_in_index_order(backend, n_outputs, n_rows, n_lines):
    random = np.random.default_rng(n_rows)
    values, factors = random.normal(size=(n_outputs, n_rows)), random.normal(size=n_outputs)
    lines, expected = random.integers(n_lines, size=n_outputs), np.zeros((n_lines + 1, n_rows))
    for line, value, factor in zip(lines, values, factors, strict=True):
        expected[line] += value * factor
        expected[-1] += value * value
    inputs, sums = (place(backend, values), place(backend, factors)), place(backend, expected + 1)
    sum_outputs(backend, product_and_square, inputs, place(backend, lines), sums)
    assert_same_bits(backend.to_host(sums), expected)


@pytest.mark.parametrize(("n_outputs", "n_rows", "n_leaves", "dtype"), SIZES)
def test_sum_by_shared_leaf(backend, n_outputs, n_rows, n_leaves, dtype):
    random = np.random.default_rng(n_rows)
    values = random.integers(-(2**48), 2**48, (n_outputs, n_rows))
    leaves = random.integers(n_leaves, size=(1, n_rows)).astype(dtype)
    expected = np.zeros((n_outputs, n_leaves, 2), np.int64)
    for leaf, own in zip(leaves[0], values.T, strict=True):
        expected[:, leaf, 0] += own
        expected[:, leaf, 1] += 1
    inputs = (place(backend, values),)
    sums = sum_by_shared_leaf(backend, value_and_one, inputs, place(backend, leaves), n_leaves)
    assert_array_equal(backend.to_host(sums), expected)


@pytest.mark.parametrize(("n_outputs", "n_rows", "n_leaves", "dtype"), SIZES)
def test_add_vector_leaves(backend, n_outputs, n_rows, n_leaves, dtype):
    random = np.random.default_rng(n_rows)
    start, values = (random.normal(size=(n_outputs, size)) for size in (n_rows, n_leaves))
    leaves = random.integers(n_leaves, size=(1, n_rows)).astype(dtype)
    raw = place(backend, start)
    add_vector_leaves(backend, raw, place(backend, leaves), place(backend, values))
    assert_same_bits(backend.to_host(raw), start + values[:, leaves[0]])
