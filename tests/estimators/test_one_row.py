"""One row takes short cuts, and must get the answer that it gets in a batch."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.exceptions import NotFittedError

import gpuboost as gb
from gpuboost.backends.cpu.backend import CpuBackend

from ..data.holders import Reader
from ..support import assert_same_bits, awkward_floats, make_level_table, make_table
from .every import every_estimator, small, table_for

METHODS = "predict", "predict_proba", "decision_function", "apply"


def assert_rows_match_batch(model, X, methods=METHODS):
    for method in (getattr(model, name) for name in methods if hasattr(model, name)):
        expected = method(X)
        with gb.config_context(kernels=True):
            for size in (1, 3):
                parts = [method(X[at : at + size]) for at in range(0, len(X), size)]
                assert_same_bits(np.concat(parts), expected, method.__name__)


@every_estimator
def test_a_few_rows_get_the_answers_of_a_batch(name):
    model = small(name)
    X, y = table_for(model)
    assert_rows_match_batch(model.fit(X, y), X[:12])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "model",
    [
        gb.GradientBoostingClassifier(n_estimators=23, max_depth=2),
        gb.GradientBoostingClassifier(n_estimators=33, multi_strategy="multi_output_tree"),
        gb.RandomForestClassifier(n_estimators=35),
    ],
    ids=["trees take turns", "vector leaves", "uneven depths"],
)
def test_many_trees_with_sets_and_awkward_values(model, dtype):
    X, y = make_level_table(80, [5, 70], 3)
    model.set_params(categorical_features=[1, 2], random_state=0).fit(X, y)
    awkward = awkward_floats(dtype)
    rows = np.asfortranarray(X[: len(awkward) + 9], dtype)
    rows[: len(awkward), 0] = awkward
    assert_rows_match_batch(model, rows, ["predict_proba", "apply"])


def mixed_frame():
    text = ["b", None, "", "a"]
    return pd.DataFrame(
        {
            "double": [0.1, np.nan, -np.inf, 2.0],
            "single": np.float32([0.1, 1, 2, np.nan]),
            "long": [2**53 + 1, 2**24 + 1, -3, 2**53],
            "unsigned": np.uint64([2**64 - 1, 0, 1, 2]),
            "flag": [True, False, False, True],
            "nullable": pd.array([1, None, 3, 1], "Int64"),
            "text": pd.array(text, "str"),
            "string": pd.array(text, "string[python]"),
            "category": pd.Categorical(text),
            "numbered": pd.Categorical([7, 9, None, 7]),
            "ordered": pd.Categorical(text, ["b", "a", ""], ordered=True),
            "date": pd.to_datetime(["2020-01-01", None, "1960-05-06", "2020-01-02"]),
        }
    )


@pytest.mark.parametrize("marks", [None, ["double", "long", "unsigned", "flag"]])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_row_of_a_frame_is_read_as_in_the_whole(convert, marks):
    X = convert(mixed_frame())
    read = Reader(X, categorical_features=marks)
    rows = [read(X[at : at + 1]) for at in range(len(X))]
    np.testing.assert_array_equal(np.concat(rows), read.matrix)


def test_a_frame_that_is_changed_in_place_is_read_again():
    X = mixed_frame()
    read, row = Reader(X), X[:1].copy()
    read(row)
    row.loc[0, ["double", "text", "category"]] = 2.0, "a", "a"
    assert (read(row)[0, [0, 6, 8]] == read.matrix[3, [0, 6, 8]]).all()
    row["double"] = "words"
    with pytest.raises(ValueError, match="'double' of X holds text, but it held numbers"):
        read(row)


@pytest.mark.parametrize(
    "name", ["GradientBoostingRegressor", "RandomForestRegressor", "GPUBoostRegressor"]
)
def test_nothing_that_is_kept_goes_stale_or_into_a_pickle(name):
    model, (X, y) = small(name), make_table(60, 4)
    with pytest.raises(NotFittedError):
        model.shap_values(X[:1])
    before = pickle.dumps(model.fit(X, y))
    model.predict(X[:1]), model.shap_values(X[:1])
    assert pickle.dumps(model) == before

    warm = {"warm_start": True, "n_estimators": 5} if hasattr(model, "warm_start") else {}
    for parameters, table in [({}, X[:, 1:]), (warm, X[:, 1:])]:
        model.set_params(**parameters).fit(table, -y)
        fresh = pickle.loads(pickle.dumps(model))
        assert_same_bits(model.predict(table[:1]), fresh.predict(table)[:1])
        assert_same_bits(model.shap_values(table[:1]), fresh.shap_values(table)[:1])


def test_shap_values_follow_an_edited_forest():
    X, y = make_table(60, 4)
    forest = small("RandomForestRegressor").fit(X, y)
    forest.shap_values(X[:1])
    del forest.estimators_[1:]
    assert_same_bits(forest.shap_values(X[:1]), forest.estimators_[0].shap_values(X[:1]))


def test_calls_at_the_same_time_never_share_a_team():
    with gb.config_context(kernels=True):
        with CpuBackend(1, 0.0) as first:
            used = first.team
        with CpuBackend(1, 0.0) as second, CpuBackend(1, 0.0) as third:
            assert second.team is used
            assert third.team is not used
    assert not hasattr(first, "team")


def test_threads_predict_rows_at_the_same_time():
    X, y = make_table(200, 4, 3)
    model = small("GradientBoostingClassifier", n_estimators=20).fit(X, y)

    def row_by_row(_):
        with gb.config_context(kernels=True):
            return np.concat([model.predict_proba(row[None]) for row in X])

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(row_by_row, range(4)):
            assert_same_bits(found, model.predict_proba(X))
