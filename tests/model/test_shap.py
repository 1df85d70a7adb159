"""The values are Shapley's, and every backend gives the same bits."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends.host import HOST
from gpuboost.backends.tours import MAX_POINTS
from gpuboost.model import shap
from gpuboost.model.shap import Game, expected_values
from gpuboost.model.tree_sum import NoTreeSumError
from gpuboost.ops import shap as shap_ops

from ..estimators.every import small
from ..shapley import brute_force, paths_of
from ..support import LAYOUTS, assert_same_bits, awkward_floats, make_level_table, make_table
from ..targets import NUMPY, against_numpy, on

MODELS = {
    "deep tree": ("DecisionTreeRegressor", 0, {"max_depth": None}),
    "stumps": ("AdaBoostClassifier", 3, {}),
    "forest": ("RandomForestClassifier", 3, {"max_depth": 6}),
    "turns": ("GradientBoostingClassifier", 3, {"subsample": 0.5}),
    "best first": ("GradientBoostingRegressor", 0, {"max_depth": None, "max_leaf_nodes": 11}),
}


@cache
def fitted(name):
    """Its trees, and rows with missing values and unknown levels."""
    kind, n_classes, parameters = MODELS[name]
    X, y = make_level_table(150, (5, 90), n_classes)
    X = np.column_stack([X, make_table(150, 2)[0], np.zeros(150)])[:, [0, 5, 1, 2, 3, 4]]
    weights = np.random.default_rng(0).lognormal(size=150)
    with NUMPY.active():
        model = small(kind, categorical_features=[2, 3], **parameters).fit(X, y, weights)
    X[1], X[2, 3] = np.nan, 500
    return model._tree_sum(), model._check_for_prediction(X)


@cache
def chain(depth):
    """A tree with one path, on which each column has one split."""
    X, y = np.eye(depth + 1)[:, :depth], 1.1 ** -np.arange(depth + 1) * (-1) ** np.arange(depth + 1)
    with NUMPY.active():
        tree = gb.DecisionTreeRegressor(device="cpu").fit(X, y, 1.0 + np.arange(depth + 1) % 7)
    assert tree.get_depth() == depth
    return tree._tree_sum(), np.vstack([X[[depth, depth // 2]], np.arange(depth) % 3 == 1])


def explain(backend, trees, X, pairs=False, sources=None):
    sources = sources or [(at,) for at in range(X.shape[1])]
    with HOST:
        game = Game(HOST, trees, max(map(max, sources)) + 1, sources)
        return backend.to_host(game.shapley_values(backend, backend.from_host(X), pairs))


def assert_is_brute_force(trees, X, players):
    sources = [(player,) for player in players]
    values, pairs = (explain(HOST, trees, X, flag, sources) for flag in (False, True))
    for at, row in enumerate(X):
        found = expected_values(trees), values[at], pairs[at]
        for actual, expected in zip(found, brute_force(trees, row, players), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("players", [range(6), [2, 1, 0, 2, 3, 0], [0] * 6], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_values_and_interactions_are_those_of_the_definition(name, players):
    trees, X = fitted(name)
    assert_is_brute_force(trees, X[:4], players)


def test_the_sources_of_a_column_share_its_credit_equally(backend):
    trees, X = fitted("forest")
    sources, players = [(0,), (3,), (1,), (1, 0), (0, 1), (0, 1, 3)], [0, 1, 2, 3, 3, 4]
    parts = np.array([[1, 0, 0, 0], [0, 0, 0, 1], [0, 1, 0, 0], [1, 1, 0, 0], [1, 1, 0, 1]])
    parts = parts / parts.sum(axis=1, keepdims=True)
    _, values, pairs = brute_force(trees, X[0], players)
    assert values[3:].all()
    found = [explain(backend, trees, X[:1], flag, sources)[0] for flag in (False, True)]
    np.testing.assert_allclose(found[0], parts.T @ values, rtol=0, atol=1e-15)
    expected = np.einsum("ijk,ia,jb->abk", pairs, parts, parts)
    np.testing.assert_allclose(found[1], expected, rtol=0, atol=1e-15)
    assert_same_bits(found[1], found[1].swapaxes(0, 1))


def test_leaves_and_whole_branches_that_no_row_reached():
    trees, X = fitted("deep tree")
    covers = trees.covers * (np.random.default_rng(0).random(len(trees.covers)) < 0.3)
    assert_is_brute_force(replace(trees, covers=covers), X[:6], range(6))
    with pytest.raises(NoTreeSumError, match="training weight of each leaf"):
        expected_values(replace(trees, covers=0 * covers))


def exact_values(trees, row):
    """In rational numbers, for paths on which no column repeats."""
    values = [Fraction(0)] * len(row)
    for (value,), steps in paths_of(trees, row):
        # Entry k sums the chance of the leaf over the subsets of k columns.
        sums, n = [Fraction(1)], len(steps)
        steps = [(column, Fraction(share), int(met)) for column, share, met in steps]
        for _, share, met in steps:
            sums = [a * share + b * met for a, b in zip([*sums, 0], [0, *sums], strict=True)]
        for column, share, met in steps:
            without, total = 0, 0
            for size in range(n):
                without = (sums[size] - met * without) / share
                total += without / (n * math.comb(n - 1, size))
            values[column] += total * (met - share) * Fraction(value)
    return np.array(values, float)


def test_depth_costs_no_precision():
    trees, X = chain(45)
    values = explain(HOST, trees, X[:1])[0, :, 0]
    np.testing.assert_allclose(values, exact_values(trees, X[0]), rtol=0, atol=2e-15)


def test_a_path_of_hundreds_of_columns_still_adds_up():
    trees, X = chain(200)
    totals = explain(HOST, trees, X).sum(axis=1) + expected_values(trees)
    np.testing.assert_allclose(totals, trees.raw_scores(HOST, X).T, rtol=0, atol=1e-13)


@pytest.mark.parametrize("n_points", [1, 2, 3, 8, MAX_POINTS + 1, 500])
def test_the_rule_integrates_every_power_that_a_path_needs(n_points):
    (points, weights), powers = np.hstack(shap._rules(n_points)), np.arange(2 * n_points)
    np.testing.assert_allclose(points ** powers[:, None] @ weights, 1 / (powers + 1), rtol=1e-12)


@pytest.mark.parametrize("exponent", [-900, 900])
def test_the_units_of_values_and_covers_do_not_matter(exponent):
    trees, X = fitted("turns")
    scaled = {name: np.ldexp(getattr(trees, name), exponent) for name in ("terms", "covers")}
    values = explain(HOST, replace(trees, **scaled), X)
    assert_same_bits(values, np.ldexp(explain(HOST, trees, X), exponent))


def test_ranges_and_covers_whose_sums_would_overflow():
    trees, X = fitted("best first")
    up = {name: 1024 - np.frexp(abs(getattr(trees, name)).max())[1] for name in ("terms", "covers")}
    huge = replace(trees, **{name: np.ldexp(getattr(trees, name), by) for name, by in up.items()})
    with np.errstate(over="ignore"):
        expected = np.ldexp(explain(HOST, trees, X), up["terms"])
    assert np.isfinite(expected).mean() > 0.9
    assert_same_bits(explain(HOST, huge, X), expected)


@on("numpy", "strict", "cpu-2", "emulated-kernels", "emulated-arrays", "gpu-kernels", "gpu-arrays")
def test_the_sizes_of_blocks_and_trees_with_no_split_do_not_matter(backend, monkeypatch):
    X = np.column_stack([np.arange(33) % 2 * (np.arange(33) < 3), np.arange(33) == 7]) * 1.0
    forest = gb.RandomForestRegressor(7, random_state=1, device="cpu")
    with NUMPY.active():
        trees = forest.fit(X, X @ [1.0, 3.0])._tree_sum()
    assert set(trees.branches.sizes) == {1, 3, 5}
    assert_is_brute_force(trees, X[[0, 1, 7]], range(2))
    expected = explain(HOST, trees, X, True)
    monkeypatch.setattr(shap, "CELLS_AT_ONCE", 1)
    monkeypatch.setattr(shap_ops, "TERMS_AT_ONCE", 20)
    assert_same_bits(explain(backend, trees, X, True), expected)


@against_numpy
@pytest.mark.parametrize("pairs", [False, True], ids=["values", "pairs"])
@pytest.mark.parametrize("name", MODELS)
def test_parity(backend, name, pairs):
    trees, X = fitted(name)
    for n_rows in (1, 11, 33):
        expected = explain(HOST, trees, X[:n_rows], pairs)
        assert_same_bits(explain(backend, trees, X[:n_rows], pairs), expected)


@against_numpy
@pytest.mark.parametrize("pairs", [False, True], ids=["values", "pairs"])
@pytest.mark.parametrize("n_points", [7, MAX_POINTS, MAX_POINTS + 2])
def test_parity_on_long_paths(backend, n_points, pairs):
    trees, X = chain(2 * n_points)
    assert_same_bits(explain(backend, trees, X, pairs), explain(HOST, trees, X, pairs))


@on("cpu-2", "emulated-kernels", "gpu-kernels")
def test_parity_where_a_thread_takes_many_rows(backend):
    trees, X = fitted("turns")
    X, backend.batch_bytes = np.tile(X, (3, 1)), 2**14
    assert_same_bits(explain(backend, trees, X), explain(HOST, trees, X))


@against_numpy
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_awkward_values_in_any_layout(backend, dtype):
    values = awkward_floats(dtype)
    X = np.column_stack([values, np.roll(values, 5)])
    with NUMPY.active():
        trees = gb.ExtraTreeRegressor(random_state=0).fit(X, np.arange(len(X)) % 5)._tree_sum()
    game, expected = Game(HOST, trees, 2, [(0,), (1,)]), explain(HOST, trees, X)
    totals = expected.sum(axis=1) + expected_values(trees)
    np.testing.assert_allclose(totals, trees.raw_scores(HOST, X).T, rtol=0, atol=1e-14)
    for arrange in LAYOUTS.values():
        found = game.shapley_values(backend, arrange(backend.xp, backend.from_host(X)), False)
        assert_same_bits(backend.to_host(found), expected)
