"""Validation rows, scorers, and the best round."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuboost as gb
from gpuboost.ensemble.validation import draw_held_out

from ..support import assert_matches_numpy, assert_same_model, fit, make_table
from ..targets import NUMPY, against_numpy

X, Y = make_table(200, 3)
X_VAL, Y_VAL = make_table(150, 3)
WEIGHTS = np.random.default_rng(0).uniform(0, 3, 200).round()
VALIDATION = {"X_val": X_VAL, "y_val": Y_VAL}
OVERFITS = {"n_estimators": 40, "learning_rate": 0.5}


def labels(y):
    return np.array(["low", "mid", "top"])[np.digitize(y, [0, 2])]


def expected_rounds(losses, patience, tol):
    """How many run, and how many are kept."""
    stalls = (
        n
        for n in range(patience + 1, len(losses))
        if min(losses[:n]) + tol >= min(losses[: n - patience])
    )
    n_run = next(stalls)
    return n_run, 1 + np.argmin(losses[:n_run])


@pytest.mark.parametrize("tol", [0.0, 0.3])
def test_an_inner_split_stops_and_keeps_the_best_round(tol):
    weights = WEIGHTS + 1
    model = fit(X, Y, weights, n_iter_no_change=3, validation_fraction=0.25, tol=tol, **OVERFITS)
    held = draw_held_out(np.zeros(len(Y), int), 0.25, seed=0)
    stages = list(fit(X[~held], Y[~held], weights[~held], **OVERFITS).staged_predict(X))
    losses = [np.average((Y - each) ** 2, weights=weights * held) for each in stages]
    n_run, n_kept = expected_rounds(losses, 3, tol)
    assert_allclose(model.validation_score_, losses[:n_run])
    assert (len(model.train_score_), model.n_estimators_, len(model.estimators_)) == (
        n_run,
        n_kept,
        n_kept,
    )
    assert_array_equal(model.predict(X), stages[n_kept - 1])


def test_a_target_in_small_units_does_not_stop_the_fit_sooner():
    small, tiny = (
        fit(X, Y * unit, n_iter_no_change=3, n_estimators=99) for unit in (2**-6, 2**-60)
    )
    assert small.n_estimators_ == tiny.n_estimators_ > 10


def test_what_a_scorer_cannot_do():
    with pytest.raises(ValueError, match="scoring must take sample_weight"):
        fit(X, Y, WEIGHTS, n_iter_no_change=2, scoring=lambda model, X, y: 0)
    with pytest.raises(ValueError, match="the very X"):
        fit(X, labels(Y), n_iter_no_change=2, scoring=own_scorer, arguments={"offset": Y})


def test_validation_rows_alone_give_a_curve_and_keep_every_round():
    arguments = VALIDATION | {"sample_weight_val": WEIGHTS[:150]}
    model = fit(X, Y, arguments=arguments, **OVERFITS)
    losses = [
        np.average((Y_VAL - p) ** 2, weights=WEIGHTS[:150]) for p in model.staged_predict(X_VAL)
    ]
    assert_allclose(model.validation_score_, losses)
    assert model.forest_ == fit(X, Y, **OVERFITS).forest_
    assert fit(X, Y).validation_score_.shape == (0,)


def test_the_best_round_is_kept_even_if_the_rounds_run_out():
    model = fit(X, Y, arguments=VALIDATION, n_iter_no_change=99, **OVERFITS)
    assert model.n_estimators_ == 1 + model.validation_score_.argmin() < 40
    assert model.forest_ == fit(X, Y, **OVERFITS | {"n_estimators": len(model)}).forest_


def test_validation_offsets():
    rows = {"X_val": X_VAL, "y_val": Y_VAL**2, "offset": Y / 9, "offset_val": Y_VAL / 9}
    model = fit(X, Y**2, loss="poisson", arguments=rows)
    expected = metrics.mean_poisson_deviance(Y_VAL**2, model.predict(X_VAL, Y_VAL / 9))
    assert model.validation_score_[-1] == pytest.approx(expected)
    scored = fit(X, Y**2, loss="poisson", arguments=rows, scoring="neg_mean_poisson_deviance")
    assert_allclose(scored.validation_score_, -model.validation_score_)


def test_hubers_validation_loss_does_not_move_with_its_delta():
    """Or the shrinking delta would make every later round look better."""
    model = fit(X, Y, loss="huber", arguments=VALIDATION, **OVERFITS)
    delta = np.quantile(abs(Y_VAL - np.median(Y)), 0.9, method="inverted_cdf")
    errors = abs(Y_VAL - model.predict(X_VAL))
    expected = np.where(errors < delta, errors**2 / 2, delta * (errors - delta / 2)).mean()
    assert model.validation_score_[-1] == pytest.approx(expected)


def own_scorer(model, X, y, sample_weight=None):
    """It predicts on a table of its own, so it needs the real trees."""
    return metrics.f1_score(
        y, model.predict(X.copy()), average="macro", sample_weight=sample_weight
    )


@pytest.mark.parametrize("scoring", ["roc_auc_ovr", "neg_log_loss", None, own_scorer])
@pytest.mark.parametrize("hold", [np.asarray, pd.DataFrame])
def test_a_scorer_judges_each_round(scoring, hold):
    weights = WEIGHTS[:150]
    rows = {"X_val": hold(X_VAL), "y_val": labels(Y_VAL), "sample_weight_val": weights}
    parameters = {"scoring": scoring, "learning_rate": 0.7}
    model = fit(
        hold(X), labels(Y), arguments=rows, n_estimators=30, n_iter_no_change=2, **parameters
    )
    scorer, curve = metrics.check_scoring(model, scoring), model.validation_score_
    assert len(curve) == model.n_estimators_ + 2 == curve.argmax() + 3
    for n_rounds in (1, len(curve)):
        alone = fit(hold(X), labels(Y), n_estimators=n_rounds, **parameters)
        expected = scorer(alone, hold(X_VAL), labels(Y_VAL), sample_weight=weights)
        assert curve[n_rounds - 1] == pytest.approx(expected)


@pytest.mark.parametrize("hold", [sparse.csr_array, lambda X: [[*row, "text"] for row in X]])
def test_a_scorer_with_an_inner_split_of_any_table(hold, stays_sparse):
    by_loss, by_scorer = (
        fit(hold(X), Y, n_iter_no_change=2, scoring=scoring, **OVERFITS)
        for scoring in ("loss", "neg_mean_squared_error")
    )
    assert by_loss.forest_ == by_scorer.forest_
    assert_allclose(by_loss.validation_score_, -by_scorer.validation_score_)


@pytest.mark.parametrize("weights", [None, WEIGHTS[:150] / 7], ids=["plain", "weighted"])
@pytest.mark.parametrize("scoring", ["roc_auc", "accuracy"])
def test_our_own_metrics_are_scikit_learns(target, scoring, weights):
    rows = {"X_val": X_VAL, "y_val": Y_VAL > 1, "sample_weight_val": weights}
    model = fit(X, Y > 1, arguments=rows, scoring=scoring, device=target.device)
    with NUMPY.active():
        assert_same_model(model, fit(X, Y > 1, arguments=rows, scoring=scoring))
        expected = fit(X, Y > 1, arguments=rows, scoring=metrics.get_scorer(scoring))
    assert_allclose(model.validation_score_, expected.validation_score_, rtol=1e-12)


def test_validation_classes_are_matched_by_label_and_weighted_as_in_training():
    some = labels(Y_VAL) != "low"
    rows = {"X_val": X_VAL[some], "y_val": list(labels(Y_VAL)[some])}
    model = fit(X, labels(Y), class_weight={"top": 5}, arguments=rows)
    options = {"labels": model.classes_, "sample_weight": 1 + 4 * (labels(Y_VAL)[some] == "top")}
    expected = metrics.log_loss(rows["y_val"], model.predict_proba(X_VAL[some]), **options)
    assert model.validation_score_[-1] == pytest.approx(expected)


@against_numpy
@pytest.mark.parametrize("scoring", ["loss", "r2"])
def test_same_bits(target, scoring):
    parameters = {
        "n_estimators": 9,
        "learning_rate": 0.9,
        "n_iter_no_change": 2,
        "scoring": scoring,
    }
    model = assert_matches_numpy(target, X, Y, WEIGHTS, arguments=VALIDATION, **parameters)
    assert model.n_estimators_ < len(model.train_score_) < 9


@pytest.mark.parametrize("arguments", [{}, VALIDATION], ids=["inner", "given"])
@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_going_on_from_any_round_gives_the_bits_of_one_fit(loss, arguments, tmp_path):
    parameters = {"loss": loss, "subsample": 0.8, "n_iter_no_change": 4, "learning_rate": 0.6}
    whole = fit(X, Y, arguments=arguments, n_estimators=40, **parameters)
    assert len(whole) < len(whole.train_score_) < 40
    for n_first in (1, len(whole), len(whole) + 2, 40):
        fit(X, Y, arguments=arguments, n_estimators=n_first, **parameters).save(tmp_path / "model")
        model = gb.load(tmp_path / "model").set_params(warm_start=True, n_estimators=40)
        assert_same_model(model.fit(X, Y, **arguments), whole)


def test_new_validation_rows_start_a_new_curve():
    model = fit(X, Y, warm_start=True, arguments=VALIDATION)
    model.set_params(n_estimators=5).fit(X, Y, X_val=X_VAL[:50], y_val=Y_VAL[:50])
    assert np.isnan(model.validation_score_).tolist() == [True] * 2 + [False] * 3


def test_each_class_gives_its_share_of_held_out_rows():
    classes = np.random.default_rng(0).permutation(np.repeat(range(4), [100, 31, 2, 1]))
    held = draw_held_out(classes, 0.2, seed=1)
    assert np.bincount(classes[held], minlength=4).tolist() == [20, 6, 1, 0]
    assert (held != draw_held_out(classes, 0.2, seed=2)).any()


def test_inside_a_pipeline_and_a_search():
    booster = gb.GradientBoostingRegressor(n_iter_no_change=2, scoring="r2", random_state=0)
    grid = {"gradientboostingregressor__learning_rate": [0.5, 0.9]}
    search = GridSearchCV(make_pipeline(StandardScaler(), booster), grid, cv=2, error_score="raise")
    assert search.fit(X, Y).best_estimator_[-1].n_estimators_ < 50


@pytest.mark.parametrize(
    ("y", "arguments", "message"),
    [
        (Y, {"X_val": X_VAL}, "both X_val and y_val"),
        (Y, {"sample_weight_val": WEIGHTS}, "both X_val and y_val"),
        (Y, VALIDATION | {"offset": Y}, "offset_val"),
        (Y, VALIDATION | {"y_val": Y}, "y_val has 200"),
        (Y, VALIDATION | {"y_val": Y_VAL * np.nan}, "y_val contains NaN"),
        (Y, VALIDATION | {"y_val": np.c_[Y_VAL, Y_VAL]}, "y_val has 2 column"),
        (Y, VALIDATION | {"X_val": X_VAL[:, :2]}, "X_val.* 2 features"),
        (Y, VALIDATION | {"sample_weight_val": -(Y_VAL**2)}, "sample_weight_val must not be"),
        (
            pd.DataFrame({"a": Y, "b": Y}),
            VALIDATION | {"y_val": pd.DataFrame({"b": Y_VAL, "a": Y_VAL})},
            "in the order",
        ),
        (labels(Y), VALIDATION | {"y_val": Y_VAL * np.nan}, "y_val cannot be used"),
        (labels(Y), VALIDATION | {"y_val": ["new"] * 150}, "classes that y lacks: new"),
        (labels(Y), VALIDATION | {"y_val": [1] * 150}, "classes that y lacks: 1"),
    ],
)
def test_bad_validation_rows(y, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y, arguments=arguments)
