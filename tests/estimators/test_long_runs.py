"""Callbacks, checkpoints and the progress bar."""

import io
import logging
import sys

import pytest
from numpy.testing import assert_array_equal

import gpuboost as gb
from gpuboost import progress

from ..support import assert_same_model, fit, make_table

X, Y = make_table(200, 3)
VALIDATION = dict(zip(("X_val", "y_val"), make_table(150, 3), strict=True))


def test_a_callback_sees_the_scores_and_the_model_and_can_stop_the_fit():
    def watch(state):
        seen.append((state.number, state.train_score, state.validation_score, state.model))
        return state.number == 3

    seen, expected = [], fit(X, Y, arguments=VALIDATION)
    model = fit(X, Y, n_estimators=9, arguments=VALIDATION | {"callbacks": [watch]})
    assert_same_model(model, expected)
    *curves, models = zip(*seen, strict=True)
    assert_array_equal(curves, [[1, 2, 3], model.train_score_, model.validation_score_])
    assert_array_equal([each.predict(X) for each in models], list(model.staged_predict(X)))


def test_only_true_stops_a_fit():
    callbacks = [lambda state: state.number, lambda state: Y]
    assert fit(X, Y, arguments={"callbacks": callbacks}).n_estimators_ == 3


def test_scores_are_logged_up_to_the_last_round(caplog):
    callbacks = [gb.LogScores(2, logging.getLogger("fit"))]
    with caplog.at_level(logging.INFO):
        model = fit(X, Y, arguments=VALIDATION | {"callbacks": callbacks})
    train, held = model.train_score_, model.validation_score_
    assert caplog.messages == [
        f"round {n}: train {train[n - 1]:.6g}, validation {held[n - 1]:.6g}" for n in (2, 3)
    ]


@pytest.mark.parametrize("patience", [None, 6])
def test_a_fit_that_dies_goes_on_from_its_checkpoint(patience, tmp_path):
    def die(state):
        if state.number == 8:
            raise KeyboardInterrupt

    parameters = {"n_estimators": 20, "subsample": 0.7, "learning_rate": 0.8}
    parameters |= {"n_iter_no_change": patience, "random_state": None}
    callbacks = [gb.Checkpoint(tmp_path / "model", every=3), die]
    with pytest.raises(KeyboardInterrupt):
        fit(X, Y, arguments={"callbacks": callbacks}, **parameters | {"random_state": 5})
    model = gb.load(tmp_path / "model").set_params(warm_start=True, random_state=None)
    assert len(model.train_score_) == 6
    assert_same_model(model.fit(X, Y), fit(X, Y, **parameters | {"random_state": 5}))


def test_a_checkpoint_holds_the_round_at_which_a_callback_stopped(tmp_path):
    callbacks = [gb.Checkpoint(tmp_path / "model"), lambda state: state.number == 4]
    model = fit(X, Y, n_estimators=9, arguments={"callbacks": callbacks})
    assert_same_model(gb.load(tmp_path / "model"), model)


def test_bad_callbacks(tmp_path):
    with pytest.raises(ValueError, match="callbacks must be"):
        fit(X, Y, arguments={"callbacks": ["log"]})
    with pytest.raises(ValueError, match="every must be"):
        gb.LogScores(every=0)
    seen, lost = [], gb.Checkpoint(tmp_path / "no folder" / "model")
    with pytest.raises(FileNotFoundError):
        fit(X, Y, arguments={"callbacks": [seen.append, lost]})
    assert len(seen) == 1


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def shown(model, stream, monkeypatch, delay=0):
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    monkeypatch.setattr(sys, "stderr", stream)
    model.fit(X, Y)
    return stream.getvalue()


@pytest.mark.parametrize("stream", [Terminal, Notebook])
@pytest.mark.parametrize("name", ["GradientBoosting", "RandomForest", "AdaBoost", "Bagging"])
def test_a_long_fit_shows_a_bar(name, stream, monkeypatch):
    text = shown(getattr(gb, f"{name}Regressor")(n_estimators=7), stream(), monkeypatch)
    assert "/7 |" in text
    assert "train " in text or name != "GradientBoosting"


def test_only_the_outermost_fit_shows_a_bar(monkeypatch):
    model = gb.BaggingRegressor(gb.GradientBoostingRegressor(n_estimators=2), n_estimators=3)
    text = shown(model, Terminal(), monkeypatch)
    assert "member 1/3" in text
    assert "round" not in text


def test_other_fits_are_silent(monkeypatch):
    model = gb.GradientBoostingRegressor(n_estimators=3)
    assert not shown(model, io.StringIO(), monkeypatch)
    assert not shown(model, Terminal(), monkeypatch, delay=1e9)
    assert not shown(model.set_params(verbose=1), Terminal(), monkeypatch)
