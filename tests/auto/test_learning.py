"""What GPUBoost learns when it runs in full."""

import doctest

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import gpuboost as gb

from ..support import ROOT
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


def test_groups_keep_the_score_honest():
    random = np.random.default_rng(0)
    patient = np.arange(600) // 10
    X, y = random.normal(size=(60, 3))[patient], random.normal(size=60)[patient]
    assert boost(X, y, effort=1).oof_score_ < 0.1 * y.var()
    assert boost(X, y, effort=1, arguments={"groups": patient}).oof_score_ > 0.8 * y.var()


def test_the_manuals_example_runs():
    failed, attempted = doctest.testfile(str(ROOT / "docs/automatic.md"), module_relative=False)
    assert failed == 0 < attempted
