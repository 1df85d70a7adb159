"""What splits on levels find, and where they send levels that they never saw."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import xlogy

import gpuboost as gb

from ..support import make_level_table
from ..targets import on

ONE_TREE = {"n_estimators": 1, "learning_rate": 1.0}
STEEP = {"n_estimators": 25, "learning_rate": 0.6}
REGRESSORS = {
    "tree": lambda: gb.DecisionTreeRegressor(),
    "extra trees": lambda: gb.ExtraTreesRegressor(3),
    "forest": lambda: gb.RandomForestRegressor(9),
    "binned forest": lambda: gb.RandomForestRegressor(9, max_bins=4),
    "bagging": lambda: gb.BaggingRegressor(),
    "adaboost": lambda: gb.AdaBoostRegressor(n_estimators=3),
    "boosting": lambda: gb.GradientBoostingRegressor(**STEEP),
    "boosting with two bins": lambda: gb.GradientBoostingRegressor(**STEEP, max_bins=2),
    "exact boosting": lambda: gb.GradientBoostingRegressor(**STEEP, max_bins=None),
}


@pytest.fixture(params=REGRESSORS)
def regressor(request):
    return REGRESSORS[request.param]().set_params(random_state=0)


def shops(numbers):
    return pd.DataFrame({"shop": [None if own < 0 else f"shop {own}" for own in numbers]})


def impurity(y, weights, sides, criterion):
    total = 0.0
    for side in (sides, ~sides):
        own, weight = y[side], weights[side]
        if criterion == "squared_error":
            total += weight @ (own - np.average(own, weights=weight)) ** 2
        else:
            shares = np.bincount(own, weight) / weight.sum()
            terms = shares * (1 - shares) if criterion == "gini" else -xlogy(shares, shares)
            total += weight.sum() * terms.sum()
    return total


def every_subset(numbers):
    """Missing values count as one more level."""
    first, *others = np.unique(numbers)
    for size in range(len(others)):
        for chosen in itertools.combinations(others, size):
            yield np.isin(numbers, [first, *chosen])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("model", "criterion"),
    [
        (gb.DecisionTreeRegressor(), "squared_error"),
        (gb.DecisionTreeClassifier(), "gini"),
        (gb.DecisionTreeClassifier(criterion="entropy"), "entropy"),
        (gb.GradientBoostingRegressor(**ONE_TREE), "squared_error"),
        (gb.GradientBoostingRegressor(**ONE_TREE, max_bins=None), "squared_error"),
        (gb.GradientBoostingClassifier(**ONE_TREE), "gini"),
    ],
    ids=repr,
)
def test_a_stump_finds_the_best_of_all_subsets(model, criterion, seed):
    random = np.random.default_rng(seed)
    numbers, weights = random.integers(-(seed % 2), 9, 150), random.uniform(0.1, 3, 150)
    y = random.normal(size=10)[numbers] + random.normal(size=150)
    y = y if criterion == "squared_error" else (y > 0).astype(int)
    leaves = model.set_params(max_depth=1).fit(shops(numbers), y, weights).apply(shops(numbers))
    found = impurity(y, weights, leaves.ravel() == leaves.min(), criterion)
    best = min(impurity(y, weights, sides, criterion) for sides in every_subset(numbers))
    assert found == pytest.approx(best, rel=1e-12)


@pytest.mark.parametrize("n_levels", [17, 100, 255])
def test_boosting_cuts_up_to_255_well_filled_levels_where_cart_does(n_levels):
    random = np.random.default_rng(n_levels)
    numbers = np.arange(12 * n_levels) % n_levels
    X, y = shops(numbers), random.normal(size=n_levels)[numbers] + random.normal(size=len(numbers))
    boosted = gb.GradientBoostingRegressor(**ONE_TREE, max_depth=1).fit(X, y)
    tree = gb.DecisionTreeRegressor(max_depth=1).fit(X, y)
    np.testing.assert_allclose(boosted.predict(X), tree.predict(X), atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_many_classes_get_the_best_run_in_the_order_of_any_class(seed):
    random = np.random.default_rng(seed)
    numbers, ones = random.integers(12, size=400), np.ones(400)
    y = (random.normal(size=(12, 4))[numbers] + random.gumbel(size=(400, 4))).argmax(axis=1)
    leaves = gb.DecisionTreeClassifier(max_depth=1).fit(shops(numbers), y).apply(shops(numbers))
    shares = pd.crosstab(numbers, y, normalize="index").to_numpy()[numbers]
    runs = (own <= cut for own in shares.T for cut in np.unique(own)[:-1])
    best = min(impurity(y, ones, sides, "gini") for sides in runs)
    assert impurity(y, ones, leaves == 1, "gini") <= best + 1e-9


def test_a_tree_learns_the_parity_of_two_columns_though_neither_gains():
    X = pd.DataFrame(itertools.product("abcd", "wxyz"), columns=["door", "key"])
    y = X["door"].isin(["a", "c"]) ^ X["key"].isin(["x", "y"])
    assert gb.DecisionTreeClassifier().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("n_levels", [256, 700])
def test_more_levels_than_a_byte_holds_stay_apart(regressor, n_levels):
    numbers = np.arange(16 * n_levels) % n_levels
    y = np.random.default_rng(1).choice([-1.0, 1.0], n_levels)[numbers]
    np.testing.assert_allclose(
        regressor.fit(shops(numbers), y).predict(shops(numbers)), y, atol=0.3
    )


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("busy", "quiet"), [(1, 8), (8, 1)])
def test_with_no_missing_rows_a_new_level_follows_the_heavier_child(regressor, busy, quiet, sign):
    X, y = shops([busy] * 170 + [quiet] * 40), sign * np.repeat([3.0, 11.0], [170, 40])
    predicted = regressor.fit(X, y).predict(shops([0, 4, 9, -1, quiet]))
    np.testing.assert_allclose(predicted, sign * np.array([3, 3, 3, 3, 11]), atol=0.01)


def test_heavier_means_by_weight():
    X, y, weights = shops([1, 1, 1, 2]), [0.0, 0.0, 0.0, 6.0], [1, 1, 1, 9]
    for model in (gb.DecisionTreeRegressor(), gb.GradientBoostingRegressor(**ONE_TREE)):
        assert model.fit(X, y, weights).predict(shops([5])) == pytest.approx(6)


def test_a_new_level_follows_the_missing_rows_however_few(regressor):
    X, y = shops([1] * 150 + [2] * 90 + [-1] * 30), np.repeat([0.0, 5.0, 2.0], [150, 90, 30])
    np.testing.assert_allclose(regressor.fit(X, y).predict(shops([7, -1, 1])), [2, 2, 0], atol=0.01)


@pytest.mark.parametrize("name", ["tree", "extra trees", "boosting", "exact boosting"])
def test_a_level_of_no_weight_is_as_if_it_were_new(name):
    X, y = make_level_table(400, (12,))
    weights, parameters = 1.0 * (X[:, 1] != 3), {"categorical_features": [1], "max_depth": 3}
    with_it, without = (REGRESSORS[name]().set_params(random_state=0, **parameters) for _ in "ab")
    with_it.fit(X, y, weights), without.fit(X[weights > 0], y[weights > 0])
    np.testing.assert_allclose(with_it.predict(X), without.predict(X), atol=1e-9)


@pytest.mark.parametrize("times", [5, 100])
@pytest.mark.parametrize("levels", ["abcdez", range(6)])
def test_what_a_row_of_no_weight_holds_changes_nothing(regressor, levels, times):
    X, y = [[level] for level in levels[1:5]] * times, [0, 1, 2, 3] * times + [9]
    regressor.set_params(categorical_features=[0], unknown_categories="error")
    found = []
    for level in (levels[0], levels[1], levels[5]):
        found.append(regressor.fit([*X, [level]], y, [1] * len(X) + [0]).predict(X))
        assert regressor.categories_[0].tolist() == list(levels[1:5])
    np.testing.assert_array_equal(found[1:], found[:-1])
    with pytest.raises(ValueError, match="fit never saw"):
        regressor.predict([[levels[5]]])


@pytest.mark.parametrize("level", ["p", 7])
def test_a_column_may_have_levels_only_in_rows_of_no_weight(regressor, level, tmp_path):
    X = [[None, 0], [None, 1]] * 20 + [[level, 1]]
    regressor.set_params(categorical_features=[0]).fit(X, [0, 4] * 20 + [9], [1] * 40 + [0])
    regressor.save(tmp_path / "model")
    np.testing.assert_allclose(gb.load(tmp_path / "model").predict(X[-3:]), [0, 4, 4], atol=1e-6)


@pytest.mark.parametrize("max_bins", [255, None])
def test_rows_go_the_same_way_in_training_and_in_prediction(max_bins):
    X, y = make_level_table(1500, (900, 30))
    seen = []
    model = gb.GradientBoostingRegressor(
        n_estimators=4, subsample=0.6, max_bins=max_bins, categorical_features=[1, 2]
    )
    model.fit(X, y, monitor=lambda _, __, state: seen.append(state["raw_predictions"][:, 0]))
    np.testing.assert_array_equal(seen, list(model.staged_predict(X)))
    np.testing.assert_array_equal(seen[-1], model.predict(X))


@pytest.mark.parametrize("rows_per_level", [1, 4, 40])
def test_boosting_is_not_misled_by_a_column_of_meaningless_ids(rows_per_level):
    random = np.random.default_rng(rows_per_level)
    X = np.column_stack([random.normal(size=8000), random.permutation(8000) // rows_per_level])
    y = np.sin(2 * X[:, 0]) + random.normal(size=8000)

    def error(columns, marked):
        model = gb.GradientBoostingRegressor(n_estimators=40, categorical_features=marked)
        predicted = model.fit(X[:4000, :columns], y[:4000]).predict(X[4000:, :columns])
        return np.mean((predicted - y[4000:]) ** 2)

    assert error(2, [1]) < 1.03 * error(1, None)


@pytest.mark.parametrize("n_common", [15, 300])
@pytest.mark.parametrize("n_rare_rows", [2, 4])
def test_boosting_learns_rare_levels_whose_effect_is_striking(target, n_common, n_rare_rows):
    numbers = np.append(np.arange(3000) % n_common, [998, 999] * n_rare_rows)
    y = (
        np.random.default_rng(0).normal(size=len(numbers))
        + 90 * (numbers == 998)
        - 90 * (numbers == 999)
    )
    model = gb.GradientBoostingRegressor(n_estimators=6, learning_rate=0.6, device=target.device)
    np.testing.assert_allclose(
        model.fit(shops(numbers), y).predict(shops([998, 999])), [90, -90], rtol=0.1
    )


@on("cpu-2")
@pytest.mark.parametrize(
    "model",
    [
        gb.ExtraTreeRegressor(),
        gb.RandomForestRegressor(1),
        gb.GradientBoostingRegressor(max_depth=9),
    ],
    ids=repr,
)
def test_unique_ids_take_memory_in_proportion_to_the_rows(target, model):
    """A bit for every level at every node would take 400 MB."""
    n_rows = 60_000
    X, y = np.arange(n_rows, dtype=float)[:, None], np.random.default_rng(0).normal(size=n_rows)
    model.set_params(categorical_features=[0], random_state=0).fit(X[:999], y[:999])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500 * n_rows
    assert len(pickle.dumps(model)) < 400 * n_rows


def test_the_view_of_a_tree_lists_the_levels_that_leave_the_missing_side():
    X, y = shops([0, 1, 2, 3, 3]), [9.0, 0.0, 9.0, 0.0, 0.0]
    model = gb.DecisionTreeRegressor().fit(X, y)
    view = model.tree_
    assert np.isnan(view.threshold[0])
    assert model.categories_[0][view.levels_apart(0)].tolist() == ["shop 0", "shop 2"]
    assert (view.missing_go_to_left[0], view.value[1].item()) == (1, 0)
    assert view.levels_apart(1).size == 0
    assert [view.partial_dependence([level], [0]) for level in range(4)] == y[:4]


def test_pruning_keeps_only_the_sets_that_are_left():
    X, y = make_level_table(900, (60, 7))
    parameters = {"categorical_features": [1, 2], "random_state": 0}
    whole = gb.DecisionTreeRegressor(**parameters).fit(X[:600], y[:600])
    pruned = whole.prune(X[600:], y[600:])
    again = gb.DecisionTreeRegressor(**parameters, ccp_alpha=pruned.ccp_alpha).fit(X[:600], y[:600])
    assert pruned.grove_ == again.grove_
    assert 0 < len(pruned.grove_.sets) < len(whole.grove_.sets)
    counts = np.bincount(pruned.apply(X[:600]))
    assert counts[counts > 0].tolist() == pruned.tree_.n_node_samples[counts.nonzero()].tolist()


@pytest.mark.parametrize("kind", [gb.RandomForestRegressor, gb.BaggingRegressor])
def test_members_and_out_of_bag_predictions_use_their_own_sets(kind):
    X, y = make_level_table(200, (40, 5))
    model = kind(n_estimators=20, oob_score=True, categorical_features=[1, 2], random_state=0)
    answers = np.array([tree.predict(X) for tree in model.fit(X, y)])
    is_out = np.array([~np.isin(range(200), rows) for rows in model.estimators_samples_])
    np.testing.assert_allclose(model.predict(X), answers.mean(axis=0))
    np.testing.assert_allclose(model.oob_prediction_, np.average(answers, 0, is_out))
