"""Single CART trees: the textbook's numbers, scikit-learn's trees, and awkward tables."""

import pickle

import numpy as np
import pytest
import sklearn.tree
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.inspection import partial_dependence

import gpuboost as gb

from ..support import column, make_table
from ..targets import on

# Li Hang's table 5.1. The columns are age, job, house and credit.
LOAN_X = np.array(
    [
        list(map(int, digits))
        for digits in ("111112222233333", "221122212222112", "222122211111222", "322333221112213")
    ]
).T
LOAN_Y = np.array(list(map(int, "001100011111110")))
JOB, HOUSE = 1, 2

CLASS_CRITERIA = "gini", "entropy", "gain_ratio", "error"
VALUE_CRITERIA = "squared_error", "poisson", "absolute_error"
NODE_ARRAYS = "feature", "threshold", "value", "impurity", "weighted_n_node_samples"


def tree_for(criterion, library=gb, **parameters):
    kind = "Regressor" if criterion in VALUE_CRITERIA else "Classifier"
    return getattr(library, f"DecisionTree{kind}")(
        criterion=criterion, random_state=0, **parameters
    )


def table_for(criterion, n_rows=120):
    X, y = make_table(n_rows, 4, 0 if criterion in VALUE_CRITERIA else 3)
    return X, np.abs(y)


def real_table(criterion, *, missing=False, outputs=False):
    """X holds only what float32 can, since scikit-learn rounds to that. The weights break ties."""
    random = np.random.default_rng(0)
    X, y = datasets.load_diabetes(return_X_y=True)
    if outputs:
        X, y = np.delete(X, 2, axis=1), np.column_stack([y, 100 + 1000 * X[:, 2]])
    if criterion not in VALUE_CRITERIA:
        y = np.digitize(y, [90, 190]) * 10
    if missing:
        X[random.random(X.shape) < 0.15] = np.nan
    return X.astype(np.float32), y, random.uniform(0.5, 3, len(y))


def depth_first(tree):
    """scikit-learn numbers a best-first tree's nodes as they grew."""
    waiting = [0]
    while waiting:
        yield (node := waiting.pop())
        if tree.children_left[node] >= 0:
            waiting += tree.children_right[node], tree.children_left[node]


def assert_matches_sklearn(criterion, X, y, weights, **parameters):
    parameters = {"min_samples_leaf": 12} | parameters
    ours, theirs = (
        tree_for(criterion, library, **parameters).fit(X[50:], y[50:], weights)
        for library in (gb, sklearn.tree)
    )
    order = list(depth_first(theirs.tree_))
    assert ours.tree_.node_count == len(order) > 5
    for name in (*NODE_ARRAYS, "n_node_samples"):
        expected = getattr(theirs.tree_, name)[order]
        assert_allclose(getattr(ours.tree_, name), expected, 1e-9, 1e-12, err_msg=name)
    assert_array_equal(np.take(order, ours.apply(X)), theirs.apply(X))
    assert (ours.decision_path(X) != theirs.decision_path(X)[:, order]).nnz == 0
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())
    assert_allclose(ours.predict(X), theirs.predict(X), 1e-9)
    if criterion not in VALUE_CRITERIA:
        shares = (np.column_stack(tree.predict_proba(X)) for tree in (ours, theirs))
        assert_allclose(*shares, atol=1e-9)


def gini_after_split(X, y):
    stump = gb.DecisionTreeClassifier(max_depth=1).fit(X, y).tree_
    return stump.impurity[1:] @ stump.n_node_samples[1:] / len(y)


def test_the_loan_example():
    assert gini_after_split(LOAN_X[:, [HOUSE]], LOAN_Y) == pytest.approx(4 / 15)
    assert gini_after_split(LOAN_X[:, [JOB]], LOAN_Y) == pytest.approx(0.32)
    path = gb.DecisionTreeClassifier().cost_complexity_pruning_path(LOAN_X, LOAN_Y)
    assert_allclose(path.ccp_alphas, [0, 0.24])


@pytest.mark.parametrize("criterion", ["gini", "entropy", "gain_ratio"])
def test_loans_split_on_house_then_job(criterion):
    tree = tree_for(criterion).fit(LOAN_X, LOAN_Y).tree_
    assert tree.feature.tolist() == [HOUSE, -2, JOB, -2, -2]
    assert not tree.impurity[tree.feature < 0].any()


def test_a_tree_of_243_nodes_on_nested_spheres():
    errors = []
    for seed in range(5):
        X = np.random.default_rng(seed).normal(size=(12_000, 10))
        y = (X**2).sum(axis=1) > 9.34
        trees = tree_for("gini", max_depth=1), tree_for("gini", max_leaf_nodes=122)
        errors.append(
            [1 - tree.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) for tree in trees]
        )
    assert_allclose(np.mean(errors, axis=0), [0.46, 0.235], atol=0.005)


@pytest.mark.parametrize("variant", ["plain", "missing", "outputs"])
@pytest.mark.parametrize("criterion", ["gini", "entropy", *VALUE_CRITERIA])
def test_weighted_trees_match_sklearn(criterion, variant):
    X, y, weights = real_table(criterion, **{} if variant == "plain" else {variant: True})
    assert_matches_sklearn(criterion, X, y, weights[50:])


@pytest.mark.parametrize(
    ("criterion", "load"),
    [
        ("gini", datasets.load_digits),
        ("entropy", datasets.load_digits),
        ("squared_error", datasets.load_diabetes),
        ("poisson", datasets.load_diabetes),
    ],
)
def test_unweighted_trees_match_sklearn(criterion, load):
    X, y = load(return_X_y=True)
    assert_matches_sklearn(criterion, X.astype(np.float32), y, None, max_depth=3)


@pytest.mark.parametrize("criterion", ["gini", "entropy", *VALUE_CRITERIA])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_depth", 3),
        ("max_leaf_nodes", 9),
        ("min_samples_leaf", 0.05),
        ("min_samples_split", 0.2),
        ("min_weight_fraction_leaf", 0.07),
        ("min_impurity_decrease", 0.015),
        ("ccp_alpha", 0.015),
    ],
)
def test_limits_match_sklearn(criterion, name, value):
    X, y, weights = real_table(criterion)
    if name in ("min_impurity_decrease", "ccp_alpha"):  # as a share of the root's impurity
        value *= tree_for(criterion, max_depth=1).fit(X, y).tree_.impurity[0]
    assert_matches_sklearn(criterion, X, y, weights[50:], **{name: value})


@pytest.mark.parametrize(
    ("class_weight", "outputs"),
    [({0: 3, 20: 0.5}, False), ([{0: 2, 10: 1, 20: 3}, {0: 1, 10: 5, 20: 2}], True)],
)
def test_class_weights_match_sklearn(class_weight, outputs):
    X, y, weights = real_table("gini", outputs=outputs)
    assert_matches_sklearn("gini", X, y, weights[50:], class_weight=class_weight)


def test_balanced_classes_weigh_the_same():
    X, y, weights = real_table("gini")
    assert_matches_sklearn("entropy", X, y, None, class_weight="balanced", max_depth=2)
    root = tree_for("gini", class_weight="balanced", max_depth=1).fit(X, y, weights).tree_
    assert_allclose(root.value[0, 0], 1 / 3)


@pytest.mark.parametrize("criterion", ["gini", "entropy", *VALUE_CRITERIA])
def test_the_pruning_path_matches_sklearn(criterion):
    given = real_table(criterion)
    ours, theirs = (
        tree_for(criterion, library, min_samples_leaf=12).cost_complexity_pruning_path(*given)
        for library in (gb, sklearn.tree)
    )
    for name in ("ccp_alphas", "impurities"):
        assert_allclose(ours[name], theirs[name], 1e-9)


def entropy(weights):
    shares = weights[weights > 0] / weights.sum()
    return -shares @ np.log2(shares)


def merit(criterion, sides):
    """Of a split whose ``sides`` hold the weight of each class."""
    if criterion == "error":
        return sides.max(axis=1).sum()
    sizes = sides.sum(axis=1)
    after = sizes @ list(map(entropy, sides)) / sizes.sum()
    return (entropy(sides.sum(axis=0)) - after) / entropy(sizes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("criterion", ["error", "gain_ratio"])
def test_criteria_that_sklearn_lacks_pick_the_best_split(criterion, seed):
    X, y = make_table(60, 3, 3, missing=0, seed=seed)
    weights = np.random.default_rng(seed).uniform(0.1, 1, 60)

    def merit_of(left):
        sides = [np.bincount(y[side], weights[side], 3) for side in (left, ~left)]
        return merit(criterion, np.array(sides))

    best = max(merit_of(values <= cut) for values in X.T for cut in np.unique(values)[:-1])
    stump = tree_for(criterion, max_depth=1).fit(X, y, weights)
    assert merit_of(stump.apply(X) == 1) == pytest.approx(best, rel=1e-12)


@pytest.mark.parametrize("criterion", [*CLASS_CRITERIA, "squared_error", "absolute_error"])
def test_a_split_of_no_gain_is_taken(criterion):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert tree_for(criterion).fit(X, y).predict(X).tolist() == y


@pytest.mark.parametrize("criterion", [*CLASS_CRITERIA, *VALUE_CRITERIA])
def test_whole_weights_are_repeated_rows(criterion):
    X, y = table_for(criterion)
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    weighted = tree_for(criterion).fit(X, y, counts).tree_
    repeated = tree_for(criterion).fit(X.repeat(counts, axis=0), y.repeat(counts)).tree_
    for name in NODE_ARRAYS:
        assert_allclose(getattr(weighted, name), getattr(repeated, name), 1e-9, 1e-12, err_msg=name)


@pytest.mark.parametrize("unit", [2.0**-900, 1e-9, 1e200])
@pytest.mark.parametrize("criterion", ["gini", "entropy", *VALUE_CRITERIA])
def test_units_do_not_matter(criterion, unit):
    X, y, weights = real_table(criterion)
    X, y_unit = X.astype(float), unit if criterion in VALUE_CRITERIA else 1
    plain = tree_for(criterion, min_samples_leaf=12).fit(X, y, weights)
    scaled = tree_for(criterion, min_samples_leaf=12).fit(X * unit, y * y_unit, weights * unit)
    assert_allclose(scaled.predict(X * unit) / y_unit, plain.predict(X), 1e-12)
    assert_allclose(scaled.feature_importances_, plain.feature_importances_, atol=1e-12)


def test_an_offset_of_y_does_not_matter():
    X, y, weights = real_table("squared_error")
    plain, shifted = (
        tree_for("squared_error", min_samples_leaf=12).fit(X, y + offset, weights)
        for offset in (0, 1e12)
    )
    assert_array_equal(shifted.apply(X), plain.apply(X))
    assert_allclose(shifted.feature_importances_, plain.feature_importances_, atol=1e-4)


@pytest.mark.parametrize(
    ("criterion", "huge"), [("squared_error", 1e140), ("absolute_error", 1e300), ("poisson", 1e12)]
)
def test_one_huge_target_does_not_hurt_the_others(criterion, huge):
    X, y = table_for(criterion)
    plain = tree_for(criterion, max_leaf_nodes=8, min_samples_split=20).fit(X[:, 2:], y)
    # The first split sets the new row apart, by a column that is otherwise constant.
    wider, longer = np.c_[np.r_[X[:, 2:], X[:1, 2:]], np.arange(121) // 120], np.r_[y, huge]
    tree = tree_for(criterion, max_leaf_nodes=9, min_samples_split=20).fit(wider, longer)
    assert_allclose(tree.predict(wider), np.r_[plain.predict(X[:, 2:]), huge], 1e-12)


def test_neighbouring_floats_and_infinities_are_told_apart():
    X = column([-np.inf, -1e308, 0, 5e-324, 1, 1 + 2**-52, 1e308, np.inf, np.nan])
    for kind in (gb.DecisionTreeRegressor, gb.ExtraTreeRegressor):
        assert_array_equal(kind(random_state=0).fit(X, range(9)).predict(X), range(9))


@on("numpy", "cpu-2")
def test_a_tree_thousands_of_levels_deep(target):
    X, y = column(np.arange(2100.0)), np.arange(2100) % 2
    tree = gb.DecisionTreeClassifier(random_state=0, device=target.device).fit(X, y)
    assert tree.get_depth() == tree.tree_.max_depth > 2000
    assert_array_equal(pickle.loads(pickle.dumps(tree)).predict(X), y)
    assert tree.decision_path(X).sum(axis=1).max() == tree.get_depth() + 1
    assert tree.prune(X, 1 - y).get_n_leaves() == 1


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_sklearn_draws_and_prints_our_trees(criterion):
    ours, theirs = (
        tree_for(criterion, library, max_depth=3).fit(*real_table(criterion))
        for library in (gb, sklearn.tree)
    )

    def plot(tree):
        axes = FigureCanvasAgg(Figure()).figure.subplots()
        boxes = sklearn.tree.plot_tree(tree, filled=True, ax=axes)
        return [box.get_text() for box in boxes]

    for export in (sklearn.tree.export_text, sklearn.tree.export_graphviz, plot):
        assert export(ours) == export(theirs)


@pytest.mark.parametrize("method", ["auto", "brute"])
def test_partial_dependence_matches_sklearn(method):
    X, y, _ = real_table("squared_error")
    ours, theirs = (
        partial_dependence(tree.fit(X, y), X, [2, 8], method=method, grid_resolution=4).average
        for tree in (tree_for("squared_error", each, max_depth=3) for each in (gb, sklearn.tree))
    )
    assert_allclose(ours, theirs, 1e-9)


@on("cpu-1")
def test_limits_beyond_64_bits_are_no_limits(target):
    X, y = table_for("gini")
    limited = tree_for("gini", max_depth=10**30, max_leaf_nodes=10**30).fit(X, y)
    assert limited.grove_ == tree_for("gini").fit(X, y).grove_


def test_enough_bins_are_exact():
    X, y = table_for("squared_error")
    exact, binned = (tree_for("squared_error", max_bins=n).fit(X, y) for n in (None, 255))
    assert binned.grove_ == exact.grove_
    assert tree_for("squared_error", max_bins=4).fit(X[:, -1:], y).get_n_leaves() == 5  # and NaN


@pytest.mark.parametrize("criterion", ["squared_error", "poisson"])
@pytest.mark.parametrize("heavy", [0.0, 1e-9, 0.1])
def test_a_nearly_weightless_row_leaves_the_mean_in_range(criterion, heavy):
    for light, weight in np.random.default_rng(0).uniform(0.1, 1, (20, 2)) * [1e12, 1]:
        tree = tree_for(criterion).fit([[0]] * 3, [heavy, heavy, light], [1, weight, 1e-40]).tree_
        assert heavy <= tree.value.item() <= heavy + 1e-15 * light
        assert 0 <= tree.impurity.item() <= 1e-15 * light**2
