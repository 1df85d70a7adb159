"""Splits on levels, at the sizes where the CUDA kernels change course."""

import numpy as np
import pytest

import gpuboost as gb

from ...ops.watching import compare_on, watch_fit, watched
from ...support import make_level_table
from ...targets import on

pytestmark = on("emulated-kernels", "gpu-kernels")

# name: the estimator, rows, levels, classes of each output, parameters
TREES = {
    "several outputs": (gb.DecisionTreeRegressor, 400, (7, 150), (0, 0, 0), {}),
    "several labels": (gb.DecisionTreeClassifier, 300, (7, 150), (2, 4), {}),
    "40 classes": (gb.DecisionTreeClassifier, 300, (5, 60), (40,), {"max_depth": 4}),
    "counted in tiles": (gb.DecisionTreeRegressor, 6000, (1500,), (0,), {"max_depth": 2}),
    "sorted in tiles": (gb.DecisionTreeRegressor, 40_000, (20_000,), (0,), {"max_depth": 2}),
    "drawn in tiles": (gb.ExtraTreeRegressor, 6000, (4000,), (0,), {"max_depth": 3}),
}


@pytest.mark.parametrize("name", TREES)
def test_sorted_route(backend, name):
    kind, n_rows, n_levels, n_classes, parameters = TREES[name]
    X, amounts = make_level_table(n_rows, n_levels)
    y = amounts[:, None] + np.random.default_rng(0).normal(size=(n_rows, len(n_classes)))
    if any(n_classes):
        y = y.argsort(axis=0).argsort(axis=0) * n_classes // n_rows
    tree = kind(categorical_features=range(1, X.shape[1]), random_state=0, **parameters)
    with watched(lambda call: compare_on(backend, call)):
        tree.fit(X, y.squeeze()).apply(X)
    assert len(tree.grove_.sets)


@pytest.mark.parametrize("weighted", [False, True], ids=["packed", "wide"])
def test_more_codes_than_shared_memory_holds_and_more_rows_than_a_packed_word(backend, weighted):
    n_rows, histograms = 140_000, []
    X, y = make_level_table(n_rows, (20_000,))
    weights = np.geomspace(1, 1e9, n_rows) if weighted else None

    def check(call):
        if call.name in ("histogram", "split_histograms"):
            compare_on(backend, call)
            histograms.append(call.before)

    watch_fit(check, X[:, 1:], y, weights, categorical_features=[0], max_depth=2, n_estimators=1)
    assert histograms[0].statistics.packed != weighted
    assert histograms[0].growth.histograms.shape[1] > 2**14


@pytest.mark.parametrize("n_light", [0, 30])
@pytest.mark.parametrize("n_heavy", [0, 17, 254, 255, 256])
def test_the_last_levels_that_are_ranked_and_the_first_on_a_grid(backend, n_heavy, n_light):
    levels = np.repeat(np.arange(n_heavy + n_light), [12] * n_heavy + [2] * n_light)
    X = np.append(levels, [np.nan] * 400)[:, None]
    y = np.nan_to_num(np.sin(X[:, 0]), nan=2).round(1)  # so that means tie
    parameters = {"categorical_features": [0], "max_depth": 2, "n_estimators": 1}
    watch_fit(lambda call: compare_on(backend, call), X, y, **parameters)


def test_a_wide_column_whose_levels_are_all_single(backend):
    """It is unbundled, and has only the code of missing values."""
    X, y = make_level_table(300, (4,))
    X[:, 0] = np.arange(len(X))
    watch_fit(lambda call: compare_on(backend, call), X, y, categorical_features=[0, 1])
