"""Absolute error, Huber's loss and quantiles: their leaves, lists of levels, several outputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.metrics import mean_pinball_loss

from gpuboost.backends.host import HOST
from gpuboost.ensemble.robust_losses import Quantile
from gpuboost.ensemble.rounds import keys_from
from gpuboost.formulas import robust_losses
from gpuboost.formulas.hashing import KEY_RANGE
from gpuboost.formulas.statistics import bag_weight

from ..ops.watching import place
from ..support import assert_matches_numpy, assert_same_bits, assert_same_model, fit, make_table
from ..targets import against_numpy

LEVELS = [0.9, 0.1, 0.5]
LOSSES = pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile"])
TREES = {
    "levels": {},
    "best-first": {"max_leaf_nodes": 7, "max_depth": None},
    "pruned": {"ccp_alpha": 0.004, "max_depth": 5},
    "exact": {"max_bins": None},
    "bagged": {"subsample": 0.6},
}


def make_outputs(n_rows):
    """Two outputs of very different sizes, and weights."""
    X, y = make_table(n_rows, 3)
    random = np.random.default_rng(0)
    other = 1000 * (np.nan_to_num(X[:, 1]) + random.standard_t(2, n_rows))
    return X, np.column_stack([y, other]), random.uniform(0.5, 3, n_rows)


def quantile(values, level, weights):
    return np.quantile(values, level, weights=weights, method="inverted_cdf")


@LOSSES
@pytest.mark.parametrize("trees", TREES)
def test_each_leaf_of_each_output_steps_by_its_own_residuals(loss, trees):
    X, Y, weights = make_outputs(300)
    model = fit(X, Y, weights, loss=loss, alpha=0.7, n_estimators=2, **TREES[trees])
    before, after = model.staged_predict(X)
    key, cutoff = next(keys_from(model._stints[0].seed, 1, 2)).bag, model.subsample * KEY_RANGE
    bag = HOST.evaluate(bag_weight, weights, np.arange(len(X)), key, cutoff)
    for output, leaves in enumerate(model.apply(X)[:, 1].T):
        residuals = (Y - before)[:, output]
        delta = quantile(abs(residuals), 0.7, weights)
        assert len(set(leaves)) > 2
        for own in (leaves == leaf for leaf in set(leaves)):
            step = quantile(residuals[own], 0.7 if loss == "quantile" else 0.5, bag[own])
            if loss == "huber":
                clipped = np.clip(residuals[own] - step, -delta, delta)
                step += np.average(clipped, weights=bag[own])
            assert_allclose((after - before)[own, output], 0.1 * step, rtol=1e-9)


@pytest.mark.parametrize("options", [*TREES.values(), {"update": "line_search"}], ids=str)
def test_a_list_of_levels_is_the_separate_fits_put_in_order(options):
    """With one column, no tie between features tells the outputs apart."""
    (X, y), weights = make_table(300, 1), make_outputs(300)[2]
    X += np.random.default_rng(0).random(X.shape)
    alone = [fit(X, y, weights, loss="quantile", alpha=at, **options) for at in LEVELS]
    model = fit(X, y, weights, loss="quantile", alpha=LEVELS, **options)
    expected = np.sort([each.predict(X) for each in alone], axis=0)
    assert_array_equal(model.predict(X), expected[[2, 0, 1]].T)
    assert_allclose(model.train_score_, np.mean([each.train_score_ for each in alone], axis=0))


def test_a_list_of_one_level_keeps_its_column():
    X, y = make_table(100, 2)
    listed, alone = (fit(X, y, loss="quantile", alpha=alpha) for alpha in ([0.3], 0.3))
    assert_same_bits(listed.predict(X), alone.predict(X)[:, None])


def test_close_levels_never_cross_at_any_stage():
    X, y = make_table(80, 3)
    model = fit(X, y, loss="quantile", alpha=[0.6, 0.4, 0.5], n_estimators=20, learning_rate=0.5)
    new = 3 * make_table(300, 3, missing=0.2, seed=1)[0]
    assert (np.diff(model.forest_.raw_scores(HOST, new)[[1, 2, 0]], axis=0) < 0).any()
    for stage in model.staged_predict(new):
        assert (np.diff(stage[:, [1, 2, 0]]) >= 0).all()
    assert_same_bits(stage, model.predict(new))


def test_rearranged_scores_have_one_kind_of_zero(backend):
    raw = place(backend, np.array([[0.0, -1, np.inf], [-0.0, 2, 0], [-0.0, -0.0, -np.inf]]))
    ordered = backend.to_host(Quantile(tuple(LEVELS), 1.0, 3).predictions(backend, raw))
    assert_same_bits(ordered, [[0.0, 2, np.inf], [0, -1, -np.inf], [0, 0, 0]])


def test_listed_levels_are_calibrated_on_new_rows():
    random = np.random.default_rng(0)
    X = random.uniform(size=(12_000, 2))
    y = 4000 * X[:, 0] + (200 + 900 * X[:, 1]) * random.normal(size=len(X))
    model = fit(X[::2], y[::2], loss="quantile", alpha=LEVELS, n_estimators=40, learning_rate=0.3)
    is_below = y[1::2, None] <= model.predict(X[1::2])
    for half in (X[1::2, 1] < 0.5, X[1::2, 1] >= 0.5):
        assert_allclose(is_below[half].mean(axis=0), LEVELS, atol=0.03)


@pytest.mark.parametrize(("sign", "alpha"), [(1, 0.5), (1, 0.2), (-1, 0.5), (-1, 0.8)])
def test_a_target_that_most_rows_share_hides_no_others(sign, alpha):
    X = np.random.default_rng(0).normal(size=(600, 2))
    y = sign * np.maximum(X[:, 0] - 0.5, 0)
    model = fit(X, y, loss="quantile", alpha=alpha, n_estimators=20, learning_rate=0.3)
    at_first = mean_pinball_loss(y, np.zeros_like(y), alpha=alpha)
    assert mean_pinball_loss(y, model.predict(X), alpha=alpha) < 0.3 * at_first


def test_huber_learns_a_target_that_is_nearly_always_zero():
    X, Y, weights = make_outputs(300)
    Y[:, 1] = 5.0 * (X[:, 2] > 1.6)
    assert 0 < np.average(Y[:, 1] > 0, weights=weights) < 0.1
    options = {"loss": "huber", "learning_rate": 0.5}
    model = fit(X, Y, weights, **options)
    assert abs(model.predict(X) - Y)[:, 1].max() < 1
    assert_same_bits(model.predict(X)[:, 0], fit(X, Y[:, 0], weights, **options).predict(X))


def test_hubers_score_is_the_mean_over_outputs_with_a_delta_for_each():
    X, Y, weights = make_outputs(300)
    model = fit(X, Y, weights, loss="huber", n_estimators=2)
    before, after = model.staged_predict(X)
    deltas = [quantile(errors, 0.9, weights) for errors in abs(Y - before).T]
    expected = np.average(special.huber(deltas, Y - after).mean(axis=1), weights=weights)
    assert model.train_score_[1] == pytest.approx(expected, rel=1e-10)


@LOSSES
def test_whole_weights_are_repeated_rows(loss):
    X, y = make_table(150, 2)
    y, counts = np.round(y), np.random.default_rng(0).integers(0, 4, len(y))
    options = {"loss": loss, "alpha": 0.75, "init": "zero"}
    repeated = fit(X.repeat(counts, axis=0), y.repeat(counts), **options)
    assert_allclose(fit(X, y, counts, **options).predict(X), repeated.predict(X), atol=1e-12)


@pytest.mark.usefixtures("stays_sparse")
@pytest.mark.parametrize("max_bins", [255, None])
def test_sparse_tables_give_the_dense_model(max_bins):
    X, Y, weights = make_outputs(200)
    X[X < 0.3] = 0
    for y, loss in ((Y, {"loss": "huber"}), (Y[:, 0], {"loss": "quantile", "alpha": LEVELS})):
        models = (
            fit(each, y, weights, max_bins=max_bins, **loss) for each in (sparse.csr_array(X), X)
        )
        assert_same_model(*models)


@against_numpy
def test_levels_and_outputs_have_the_same_bits(target):
    X, Y, weights = make_outputs(200)
    options = {"n_estimators": 2, "subsample": 0.7, **TREES["best-first"]}
    Y = np.column_stack([Y, X[:, 2] > 1.8])  # whose first delta would be 0
    assert_matches_numpy(target, X, Y, weights, loss="huber", **options)
    assert_matches_numpy(target, X, np.round(Y[:, 0]), loss="quantile", alpha=LEVELS, **options)


def test_the_gradient_at_the_kink_is_the_one_given():
    raw, constants = np.array([-1.0, 0, 1]), (0.2, 0.8, np.array(0.0))
    assert_array_equal(
        HOST.evaluate(robust_losses.pinball_gradient, raw, 0.0, *constants), [-0.8, 0, 0.2]
    )
    assert_array_equal(HOST.evaluate(robust_losses.pinball, raw, 0.0, *constants), [0.8, 0, 0.2])
