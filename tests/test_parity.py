"""Whole models and their predictions are the same, bit for bit, on every backend."""

import numpy as np
import pytest

from gpuboost.ensemble.derivatives import MIN_NARROW_ROWS

from .ops.watching import watch_fit
from .support import LAYOUTS, assert_matches_numpy, awkward_floats, fit, make_table
from .targets import against_numpy

LARGE = MIN_NARROW_ROWS + 1001
NEWTON = {"update": "newton"}
BEST_FIRST = {"max_depth": None, "max_leaf_nodes": 13}

# name: (rows, features, classes), weighted, parameters
CASES = {
    "defaults": ((300, 3, 0), False, {"n_estimators": 12}),
    "stumps": ((65, 1, 2), False, {"max_depth": 1, "init": "zero", "learning_rate": 1.0}),
    "newton": ((1000, 5, 2), False, {**NEWTON, "max_depth": 6, "l2_regularization": 1.0}),
    "multiclass": ((500, 4, 7), False, {"min_samples_split": 0.1}),
    "random": ((700, 37, 3), True, {"subsample": 0.6, "max_features": 4, "min_samples_leaf": 3}),
    "empty bags": ((9, 2, 0), False, {"subsample": 0.1, "n_estimators": 8, "min_samples_leaf": 2}),
    "few bins": ((400, 70, 0), True, {"max_bins": 3, "max_features": "sqrt"}),
    "best-first": ((900, 10, 3), False, {**BEST_FIRST, **NEWTON}),
    "best-first, shallow": ((900, 3, 0), False, {"max_leaf_nodes": 7}),
    "unlimited depth": ((500, 3, 0), False, {"max_depth": None, "n_estimators": 2}),
    "deep": ((400, 6, 2), False, {"max_depth": 12, "n_estimators": 2}),
    "saturated": ((60, 2, 3), False, {"learning_rate": 40.0, "n_estimators": 6}),
    "large": ((LARGE, 28, 0), False, {"max_depth": 5}),
    "large, wide": ((LARGE, 70, 0), False, {"min_samples_leaf": 900, "subsample": 0.9}),
    "large, newton": ((LARGE, 4, 2), False, {**NEWTON, "min_samples_leaf": 50, "max_depth": 8}),
    "large, multiclass": ((LARGE, 9, 3), True, {**BEST_FIRST, "subsample": 0.7}),
    "over 65,535 rows": ((140_001, 3, 2), False, {**NEWTON, "n_estimators": 2}),
}


@against_numpy
@pytest.mark.parametrize("name", CASES)
def test_parameters(target, name):
    shape, weighted, parameters = CASES[name]
    X, y = make_table(*shape, dtype="float32" if shape[1] % 2 else "float64")
    weights = np.random.default_rng(0).uniform(-0.2, 3, len(y)).clip(0) if weighted else None
    assert_matches_numpy(target, X, y, weights, **parameters)


@against_numpy
def test_rounds_that_switch_from_wide_to_narrow_statistics(target):
    X, y = make_table(LARGE, 2, missing=0)
    X[:, 0], y[0] = np.arange(LARGE) == 0, 3e4
    parameters = {"learning_rate": 0.7, "n_estimators": 7, "max_depth": 2}
    formats = []

    def note_format(call):
        if call.name == "histogram":
            formats.append(call.before.statistics.packed)

    watch_fit(note_format, X, y, **parameters)
    assert formats[:4] + formats[-4:] == [False] * 4 + [True] * 4
    assert_matches_numpy(target, X, y, **parameters)


@against_numpy
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_awkward_values(target, dtype):
    random = np.random.default_rng(0)
    X = random.choice(awkward_floats(dtype), (400, 3))
    assert_matches_numpy(target, X, random.normal(size=400), max_depth=6)


@against_numpy
@pytest.mark.parametrize("layout", ["F", "strided", "reversed"])
def test_layouts(target, layout):
    X, y = make_table(257, 11, dtype="float32")
    assert_matches_numpy(target, LAYOUTS[layout](np, X), np.repeat(y, 2)[::2], n_estimators=1)


def test_forests_that_differ_in_one_bit_are_unequal():
    X, y = make_table(50, 2)
    first, second = (fit(X, y, categorical_features=[0]).forest_ for _ in range(2))
    for array in (*second.trees, second.baseline):
        assert first == second
        array.view(np.uint8)[-1] ^= 1
        assert first != second
        array.view(np.uint8)[-1] ^= 1


@against_numpy
@pytest.mark.parametrize("weighted", [False, True])
def test_outlying_targets(target, weighted):
    X, y = make_table(2000, 4, missing=0.3)
    y[:3] = 1e9, -2e9, 3e9
    assert_matches_numpy(target, X, y, np.linspace(1, 2, 2000) if weighted else None)
