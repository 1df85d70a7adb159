"""Trees with vector leaves: right values, the same bits everywhere, and a whole model."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss

import gpuboost as gb
from gpuboost.ensemble.sketch import draw_lines

from ..sparse_tables import make_sparse
from ..support import assert_same_bits, assert_same_model, make_level_table, make_table, predictions
from ..targets import NUMPY, against_numpy, on

CLASSIFIER, REGRESSOR = gb.GradientBoostingClassifier, gb.GradientBoostingRegressor
X, CLASSES = make_table(240, 4, 7)
RANDOM = np.random.default_rng(0)
AMOUNTS = np.nan_to_num(X) @ RANDOM.normal(size=(4, 7)) + RANDOM.normal(size=(240, 7))
WEIGHTS = RANDOM.exponential(size=240) * (RANDOM.random(240) < 0.9)


def cubic_error(y, raw):
    return (raw - y) ** 3 + (raw - y), 3 * (raw - y) ** 2 + 1


PROBLEMS = {
    "classes": (CLASSIFIER, CLASSES, {}),
    "soft": (CLASSIFIER, softmax(AMOUNTS, axis=1), {"loss": "cross_entropy"}),
    "labels": (CLASSIFIER, (AMOUNTS > 1).astype(int), {"update": "newton"}),
    "amounts": (REGRESSOR, AMOUNTS, {}),
    "poisson": (REGRESSOR, np.floor(np.abs(AMOUNTS)), {"loss": "poisson", "update": "newton"}),
    "huber": (REGRESSOR, AMOUNTS[:, :3], {"loss": "huber", "sketch_size": 2}),
    "quantiles": (REGRESSOR, AMOUNTS[:, 0], {"loss": "quantile", "alpha": [0.1, 0.5, 0.9]}),
    "custom": (REGRESSOR, AMOUNTS, {"loss": cubic_error, "update": "newton"}),
}
CONTROLS = {
    "max_leaf_nodes": 6,
    "max_depth": None,
    "subsample": 0.8,
    "max_features": 3,
    "min_samples_leaf": 4,
    "l2_regularization": 0.5,
    "l1_regularization": 0.1,
    "min_hessian_leaf": 0.5,
    "update": "newton",
}


def make(kind, **parameters):
    defaults = {"n_estimators": 3, "sketch_size": 3, "random_state": 0, "device": "cpu"}
    return kind(multi_strategy="multi_output_tree", **defaults | parameters)


def fit(problem, weights=None, **parameters):
    kind, y, own = PROBLEMS[problem]
    return make(kind, **own | parameters).fit(X, y, weights)


def leaves_of(model, number):
    """Each leaf's rows, and its steps before shrinking."""
    tree = model.estimators_[number, 0]
    nodes = model.apply(X).reshape(len(X), -1)[:, number]
    return [(nodes == node, tree.tree_.value[node, :, 0]) for node in np.unique(nodes)]


def assert_alike(model, expected, table=X, dense=X):
    assert_same_model(model, expected)
    for found, wanted in zip(predictions(model, table), predictions(expected, dense), strict=True):
        assert_same_bits(found, wanted)


@against_numpy
@pytest.mark.parametrize(
    ("problem", "controlled"), [("classes", False), ("soft", True), ("quantiles", True)]
)
def test_same_bits_on_every_backend(target, problem, controlled):
    given = (WEIGHTS, CONTROLS) if controlled else (None, {})
    model = fit(problem, given[0], device=target.device, n_estimators=2, **given[1])
    found = predictions(model, X)
    with NUMPY.active():
        expected = fit(problem, given[0], n_estimators=2, **given[1])
        assert_same_model(model, expected)
        assert_same_bits(found[-1], predictions(expected, X)[-1])


@on("cpu-2")
@pytest.mark.parametrize("n_outputs", [2, 5, 8, 16, 17])
def test_same_bits_at_each_width_of_a_record(target, n_outputs):
    y = AMOUNTS[:, np.arange(n_outputs) % 7]
    options = {"sketch_size": 17, "max_bins": 9}
    model = make(REGRESSOR, **options).fit(X, y)
    with NUMPY.active():
        assert_same_model(model, make(REGRESSOR, **options).fit(X, y))


@on("cpu-2", "emulated-kernels")
def test_same_bits_with_categories(target):
    table, y = make_level_table(300, (5, 40), 7)
    options = {"categorical_features": [1, 2], "n_estimators": 2}
    model = make(CLASSIFIER, device=target.device, **options).fit(table, y)
    assert len(model.forest_.trees.sets)
    with NUMPY.active():
        assert_same_model(model, make(CLASSIFIER, **options).fit(table, y))


@on("numpy", "cpu-2")
@pytest.mark.parametrize("max_bins", [None, 8])
def test_a_sparse_table_gives_the_model_of_its_dense_copy(target, stays_sparse, max_bins):
    table, y = make_sparse(200, 20, 7)
    model, expected = (
        make(CLASSIFIER, max_bins=max_bins).fit(each, y) for each in (table, table.toarray())
    )
    assert_alike(model, expected, table, table.toarray())


@pytest.mark.parametrize("problem", PROBLEMS)
def test_every_loss_learns_and_goes_on_from_a_file(problem, tmp_path):
    model, whole = fit(problem, WEIGHTS, n_estimators=2), fit(problem, WEIGHTS, n_estimators=4)
    assert whole.estimators_.shape == (4, 1)
    assert whole.n_trees_per_iteration_ == 1
    if problem == "custom":
        errors = [np.abs(each - AMOUNTS).mean() for each in whole.staged_predict(X)]
    else:
        errors, path = whole.train_score_, tmp_path / "model"
        model.save(path)
        model = gb.load(path)
    assert (np.diff(errors) < 0).all()
    model.set_params(warm_start=True, n_estimators=4).fit(X, PROBLEMS[problem][1], WEIGHTS)
    assert_alike(model, whole)
    assert_same_bits(list(whole.staged_predict(X))[-1], whole.predict(X))


@pytest.mark.parametrize(
    "limits",
    [
        {"min_samples_leaf": 9, "min_samples_split": 40},
        {"min_weight_fraction_leaf": 0.1},
        {"min_impurity_decrease": 0.1},
        {"ccp_alpha": 0.1},
        {"max_leaf_nodes": 7},
    ],
    ids=lambda limits: next(iter(limits)),
)
def test_with_no_sketch_the_first_tree_is_cart(limits):
    shared = limits | {"max_depth": 5, "max_bins": None}
    model = fit("amounts", WEIGHTS, sketch_size=7, n_estimators=1, learning_rate=1.0, **shared)
    tree = gb.DecisionTreeRegressor(**shared).fit(X, AMOUNTS, WEIGHTS)
    assert 2 < tree.get_n_leaves() < 20
    used = X[WEIGHTS > 0]
    assert_allclose(model.predict(used), tree.predict(used), atol=1e-9)
    assert_allclose(model.feature_importances_, tree.feature_importances_)


@pytest.mark.parametrize("update", ["gradient", "newton"])
def test_a_leaf_takes_each_class_s_own_guarded_newton_step(update):
    offset = 3 * RANDOM.normal(size=(240, 7))
    model = make(CLASSIFIER, update=update, l2_regularization=0.3, max_leaf_nodes=5)
    model.fit(X, CLASSES, WEIGHTS, offset=offset)
    scores = list(model.staged_decision_function(X, offset=offset))[1]
    errors = softmax(scores, axis=1) - np.eye(7)[CLASSES]
    hessians = np.maximum(np.abs(errors) * (1 - np.abs(errors)) * 7 / 6, np.abs(errors) / 8)
    for rows, steps in leaves_of(model, 2):
        sums = WEIGHTS[rows] @ errors[rows], WEIGHTS[rows] @ hessians[rows]
        assert_allclose(steps, -sums[0] / (sums[1] + 0.3), atol=1e-9)


def test_l1_and_the_cap_act_on_each_output_s_step():
    options = {"l1_regularization": 9.0, "max_step": 2.0, "n_estimators": 1, "init": "zero"}
    found = []
    for rows, steps in leaves_of(fit("amounts", WEIGHTS, **options), 0):
        total = WEIGHTS[rows] @ AMOUNTS[rows]
        left = np.sign(total) * np.maximum(np.abs(total) - 9, 0)
        assert_allclose(steps, np.clip(left / WEIGHTS[rows].sum(), -2, 2), atol=1e-9)
        found += np.abs(steps).round(9).tolist()
    assert {0, 2} < set(found)


def test_the_least_hessian_is_of_the_mean_over_the_outputs():
    def least(limit):
        model = fit("classes", min_hessian_leaf=limit, max_depth=6, n_estimators=1, init="zero")
        return min(rows.sum() for rows, _ in leaves_of(model, 0)) * (1 / 7) * (6 / 7)

    assert least(0.0) < 2.0 <= least(2.0) < 2.5


def test_a_pickle_holds_the_whole_model():
    model = fit("classes")
    assert_alike(pickle.loads(pickle.dumps(model)), model)


def test_a_leaf_takes_each_output_s_own_median():
    model = fit("amounts", loss="absolute_error", n_estimators=1, init="zero", max_leaf_nodes=5)
    for rows, steps in leaves_of(model, 0):
        assert_allclose(steps, np.quantile(AMOUNTS[rows], 0.5, axis=0, method="inverted_cdf"))


@pytest.mark.parametrize("problem", ["classes", "labels"])
def test_the_training_score_is_the_same_whether_gradients_tell_it_or_not(problem):
    weighted = fit(problem, np.where(np.arange(240) == 0, 1 + 2.0**-40, 1.0))
    assert_allclose(fit(problem).train_score_, weighted.train_score_, rtol=1e-8)


def test_a_sketch_keeps_the_sum_of_squares_on_average():
    gradients, squares = np.linspace(1, 2, 10), []
    for key in range(1000):
        lines, signs = draw_lines(key, 10, 3)
        assert sorted(np.bincount(lines)) == [3, 3, 4]
        squares.append(np.square(np.bincount(lines, signs * gradients)).sum())
    assert np.mean(squares) == pytest.approx(gradients @ gradients, rel=0.07)
    assert np.std(squares) > 0


def test_a_size_of_at_least_the_outputs_is_no_sketch():
    small, full, larger = (fit("amounts", sketch_size=size) for size in (6, 7, 1000))
    assert small.forest_ != full.forest_ == larger.forest_


def test_one_output_gets_the_ordinary_tree():
    model = make(CLASSIFIER).fit(X, CLASSES % 2)
    assert_alike(
        model, CLASSIFIER(n_estimators=3, random_state=0, device="cpu").fit(X, CLASSES % 2)
    )


@pytest.mark.parametrize("exponent", [-600, 600])
def test_units_do_not_matter(exponent):
    scaled = make(REGRESSOR).fit(X, np.ldexp(AMOUNTS, exponent), np.ldexp(WEIGHTS, -exponent))
    model = fit("amounts", WEIGHTS)
    assert_same_bits(np.ldexp(scaled.predict(X), -exponent), model.predict(X))
    assert_same_bits(scaled.feature_importances_, model.feature_importances_)


@pytest.mark.parametrize("options", [{"subsample": 1e-6}, {"min_samples_leaf": 200}, {}])
def test_nothing_to_learn(options):
    y = AMOUNTS if options else np.ones((240, 7))
    model = make(REGRESSOR, update="newton", ccp_alpha=1e-9, **options).fit(X, y)
    assert_allclose(model.predict(X[:1])[0], y.mean(axis=0))
    assert_array_equal(model.feature_importances_, 0)
    assert model[0, 0].get_n_leaves() == 1


def test_early_stopping_keeps_the_best_rounds():
    options = {"learning_rate": 1.0, "max_depth": 5}
    model = make(CLASSIFIER, n_estimators=30, n_iter_no_change=2, **options)
    model.fit(X[:160], CLASSES[:160], X_val=X[160:], y_val=CLASSES[160:])
    n_rounds = model.validation_score_.argmin() + 1
    assert model.n_estimators_ == n_rounds < len(model.validation_score_)
    plain = make(CLASSIFIER, n_estimators=n_rounds, **options).fit(X[:160], CLASSES[:160])
    assert model.forest_ == plain.forest_
    held_out = log_loss(CLASSES[160:], plain.predict_proba(X[160:]))
    assert model.validation_score_.min() == pytest.approx(held_out)


def test_many_classes_with_no_penalty_are_learned_as_well_as_by_a_tree_for_each():
    table, y = make_classification(
        1600, 8, n_informative=6, n_classes=20, n_clusters_per_class=1, random_state=0
    )
    vector = make(CLASSIFIER, n_estimators=30, learning_rate=0.3, sketch_size=None)
    scalar = CLASSIFIER(n_estimators=30, update="newton", max_bins=16, random_state=0, device="cpu")
    losses = [
        log_loss(y[1000:], model.fit(table[:1000], y[:1000]).predict_proba(table[1000:]))
        for model in (vector, scalar)
    ]
    assert losses[0] < 1.05 * losses[1]


@pytest.mark.parametrize(
    "refused",
    [{"update": "line_search"}, {"min_impurity_split": 0.1}, {"monotonic_cst": [1, 0, 0, 0]}],
)
def test_what_cannot_apply_is_refused_by_name(refused):
    with pytest.raises(ValueError, match=f"{next(iter(refused))}.*multi_output_tree"):
        fit("amounts", **refused)


@pytest.mark.parametrize("step", [1, -1])
def test_warm_start_cannot_change_the_kind_of_leaf(step):
    first, second = ["multi_output_tree", "one_output_per_tree"][::step]
    model = make(CLASSIFIER, warm_start=True).set_params(multi_strategy=first).fit(X, CLASSES)
    with pytest.raises(ValueError, match="cannot change multi_strategy"):
        model.set_params(multi_strategy=second, n_estimators=4).fit(X, CLASSES)
    assert model.n_estimators_ == 3
