"""scikit-learn's interface: what is accepted, what is refused, and what is left alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import ensemble
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuboost as gb

from ..support import assert_same_model, fit, make_table, predictions

ESTIMATORS = [gb.GradientBoostingRegressor, gb.GradientBoostingClassifier]
X, Y = make_table(40, 3, 2)
ONES = np.ones(40)

BAD_PARAMETERS = {
    "loss": ["hinge", None],
    "learning_rate": [-0.1, np.nan, np.inf, "0.1"],
    "n_estimators": [0, 2.0, True],
    "subsample": [0, 1.01],
    "min_samples_split": [1, 1.5],
    "min_samples_leaf": [0, 2.0],
    "max_depth": [0, 2.5],
    "init": ["mean", np.zeros(2), gb.DecisionTreeClassifier],
    "random_state": [-1, 2**32, "seed"],
    "max_features": [0, 1.5, "half"],
    "max_leaf_nodes": [1],
    "l2_regularization": [-1, np.inf],
    "max_bins": [1, 256],
    "alpha": [0, 1, "0.5", [], [0.5, 0.5], [0.5, 1], [[0.5]]],
    "criterion": ["gini"],
    "min_weight_fraction_leaf": [-0.1, 0.6],
    "min_impurity_decrease": [-1, np.nan],
    "min_impurity_split": [-1, "tiny"],
    "ccp_alpha": [-1],
    "verbose": [-1],
    "warm_start": ["yes"],
    "n_iter_no_change": [0, 1.5],
    "validation_fraction": [0, 1.0],
    "tol": [-1, None],
    "update": ["exact"],
    "power": [0.5, 2.5, "1"],
    "class_weight": ["even", {0: -1}],
    "scoring": ["best", 3],
    "multi_strategy": ["vector"],
    "sketch_size": [0, 1.5],
    "l1_regularization": [-1, np.inf],
    "min_hessian_leaf": [-1, np.nan],
    "max_step": [-1, "far"],
    "max_features_per_tree": [0, 1.5],
    "monotonic_cst": ["up"],
    "interaction_cst": ["triples"],
    "n_jobs": [0, 1.5],
    "device": ["gpu", "cuda:", "cuda:-1", 0],
    "categorical_features": ["town", 0, [-1], [0.5], [True, 1], [[0]], {"a": 1}],
    "unknown_categories": ["ignore", None],
}


def with_first(value, others):
    return np.array([value, *others[1:]])


# name: (what replaces good arguments, what the message must say)
BAD_DATA = {
    "NaN in y": ({"y": with_first(np.nan, Y)}, "y contains NaN"),
    "infinity in y": ({"y": with_first(np.inf, Y)}, "y contains infinity"),
    "None in y": ({"y": with_first(None, Y)}, r"\by .*(missing|NaN)"),
    "pandas' NA in y": ({"y": with_first(pd.NA, Y)}, r"\by .*missing"),
    "no y": ({"y": None}, "y is None"),
    "short y": ({"y": Y[1:]}, "40 rows, but y has 39"),
    "three axes of y": ({"y": Y.reshape(40, 1, 1)}, "y should be a 1d array"),
    "complex y": ({"y": Y + 1j}, "Complex .* y"),
    "negative weight": ({"sample_weight": with_first(-1, ONES)}, "sample_weight .*negative"),
    "NaN weight": ({"sample_weight": with_first(np.nan, ONES)}, "sample_weight contains NaN"),
    "infinite weight": ({"sample_weight": ONES * np.inf}, "sample_weight contains infinity"),
    "no weight": ({"sample_weight": 0 * ONES}, "sample_weight is zero"),
    "short weights": ({"sample_weight": ONES[1:]}, "40 rows, but sample_weight has 39"),
    "text weights": ({"sample_weight": ["heavy"] * 40}, "sample_weight must hold numbers"),
    "no rows": ({"X": X[:0], "y": Y[:0]}, "0 sample"),
    "no columns": ({"X": X[:, :0]}, "0 feature"),
    "flat X": ({"X": X[:, 0]}, "2D array"),
    "masked y": ({"y": np.ma.masked_equal(Y, 0)}, "y has masked values"),
    "NaN among text": ({"y": ["0", "1"] * 19 + ["0", np.nan]}, "y (must hold|contains NaN)"),
    "NaT in y": ({"y": with_first("NaT", Y.astype("m8[s]"))}, "y must hold"),
    "lists in X": ({"X": pd.DataFrame({"a": ONES, "tags": [[1]] * 40})}, "'tags' of X"),
}


@parametrize_with_checks(
    [
        kind(n_estimators=5, learning_rate=0.5, max_bins=max_bins)
        for kind in ESTIMATORS
        for max_bins in (255, None)
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_defaults_are_scikit_learns(kind):
    ours, theirs = kind().get_params(), getattr(ensemble, kind.__name__)().get_params()
    added = {"l2_regularization": 0, "max_bins": 255, "update": "gradient", "device": "auto"}
    added |= {"categorical_features": None, "unknown_categories": "missing"}
    added |= {"l1_regularization": 0, "min_hessian_leaf": 0, "scoring": "loss"}
    added |= {"multi_strategy": "one_output_per_tree"}
    added |= {"power": 1.5} if "alpha" in theirs else {"class_weight": None}
    unset = "max_step", "max_features_per_tree", "monotonic_cst", "interaction_cst", "sketch_size"
    assert ours == theirs | added | dict.fromkeys(unset) | {
        "min_impurity_split": None,
        "n_jobs": None,
    }


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_parameter_is_documented_and_checked(kind):
    for name in kind().get_params():
        assert f"    {name} : " in kind.__doc__ or f"\n{name} : " in kind.__doc__
        for value in BAD_PARAMETERS[name]:
            with pytest.raises(ValueError, match=f"^{name} must be"):
                kind(**{name: value}).fit(X, Y)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("name", BAD_DATA)
def test_bad_data_is_named_and_leaves_no_model(kind, name):
    arguments, message = BAD_DATA[name]
    model = kind()
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": Y} | arguments)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("y", "message"), [(0 * Y, "one class"), (np.linspace(0, 1, 40), "continuous")]
)
def test_targets_that_are_not_classes(y, message):
    with pytest.raises(ValueError, match=message):
        gb.GradientBoostingClassifier().fit(X, y)


def test_masked_values_are_missing():
    hidden = X > 1
    assert (
        fit(np.ma.array(X, mask=hidden), Y).forest_ == fit(np.where(hidden, np.nan, X), Y).forest_
    )


def test_labels_may_be_bytes():
    names = np.array([b"no", b"yes"])
    assert_array_equal(fit(X, names[Y]).predict(X), names[fit(X, Y).predict(X)])


def test_a_fit_that_diverges_says_so_and_keeps_the_old_model(target):
    model = fit(X, Y * 1.0, device=target.device)
    expected = model.predict(X)
    with pytest.raises(ValueError, match="learning_rate"):
        model.set_params(learning_rate=1e200, n_estimators=5).fit(X[:, :2], Y)
    assert_array_equal(model.predict(X), expected)


def test_prediction_needs_the_same_columns():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    with pytest.raises(ValueError, match=r"2 features, but .* 3 features"):
        fit(X, Y).predict(X[:, :2])
    with pytest.raises(ValueError, match="same order"):
        fit(frame, Y).predict(frame[["b", "a", "c"]])


def test_a_bad_kernel_setting_is_named():
    with pytest.raises(ValueError, match="kernels must be"), gb.config_context(kernels="yes"):
        pass


@pytest.mark.parametrize("writeable", [True, False], ids=["writeable", "read-only"])
@pytest.mark.parametrize("n_classes", [0, 2])
def test_inputs_are_not_modified(target, writeable, n_classes):
    arrays = *make_table(100, 1, n_classes), np.linspace(1, 5, 100)
    before = [array.tobytes() for array in arrays]
    for array in arrays:
        array.flags.writeable = writeable
    predictions(fit(*arrays, device=target.device), arrays[0])
    assert [array.tobytes() for array in arrays] == before


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        lambda X: X.astype(np.int8),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(">f8"),
        lambda X: X.astype(object),
        lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "float32"}),
    ],
    ids=["list", "int8", "float16", "big-endian", "object", "frame"],
)
def test_the_container_of_x_does_not_matter(convert):
    whole = np.round(np.nan_to_num(3 * X))
    model, expected = fit(convert(whole), Y), fit(whole, Y)
    assert_same_model(model, expected)
    assert_array_equal(model.predict_proba(convert(whole)), expected.predict_proba(whole))


@pytest.mark.parametrize(
    "labels", [["yes", "no"], [True, False], [7, -3, 2**40], [2.0, -1.0], range(300, 0, -1)]
)
def test_any_labels_come_back(labels):
    y = np.repeat(labels, 2)
    codes = np.unique(y, return_inverse=True)[1]
    X = np.c_[codes // 20, codes % 20]
    model = gb.GradientBoostingClassifier(n_estimators=1, max_depth=None).fit(X, y)
    assert model.classes_.tolist() == sorted(labels)
    assert_array_equal(model.predict(X), y, strict=True)
    assert_array_equal(model.predict_proba(X).argmax(axis=1), codes)


def test_numpy_scalars_are_parameters_too():
    plain = {"max_depth": 4, "max_leaf_nodes": 5, "n_estimators": 2, "max_bins": 9, "n_jobs": 1}
    scalars = {name: np.int64(value) for name, value in plain.items()}
    assert_same_model(fit(X, Y, **scalars), fit(X, Y, **plain))


def test_inside_a_search_over_a_stack():
    member = gb.GradientBoostingClassifier(n_estimators=5, random_state=0)
    stack = ensemble.StackingClassifier([("boost", member)], cv=2)
    search = GridSearchCV(stack, {"boost__learning_rate": [0, 0.5]}, cv=2, error_score="raise")
    assert search.fit(*make_table(200, 3, 2)).best_params_ == {"boost__learning_rate": 0.5}


def test_predicting_does_not_change_the_pickle():
    model = fit(X, Y)
    before = pickle.dumps(model)
    model.predict(X)
    assert pickle.dumps(model) == before
