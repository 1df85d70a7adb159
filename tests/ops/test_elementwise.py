import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuboost.backends.layout import ROW_NUMBER
from gpuboost.ops.elementwise import add_leaves, map_rows, sum_by_leaf

from .watching import place

LEAVES = [(1, 1, "uint16"), (33, 14, "uint16"), (2049, 1022, "uint16"), (5001, 70_000, "int32")]


def every_kind_of_input(xp, by_row, shared, by_tree, factor, offset, row):
    return by_row * factor, shared * by_tree + offset, row * by_tree


def value_and_one(xp, value):
    return value, xp.where(value == value, 1, 0)


@pytest.mark.parametrize("reduction", ["sum", "max"])
@pytest.mark.parametrize(("n_trees", "n_rows"), [(1, 1), (1, 31), (3, 257), (2, 40_001)])
def test_map_rows_stores_and_reduces(backend, reduction, n_trees, n_rows):
    random = np.random.default_rng(n_rows)
    by_row, shared = random.normal(size=(n_trees, n_rows)), random.integers(256, size=(1, n_rows))
    by_tree = random.integers(2**30, size=n_trees)
    arrays = [place(backend, array) for array in (by_row, shared.astype(np.uint8), by_tree)]
    planes = place(backend, np.zeros((n_trees, 2, n_rows)))

    inputs = (*arrays, 0.1, 7, ROW_NUMBER)
    reduced = map_rows(backend, every_kind_of_input, inputs, (planes[:, 1, :],), reduction)

    assert_array_equal(backend.to_host(planes), np.stack([0 * by_row, by_row * 0.1], axis=1))
    others = [shared * by_tree[:, None] + 7, np.arange(n_rows) * by_tree[:, None]]
    assert_array_equal(backend.to_host(reduced), getattr(np, reduction)(others, axis=2))


@pytest.mark.parametrize(("n_rows", "n_leaves", "dtype"), LEAVES)
def test_sum_by_leaf_carries_between_the_halves_of_a_word(backend, n_rows, n_leaves, dtype):
    random = np.random.default_rng(n_rows)
    values = random.integers(-(2**48), 2**48, (2, n_rows))
    leaves = random.integers(n_leaves, size=values.shape).astype(dtype)
    expected = np.zeros((n_leaves, 2), np.int64)
    for leaf, value in zip(leaves.flat, values.flat, strict=True):
        expected[leaf] += value, 1
    inputs = (place(backend, values),)
    sums = sum_by_leaf(backend, value_and_one, inputs, place(backend, leaves), n_leaves)
    assert_array_equal(backend.to_host(sums), expected)


@pytest.mark.parametrize(("n_rows", "n_leaves", "dtype"), LEAVES)
def test_add_leaves(backend, n_rows, n_leaves, dtype):
    random = np.random.default_rng(n_rows)
    start, values = random.normal(size=(3, n_rows)), random.normal(size=n_leaves)
    leaves = random.integers(n_leaves, size=start.shape).astype(dtype)
    raw = place(backend, start)
    add_leaves(backend, raw, place(backend, leaves), place(backend, values))
    assert_array_equal(backend.to_host(raw), start + values[leaves])
