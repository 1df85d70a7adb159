"""The operations that read the user's matrix, in any layout and with any values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuboost.data.table import encode_table
from gpuboost.formulas.splitting import MISSING_CODE
from gpuboost.model.forest import LEAF
from gpuboost.ops.encode import column_keys

from ..support import LAYOUTS, assert_same_bits, awkward_floats, fit
from ..targets import NUMPY
from .watching import place


@pytest.fixture(params=["float32", "float64"])
def X(request):
    random = np.random.default_rng(0)
    X = random.choice(awkward_floats(request.param), (333, 5))
    X[:, 1], X[::3, 2] = random.normal(size=333), random.normal(size=111)
    return X


@pytest.fixture(params=LAYOUTS)
def placed(request, backend, X):
    return LAYOUTS[request.param](backend.xp, place(backend, X))


def walk(trees, root, row):
    node = root
    while trees.feature[node] != LEAF:
        value = float(row[trees.feature[node]])
        left = trees.missing_left[node] if np.isnan(value) else value <= trees.threshold[node]
        node = root + trees.left[node] + (not left)
    return trees.value[node]


def test_keys_sort_like_values_with_one_zero_and_one_nan(backend, X, placed):
    keys = backend.to_host(column_keys(backend, placed))
    assert keys.itemsize == X.itemsize
    assert_array_equal(*(np.unique(each, return_inverse=True)[1] for each in (keys.T, X)))


def test_each_value_lies_in_the_bin_of_its_code(backend, X, placed):
    table = encode_table(backend, placed, None, 64)
    by_row, by_feature, bundles, digits = map(backend.to_host, table.codes[:4])
    expected = np.add.reduceat(by_feature[digits[:, 0]] * digits[:, 1:], bundles[:-1])
    assert_array_equal(by_row[:, : len(expected)], expected.T)
    assert_array_equal(by_feature.T == MISSING_CODE, np.isnan(X))
    lowest, highest = (
        np.take_along_axis(backend.to_host(bounds), by_feature.astype(int), axis=1).T
        for bounds in (table.bins.lowest, table.bins.highest)
    )
    assert_array_equal((lowest <= X) & (highest >= X), ~np.isnan(X))


def test_traverse_adds_leaves_in_tree_order(backend, X, placed):
    with NUMPY.active():
        forest = fit(X, np.arange(len(X)) % 3, max_depth=None, max_leaf_nodes=14).forest_
    expected = np.repeat(forest.baseline[:, None], len(X), axis=1)
    for tree, root in enumerate(np.cumsum(forest.trees.sizes) - forest.trees.sizes):
        expected[tree % 3] += [walk(forest.trees, root, row) for row in X]
    assert_same_bits(backend.to_host(forest.raw_scores(backend, placed)), expected)
