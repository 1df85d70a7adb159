"""The boosters' stages, members, warm starts, early stopping and reports."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import export_text

import gpuboost as gb
from gpuboost.backends.cuda import driver
from gpuboost.ensemble.derivatives import MIN_NARROW_ROWS
from gpuboost.model import forest

from ..support import assert_same_bits, assert_same_model, fit, make_table
from ..targets import NUMPY, on_cuda

X, Y = make_table(200, 3, missing=0)
LABELS = (Y > 1) * 1
WEIGHTS = np.random.default_rng(0).uniform(1, 9, len(Y))


@pytest.mark.filterwarnings("error")
def test_the_call_of_older_scikit_learn_runs_as_written(capsys):
    model = gb.GradientBoostingClassifier(
        loss="deviance",
        n_estimators=100,
        learning_rate=0.1,
        max_depth=3,
        subsample=1,
        min_samples_split=2,
        min_samples_leaf=1,
        max_features=None,
        max_leaf_nodes=None,
        min_impurity_split=1e-7,
        verbose=0,
        warm_start=False,
        random_state=0,
    )
    assert model.fit(X, LABELS).score(X, LABELS) > 0.95
    assert not capsys.readouterr().out


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_each_stage_is_the_model_of_that_many_rounds(target, monkeypatch, n_classes):
    X, y = make_table(60, 3, n_classes)
    monkeypatch.setattr(forest, "LEAVES_AT_ONCE", 400)
    models = [fit(X, y, n_estimators=n, device=target.device) for n in (1, 2, 3)]
    for name in ["predict", "predict_proba", "decision_function"][: 3 if n_classes else 1]:
        stages = list(getattr(models[-1], f"staged_{name}")(X))
        for stage, model in zip(stages, models, strict=True):
            assert_same_bits(stage.squeeze(), getattr(model, name)(X))


@on_cuda
def test_stages_and_leaves_of_a_table_on_a_gpu_stay_there(target):
    cupy, parameters = driver.load_cupy()[0], {"init": LogisticRegression(), "n_iter_no_change": 5}
    model = fit(cupy.asarray(X), cupy.asarray(LABELS), device="cuda", **parameters)
    with NUMPY.active():
        expected = fit(X, LABELS, **parameters)
        wanted = expected.apply(X), *expected.staged_predict(X), expected.predict(X)
    table = cupy.asarray(X)
    found = model.apply(table), *model.staged_predict(table), model.predict(table)
    for own, other in zip(found, wanted, strict=True):
        assert_same_bits(own.get(), other)


def test_the_member_of_an_empty_bag_is_one_leaf():
    model = fit(X, Y, np.full(len(Y), 1e-200), subsample=1e-9)
    tree = model.estimators_[0, 0]
    assert (tree.tree_.n_node_samples.tolist(), tree.feature_importances_.max()) == ([0], 0)
    assert np.isnan(model.train_score_).all()


@pytest.mark.parametrize("max_bins", [255, None])
def test_rounds_with_no_gradient_leave_the_importances_alone(max_bins):
    model = fit(X, Y * 0, max_bins=max_bins, warm_start=True, n_estimators=1)
    model.set_params(n_estimators=2).fit(X, Y)
    expected = fit(X, Y, max_bins=max_bins, init="zero", n_estimators=1)
    assert_allclose(model.feature_importances_, expected.feature_importances_)


def test_stages_include_the_first_estimator():
    model = fit(X, LABELS, init=LogisticRegression())
    assert_same_bits(list(model.staged_predict_proba(X))[-1], model.predict_proba(X))
    assert not hasattr(model.init, "coef_")
    assert_allclose(model.init_.coef_, LogisticRegression().fit(X, LABELS).coef_)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_classes", [0, 3])
def test_members_are_scikit_learns(n_classes, weighted):
    X, y = make_table(200, 3, n_classes, missing=0, dtype="float32")
    parameters = {"n_estimators": 2, "max_depth": 2, "min_samples_leaf": 30, "random_state": 0}
    ours = fit(X, y, WEIGHTS if weighted else None, **parameters)
    theirs = getattr(ensemble, type(ours).__name__)(**parameters)
    theirs.fit(X, y, WEIGHTS if weighted else None)
    assert_array_equal(ours.apply(X), theirs.apply(X))
    assert (len(ours), ours.estimators_.shape) == (len(theirs), theirs.estimators_.shape)
    for own, other in zip(ours.estimators_.flat, theirs.estimators_.flat, strict=True):
        assert export_text(own) == export_text(other)
        assert_allclose(own.feature_importances_, other.feature_importances_, atol=1e-12)
        # scikit-learn's classifier leaves the values of splits at 0.
        nodes = own.tree_.children_left < 0 if n_classes else slice(None)
        assert_allclose(own.tree_.value[nodes], other.tree_.value[nodes], atol=1e-12)
        for name in ("n_node_samples", "weighted_n_node_samples"):
            assert_allclose(getattr(own.tree_, name), getattr(other.tree_, name), atol=1e-12)
    method = "predict_proba" if n_classes else "predict"
    assert_allclose(getattr(ours.init_, method)(X), getattr(theirs.init_, method)(X))


def test_members_stay_out_of_the_pickle():
    model = fit(X, Y)
    before = pickle.dumps(model)
    assert model.estimators_[0, 0] is model[0][0]
    assert pickle.dumps(model) == before
    assert pickle.loads(before).estimators_[2, 0].grove_ == model.estimators_[2, 0].grove_


@pytest.mark.parametrize(
    ("shape", "parameters"),
    [
        ((MIN_NARROW_ROWS, 2, 2), {"max_features": 1}),
        ((200, 3, 3), {"subsample": 0.6, "max_leaf_nodes": 5}),
        ((200, 3, 0), {"max_bins": None, "init": DummyRegressor(strategy="median")}),
        ((200, 3, 0), {"loss": "huber", "n_iter_no_change": 4, "learning_rate": 0.6, "tol": 0.1}),
    ],
    ids=str,
)
def test_a_warm_start_reaches_the_bits_of_one_fit(shape, parameters):
    X, y = make_table(*shape)
    whole = fit(X, y, n_estimators=20, random_state=np.random.RandomState(0), **parameters)
    model = fit(X, y, random_state=np.random.RandomState(0), warm_start=True, **parameters)
    for n_estimators in (3, 4, 19, 20):
        model = pickle.loads(pickle.dumps(model)).set_params(n_estimators=n_estimators).fit(X, y)
    assert_same_model(model, whole)
    assert (whole.n_estimators_ < 19) == ("n_iter_no_change" in parameters)


def test_a_warm_start_keeps_each_trees_own_parameters():
    model = fit(X, Y, warm_start=True, max_depth=1, n_estimators=2)
    first = model.estimators_[0, 0].predict(X)
    model.set_params(n_estimators=3, max_depth=2, learning_rate=0.5, subsample=0.5).fit(X, Y)
    assert [tree.max_depth for (tree,) in model] == [1, 1, 2]
    assert_array_equal(model.estimators_[0, 0].predict(X), first)
    assert (model.oob_scores_ > 0).tolist() == [False, False, True]
    assert not hasattr(model.set_params(warm_start=False, subsample=1).fit(X, Y), "oob_scores_")


@pytest.mark.parametrize(
    ("change", "data", "message"),
    [
        ({"n_estimators": 2}, (X, LABELS), "n_estimators=2 must be larger"),
        ({"loss": "exponential"}, (X, LABELS), "raw scores differ in kind"),
        ({}, (X[:, :2], LABELS), "2 features"),
        ({}, (X, LABELS + 1), "needs the classes"),
    ],
)
def test_a_warm_start_that_cannot_go_on_keeps_the_model(change, data, message):
    model = fit(X, LABELS, warm_start=True)
    with pytest.raises(ValueError, match=message):
        model.set_params(**{"n_estimators": 5} | change).fit(*data)
    assert_same_model(model, fit(X, LABELS))


def test_a_regressor_may_change_its_loss_in_a_warm_start():
    model, sizes = fit(X, Y, warm_start=True), []
    for loss in ("huber", "quantile", "squared_error"):
        model.set_params(loss=loss, n_estimators=model.n_estimators + 2)
        sizes.append(len(model.fit(X, Y)))
    assert sizes == [5, 7, 9]
    assert model.train_score_[-1] < model.train_score_[2]


def test_a_monitor_sees_the_model_so_far_and_can_stop_it(target):
    def monitor(number, model, state):
        assert len(model.estimators_) == len(model.train_score_) == number + 1
        seen.append(model.predict(X))
        return number == 2

    seen, expected = [], fit(X, Y, device=target.device)
    model = gb.GradientBoostingRegressor(random_state=0, device=target.device)
    assert_same_model(model.fit(X, Y, monitor=monitor), expected)
    assert_array_equal(seen, list(expected.staged_predict(X)))


def test_a_monitor_that_fails_leaves_the_model_as_it_was():
    model = fit(X, Y, warm_start=True).set_params(n_estimators=9)
    with pytest.raises(ZeroDivisionError):
        model.fit(X, Y, monitor=lambda number, model, _: len(model.estimators_) / (number - 5) > 0)
    assert_same_model(model, fit(X, Y))
    assert len(model.estimators_) == 3


@pytest.mark.parametrize(
    ("verbose", "rounds"), [(1, [*range(1, 11), 20]), (2, [*range(1, 22)])], ids=["1", "2"]
)
def test_verbose_prints_the_scores(capsys, verbose, rounds):
    model = fit(X, Y, n_estimators=21, max_depth=1, subsample=0.8, verbose=verbose)
    lines = [line.split()[:3] for line in capsys.readouterr().out.splitlines()[1:]]
    expected = np.column_stack([range(1, 22), model.train_score_, model.oob_improvement_])
    assert_allclose(np.array(lines, float), expected[np.array(rounds) - 1], atol=1e-4)


def test_parameters_may_be_narrow_numpy_integers():
    parameters = {"max_depth": 7, "n_estimators": 3, "max_leaf_nodes": 127, "n_iter_no_change": 127}
    narrow = {name: np.int8(value) for name, value in parameters.items()}
    assert_same_model(fit(X, Y, **narrow), fit(X, Y, **parameters))


def test_criterion_only_warns():
    with pytest.warns(FutureWarning, match="criterion") as caught:
        assert_same_model(fit(X, Y, criterion="friedman_mse"), fit(X, Y))
    assert caught[0].filename == fit.__code__.co_filename


class Predicts(DummyRegressor):
    def predict(self, X):
        return self.constant


@pytest.mark.parametrize(
    ("y", "weights", "parameters", "message"),
    [
        (np.arange(200) % 3, None, {"loss": "exponential"}, "binary .* 3 classes"),
        (LABELS, LABELS, {}, "sample_weight is zero for all but one class, 1"),
        (LABELS, None, {"init": DummyRegressor()}, "init must be .* predict_proba"),
        (Y, WEIGHTS, {"init": KNeighborsRegressor()}, "does not support sample weights"),
        (Y, None, {"init": Predicts(constant=Y[1:])}, r"init must predict .*\(200, 1\)"),
        (Y, None, {"init": Predicts(constant=Y * np.nan)}, "init predicted NaN"),
        (Y, None, {"n_iter_no_change": 1, "validation_fraction": 0.999}, "none to train on"),
        (
            np.arange(200) // 198,
            None,
            {"n_iter_no_change": 1, "validation_fraction": 0.8},
            r"lacks \[1\]",
        ),
        (np.arange(200), None, {"n_iter_no_change": 1}, "a class of two rows"),
        (Y, None, {"loss": "absolute_error", "learning_rate": 1e200}, "lower learning_rate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_fitted_is_named(y, weights, parameters, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y, weights, **parameters)


def test_a_monitor_must_be_a_function():
    with pytest.raises(ValueError, match="monitor must be"):
        gb.GradientBoostingRegressor().fit(X, Y, monitor=3)
