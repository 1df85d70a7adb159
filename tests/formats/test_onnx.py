import datetime as dt

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import gpuboost as gb
from gpuboost.formats import onnx_graph
from gpuboost.formats.onnx_graph import apply, side_by_side

from ..estimators.every import small
from ..support import assert_same_bits, awkward_floats, column, make_level_table, make_table
from . import cases
from .cases import BOOSTER, REGRESSOR

COMPOSITES = [
    ("AdaBoostRegressor", {"n_estimators": 12}, 0),
    ("AdaBoostRegressor", {"estimator": small(REGRESSOR)}, 0),
    ("BaggingClassifier", {"estimator": small(BOOSTER), "max_features": 4}, 2),
    ("BaggingClassifier", {"estimator": small("AdaBoostClassifier")}, 3),
    ("BaggingRegressor", {"estimator": small(REGRESSOR, loss="gamma")}, 0),
    ("BaggingRegressor", {"estimator": small("AdaBoostRegressor")}, 0),
    (REGRESSOR, {"loss": "quantile", "alpha": [0.52, 0.48, 0.5], "learning_rate": 1.0}, 0),
    (REGRESSOR, {"loss": "quantile", "alpha": [0.5]}, 0),
]


def run(graph, X):
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    outputs = [each.name for each in session.get_outputs()]
    if isinstance(X, pd.DataFrame):
        X = {each.name: as_input(X[each.name], each.type) for each in session.get_inputs()}
    found = session.run(outputs, X if isinstance(X, dict) else {"X": X})
    return dict(zip(outputs, found, strict=True))


def as_input(values, kind):
    if kind == "tensor(string)":
        return values.astype(object).to_numpy(na_value="")
    if values.dtype.kind == "M":
        values = (values - pd.Timestamp(0)).dt.total_seconds()
    return values.astype(kind.removeprefix("tensor(").removesuffix(")")).to_numpy()


def assert_agrees(model, X, given=None, **options):
    expected = cases.answers(model, X)
    found = run(model.to_onnx(**options), X if given is None else given)
    assert list(found) == list(expected)
    for name, wanted in expected.items():
        if wanted.dtype.kind == "f":  # the runtime adds in an order of its own
            np.testing.assert_allclose(found[name], wanted, 1e-13, 1e-14, err_msg=name, strict=True)
        else:
            assert found[name].tolist() == wanted.tolist()


@cases.each_of(cases.SUMS + COMPOSITES)
def test_every_model_agrees(name, parameters, kind):
    model = cases.fitted(name, parameters, kind)
    assert_agrees(model, cases.on_thresholds(model, cases.frame(seed=1)))


@pytest.mark.parametrize("family", ["GradientBoosting", "RandomForest", "AdaBoost"])
@pytest.mark.parametrize("table", cases.REAL)
def test_real_tables(table, family):
    assert_agrees(*cases.real_model(table, family))


@pytest.mark.parametrize("n_levels", [3, 8, 31, 33, 65, 700])
def test_deep_trees_on_sets_reach_the_same_leaves(n_levels):
    X, y = make_level_table(1500, (n_levels, 5))
    for target in (y, np.round(y / 2)):  # with few values, many subtrees look alike
        tree = gb.DecisionTreeRegressor(categorical_features=[1, 2]).fit(X[:1000], target[:1000])
        assert_same_bits(run(tree.to_onnx(), X)["predict"], tree.predict(X) + 0.0)


def test_sets_stay_apart_where_only_the_missing_side_differs_below():
    X = np.array([[level, flag] for level in range(6) for flag in (0, 1, np.nan)])
    y, weights = np.ones(18), np.where(X[:, 0] == 5, 3, 1) * np.tile([1, 1, 2], 6)
    y[[10, 16, 17]] = 0
    tree = gb.DecisionTreeRegressor(categorical_features=[0]).fit(X, y, weights)
    assert tree.trees_frame()["levels"].dropna().tolist() == [[5], [3]]
    assert run(tree.to_onnx(), X)["predict"].tolist() == y.tolist()


def test_older_runtimes_get_nothing_that_they_misread():
    X = np.arange(9.0)[:, None]
    graph = small(REGRESSOR, max_leaf_nodes=3, min_samples_leaf=1).fit(X, 9 ** X[:, 0]).to_onnx()
    (node,) = (each for each in graph.graph.node if each.op_type == "TreeEnsemble")
    lists = {each.name: np.array(each.ints) for each in node.attribute}
    roots = lists["tree_roots"]
    assert (lists["nodes_trueleafs"] != lists["nodes_falseleafs"])[roots].all()
    assert (lists["nodes_truenodeids"] != lists["nodes_falsenodeids"])[roots].all()
    assert (graph.ir_version, cases.fitted(REGRESSOR, {}, 0).to_onnx().ir_version) == (10, 11)


@pytest.mark.parametrize("levels", [[2**24, 2**24 + 1], [0.1, 0.2], [1.0, 1e300]])
def test_float32_rounds_no_level(levels):
    X = pd.DataFrame({"id": levels})
    tree = gb.DecisionTreeRegressor(categorical_features=[0]).fit(X, [0, 1])
    assert run(tree.to_onnx(dtype="float32"), X)["predict"].tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"float32 cannot hold the columns \['id'\]"):
        tree.to_onnx(dtype="float32", by_column=False)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("marks", [None, [0]])
def test_awkward_numbers(dtype, marks):
    X = column(awkward_floats(dtype))
    known = X[np.isfinite(X[:, 0]) | np.isnan(X[:, 0])]
    tree = gb.DecisionTreeRegressor(categorical_features=marks).fit(known, range(len(known)))
    assert_agrees(tree, X, dtype=dtype)


def test_inputs_follow_the_table():
    def inputs(model, **options):
        session = onnxruntime.InferenceSession(model.to_onnx(**options).SerializeToString())
        return {each.name: (each.type[7:-1], *each.shape[1:]) for each in session.get_inputs()}

    X, y = make_table(50, 2)
    assert inputs(small(REGRESSOR).fit(X, y)) == {"X": ("double", 2)}
    assert list(inputs(small(REGRESSOR).fit(X, y), by_column=True)) == ["x0", "x1"]
    named = small(REGRESSOR).fit(pd.DataFrame(X, columns=["_0", "_1"]), y)
    assert_agrees(named, pd.DataFrame(X, columns=["_0", "_1"]))
    assert inputs(named, by_column=False, dtype="float32") == {"X": ("float", 2)}
    found = inputs(cases.fitted(REGRESSOR, {}, 0), dtype="float32")
    assert list(found) == list(cases.frame())
    assert [*sum(found.values(), ())] == ["float", "string", "string", "float", "float", "double"]


@pytest.mark.parametrize(
    "levels",
    [
        np.array([2**60, 2**60 + 1, -5]),
        np.array([2**64 - 1, 2**64 - 2, 7], np.uint64),
        np.array([0.1, -2.5, 1e300]),
        np.array(["a", "a\0b", "None", "nan", " a", "日本"], object),
        np.array(["2020-01-01T00:00:00.5", "1960-05-05", "2020-01-01"], "M8[ms]"),
    ],
    ids=lambda levels: str(levels.dtype),
)
def test_levels_stay_apart(levels):
    X = pd.DataFrame({"id": levels, "blank": np.nan})
    tree = gb.DecisionTreeRegressor(categorical_features=[0, 1]).fit(X, range(len(X)))
    assert run(tree.to_onnx(), X)["predict"].tolist() == list(range(len(X)))


@pytest.mark.parametrize(
    "labels", [[True, False], np.uint8([3, 200]), [-1.0, 4.0], np.array([7, 2**62], object)]
)
def test_labels_keep_their_values(labels):
    assert_agrees(gb.DecisionTreeClassifier().fit([[0], [1]], labels), np.array([[0.0], [1.0]]))


def test_one_class_one_row_and_sparse_tables(stays_sparse):
    X, y = make_table(80, 4, missing=0)
    for name in ("RandomForestClassifier", "AdaBoostClassifier"):
        assert_agrees(small(name).fit(X, ["a"] * 80), X[:1])
    assert_agrees(small(REGRESSOR).fit(sparse.csr_array(X), y), X)


def test_small_probabilities_keep_their_digits():
    X = np.array([[0.0], [1.0]])
    model = small(BOOSTER, n_estimators=60, learning_rate=1.0).fit(X, [0, 1])
    assert model.predict_proba(X).min() < 1e-20
    found = run(model.to_onnx(), X)["predict_proba"]
    np.testing.assert_allclose(found, model.predict_proba(X), rtol=1e-12)


def test_columns_can_be_derived_before_the_trees(monkeypatch):
    X, y = make_table(100, 3)
    wide = np.column_stack([X[:, :2], X[:, 0] * X[:, 2]])
    model = small(REGRESSOR).fit(wide, y)

    def derive(matrix):
        product = apply("Mul", matrix.columns([0]), matrix.columns([2]))
        return side_by_side([matrix.columns([0, 1]), product])

    monkeypatch.setattr(model, "_onnx_matrix", derive)
    assert_agrees(model, wide, given=X)


@pytest.mark.parametrize(
    ("X", "y", "options", "cause"),
    [
        (pd.DataFrame([[0, 1], [1, 0]], columns=["a", "a"]), [0, 1], {}, r"columns \['a'\] lack"),
        (pd.DataFrame({"": [0, 1]}), [0, 1], {}, r"columns \[''\] lack"),
        (pd.DataFrame({"predict": [0, 1]}), [0, 1], {}, r"\['predict'\] have the names of outputs"),
        (pd.DataFrame({"a": ["x", "y"]}), [0, 1], {"by_column": False}, r"hold the columns \['a"),
        ([[b"\xff"], [b"a"]], [0, 1], {}, r"UTF-8, which '\\udcff' is not"),
        ([[0], [1]], [dt.date(2020, 1, 1), dt.date(2020, 1, 2)], {}, "labels.*datetime.date"),
    ],
)
def test_tables_that_are_refused(X, y, options, cause):
    with pytest.raises(ValueError, match=f"ONNX cannot express this DecisionTreeCl.*{cause}"):
        gb.DecisionTreeClassifier().fit(X, y).to_onnx(**options)


@pytest.mark.parametrize(
    ("name", "parameters", "cause"),
    [
        (REGRESSOR, {"init": Ridge()}, "init estimator, Ridge"),
        ("BaggingRegressor", {"estimator": Ridge()}, "it holds Ridge"),
        ("AdaBoostClassifier", {"estimator": small(BOOSTER)}, "vote of each GradientBoostingCl"),
        (REGRESSOR, {"unknown_categories": "error", "categorical_features": [0]}, "='error'"),
    ],
)
def test_models_that_are_refused(name, parameters, cause):
    with pytest.raises(ValueError, match=cause):
        small(name, **parameters).fit(*make_table(60, 3, 3, missing=0)).to_onnx()


def test_other_refusals(monkeypatch):
    with pytest.raises(NotFittedError):
        small(REGRESSOR).to_onnx()
    model = small(REGRESSOR).fit(*make_table(60, 3))
    with pytest.raises(ValueError, match="dtype must be"):
        model.to_onnx(dtype="int8")
    monkeypatch.setattr(onnx_graph, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="up to 100 bytes"):
        model.to_onnx()
