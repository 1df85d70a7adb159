import datetime
import gc
import itertools
import pickle
import sys
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import gpuboost as gb
from bench.shap_peers import as_shap
from gpuboost.backends.cuda import driver

from ..ranking import make_queries
from ..sparse_tables import make_sparse
from ..support import assert_same_bits, make_table
from ..targets import NUMPY, on, on_cuda
from .every import NAMES, small, table_for

SUMS = [name for name in NAMES if name != "AdaBoostRegressor"]


def raw_scores(model, X):
    name = next(n for n in ("decision_function", "predict_proba", "predict") if hasattr(model, n))
    return getattr(model, name)(X)


def assert_adds_up(model, X, raw=None):
    raw = raw_scores(model, X) if raw is None else raw
    values, pairs = model.shap_values(X), model.shap_interaction_values(X)
    assert values.shape == (*X.shape, *raw.shape[1:])
    assert np.shape(model.expected_value_) == raw.shape[1:]
    np.testing.assert_allclose(values.sum(axis=1) + model.expected_value_, raw, rtol=0, atol=1e-12)
    np.testing.assert_allclose(pairs.sum(axis=2), values, rtol=0, atol=1e-13)
    assert_same_bits(pairs, pairs.swapaxes(1, 2))
    assert values.any()


def make_frame(n_classes=0):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "größe": random.normal(size=120),
            'the "town"': random.choice(["Köln", "Oslo", "Lima", None], 120),
            "grade": pd.Categorical(random.choice([10, 20, 30], 120)),
            "day": pd.Timestamp("2024-02-28") + pd.to_timedelta(random.integers(9, size=120), "D"),
        }
    )
    frame.iloc[0] = np.nan, None, 20, pd.Timestamp("2024-02-29")
    y = frame["größe"].fillna(0) + (frame['the "town"'] == "Oslo") + (frame["grade"] == 20)
    return frame, pd.qcut(y, n_classes, labels=[*"abc"][:n_classes]) if n_classes else y


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", SUMS)
def test_values_add_up_to_the_raw_score(name, n_classes):
    frame, y = make_frame(n_classes if "Classifier" in name else 0)
    model = small(name).fit(frame, y)
    frame.iloc[1, 1] = "unseen"
    assert_adds_up(model, frame)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("RandomForestClassifier", {"voting": "hard"}),
        ("AdaBoostClassifier", {"algorithm": "real"}),
        ("GradientBoostingClassifier", {"multi_strategy": "multi_output_tree"}),
        ("GradientBoostingRegressor", {"init": "zero", "max_bins": None}),
        ("BaggingRegressor", {"max_features": 3, "bootstrap_features": True}),
        ("BaggingClassifier", {"estimator": small("GradientBoostingClassifier")}),
        ("BaggingRegressor", {"estimator": small("ExtraTreesRegressor"), "max_features": 2}),
    ],
)
def test_options_that_change_the_trees(name, parameters):
    X, y = table_for(model := small(name, **parameters))
    assert_adds_up(model.fit(X, y), X)


def test_rankers_links_quantiles_and_several_outputs():
    X, y, qid = make_queries([40, 30])
    assert_adds_up(small("GradientBoostingRanker").fit(X, y, qid=qid), X)
    X, y = make_table(120, 4)
    model = small("GradientBoostingRegressor", loss="poisson").fit(X, abs(y))
    assert_adds_up(model, X, np.log(model.predict(X)))
    assert_adds_up(
        small("GradientBoostingRegressor", loss="quantile", alpha=[0.9, 0.1]).fit(X, y), X
    )
    assert_adds_up(small("RandomForestRegressor").fit(X, np.column_stack([y, y * y])), X)
    model = small("DecisionTreeClassifier").fit(X, np.column_stack([y > 0, y > 2]))
    assert_adds_up(model, X, np.hstack(model.predict_proba(X)))


@pytest.mark.parametrize("name", ["DecisionTreeRegressor", "GradientBoostingRegressor"])
def test_the_expected_value_is_the_weighted_mean_on_the_training_rows(name):
    (X, y), weights = make_table(120, 4), np.arange(120) % 5
    model = small(name).fit(X, y, weights)
    assert type(model.expected_value_) is float
    assert model.expected_value_ == pytest.approx(np.average(model.predict(X), weights=weights))


@pytest.mark.parametrize("name", ["RandomForestRegressor", "GradientBoostingRegressor"])
def test_a_model_with_no_split_credits_nothing(name):
    model = small(name).fit(np.eye(3), [2.0] * 3)
    assert model.expected_value_ == pytest.approx(2)
    assert_same_bits(model.shap_values(np.eye(3)), np.zeros((3, 3)))
    assert_same_bits(model.shap_interaction_values(np.eye(3)), np.zeros((3, 3, 3)))


@on("numpy", "cpu-2", "emulated-kernels", "gpu-kernels")
@pytest.mark.parametrize("member", ["DecisionTreeRegressor", "GradientBoostingRegressor"])
def test_a_sparse_table_gives_the_dense_values(target, member, stays_sparse):
    X, y = make_sparse(90, 40)
    with NUMPY.active():
        model = small("BaggingRegressor", estimator=small(member)).fit(X, y)
        expected = model.shap_values(X.toarray())
    assert 0 < expected.any(axis=0).sum() < 40
    model.set_params(device=target.device)
    assert_same_bits(model.shap_values(sparse.csc_matrix(X)), expected)


@on_cuda
def test_values_are_delivered_where_the_table_lies(target):
    cupy, (X, y) = driver.load_cupy()[0], make_table(40, 3, 3, dtype="float32")
    with NUMPY.active():
        model = small("GradientBoostingClassifier").fit(X, y)
        expected = model.shap_values(X)
    for device in ("auto", "cpu"):
        assert_same_bits(
            model.set_params(device=device).shap_values(cupy.asarray(X)).get(), expected
        )
    assert_same_bits(model.set_params(device="cuda").shap_values(X), expected)


def test_derived_columns_are_credited_to_their_sources():
    class OnProduct(gb.DecisionTreeRegressor):
        def _tree_matrix(self, backend, X):
            return np.column_stack([X[:, 0] * X[:, 2], X[:, 1], -X[:, 1]])

        def _matrix_columns(self):
            return super()._matrix_columns()._replace(sources=[(0, 2), (1,), (1,)])

    X = np.array(list(itertools.product([0.0, 1.0], repeat=3)))
    model = OnProduct()
    model.fit(matrix := model._tree_matrix(None, X), matrix @ [8.0, 2.0, 0.0])
    np.testing.assert_allclose(model.shap_values(X[[0, 7]]), [[-1, -1, -1], [3, 1, 3]])


def test_a_changed_model_is_explained_anew_and_an_unchanged_one_keeps_nothing():
    X, y = make_table(80, 3)
    model = small("RandomForestRegressor", warm_start=True).fit(X, y)
    model.predict(X)
    before = pickle.dumps(model)
    assert_adds_up(model, X)
    assert pickle.dumps(model) == before
    assert_adds_up(model.set_params(n_estimators=5).fit(X, -y), X)
    del model.estimators_[1]
    assert_adds_up(model, X)
    tree = small("DecisionTreeRegressor").fit(X, y)
    assert_adds_up(tree, X)
    assert_adds_up(tree.fit(X, 2 * y), X)
    tree = weakref.ref(tree)
    gc.collect()
    assert tree() is None


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (small("AdaBoostRegressor"), "not a sum of trees: .*weighted median"),
        (small("BaggingRegressor", estimator=Ridge()), "it holds Ridge"),
    ],
)
def test_what_is_no_sum_of_trees_says_why(model, cause):
    X, y = make_table(60, 3, missing=0)
    model.fit(X, y)
    for method in (model.shap_values, model.shap_interaction_values):
        with pytest.raises(ValueError, match=cause):
            method(X)
    with pytest.raises(AttributeError, match=cause):
        _ = model.expected_value_


def test_bad_input(monkeypatch):
    (X, y), model = make_table(60, 3), small("DecisionTreeRegressor")
    assert not hasattr(model, "expected_value_")
    with pytest.raises(NotFittedError):
        model.shap_values(X)
    with pytest.raises(ValueError, match="X has 2 features"):
        model.fit(X, y).shap_values(X[:, :2])
    with pytest.raises(ValueError, match="DecisionTreeRegressor takes no offset"):
        model.explain(X, offset=y)
    monkeypatch.setitem(sys.modules, "shap", None)
    monkeypatch.delitem(sys.modules, "gpuboost.explain.explanation")
    assert model.shap_values(X).any()
    with pytest.raises(ImportError, match="shap"):
        model.explain(X)


@pytest.mark.parametrize("name", ["RandomForestClassifier", "GradientBoostingRegressor"])
def test_the_shap_package_finds_the_same(name):
    X, y = table_for(model := small(name, max_depth=9), 300)
    explainer, X = as_shap(model.fit(X, y)._tree_sum()), X[:30]
    for method in ("shap_values", "shap_interaction_values"):
        expected = getattr(explainer, method)(X)
        np.testing.assert_allclose(getattr(model, method)(X), expected, rtol=0, atol=1e-13)
    np.testing.assert_allclose(model.expected_value_, explainer.expected_value)


def test_offsets_and_an_init_estimator_are_in_each_rows_base():
    (X, y), offset = make_table(80, 3, missing=0), np.linspace(0, 1, 80)
    model = small("GradientBoostingRegressor", init=Ridge()).fit(X, y, offset=offset)
    found = model.explain(X, offset)
    assert_same_bits(found.values, model.shap_values(X))
    np.testing.assert_allclose(found.values.sum(1) + found.base_values, model.predict(X, offset))
    assert found.feature_names == ["column 0", "column 1", "column 2"]
    with pytest.raises(AttributeError, match="init estimator, Ridge"):
        _ = model.expected_value_


def test_an_explanation_shows_the_users_names_and_levels():
    frame, y = make_frame(3)
    model = small("GradientBoostingClassifier").fit(frame, y)
    frame.iloc[1, 1] = "unseen"
    found = model.explain(frame)
    assert found.feature_names == list(frame)
    assert list(found.output_names) == ["a", "b", "c"]
    assert found.display_data[0, 1:].tolist() == ["missing", "20", "2024-02-29"]
    assert found.display_data[1, :2].tolist() == [frame.iloc[1, 0], "unseen"]
    towns = dict(zip(found.display_data[:, 1], found.data[:, 1], strict=True))
    assert towns == {"unseen": -2, "missing": -1, "Köln": 0, "Lima": 1, "Oslo": 2}
    assert_same_bits(found[:, :, "b"].values, model.shap_values(frame)[:, :, 1])
    assert_same_bits(found.base_values[5], model.expected_value_)


def test_an_explanation_shows_times_and_blanks():
    clocks = [datetime.time(8, 30), datetime.time(17), None]
    waits = pd.to_timedelta([90, None, 5], "s")
    frame = pd.DataFrame({"at": clocks, "wait": waits, "id": [2**53 + 1, 7, 7]})
    model = small("DecisionTreeRegressor", categorical_features=["id"])
    found = model.fit(frame, [1, 2, 3]).explain(frame)
    assert found.data[:, 1].tolist() == [90, -80, 5]
    assert model.explain(frame[1:2]).data[0, 1] == -1
    assert found.display_data.tolist() == [
        ["08:30", "1 min 30 s", "9007199254740993"],
        ["17:00", "missing", "7"],
        ["missing", "5 s", "7"],
    ]


@pytest.mark.parametrize("marks", [None, ["flag"]])
@pytest.mark.parametrize("dtype", [object, "boolean", "category", "bool[pyarrow]", "polars"])
def test_an_explanation_shows_booleans(dtype, marks):
    columns = {"flag": [True, None, False], "plain": [False, True, True], "count": [1, 0, 1]}
    frame = pl.DataFrame(columns) if dtype == "polars" else pd.DataFrame(columns)
    frame = frame if dtype == "polars" else frame.astype({"flag": dtype})
    model = small("DecisionTreeRegressor", categorical_features=marks).fit(frame, [1, 2, 3])
    shown = [["True", "False", 1], ["missing", "True", 0], ["False", "True", 1]]
    assert model.explain(frame).display_data.tolist() == shown
    assert model.explain(frame[:1]).display_data.tolist() == shown[:1]


def test_an_explanation_names_the_classes_of_each_output():
    X, y = [[0], [1]], [["a", "x"], ["b", "y"]]
    found = small("DecisionTreeClassifier").fit(X, y).explain(X)
    assert found[:, 0, "y of output 1"].values.tolist() == [-0.5, 0.5]


def test_dollars_in_levels_are_no_formula():
    import matplotlib.pyplot as plt
    import shap

    frame = pd.DataFrame({"pay in $": ["$10^_$20", "over $20"]})
    found = small("DecisionTreeRegressor").fit(frame, [1, 2]).explain(frame)
    plt.switch_backend("agg")
    for plot, part in (shap.plots.waterfall, found[0]), (shap.plots.scatter, found[:, "pay in $"]):
        plot(part, show=False)
        plt.gcf().canvas.draw()  # which raises at a malformed formula
        assert any(r"\$10^_\$20" in each.get_text() for each in plt.gcf().findobj(plt.Text))
        plt.close("all")


@pytest.mark.parametrize("n_rows", [1, 3])
@pytest.mark.parametrize("holder", [np.array, sparse.csr_array, np.ndarray.tolist])
def test_an_explanation_keeps_its_axes_apart_where_they_are_equally_long(
    holder, n_rows, stays_sparse
):
    X, y = make_table(60, 3, 3, missing=0)
    model = small("RandomForestClassifier").fit(X, np.array(["a", "b", "c"])[y])
    found, values = model.explain(holder(X[:n_rows])), model.shap_values(X[:n_rows])
    assert_same_bits(found[0, :, "c"].values, values[0, :, 2])
    assert_same_bits(found[:, "column 1"].values, values[:, 1])
    assert found[0, :, "c"].base_values == model.expected_value_[2]
    assert found.data.tolist() == X[:n_rows].tolist()


@pytest.mark.parametrize("n_classes", [0, 3])
def test_the_shap_package_plots_an_explanation(n_classes):
    import matplotlib.pyplot as plt
    import shap

    frame, y = make_frame(n_classes)
    found = small(f"RandomForest{'Classifier' if n_classes else 'Regressor'}").fit(frame, y)
    found = found.explain(frame)[:, :, 1] if n_classes else found.explain(frame)

    def texts_of(plot, explanation):
        plot(explanation, show=False)
        texts = {text.get_text().strip() for text in plt.gcf().findobj(plt.Text)}
        plt.close("all")
        return texts

    plt.switch_backend("agg")
    assert {"20 = grade", "2024-02-29 = day"} <= texts_of(shap.plots.waterfall, found[0])
    assert {"Köln", "Lima", "Oslo", "missing"} <= texts_of(
        shap.plots.scatter, found[:, 'the "town"']
    )
    for plot in (shap.plots.beeswarm, shap.plots.bar):
        assert set(frame) <= texts_of(plot, found)
