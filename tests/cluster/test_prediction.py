import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

import gpuboost as gb
from gpuboost.estimators.lazy import LAZY_METHODS
from gpuboost.model.tree_sum import NoTreeSumError

from ..estimators.every import assert_same, every_estimator, small
from .tables import N_ROWS, SIZES, in_parts, mixed_table

X, VALUES, LABELS, _ = mixed_table()
NUMBERS = X[["size", "code"]].to_numpy()


@pytest.fixture
def in_process():
    with dask.config.set(scheduler="sync"):
        yield


def assert_lazy_and_same(lazy, expected):
    for own, known in zip(
        *(each if isinstance(each, list) else [each] for each in (lazy, expected)), strict=True
    ):
        assert isinstance(own, da.Array)
        assert (own.dtype, own.shape[1:]) == (known.dtype, known.shape[1:])
        assert_same(own.compute(), known)


def check_every_method(model, table):
    for method in (getattr(model, name) for name in sorted(LAZY_METHODS) if hasattr(model, name)):
        try:
            expected = method(table)
        except NoTreeSumError:
            with pytest.raises(NoTreeSumError):
                method(in_parts(table))
        else:
            assert_lazy_and_same(method(in_parts(table)), expected)


@every_estimator
def test_every_answer_is_lazy_and_the_same(in_process, name):
    model = small(name)
    check_every_method(model.fit(X, LABELS if is_classifier(model) else VALUES), X)


def test_other_kinds_of_model(in_process):
    ranker = gb.GradientBoostingRanker(n_estimators=2)
    two_outputs = np.column_stack([LABELS, VALUES > 0]).astype(str)
    for model in (
        ranker.fit(NUMBERS, VALUES > 0, qid=np.arange(N_ROWS) // 10),
        small("RandomForestClassifier").fit(NUMBERS, two_outputs),
        small("BaggingClassifier", estimator=small("AdaBoostClassifier")).fit(NUMBERS, LABELS),
        small("BaggingClassifier", estimator=LogisticRegression()).fit(NUMBERS, LABELS),
    ):
        check_every_method(model, NUMBERS)


def test_an_imported_model(in_process):
    import treelite

    peer = HistGradientBoostingClassifier(max_iter=2).fit(NUMBERS, VALUES > 0)
    check_every_method(gb.from_treelite(treelite.sklearn.import_model(peer)), NUMBERS)


def test_arguments_reach_each_partition_on_a_cluster(client):
    booster = small("GradientBoostingRegressor").fit(X, VALUES)
    for offset in (VALUES, in_parts(VALUES), da.from_array(VALUES.to_numpy(), 64)):
        assert_lazy_and_same(booster.predict(in_parts(X), offset), booster.predict(X, VALUES))
    assert_lazy_and_same(booster.shap_values(in_parts(X)), booster.shap_values(X))
    forest = small("RandomForestRegressor").fit(X, VALUES)
    lazy = forest.predict_quantiles(X=in_parts(X), quantiles=0.3)
    assert_lazy_and_same(lazy, forest.predict_quantiles(X, 0.3))


def test_nothing_is_read_until_it_is_computed_and_the_model_is_there_once(in_process):
    model, read = small("RandomForestRegressor").fit(NUMBERS, VALUES), []

    def noted(block):
        read.append(len(block))
        return block

    lazy, expected = (
        model.predict(in_parts(NUMBERS).map_blocks(noted, meta=NUMBERS[:0])),
        model.predict(NUMBERS),
    )
    assert read == []
    assert lazy.shape == (N_ROWS,)
    held = [each for each in dict(lazy.dask).values() if "RandomForestRegressor" in repr(each)]
    assert len(held) == 1
    model.fit(NUMBERS, -VALUES)
    assert_same(lazy.compute(), expected)
    assert sum(read) == sum(SIZES)


def test_an_override_in_a_subclass_applies_once(in_process):
    class Doubled(gb.DecisionTreeRegressor):
        def predict(self, X):
            return 2 * super().predict(X)

    model = Doubled().fit(NUMBERS, VALUES)
    assert_lazy_and_same(model.predict(in_parts(NUMBERS)), model.predict(NUMBERS))


def test_predictions_can_be_a_column_of_their_frame(in_process):
    model, frame = small("DecisionTreeRegressor").fit(X, VALUES), in_parts(X)
    found = frame.assign(predicted=model.predict(frame)).compute()["predicted"]
    assert_same(found.to_numpy(), model.predict(X))


@pytest.mark.parametrize(
    ("name", "method", "takes_y"),
    [
        ("RandomForestRegressor", "score", True),
        ("RandomForestRegressor", "decision_path", False),
        ("RandomForestRegressor", "explain", False),
        ("DecisionTreeRegressor", "prune", True),
        ("AdaBoostClassifier", "score", True),
        ("AdaBoostClassifier", "margins", True),
        ("AdaBoostClassifier", "plot_margins", True),
        ("GradientBoostingClassifier", "staged_predict_proba", False),
    ],
)
def test_other_methods_are_refused_by_name(name, method, takes_y):
    y = (VALUES > 0).astype(int)
    model = small(name).fit(X, y)
    for arguments in [(in_parts(X), y), (X, in_parts(y))] if takes_y else [(in_parts(X),)]:
        with pytest.raises(TypeError, match=f"{name}.{method} does not take Dask"):
            getattr(model, method)(*arguments)


def test_mistakes_show_before_anything_is_computed():
    model = small("GradientBoostingRegressor")
    with pytest.raises(NotFittedError):
        model.predict(in_parts(X))
    model.fit(X, VALUES)
    with pytest.raises(ValueError, match="yet now missing:\n- town"):
        model.predict(in_parts(X.drop(columns="town")))
    with pytest.raises(TypeError, match="offset is a Dask collection, but X is not"):
        model.predict(X, in_parts(VALUES))
    with pytest.raises(ValueError, match="got a 1D Series"):
        model.predict(in_parts(pd.Series(VALUES)))
