"""Each operation of a fit, from the same state, on a backend and in array code."""

import inspect

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends import layout
from gpuboost.ensemble.losses import SquaredError
from gpuboost.formulas.fixed_point import NARROW_BITS

from ..support import make_table
from ..targets import against_numpy, on
from .watching import (
    CART_OPERATIONS,
    LEAF_AND_DRAW_OPERATIONS,
    LINK_OPERATIONS,
    OPERATIONS,
    QUANTILE_OPERATIONS,
    RANKING_OPERATIONS,
    SHAP_OPERATIONS,
    SPARSE_OPERATIONS,
    VECTOR_OPERATIONS,
    compare_on,
    jobs_of,
    statistics_by_row,
    watch_fit,
    watched,
)

SHAPES = [(1, 1), (2, 3), (31, 4), (32, 5), (33, 70), (255, 9), (257, 33), (1025, 17), (2049, 32)]
COUNTED = {"update": "newton", "min_samples_leaf": 3}


def compare_fit(backend, X, y, weights=None, **parameters):
    """Returns the calls to `histogram`."""
    names, histograms = set(), []

    def check(call):
        compare_on(backend, call)
        names.add(call.name)
        if call.name == "histogram":
            histograms.append(call.before)

    watch_fit(check, X, y, weights, **parameters)
    others = CART_OPERATIONS | LEAF_AND_DRAW_OPERATIONS | SPARSE_OPERATIONS | RANKING_OPERATIONS
    others |= VECTOR_OPERATIONS | QUANTILE_OPERATIONS | SHAP_OPERATIONS | LINK_OPERATIONS
    assert names == set(OPERATIONS) - others
    return histograms


@against_numpy
@pytest.mark.parametrize(("n_rows", "n_features"), SHAPES)
def test_ragged_sizes(backend, n_rows, n_features):
    random = np.random.default_rng(n_rows)
    n_classes = int(random.choice([0, 2, 3])) if n_rows > 2 else 0
    dtype = random.choice(["float32", "float64"])
    compare_fit(
        backend,
        *make_table(n_rows, n_features, n_classes, dtype=dtype),
        narrow=random.random() < 0.5,
        max_features=int(random.integers(1, 2 * n_features + 1)),
        max_depth=4,
        n_estimators=1,
    )


@against_numpy
@pytest.mark.parametrize("packed", [False, True], ids=["wide", "packed"])
@pytest.mark.parametrize("counted", [False, True], ids=["uncounted", "counted"])
@pytest.mark.parametrize("n_features", [2, 7, 37])
def test_each_format_of_statistics(backend, packed, counted, n_features):
    X, y = make_table(701, n_features, 3)
    parameters = {"subsample": 0.8, "l2_regularization": 0.5} | (COUNTED if counted else {})
    for call in compare_fit(backend, X, y, narrow=packed, n_estimators=1, **parameters):
        assert call.statistics.packed == packed
        assert call.growth.histograms.shape[2] == 2 + counted


@against_numpy
def test_idle_nodes_among_busy_ones(backend):
    calls = compare_fit(backend, *make_table(90, 3, 4), max_depth=7, n_estimators=1)
    jobs = jobs_of(calls[-1].growth, calls[-1].work)
    assert 0 < (jobs[..., layout.BEGIN] == jobs[..., layout.END]).mean() < 1


@against_numpy
@pytest.mark.parametrize("max_leaf_nodes", [None, 9], ids=["unlimited", "best-first"])
def test_scattered_parents(backend, max_leaf_nodes):
    X, y = make_table(300, 2, 0, missing=0.3)
    compare_fit(backend, X, y, max_depth=None, max_leaf_nodes=max_leaf_nodes, n_estimators=1)


@against_numpy
@pytest.mark.parametrize(("sign", "n_features"), [(1, 1), (-1, 5)])
def test_a_bin_of_extreme_narrow_values_does_not_overflow(backend, sign, n_features, monkeypatch):
    monkeypatch.setattr(SquaredError, "baseline", lambda *_: np.zeros(1))
    n_rows, nearly_two = 280_001, np.nextafter(2, 0)
    X, y = np.zeros((n_rows, n_features), np.float32), np.full(n_rows, -sign * 1.0)
    X[1::2, 0], y[1:100:2] = 1, sign
    weights = np.full(n_rows, nearly_two)
    calls = compare_fit(backend, X, y, weights, max_depth=2, n_estimators=1)
    assert calls[0].statistics.packed
    typical = np.median(statistics_by_row(calls[0].statistics, 0), axis=0)
    assert typical.tolist() == [sign * 2**NARROW_BITS, 2**NARROW_BITS]


@against_numpy
@pytest.mark.parametrize(("n_rows", "n_features"), [(2, 1), (33, 5), (257, 2), (2049, 3)])
def test_ragged_sizes_of_forests(backend, n_rows, n_features):
    """Their roots are bags, their codes int32 if there are many, and their leaves vectors."""
    X, y = make_table(n_rows, n_features, 3, dtype="float32" if n_features % 2 else "float64")
    calls = {}

    def check(call):
        compare_on(backend, call)
        calls.setdefault(call.name, call.before)

    with watched(check):
        forest = gb.RandomForestClassifier(3, max_depth=4, random_state=0, device="cpu").fit(X, y)
        forest.predict(X), forest.apply(X)
    assert calls.keys() >= CART_OPERATIONS
    assert calls["traverse"].routes.width == len(set(y))
    if n_rows > 2:
        assert calls["partition"].by_feature.dtype == (np.int32 if n_rows > 300 else np.uint8)
        assert calls["partition"].growth.nodes[0, layout.END] < n_rows


@against_numpy
@pytest.mark.parametrize("n_rows", [1, 2, 33, 4097])
def test_leaves_and_draws_under_uneven_weights(backend, n_rows):
    X, y = make_table(n_rows, 2)
    y[::3], weights = -0.0, np.random.default_rng(0).lognormal(0, 9, n_rows)
    weights[1 : n_rows // 2], names = 0, set()

    def check(call):
        if call.name in LEAF_AND_DRAW_OPERATIONS:
            compare_on(backend, call)
            names.add(call.name)

    with watched(check):
        gb.RandomForestRegressor(2, max_depth=3, random_state=0).fit(X, y, weights)
        gb.DecisionTreeRegressor(criterion="poisson", max_depth=5).fit(X, abs(y) + 1, weights)
        gb.DecisionTreeClassifier(max_depth=3).fit(X, np.column_stack([y > 0, y > 1]), weights)
    assert names == LEAF_AND_DRAW_OPERATIONS or n_rows < 3


@against_numpy
@pytest.mark.parametrize("steps", [[1], [0, 0, 5, 0], [1] * 70, [2**40, *[0, 1] * 300, 2**41]])
def test_points_on_and_beside_every_end_find_their_rows(backend, steps):
    ends = np.cumsum(steps)
    points = np.concat([ends - 1, ends, ends + 1]).clip(0, ends[-1] - 1)
    rows = OPERATIONS["rows_at_points"](backend, *map(backend.from_host, (ends, points)))
    assert backend.to_host(rows).tolist() == (ends <= points[:, None]).sum(axis=1).tolist()


@on("cpu-1", "emulated-kernels")
def test_kernels_stand_in_for_the_hot_operations(backend):
    """A kernel whose name is misspelt would quietly leave the array code to run."""
    offered = {name for name in OPERATIONS if hasattr(backend.kernels, name)}
    assert offered >= {"encode", "histogram", "split_histograms", "partition", "traverse"}
    assert offered >= CART_OPERATIONS | SHAP_OPERATIONS
    # NumPy's own search is as fast as a kernel.
    assert offered == set(OPERATIONS) - {"count_below"} or backend.name != "cpu"
    for name in offered:
        kernel, definition = getattr(backend.kernels, name), OPERATIONS[name]
        assert [*inspect.signature(kernel).parameters] == [
            *inspect.signature(definition).parameters
        ]
