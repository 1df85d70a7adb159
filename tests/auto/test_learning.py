"""What GPUBoost learns when it runs in full."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import gpuboost as gb

from .tables import boost, rmse, shops

pytestmark = pytest.mark.usefixtures("full_plan")


def test_it_beats_a_plain_booster_and_knows_its_own_loss():
    (X, y), (new_X, new_y) = shops(), shops(seed=1)
    model, plain = boost(X, y, effort=2), gb.GradientBoostingRegressor(random_state=0).fit(X, y)
    error = rmse(model.predict(new_X), new_y)
    assert error < 0.8 * rmse(plain.predict(new_X), new_y)
    assert np.sqrt(model.oof_score_) == pytest.approx(error, rel=0.15)


@pytest.mark.parametrize("n_rows", [30, 300])
@pytest.mark.parametrize("seed", range(4))
def test_noise_and_an_id_column_teach_nothing(n_rows, seed):
    random, size = np.random.default_rng(seed), n_rows + 1000
    X = pd.DataFrame(random.normal(size=(size, 3)), columns=[*"abc"])
    X["id"], X["few"] = [f"id {at % n_rows}" for at in range(size)], random.choice([*"xyz"], size)
    labels, values = random.integers(2, size=size), random.normal(size=size)
    shares = boost(X[:n_rows], labels[:n_rows]).predict_proba(X[n_rows:])
    constant = log_loss(labels[n_rows:], np.full(1000, labels[:n_rows].mean()))
    assert log_loss(labels[n_rows:], shares) < 1.01 * constant
    predicted = boost(X[:n_rows], values[:n_rows]).predict(X[n_rows:])
    assert rmse(predicted, values[n_rows:]) < 1.01 * rmse(values[:n_rows].mean(), values[n_rows:])


def test_validation_rows_whose_level_has_drifted_still_show_the_signal():
    random = np.random.default_rng(0)
    X = random.normal(size=(800, 3))
    X[700:] = -X[600:700]  # so that the trees' mean move over these rows is about 0
    y = X[:, 0] + random.normal(size=800) / 4
    model = boost(X[:600], y[:600], effort=1, arguments={"X_val": X[600:], "y_val": y[600:] + 10})
    assert rmse(model.predict(X[600:]), X[600:, 0]) < 0.5 * X[600:, 0].std()


def test_groups_keep_the_score_honest():
    random = np.random.default_rng(0)
    patient = np.arange(600) // 10
    X, y = random.normal(size=(60, 3))[patient], random.normal(size=60)[patient]
    assert boost(X, y, effort=1).oof_score_ < 0.1 * y.var()
    assert boost(X, y, effort=1, arguments={"groups": patient}).oof_score_ > 0.8 * y.var()


def slope(n_rows=400):
    """A table, the noiseless target, and noise."""
    table = np.random.default_rng(0).normal(size=(n_rows, 4))
    return table[:, :3], table[:, 0], table[:, 3]


def test_a_large_noisy_output_does_not_drown_a_small_one():
    X, signal, noise = slope()
    predicted = boost(X, np.column_stack([signal, 1000 * noise]), effort=1).predict(X)
    assert rmse(predicted[:, 0], signal) < 0.1
    assert np.ptp(predicted[:, 1]) == 0


def test_labels_of_noise_do_not_drown_another():
    X, signal, _ = slope()
    labels = np.column_stack([signal > 0, np.random.default_rng(1).integers(2, size=(400, 4))])
    shares = boost(X, labels, effort=1).predict_proba(X)
    assert log_loss(labels[:, 0], shares[:, 0]) < 0.05
    assert shares[:, 1:].std(axis=0).max() < 0.02


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_that_differ_little_are_learned(n_classes):
    X, signal, _ = slope()
    y = np.exp(signal[:, None] * np.arange(n_classes) / 20)
    y /= y.sum(axis=1, keepdims=True)
    model = gb.GPUBoostClassifier(loss="cross_entropy", effort=1, random_state=0).fit(X, y)
    assert rmse(model.predict_proba(X), y) < 0.2 * y.std()
    assert model.oof_score_ == pytest.approx(-(y * np.log(y)).sum(axis=1).mean(), rel=1e-4)


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_ignore_a_wild_target(loss):
    X, signal, noise = slope()
    y = signal + noise / 2 + 1e9 * (np.arange(400) == 3)
    assert rmse(boost(X, y, loss=loss, effort=2).predict(X), signal) < 0.3
