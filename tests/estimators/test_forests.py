"""Random forests and extra trees, against their own members and against scikit-learn."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.base import clone, is_classifier
from sklearn.inspection import partial_dependence
from sklearn.metrics import mean_absolute_error, r2_score

import gpuboost as gb

from ..support import assert_same_bits, make_table, predictions

FORESTS = [
    gb.RandomForestClassifier,
    gb.RandomForestRegressor,
    gb.ExtraTreesClassifier,
    gb.ExtraTreesRegressor,
]
each_forest = pytest.mark.parametrize("kind", FORESTS)


def table_for(kind, n_rows=100, **options):
    return make_table(n_rows, 5, 3 if is_classifier(kind()) else 0, **options)


def grow(kind, X, y, weights=None, **parameters):
    return kind(**{"n_estimators": 8, "random_state": 0} | parameters).fit(X, y, weights)


def values(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def groves(forest):
    return [tree.grove_ for tree in forest.estimators_]


@each_forest
def test_a_forest_is_the_mean_of_its_trees(kind):
    X, y = table_for(kind)
    forest = grow(kind, X[:70], y[:70], max_depth=4)
    assert_allclose(values(forest, X), np.mean([values(tree, X) for tree in forest], axis=0))
    importances = np.mean([tree.feature_importances_ for tree in forest], axis=0)
    assert_allclose(forest.feature_importances_, importances)
    assert_array_equal(forest.apply(X).T, [tree.apply(X) for tree in forest])
    paths, starts = forest.decision_path(X)
    assert (paths[:, starts[2] : starts[3]] != forest[2].decision_path(X)).nnz == 0


@each_forest
@pytest.mark.parametrize("limits", [{}, {"max_leaf_nodes": 6}, {"ccp_alpha": 0.02}])
def test_each_tree_is_a_fit_to_its_own_draw(kind, limits):
    X, y = table_for(kind)
    forest = grow(kind, X, y, bootstrap=True, n_estimators=3, max_features=2, **limits)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        alone = clone(tree).fit(X, y, np.bincount(rows, minlength=len(y)))
        assert_same_bits(values(alone, X), values(tree, X))
        assert_same_bits(alone.tree_.impurity, tree.tree_.impurity)


@each_forest
@pytest.mark.parametrize("max_bins", [None, 255])
def test_as_accurate_as_sklearn(kind, max_bins):
    load = datasets.load_digits if is_classifier(kind()) else datasets.load_diabetes
    X, y = load(return_X_y=True)
    X, y = (each[np.random.default_rng(0).permutation(len(y))] for each in (X, y))
    ours = grow(kind, X[:250], y[:250], n_estimators=60, max_bins=max_bins)
    theirs = grow(getattr(sklearn.ensemble, kind.__name__), X[:250], y[:250], n_estimators=60)
    assert ours.score(X[250:], y[250:]) > theirs.score(X[250:], y[250:]) - 0.03
    sizes = [np.mean([tree.get_n_leaves() for tree in each]) for each in (ours, theirs)]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.05)


def test_no_noise_column_is_favoured():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 6)), random.integers(2, size=200)
    forward, backward = (
        grow(gb.RandomForestClassifier, table, y, n_estimators=40, max_features=None)
        for table in (X, X[:, ::-1])
    )
    assert_allclose(forward.feature_importances_, backward.feature_importances_[::-1], atol=0.02)


@each_forest
def test_out_of_bag_rows_are_scored_by_the_trees_that_left_them_out(kind):
    X, y = table_for(kind)
    forest = grow(kind, X, y, n_estimators=25, bootstrap=True, oob_score=True)
    is_out = np.array([~np.isin(range(len(y)), rows) for rows in forest.estimators_samples_])
    by_tree = np.array([values(tree, X) for tree in forest])
    expected = (np.einsum("tn,tn...->...n", is_out, by_tree) / is_out.sum(axis=0)).T
    if is_classifier(forest):
        assert_allclose(forest.oob_decision_function_, expected)
        assert forest.oob_score_ == np.mean(expected.argmax(axis=1) == y)
    else:
        assert_allclose(forest.oob_prediction_, expected)
        assert forest.oob_score_ == pytest.approx(r2_score(y, expected))
    assert not hasattr(forest.set_params(oob_score=False).fit(X, y), "oob_score_")


def test_rows_that_every_tree_drew_do_not_spoil_the_score():
    X, y = table_for(gb.RandomForestRegressor)
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        forest = grow(
            gb.RandomForestRegressor, X, y + 100, n_estimators=2, oob_score=mean_absolute_error
        )
    assert 0.5 < forest.oob_score_ < 3


@pytest.mark.parametrize(
    ("max_samples", "weight", "n_draws"), [(None, 3, 100), (30, 3, 30), (0.5, 1, 50), (0.5, 3, 150)]
)
def test_max_samples_sets_the_draws(max_samples, weight, n_draws):
    X, y = table_for(gb.RandomForestRegressor)
    forest = grow(gb.RandomForestRegressor, X, y, weight, max_samples=max_samples, max_depth=1)
    assert {len(rows) for rows in forest.estimators_samples_} == {n_draws}
    assert {tree.tree_.weighted_n_node_samples[0] for tree in forest} == {n_draws}


def test_rows_are_drawn_in_proportion_to_their_weights():
    X, y = table_for(gb.RandomForestRegressor, 4)
    forest = grow(gb.RandomForestRegressor, X, y, [0, 1, 2, 5], max_samples=5000)
    shares = np.bincount(np.concatenate(forest.estimators_samples_)) / 40_000
    assert shares[0] == 0
    assert_allclose(shares, np.array([0, 1, 2, 5]) / 8, atol=0.01)


@pytest.mark.parametrize(
    ("class_weight", "bootstrap", "tolerance"),
    [("balanced", True, 0.1), ("balanced", False, 1e-9), ("balanced_subsample", True, 1e-9)],
)
def test_balanced_classes_weigh_the_same_in_each_tree(class_weight, bootstrap, tolerance):
    X, y = make_table(400, 3, 10)
    options = {"class_weight": class_weight, "bootstrap": bootstrap, "max_depth": 1}
    forest = grow(gb.RandomForestClassifier, X, y == 0, **options)
    assert_allclose([tree.tree_.value[0, 0] for tree in forest], 0.5, atol=tolerance)


@each_forest
def test_units_do_not_matter(kind):
    X, y = table_for(kind)
    weights, unit = np.arange(100) % 4, 1 if is_classifier(kind()) else 2.0**600
    plain = grow(kind, X, y, weights)
    scaled = grow(kind, X * 2.0**-700, y * unit, weights * 2.0**-800)
    assert_same_bits(values(scaled, X * 2.0**-700), values(plain, X) * unit)
    assert_allclose(scaled.feature_importances_, plain.feature_importances_)


@pytest.mark.parametrize("kind", [gb.RandomForestRegressor, gb.ExtraTreesRegressor])
def test_one_huge_target_stays_with_its_neighbours(kind):
    X, y = table_for(kind, 300, missing=0)
    errors = np.abs(grow(kind, X, np.r_[1e300, y[1:]]).predict(X) - y)
    assert np.median(errors) < 0.5
    assert np.mean(errors > 10) < 0.03


@each_forest
def test_a_warm_start_gives_the_same_bits_as_one_fit(kind):
    X, y = table_for(kind)
    options = {"min_samples_leaf": 3, "bootstrap": True}
    whole = grow(kind, X, y, n_estimators=25, oob_score=True, **options)
    staged = pickle.loads(pickle.dumps(grow(kind, X, y, warm_start=True, **options)))
    staged.set_params(n_estimators=25, oob_score=True).fit(X, y)
    assert groves(staged) == groves(whole)
    assert staged.oob_score_ == whole.oob_score_
    for actual, expected in zip(predictions(staged, X), predictions(whole, X), strict=True):
        assert_same_bits(actual, expected)


def test_a_warm_start_may_change_the_criterion():
    X, y = table_for(gb.RandomForestRegressor)
    criteria = "squared_error", "absolute_error"
    first, second = (grow(gb.RandomForestRegressor, X, y, criterion=each) for each in criteria)
    mixed = grow(gb.RandomForestRegressor, X, y, n_estimators=4, warm_start=True)
    mixed.set_params(n_estimators=8, criterion="absolute_error").fit(X, y)
    for tree, expected in zip(mixed, first[:4] + second[4:], strict=True):
        assert_same_bits(tree.tree_.value, expected.tree_.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X[:, 1:], y), "4 features"),
        (lambda X, y: (X, y + 1), "needs the classes"),
        (lambda X, y: (X, np.c_[y, y]), "needs 1 outputs"),
    ],
)
def test_a_warm_start_refuses_another_kind_of_table(change, message):
    X, y = table_for(gb.RandomForestClassifier)
    forest = grow(gb.RandomForestClassifier, X, y, warm_start=True)
    before = forest.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        forest.set_params(n_estimators=9).fit(*change(X, y))
    assert_same_bits(forest.predict_proba(X), before)


@pytest.mark.parametrize("kind", FORESTS[:2])
def test_predictions_follow_edits_to_the_list_of_trees(kind):
    X, y = table_for(kind)
    forest, other = grow(kind, X, y), grow(kind, X[:50], y[:50], random_state=1, max_depth=2)
    unchanged = values(other, X)

    def check():
        assert_allclose(values(forest, X), np.mean([values(tree, X) for tree in forest], axis=0))

    del forest.estimators_[1:4]
    check()
    forest.estimators_ += other.estimators_[:2] * 2
    check()
    forest.estimators_[0] = forest[0].prune(X[:20], y[:20])
    check()
    forest[1].fit(X[50:], y[50:])
    check()
    assert_same_bits(values(other, X), unchanged)


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (lambda X, y: [], "is empty"),
        (lambda X, y: [gb.DecisionTreeClassifier()], "not a fitted gpuboost tree"),
        (lambda X, y: [sklearn.tree.DecisionTreeClassifier().fit(X, y)], "not a fitted gpuboost"),
        (lambda X, y: [gb.DecisionTreeClassifier().fit(np.c_[X, X], y)], "other columns"),
        (lambda X, y: [gb.DecisionTreeClassifier().fit(X, y + 1)], "or classes"),
        (lambda X, y: [gb.DecisionTreeRegressor().fit(X, y)], "or classes"),
    ],
)
def test_trees_that_do_not_belong_are_refused(replace, message):
    X, y = table_for(gb.RandomForestClassifier)
    forest = grow(gb.RandomForestClassifier, X, y)
    forest.estimators_ = replace(X, y)
    with pytest.raises(ValueError, match=message):
        forest.predict(X)


def test_hard_voting_counts_the_trees_labels():
    X, y = table_for(gb.RandomForestClassifier)
    forest = grow(gb.RandomForestClassifier, X, y, max_depth=2, voting="hard")
    votes = np.mean([np.eye(3)[tree.predict(X)] for tree in forest], axis=0)
    assert_array_equal(forest.predict_proba(X), votes)
    assert_array_equal(forest.predict(X), votes.argmax(axis=1))
    assert (forest.set_params(voting="soft").predict(X) != votes.argmax(axis=1)).any()
    with pytest.raises(ValueError, match="voting must be"):
        forest.set_params(voting="majority").predict(X)


def test_several_outputs_keep_their_own_labels():
    X, y = table_for(gb.ExtraTreesClassifier)
    labels = np.c_[np.array(["a", "b", "c"])[y], np.where(y == 1, "yes", "no")]
    for voting in ("soft", "hard"):
        forest = grow(gb.ExtraTreesClassifier, X, labels, voting=voting)
        assert_array_equal(forest.predict(X), labels)
        assert [shares.shape for shares in forest.predict_proba(X)] == [(100, 3), (100, 2)]


@pytest.mark.parametrize("kind", [gb.RandomForestRegressor, gb.ExtraTreesRegressor])
@pytest.mark.parametrize(("min_samples_leaf", "coverage"), [(1, 0.83), (20, 0.9)])
def test_intervals_cover_fresh_rows(kind, min_samples_leaf, coverage):
    random = np.random.default_rng(0)
    X = random.random((4600, 4))
    y = 2 * X[:, 0] + (0.3 + X[:, 1]) * random.normal(size=len(X))
    forest = grow(kind, X[:600], y[:600], n_estimators=100, min_samples_leaf=min_samples_leaf)
    X, y = X[600:], y[600:]
    low, middle, high = forest.predict_quantiles(X).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(coverage, abs=0.02)
    assert np.mean(y <= middle) == pytest.approx(0.5, abs=0.04)
    assert np.mean((high - low)[X[:, 1] > 0.75]) > 1.2 * np.mean((high - low)[X[:, 1] < 0.25])


def test_quantiles_have_an_axis_for_outputs_and_one_for_levels():
    X, y = table_for(gb.RandomForestRegressor)
    forest = grow(gb.RandomForestRegressor, X, np.c_[y, y + 100], min_samples_leaf=5)
    quantiles = forest.predict_quantiles(X, [0, 0.3, 1])
    assert_allclose(quantiles[:, 1, :], quantiles[:, 0, :] + 100)
    assert (np.diff(quantiles) >= 0).all()
    assert_same_bits(forest.predict_quantiles(X, 0.3), quantiles[..., 1])
    for bad in (95, [], [[0.5]], np.nan, "median"):
        with pytest.raises(ValueError, match="quantiles must be"):
            forest.predict_quantiles(X, bad)


def test_partial_dependence_is_the_mean_prediction():
    X, y = table_for(gb.RandomForestRegressor, missing=0)
    forest = grow(gb.RandomForestRegressor, X, y)
    found = partial_dependence(forest, X, [4], grid_resolution=3)
    expected = [forest.predict(np.c_[X[:, :4], [at] * 100]).mean() for at in found.grid_values[0]]
    assert_allclose(found.average[0], expected)


@each_forest
def test_at_most_half_of_sklearns_bytes(kind):
    X, y = table_for(kind, 1000)
    theirs = grow(getattr(sklearn.ensemble, kind.__name__), X, y)
    arrays = [tree.tree_.__getstate__()[name] for tree in theirs for name in ("nodes", "values")]
    half = sum(array.nbytes for array in arrays) / 2
    tracemalloc.start()
    try:
        ours = grow(kind, X, y)
        ours.predict(X), ours.apply(X), ours.feature_importances_
        pickled = len(pickle.dumps(ours))
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        del ours
        gc.collect()
        held -= tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert half / 4 < held <= half
    assert pickled <= half


def test_the_number_of_trees_may_be_a_narrow_integer():
    X, y = table_for(gb.RandomForestRegressor, 300)
    assert len(gb.RandomForestRegressor(np.uint8(3)).fit(X, y)) == 3
