"""The CPU's route for batches through small trees gives the bits of the array code."""

import weakref

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends.cpu import sweep, sweep_choice, traverse
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import SET_BITS
from gpuboost.model.branches import LEAF, Branches, routes_of, routes_on
from gpuboost.ops import traverse as operations

from ..support import LAYOUTS, assert_same_bits, awkward_floats, fit, make_level_table, make_table
from ..targets import Target

N_ROWS = 3 * sweep.BLOCK_ROWS + 131


def random_routes(n_leaves, thresholds, *, levels=None, width=1, n_outputs=1, seed=0):
    """Ragged trees. Columns 0 and 1 split on `thresholds`; with `levels`, 2 and 3 split on sets."""
    random, trees = np.random.default_rng(seed), []
    for own in n_leaves:
        depths, splits = [0], []
        for node in range(2 * own - 1):
            is_last = node == len(depths) - 1
            if len(splits) < own - 1 and (is_last or random.random() < 0.7):
                splits.append(node)
                depths += [depths[node] + 1] * 2
        feature, left = np.full((2, len(depths)), LEAF, np.int32)
        feature[splits] = random.integers(2 if levels is None else 4, size=len(splits))
        left[splits] = 1 + 2 * np.arange(len(splits))
        threshold, sets = random.choice(thresholds, len(depths)).astype(np.float64), []
        for node in np.flatnonzero(feature >= 2):
            blocks = np.unique(random.choice(levels, 3) >> 5)
            threshold.view(np.int64)[node] = SET_BITS + len(sets)
            sets += [len(blocks), *(blocks << 32 | random.integers(2**32, size=len(blocks)))]
        by_node = feature, threshold, random.random(len(depths)) < 0.5, left
        trees.append(([len(depths)], [depths[-1]], *by_node, [len(sets)], np.array(sets, int)))
    packed = Branches(*map(np.concat, zip(*trees, strict=True))).packed()
    values, baseline = random.normal(size=sum(n_leaves) * width), random.normal(size=n_outputs)
    return routes_of(packed, values, baseline, width)


@pytest.fixture
def plans(monkeypatch):
    """Makes sweeping cost nothing, and lists the plans that the calls ran."""
    for name in ("TEST", "COLUMN", "THRESHOLD", "SET_LINE", "PLAN", "PLAN_SPLIT", "PLAN_SET_WORD"):
        monkeypatch.setattr(sweep_choice, name, -1e-9)
    ran = []
    monkeypatch.setattr(traverse, "sweep", lambda *job: ran.append(job[3]) or sweep.sweep(*job))
    return ran


def check(routes, X):
    with Target("kernels", True, 3).active() as target, target.backend() as backend:
        for operation in (operations.traverse, operations.find_leaves):
            assert_same_bits(operation(backend, X, routes), operation(HOST, X, routes))


def draw(values, dtype="float64"):
    return np.random.default_rng(1).choice(np.asarray(values, dtype), (N_ROWS, 4))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_that_sit_on_thresholds(plans, dtype, layout):
    thresholds = np.concat([awkward_floats("float32"), awkward_floats("float64")])
    routes = random_routes([1, 2, 7, 30, 1, 64], thresholds[~np.isnan(thresholds)])
    check(routes, LAYOUTS[layout](np, draw(awkward_floats(dtype), dtype)))
    assert len(plans) == 2


@pytest.mark.parametrize("n_thresholds", [15, 39, 40, 47, 48, 254, 255, 256, 511])
def test_any_number_of_thresholds(plans, n_thresholds):
    values = [*np.arange(-1, n_thresholds + 1, 0.5), np.nan]
    check(random_routes([256] * 50, np.arange(n_thresholds)), draw(values))
    assert plans[0].columns[:, 1].sum() == 2 * n_thresholds


@pytest.mark.parametrize("n_levels", [5, 32, 33, 3000])
def test_sets_with_unknown_and_missing_levels(plans, n_levels):
    routes = random_routes([2, 40, 1, 9, 2, 2], np.arange(5), levels=np.arange(n_levels))
    check(routes, draw([*range(n_levels + 70), *[np.nan, -1, 2.5, 1e12] * (1 + n_levels // 50)]))
    assert len(plans[0].set_columns) == 2


@pytest.mark.parametrize(("width", "n_outputs"), [(1, 3), (3, 3)])
def test_many_outputs_over_several_kernel_calls(plans, monkeypatch, width, n_outputs):
    monkeypatch.setattr(sweep, "TESTS_AT_ONCE", 1)
    check(random_routes([5] * 6, np.arange(5), width=width, n_outputs=n_outputs), draw(range(6)))
    assert len(plans) == 2


def test_trees_with_no_split(plans):
    check(random_routes([1, 1], [0.0]), draw([0, 1]))
    assert len(plans) == 2


@pytest.mark.parametrize(("n_leaves", "level"), [(257, 1), (9, 2**30)])
def test_what_bytes_cannot_hold_is_walked(plans, n_leaves, level):
    check(random_routes([3, n_leaves], np.arange(5), levels=[level]), draw([*range(6), level]))
    assert not plans


@pytest.mark.parametrize("n_rows", [1, 4, N_ROWS])
def test_every_backend_agrees_on_few_rows_and_on_a_batch(plans, backend, n_rows):
    routes = random_routes([2, 40, 1] * 12, np.arange(5), levels=np.arange(70), n_outputs=3)
    X = draw([*range(80), *[np.nan] * 8])[:n_rows]
    for operation in (operations.traverse, operations.find_leaves):
        found = operation(backend, backend.from_host(X), routes_on(backend, routes))
        assert_same_bits(backend.to_host(found), operation(HOST, X, routes))


def test_a_plan_is_made_once_it_pays_and_lives_as_long_as_its_trees():
    large, small = (random_routes([64] * 100, np.arange(200)) for _ in range(2))
    with Target("kernels", True, 2).active() as target, target.backend() as backend:
        assert sweep_choice.plan_if_quicker(backend, large, (20_000, 4))
        found = [sweep_choice.plan_if_quicker(backend, small, (300, 4)) for _ in range(30)]
        assert found[0] is None
        assert found[-1] is found[-2] is not None
        assert not sweep_choice.plan_if_quicker(backend, small, (8, 4))
    tests = weakref.ref(found[-1].tests)
    del small, found
    assert tests() is None


def test_a_refitted_model_is_not_swept_by_its_old_plan(plans):
    X, y = make_table(N_ROWS, 3)
    model = fit(X, y, warm_start=True)
    for n_estimators in (4, 6):
        model.set_params(n_estimators=n_estimators).fit(X, -y)
        with gb.config_context(kernels=False):
            expected = model.predict(X)
        with gb.config_context(kernels=True):
            assert_same_bits(model.predict(X), expected)
        assert len(plans[-1].first_leaves) == n_estimators


@pytest.mark.parametrize("make", [make_table, make_level_table])
def test_a_fitted_model_predicts_the_same(plans, make):
    X, y = make(N_ROWS, 3 if make is make_table else [4, 90], 3)
    marks = {} if make is make_table else {"categorical_features": [1, 2]}
    with gb.config_context(kernels=False):
        model = fit(X, y, max_depth=None, max_leaf_nodes=12, **marks)
        expected = model.predict_proba(X)
    with gb.config_context(kernels=True):
        assert_same_bits(model.predict_proba(X), expected)
    assert plans
