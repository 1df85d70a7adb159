"""scikit-learn's interface on the trees and forests: its checks, and what is refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuboost as gb

from ..support import assert_same_bits, make_table
from .test_forests import FORESTS
from .test_interface import BAD_DATA

TREES = [
    gb.DecisionTreeClassifier,
    gb.DecisionTreeRegressor,
    gb.ExtraTreeClassifier,
    gb.ExtraTreeRegressor,
]
X, Y = make_table(40, 3, 2)
each_kind = pytest.mark.parametrize("kind", TREES + FORESTS)


def small(kind, **parameters):
    return kind(**({"n_estimators": 5} if kind in FORESTS else {}) | parameters)


def expected_failures(estimator):
    if not getattr(estimator, "bootstrap", False):
        return {}
    reason = "As in scikit-learn: a bootstrap draws from repeated rows by other chances."
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    list(map(small, TREES + FORESTS)), expected_failed_checks=expected_failures, xfail_strict=True
)
def test_sklearns_checks(estimator, check):
    check(estimator)


@each_kind
def test_sklearns_parameters_methods_and_attributes_are_there(kind):
    original = getattr(sklearn.ensemble if kind in FORESTS else sklearn.tree, kind.__name__)
    assert kind().get_params().items() >= original().get_params().items()
    ours, theirs = (each().fit(X, Y) for each in (kind, original))
    missing = {name for name in dir(theirs) if name[0] != "_" and not hasattr(ours, name)}
    assert missing <= {"estimator_params", "class_weight"}


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (gb.DecisionTreeClassifier, "criterion", "squared_error"),
        (gb.DecisionTreeRegressor, "criterion", "gini"),
        (gb.DecisionTreeRegressor, "splitter", "first"),
        (gb.DecisionTreeRegressor, "ccp_alpha", -1),
        (gb.DecisionTreeRegressor, "min_impurity_decrease", np.nan),
        (gb.DecisionTreeRegressor, "min_weight_fraction_leaf", 0.6),
        (gb.DecisionTreeRegressor, "monotonic_cst", [2, 0, 0]),
        (gb.DecisionTreeRegressor, "max_bins", 256),
        (gb.DecisionTreeClassifier, "class_weight", "balanced_subsample"),
        (gb.DecisionTreeClassifier, "class_weight", {0: -1}),
        (gb.DecisionTreeClassifier, "class_weight", {0: 0, 1: 0}),
        (gb.DecisionTreeClassifier, "class_weight", {0: "heavy"}),
        (gb.DecisionTreeClassifier, "class_weight", {0: None}),
        (gb.DecisionTreeClassifier, "class_weight", {"absent": 2}),
        (gb.DecisionTreeClassifier, "class_weight", [{0: 1}, {0: 1}]),
        (gb.DecisionTreeClassifier, "class_weight", [1]),
        (gb.RandomForestClassifier, "voting", "loud"),
        (gb.RandomForestClassifier, "n_estimators", 0),
        (gb.RandomForestClassifier, "bootstrap", "yes"),
        (gb.RandomForestClassifier, "oob_score", "accuracy"),
        (gb.RandomForestRegressor, "max_samples", 0),
        (gb.RandomForestRegressor, "max_samples", 1e12),
        (gb.ExtraTreesRegressor, "max_samples", 0.5),
    ],
)
def test_a_bad_parameter_is_named(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value}).fit(X, Y)


@pytest.mark.parametrize("kind", [gb.DecisionTreeRegressor, gb.RandomForestClassifier])
@pytest.mark.parametrize("case", sorted(BAD_DATA.keys() - {"two columns of y"}))
def test_bad_data_is_named_and_leaves_the_model_alone(kind, case):
    changes, message = BAD_DATA[case]
    model = small(kind).fit(X, Y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": Y} | changes)
    assert_same_bits(model.predict(X), before)


@pytest.mark.parametrize(("y", "message"), [(Y - 1, "negative"), (Y * 0, "not positive")])
def test_poisson_needs_counts(y, message):
    with pytest.raises(ValueError, match=message):
        gb.DecisionTreeRegressor(criterion="poisson").fit(X, y)


@pytest.mark.parametrize("kind", [gb.DecisionTreeRegressor, gb.RandomForestRegressor])
def test_every_method_needs_a_fit_and_the_same_columns(kind):
    fitted, own = small(kind).fit(X, Y), "predict_quantiles" if kind in FORESTS else "prune"
    for name in ("predict", "apply", "decision_path", own):
        rest = [Y] * (name == "prune")
        with pytest.raises(NotFittedError):
            getattr(kind(), name)(X, *rest)
        with pytest.raises(ValueError, match="2 features"):
            getattr(fitted, name)(X[:, 1:], *rest)
    assert not hasattr(kind(), "feature_importances_")


@each_kind
def test_any_container_gives_the_same_model(kind):
    table = np.nan_to_num(X).astype(np.float32)
    expected = small(kind, random_state=0).fit(table, Y).predict(table + 0.1)
    for wrap in (np.asfortranarray, np.float64, pd.DataFrame, sparse.csr_array, np.ndarray.tolist):
        model = small(kind, random_state=0).fit(wrap(table), pd.Series(Y))
        assert_same_bits(pickle.loads(pickle.dumps(model)).predict(wrap(table + 0.1)), expected)


@each_kind
@pytest.mark.parametrize(
    ("table", "y"),
    [([[1.0]], [3]), ([[1.0]] * 4, [3] * 4), ([[np.nan]] * 4, [3] * 4), (X, [3] * 40)],
    ids=["one row", "constant", "all missing", "one target"],
)
def test_a_table_with_nothing_to_learn(kind, table, y):
    model = small(kind).fit(table, y)
    assert_array_equal(model.predict(table), y)
    assert not model.feature_importances_.any()


def test_outputs_in_a_frame_may_differ_in_dtype():
    y = pd.DataFrame({"number": Y, "flag": Y == 0, "word": np.where(Y, "yes", "no")})
    assert gb.DecisionTreeClassifier().fit(X, y).predict(X).tolist() == y.to_numpy().tolist()
