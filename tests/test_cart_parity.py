"""CART trees and their forests are the same, bit for bit, on every backend."""

import copy
from functools import cache

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends.cuda import driver

from .support import assert_same_bits, awkward_floats, make_table, predictions
from .targets import NUMPY, against_numpy, on_cuda

TREE, FOREST, EXTRA = "DecisionTree", "RandomForest", "ExtraTrees"
OUT_OF_BAG = {"bootstrap": True, "oob_score": True, "n_estimators": 4}
LIMITED = {"min_samples_leaf": 3, "min_weight_fraction_leaf": 0.01, "min_impurity_decrease": 1e-3}

# name: family, (rows, features, classes), how the table differs, parameters
CASES = {
    "two classes": (TREE, (150, 3, 2), "", {}),
    "values": (TREE, (100, 2, 0), "weighted", {}),
    "entropy": (TREE, (200, 3, 4), "weighted", {"criterion": "entropy", "ccp_alpha": 0.02}),
    "gain ratio": (TREE, (90, 3, 3), "tied", {"criterion": "gain_ratio", "max_depth": 6}),
    "error": (TREE, (200, 3, 3), "two outputs", {"criterion": "error", "max_depth": 4}),
    "poisson": (TREE, (300, 3, 0), "counts", {"criterion": "poisson", **LIMITED}),
    "absolute error": (TREE, (40, 2, 0), "", {"criterion": "absolute_error", "max_depth": 2}),
    "best-first": (TREE, (500, 4, 3), "", {"max_leaf_nodes": 12, "class_weight": "balanced"}),
    "awkward values": (TREE, (150, 3, 0), "awkward", {"max_depth": 6}),
    "awkward at random": (EXTRA, (150, 3, 2), "awkward", {"max_depth": 6}),
    "forest": (FOREST, (150, 5, 3), "weighted", {**OUT_OF_BAG, "voting": "hard"}),
    "forest of values": (FOREST, (200, 3, 0), "two outputs", {**OUT_OF_BAG, **LIMITED}),
    "extra": (EXTRA, (200, 4, 2), "tied", {"min_samples_split": 6}),
    "extra, binned": (EXTRA, (300, 3, 0), "weighted", {"max_bins": 16, "max_depth": 5}),
    "140 features": (FOREST, (130, 140, 2), "tied", {"max_depth": 4}),
    "40 classes": (FOREST, (400, 4, 40), "", {"max_depth": 5}),
    "large": (FOREST, (20_000, 4, 2), "", {"max_depth": 5, "n_estimators": 1}),
    "large, binned": (TREE, (20_000, 2, 0), "weighted", {"max_bins": 255, "max_depth": 3}),
}

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")


def table_of(name):
    _, shape, variant, _ = CASES[name]
    X, y = make_table(*shape, dtype="float32" if shape[1] % 2 else "float64")
    random, weights = np.random.default_rng(0), None
    match variant:
        case "weighted":
            weights = random.uniform(-0.2, 3, len(y)).clip(0)
        case "tied":
            X = X.round()
        case "two outputs":
            y = np.column_stack([y, np.nan_to_num(X[:, -1]) > 0])
        case "counts":
            y = y.round().clip(0)
        case "awkward":
            X = random.choice(awkward_floats(X.dtype), X.shape)
    return X, y, weights


def fitted(name, device, X, y, weights):
    family, (*_, n_classes), _, parameters = CASES[name]
    kind = getattr(gb, family + ("Classifier" if n_classes else "Regressor"))
    defaults = {"random_state": 0, "device": device} | (
        {} if family == TREE else {"n_estimators": 2}
    )
    return kind(**defaults | parameters).fit(X, y, weights)


def groves(model):
    return [tree.grove_ for tree in getattr(model, "estimators_", [model])]


def answers(model, X):
    """Every array that the model returns for `X`."""
    found = [*predictions(model, X), model.apply(X)]
    found += [model.predict_quantiles(X)] if hasattr(model, "predict_quantiles") else []
    return [array for each in found for array in (each if isinstance(each, list) else [each])]


def out_of_bag(model):
    return [value for name, value in sorted(vars(model).items()) if name.startswith("oob_")]


@cache
def expected(name):
    with NUMPY.active():
        X, y, weights = table_of(name)
        model = fitted(name, "cpu", X, y, weights)
        return model, answers(model, X[:500])


def assert_as_expected(name, model, found):
    wanted_model, wanted = expected(name)
    assert all(grove.sizes[0] > 3 for grove in groves(model))
    assert groves(model) == groves(wanted_model)
    pairs = zip(found + out_of_bag(model), wanted + out_of_bag(wanted_model), strict=True)
    for actual, array in pairs:
        assert_same_bits(actual, array)


@against_numpy
@pytest.mark.parametrize("name", CASES)
def test_parameters(target, name):
    X, y, weights = table_of(name)
    model = fitted(name, target.device, X, y, weights)
    assert model.device_.startswith(target.device)
    assert_as_expected(name, model, answers(model, X[:500]))


@against_numpy
def test_a_forests_paths(target):
    model, X = expected("forest")[0], table_of("forest")[0]
    with NUMPY.active():
        wanted, wanted_starts = model.decision_path(X)
    paths, starts = copy.copy(model).set_params(device=target.device).decision_path(X)
    assert paths.nnz > 4 * len(X)
    assert (paths != wanted).nnz == 0
    assert_same_bits(starts, wanted_starts)


@on_cuda
@pytest.mark.parametrize("name", ["values", "error", "forest", "forest of values", "extra, binned"])
def test_cupy_in_gives_cupy_out_and_is_not_modified(target, name):
    cupy, table = driver.load_cupy()[0], table_of(name)
    given = [None if array is None else cupy.asarray(array) for array in table]
    model = fitted(name, "auto", *given)
    found = answers(model, given[0])
    assert model.device_.startswith("cuda")
    assert all(isinstance(array, cupy.ndarray) for array in found)
    assert_as_expected(name, model, [array.get() for array in found])
    for array, original in zip(given, table, strict=True):
        if original is not None:
            assert_same_bits(array.get(), original)
