"""Rates, probabilities as targets, offsets, custom losses and class weights."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.dummy import DummyRegressor
from sklearn.metrics import log_loss, mean_tweedie_deviance

import gpuboost as gb
from gpuboost.ensemble.derivatives import MIN_NARROW_ROWS

from ..support import (
    assert_matches_numpy,
    assert_same_bits,
    assert_same_model,
    column,
    fit,
    make_table,
)
from ..targets import against_numpy

X, Y = make_table(300, 3)
RANDOM = np.random.default_rng(0)
WEIGHTS, OFFSET = RANDOM.uniform(0.1, 3, 300), RANDOM.normal(size=300)
AMOUNTS = np.exp(Y / 3)
COUNTS = RANDOM.poisson(AMOUNTS).astype(float)
CHANCES = special.expit(Y)
SHARES = special.softmax(np.c_[Y, -Y, 0 * Y], axis=1)
CLASSES = (SHARES.cumsum(axis=1) < RANDOM.random((300, 1))).sum(axis=1)
BINARY = (Y > 1).astype(int)
GROUPS = np.arange(300) % 3
POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
SOFT = {"loss": "cross_entropy", "kind": gb.GradientBoostingClassifier}
UPDATES = "gradient", "newton", "line_search"


def squared(y, raw):
    return raw - y, 1.0, (raw - y) * (raw - y)


def rational(y, raw):
    """A robust loss of exactly rounded steps, in any array namespace."""
    error = raw - y
    return error / (1 + abs(error)), 1 / (1 + abs(error))


def logistic(y, raw):
    chance = special.expit(raw)
    return chance - y, chance * (1 - chance)


def softmax(y, raw):
    chances = special.softmax(raw, axis=1)
    losses = -np.log(chances[np.arange(len(y)), y])
    return chances - np.eye(3)[y], 1.5 * chances * (1 - chances), losses


# name: y, parameters
CASES = {
    "poisson": (COUNTS, {"loss": "poisson"}),
    "gamma": (AMOUNTS, {"loss": "gamma"}),
    "tweedie": (COUNTS * AMOUNTS, {"loss": "tweedie", "power": 1.2}),
    "probability": (CHANCES, {"loss": "cross_entropy"}),
    "distribution": (SHARES, SOFT),
    "custom": (Y, {"loss": rational}),
    "class weights": (CLASSES, {"class_weight": "balanced"}),
}


@against_numpy
@pytest.mark.parametrize(("at", "name"), list(enumerate(CASES)))
def test_same_bits(target, at, name):
    y, parameters = CASES[name]
    varied = {"update": UPDATES[at % 3], "subsample": 0.8, "arguments": {"offset": OFFSET}}
    assert_matches_numpy(target, X, y, WEIGHTS, **parameters, **varied)


@against_numpy
def test_same_bits_with_narrow_statistics(target):
    X, y = make_table(MIN_NARROW_ROWS, 3)
    assert_matches_numpy(target, X, np.floor(np.exp(y / 8)), loss="poisson", update="newton")


@pytest.mark.parametrize("name", [name for name in CASES if name != "custom"])
def test_saving_and_going_on(name, tmp_path):
    y, parameters = CASES[name]
    parameters = parameters | {"arguments": {"offset": OFFSET}}
    fit(X, y, warm_start=True, **parameters).save(tmp_path / "model")
    model = gb.load(tmp_path / "model").set_params(n_estimators=5).fit(X, y, offset=OFFSET)
    expected = fit(X, y, n_estimators=5, **parameters)
    assert_same_model(model, expected)
    assert_same_bits(pickle.loads(pickle.dumps(model)).predict(X), expected.predict(X))


@pytest.mark.parametrize("max_bins", [255, None])
@pytest.mark.parametrize("update", UPDATES[:2])
@pytest.mark.parametrize("loss", POWERS)
def test_rates_reach_each_groups_mean(loss, update, max_bins):
    y = AMOUNTS * 30.0**GROUPS
    parameters = {"n_estimators": 40, "learning_rate": 1.0, "max_bins": max_bins}
    model = fit(column(GROUPS), y, WEIGHTS, loss=loss, update=update, **parameters)
    means = np.bincount(GROUPS, y * WEIGHTS) / np.bincount(GROUPS, WEIGHTS)
    assert_allclose(model.predict(column(range(3))), means, rtol=1e-3)
    deviance = mean_tweedie_deviance(y, means[GROUPS], sample_weight=WEIGHTS, power=POWERS[loss])
    assert model.train_score_[-1] == pytest.approx(deviance, 1e-5)


@pytest.mark.parametrize("loss", POWERS)
@pytest.mark.parametrize("wild", [1e-12, 1e12])
def test_no_step_overshoots_a_wild_target(loss, wild):
    y = np.where(np.arange(300) == 0, wild, 1.0)
    model = fit(column(y), y, loss=loss, learning_rate=1.0, n_estimators=40)
    assert (np.diff(model.train_score_[:5]) <= 0).all()
    assert_allclose(model.predict(column([wild, 1.0])), [wild, 1.0], rtol=0.01)


@pytest.mark.parametrize("loss", POWERS)
def test_the_unit_of_a_rate_does_not_matter(loss):
    small, large = (fit(X, AMOUNTS * unit, loss=loss).predict(X) / unit for unit in (1e-30, 1e30))
    assert_allclose(small, large, rtol=1e-9)


@pytest.mark.parametrize("seed", range(2))
def test_rare_events_do_not_diverge(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(3000, 4))
    y = random.random(3000) < 0.004 * np.exp(X[:, 0])
    assert fit(X, y, learning_rate=1, n_estimators=40).train_score_[-1] < 0.01


def test_groups_of_zeros_stay_finite():
    model = fit(column(GROUPS), GROUPS * 1.0, loss="poisson", learning_rate=1.0, n_estimators=900)
    assert_allclose(model.predict(column(range(3))), [0, 1, 2], atol=1e-9)


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"loss": "poisson"}, Y, "'poisson' needs targets of at least 0; y holds -"),
        ({"loss": "tweedie"}, 0 * Y, "only zeros"),
        ({"loss": "gamma"}, COUNTS, "'gamma' needs targets above 0; y holds 0"),
        ({"loss": "tweedie", "power": 2}, COUNTS, "above 0"),
        ({"loss": "cross_entropy"}, AMOUNTS, "from 0 to 1"),
        (SOFT, CLASSES, "from 0 to 1; y holds 2"),
        (SOFT, SHARES * 0.9, "add up to 1"),
        (SOFT | {"class_weight": "balanced"}, CHANCES, "class_weight needs one column"),
        (
            {"loss": "poisson", "init": DummyRegressor(strategy="constant", constant=0)},
            COUNTS,
            "init",
        ),
        ({"kind": gb.GradientBoostingClassifier}, CHANCES, "need loss='cross_entropy'"),
        ({"alpha": [0.1, 0.9]}, Y, "needs loss='quantile'"),
        ({"arguments": {"offset": OFFSET[1:]}}, Y, "offset has 299"),
        ({"arguments": {"offset": OFFSET + np.inf}}, Y, "offset contains infinity"),
        ({"arguments": {"offset": SHARES}}, Y, "offset has 3 columns, for 1"),
        ({"loss": lambda y, raw: raw - y}, Y, r"must return \(gradient, hessian\)"),
        ({"loss": lambda y, raw: (raw[1:], 1.0)}, Y, r"gradient must have shape \(300,\)"),
        ({"loss": lambda y, raw: (raw - y, raw * np.nan)}, Y, "hessian holds NaN"),
        ({"loss": lambda y, raw: (raw - y, 0.0)}, Y, "hessian is 0"),
        ({"loss": rational, "n_iter_no_change": 2}, Y, "must return each row's loss"),
    ],
)
def test_bad_input(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y, **parameters)


@pytest.mark.parametrize("update", UPDATES[:2])
@pytest.mark.parametrize("y", [CHANCES, SHARES], ids=["two", "three"])
def test_a_probability_is_a_row_for_each_class_with_that_weight(y, update):
    shares = np.c_[1 - y, y] if y.ndim == 1 else y
    classes = np.tile(np.arange(shares.shape[1]), 300)
    repeated = np.repeat(X, shares.shape[1], axis=0)
    parameters = {"update": update, "max_depth": 2, "max_bins": None}
    soft, hard = (
        fit(X, y, **SOFT, **parameters),
        fit(repeated, classes, shares.ravel(), **parameters),
    )
    assert_allclose(
        soft.predict_proba(X), hard.predict_proba(X), atol=2e-3 if update == "newton" else 1e-9
    )
    expected = log_loss(classes, soft.predict_proba(repeated), sample_weight=shares.ravel())
    assert soft.train_score_[-1] == pytest.approx(expected)
    likeliest = shares.argmax(axis=1)
    assert soft.score(X, y) == soft.score(X, likeliest) == np.mean(soft.predict(X) == likeliest)


def test_probabilities_in_any_form():
    expected = fit(X, CHANCES, loss="cross_entropy").predict(X)
    for y in (CHANCES, pd.DataFrame({"no": 1 - CHANCES, "yes": CHANCES})):
        model = gb.GradientBoostingClassifier(loss="cross_entropy", n_estimators=3, random_state=0)
        assert_allclose(model.fit(X, y).predict_proba(X)[:, 1], expected)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "quantile"])
def test_an_offset_shifts_an_additive_target(loss):
    y, offset = np.round(Y * 64), np.round(OFFSET * 64)
    parameters = {"loss": loss, "max_depth": 1, "n_estimators": 1}
    model = fit(X, y, arguments={"offset": offset}, **parameters)
    expected = fit(X, y - offset, **parameters).predict(X)
    assert_allclose(model.predict(X), expected, atol=1e-9)
    assert_allclose(model.predict(X, offset=pd.Series(offset)), expected + offset, atol=1e-9)
    assert_same_bits(list(model.staged_predict(X, offset))[-1], model.predict(X, offset))


def test_an_exposure_is_a_weight_on_the_rate():
    exposure, parameters = np.exp(OFFSET), {"loss": "poisson", "update": "newton", "max_bins": None}
    model = fit(X, COUNTS, arguments={"offset": OFFSET}, **parameters)
    rates = fit(X, COUNTS / exposure, exposure, **parameters).predict(X)
    assert_allclose(model.predict(X), rates, rtol=1e-8)
    assert_allclose(model.predict(X, OFFSET), rates * exposure, rtol=1e-8)


@pytest.mark.parametrize("y", [BINARY, CLASSES], ids=["two", "three"])
def test_the_first_scores_allow_for_the_offsets(y):
    offset = 50 + (OFFSET if y is BINARY else np.c_[OFFSET, 9 - OFFSET, 0 * OFFSET])
    model = fit(X, y, learning_rate=0, arguments={"offset": offset})
    assert_allclose(model.predict_proba(X, offset).mean(axis=0), np.bincount(y) / 300, atol=0.01)
    assert model.score(X, y, offset=offset) == np.mean(model.predict(X, offset) == y)


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize(
    ("y", "loss"),
    [(Y, squared), (np.c_[Y, -AMOUNTS], squared), (BINARY, logistic), (CLASSES, softmax)],
)
def test_a_custom_loss_can_restate_a_built_in_one(y, loss, update):
    parameters = {"update": update, "max_depth": 2, "min_samples_leaf": 20}
    model, expected = fit(X, y, WEIGHTS, loss=loss, **parameters), fit(X, y, WEIGHTS, **parameters)
    method = "predict" if loss is squared else "predict_proba"
    assert_allclose(getattr(model, method)(X), getattr(expected, method)(X), atol=1e-7)
    scores = [np.nan] * 3 if loss is logistic else expected.train_score_
    assert_allclose(model.train_score_, scores, rtol=1e-7)


def test_a_custom_loss_may_write_to_its_scores_and_curve_downwards():
    def rude(y, raw):
        raw -= y
        y[...] = 0
        return raw.astype(np.float32).tolist(), -np.ones(len(y), int)

    assert_allclose(fit(X, Y, loss=rude).predict(X), fit(X, Y).predict(X), atol=1e-5)


@pytest.mark.parametrize("update", UPDATES[:2])
@pytest.mark.parametrize("unit", [3.0, 10.0])
def test_a_custom_loss_whose_hessians_vanish_still_learns(unit, update):
    def huber(y, raw):
        return np.clip(raw - y, -1, 1), (abs(raw - y) < 1) * 1.0

    def pseudo_huber(y, raw):
        root = np.sqrt(1 + (raw - y) ** 2)
        return (raw - y) / root, root**-3

    for loss in (huber, pseudo_huber):
        assert fit(X, Y * unit, loss=loss, update=update, n_estimators=60).score(X, Y * unit) > 0.75


def test_a_custom_loss_gets_arrays_of_the_device_that_was_asked_for(target):
    seen = set()

    def noting(y, raw):
        seen.update({type(y), type(raw)})
        return rational(y, raw)

    fit(X, Y, loss=noting, device=target.device)
    with target.backend() as backend:
        assert seen == {type(backend.xp.ones(1))}


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["alone", "with sample_weight"])
def test_class_weights_are_sample_weights(weights):
    labels, by_class = np.array(["a", "b", "c"])[CLASSES], np.array([8.0, 0.25, 1.0])
    model = fit(X, labels, weights, class_weight={"a": 8, "b": 0.25}, l2_regularization=3)
    product = by_class[CLASSES] * (1 if weights is None else weights)
    expected = fit(X, labels, product, l2_regularization=3)
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
    balanced = fit(X, labels, weights, class_weight="balanced", learning_rate=0)
    assert_allclose(balanced.predict_proba(X), 1 / 3)
