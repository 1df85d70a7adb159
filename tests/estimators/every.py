"""A small model of each estimator, and all that a user can see of one."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier

import gpuboost as gb
from gpuboost.model.tree_view import TreeView

from ..support import assert_same_bits, make_table

NAMES = [name for name in gb.__all__ if name.endswith(("Classifier", "Regressor"))]
METHODS = [
    *("predict", "predict_proba", "predict_log_proba", "decision_function", "predict_quantiles"),
    *("staged_predict", "staged_predict_proba", "staged_decision_function", "apply"),
]

every_estimator = pytest.mark.parametrize("name", NAMES)


def small(name, **parameters):
    kind = getattr(gb, name)
    defaults = {"n_estimators": 3, "max_depth": 4, "random_state": 0, "device": "cpu"}
    known = kind().get_params()
    return kind(**{key: value for key, value in defaults.items() if key in known} | parameters)


def table_for(model, n_rows=120, seed=0):
    return make_table(n_rows, 4, 3 if is_classifier(model) else 0, seed=seed)


def answers(model, X):
    """What each prediction method returns, by its name."""
    found = {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}
    return {name: list(each) if "staged" in name else each for name, each in found.items()}


def public_state(model):
    names = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    fitted = {name: getattr(model, name) for name in names if hasattr(model, name)}
    return model.get_params(deep=False) | fitted


def assert_same(actual, expected, where="model"):
    """The same types and bits, all the way down through estimators and containers."""
    assert type(actual) is type(expected), where
    if isinstance(expected, BaseEstimator):
        assert_same(public_state(actual), public_state(expected), where)
    elif isinstance(expected, TreeView):
        for name in ("feature", "threshold", "value", "impurity", "weighted_n_node_samples"):
            assert_same(getattr(actual, name), getattr(expected, name), f"{where}.{name}")
    elif isinstance(expected, np.random.RandomState):
        assert_same(actual.get_state(legacy=False), expected.get_state(legacy=False), where)
    elif isinstance(expected, dict):
        assert list(map(repr, actual)) == list(map(repr, expected)), where
        for key, value in expected.items():
            assert_same(actual[key], value, f"{where}.{key}")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), where
        for at, value in enumerate(expected):
            assert_same(actual[at], value, f"{where}[{at}]")
    elif sparse.issparse(expected):
        assert_same(actual.toarray(), expected.toarray(), where)
    elif isinstance(expected, np.ndarray) and expected.dtype.kind not in "biuf":
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
        assert_same(list(actual.flat), list(expected.flat), where)
    elif isinstance(expected, np.ndarray | float | np.floating):
        assert_same_bits(actual, expected, where)
    else:
        assert actual == expected, where
