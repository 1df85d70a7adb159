"""Seeded tables and fits, exact comparison, and fresh interpreters."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import gpuboost as gb

from .targets import NUMPY

ROOT = Path(__file__).parent.parent
# Only tells a hang from a slow machine that is compiling kernels.
HANG_SECONDS = 300

LAYOUTS = {
    "C": lambda xp, X: X,
    "F": lambda xp, X: xp.reshape(xp.reshape(X.T, (-1,)), X.T.shape).T,
    "strided": lambda xp, X: xp.repeat(xp.repeat(X, 2, axis=0), 3, axis=1)[::2, 1::3],
    "reversed": lambda xp, X: xp.asarray(X[::-1, ::-1], copy=True)[::-1, ::-1],
}


def make_table(n_rows, n_features, n_classes=0, *, missing=0.05, dtype="float64", seed=0):
    """X has a few-valued first column and a mostly-zero second. No classes means regression."""
    random = np.random.default_rng([seed, n_rows, n_features])
    X = random.normal(size=(n_rows, n_features))
    X[:, 0] = np.round(2 * X[:, 0])
    X[:, 1:2] *= random.random((n_rows, 1)) < 0.3
    y = X[:, 0] + X[:, -1] ** 2 + random.normal(size=n_rows)
    X[random.random(X.shape) < missing] = np.nan
    if n_classes:
        y = np.argsort(np.argsort(y)) * n_classes // n_rows
    return X.astype(dtype), y


def make_level_table(n_rows, n_levels, n_classes=0, *, missing=0.05, seed=0):
    """A numeric column, then one of skewed level numbers for each of `n_levels`."""
    random = np.random.default_rng([seed, n_rows, *n_levels])
    columns = [(size * random.random(n_rows) ** 2).astype(int) for size in n_levels]
    X = np.column_stack([random.normal(size=n_rows), *columns])
    effects = (random.normal(size=size)[own] for size, own in zip(n_levels, columns, strict=True))
    y = X[:, 0] + sum(effects) + random.normal(size=n_rows) / 2
    X[random.random(X.shape) < missing] = np.nan
    return X, np.argsort(np.argsort(y)) * n_classes // n_rows if n_classes else y


def awkward_floats(dtype):
    """Both zeros, subnormals, neighbours, the extremes and both NaNs."""
    limits = np.finfo(dtype)
    small = [0, limits.smallest_subnormal, 3 * limits.smallest_subnormal, limits.smallest_normal]
    positive = np.array([*small, 1, 1 + limits.eps, limits.max, np.inf, np.nan], dtype)
    return np.concatenate([positive, -positive])


def column(values):
    return np.asarray(values).reshape(-1, 1)


def fit(X, y, weights=None, *, kind=None, arguments=None, **parameters):
    """A small seeded model: by default a regressor if `y` holds floats, else a classifier."""
    is_float = "float" in str(y.dtypes.iloc[0] if hasattr(y, "columns") else y.dtype)
    kind = kind or (gb.GradientBoostingRegressor if is_float else gb.GradientBoostingClassifier)
    defaults = {"n_estimators": 3, "random_state": 0, "device": "cpu"}
    return kind(**defaults | parameters).fit(X, y, weights, **arguments or {})


def predictions(model, X):
    """What each of the model's prediction methods returns."""
    names = "predict", "predict_proba", "predict_log_proba", "decision_function"
    return [getattr(model, name)(X) for name in names if hasattr(model, name)]


def assert_same_bits(actual, expected, what=""):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    bits = f"u{actual.itemsize}"
    if not np.array_equal(actual.view(bits), expected.view(bits)):
        np.testing.assert_array_equal(actual, expected, what)
        raise AssertionError(f"{what}: zeros or NaNs differ in their bits")


def assert_same_model(model, expected):
    for name, array in model.forest_.trees._asdict().items():
        assert_same_bits(array, getattr(expected.forest_.trees, name), name)
    assert model.forest_ == expected.forest_
    for name in ("train_score_", "validation_score_", "oob_scores_", "oob_improvement_"):
        assert_same_bits(getattr(model, name, 0), getattr(expected, name, 0), name)


def assert_matches_numpy(target, X, y, weights=None, **parameters):
    """The target's model and predictions are those of the array code. Returns that model."""
    model = fit(X, y, weights, device=target.device, **parameters)
    with NUMPY.active():
        expected = fit(X, y, weights, **parameters)
        expected_predictions = predictions(expected, X)
    assert model.device_.startswith(target.device)
    assert_same_model(model, expected)
    for actual, wanted in zip(predictions(model, X), expected_predictions, strict=True):
        assert_same_bits(actual, wanted)
    return model


def run_python(*arguments, **environment):
    """The output of a new interpreter, which must succeed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def call_in_new_process(function, *arguments, **environment):
    """The output of a module-level function, which runs with the default kernel setting."""
    name = function.__name__
    code = f"from {function.__module__} import {name}; {name}(*{arguments!r})"
    return run_python("-c", code, **environment)
