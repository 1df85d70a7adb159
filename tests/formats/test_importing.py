import pickle
import re

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import treelite
import xgboost as xgb
from scipy import sparse
from sklearn import ensemble, inspection, tree
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits
from treelite import model_builder

import gpuboost as gb
from gpuboost.formats.treelite_reader import from_float32

from ..support import (
    assert_same_bits,
    awkward_floats,
    column,
    make_level_table,
    make_table,
    run_python,
)
from ..targets import NUMPY
from . import cases, test_onnx, test_treelite

XGB = {
    "n_estimators": 4,
    "max_depth": 4,
    "n_jobs": 1,
    "enable_categorical": True,
    "max_cat_to_onehot": 4,
}  # to get sets
LGB = {"n_estimators": 4, "n_jobs": 1, "verbose": -1, "min_child_samples": 3}
LGB |= {"min_data_per_group": 2, "cat_smooth": 1}
FEW = {"n_estimators": 3, "random_state": 0}
BOOSTERS = [
    (xgb.XGBRegressor(**XGB), 0),
    (xgb.XGBRegressor(**XGB | {"max_cat_to_onehot": 99}, objective="count:poisson"), 0),
    (xgb.XGBRegressor(**XGB, booster="dart", rate_drop=0.5), 0),
    (xgb.XGBRegressor(**XGB, objective="binary:logistic"), 2),
    (xgb.XGBRegressor(**XGB), "values"),
    (xgb.XGBClassifier(**XGB), 2),
    (xgb.XGBClassifier(**XGB), "labels"),
    (xgb.XGBClassifier(**XGB, num_parallel_tree=2, subsample=0.7), 3),
    (lgb.LGBMRegressor(**LGB), 0),
    (lgb.LGBMRegressor(**LGB, objective="tweedie"), 0),
    (lgb.LGBMRegressor(**LGB, boosting_type="rf", subsample=0.7, subsample_freq=1), 0),
    (lgb.LGBMClassifier(**LGB, sigmoid=0.5), 2),
    (lgb.LGBMClassifier(**LGB), 3),
    (lgb.LGBMClassifier(**LGB, objective="multiclassova"), 3),
    (ensemble.HistGradientBoostingRegressor(max_iter=4, loss="gamma"), 0),
    (ensemble.HistGradientBoostingClassifier(max_iter=4), 2),
    (ensemble.HistGradientBoostingClassifier(max_iter=4), 3),
]
ON_NUMBERS = [
    (xgb.XGBRegressor(**XGB, multi_strategy="multi_output_tree"), "values"),
    (xgb.XGBRegressor(n_estimators=3, n_jobs=1, tree_method="exact", gamma=1), 0),
    (xgb.XGBRFClassifier(n_estimators=3, n_jobs=1), 3),
    (lgb.LGBMRegressor(**LGB), 0),
    (ensemble.HistGradientBoostingRegressor(max_iter=4), 0),
    (tree.DecisionTreeClassifier(), 3),
    (tree.ExtraTreeRegressor(), 0),
    (ensemble.RandomForestClassifier(**FEW), 2),
    (ensemble.RandomForestClassifier(**FEW), "classes"),
    (ensemble.RandomForestRegressor(**FEW), "values"),
    (ensemble.ExtraTreesClassifier(**FEW), 3),
    (ensemble.GradientBoostingRegressor(n_iter_no_change=1, tol=0.1, random_state=0), 0),
    (ensemble.GradientBoostingClassifier(**FEW, loss="exponential"), 2),
    (ensemble.GradientBoostingClassifier(**FEW), 3),
]


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """OpenMP's threads spin on a busy machine."""
    with threadpool_limits(1, "openmp"):
        yield


def each_of(models):
    names = [f"{type(model).__name__}-{kind}" for model, kind in models]
    return pytest.mark.parametrize(("theirs", "kind"), models, ids=names)


def with_categories(X):
    return X.astype({name: "category" for name in X if X[name].dtype.kind not in "if"})


def frame():
    X = cases.frame().drop(columns=["day", "size"]).rename(columns={"città": "town"})
    return with_categories(X.assign(town=X["town"].str.replace("à", "a")))


def fitted(theirs, X, y):
    if y.dtype.kind in "OU" and "xgboost" in type(theirs).__module__:
        y = np.unique(y, return_inverse=True)[1]
    return clone(theirs).fit(X, y)


def assert_agrees(theirs, X, ours=None):
    """On these rows, and on the thresholds of both libraries and a step to each side."""
    ours = ours or gb.from_treelite(theirs)
    moved = cases.on_thresholds(ours, pd.DataFrame(X))
    with np.errstate(over="ignore", under="ignore"):
        floats = moved.select_dtypes(float).columns
        rounded = moved.astype(dict.fromkeys(floats, "float32"))
    for table in (moved, rounded):
        table = table if isinstance(X, pd.DataFrame) else table.to_numpy()
        found, expected = cases.answers(ours, table), cases.answers(theirs, table)
        assert set(expected) <= set(found)
        for name, wanted in expected.items():
            if name == "predict" and is_classifier(theirs):
                assert found[name].tolist() == wanted.tolist()
            else:
                tolerance = 2e-6 if wanted.dtype == np.float32 else 1e-13
                wanted = wanted.astype(float)
                np.testing.assert_allclose(found[name], wanted, tolerance, tolerance, strict=True)
    return ours


@each_of(BOOSTERS)
def test_boosters_on_categories(theirs, kind):
    X = frame()
    ours = assert_agrees(fitted(theirs, X, cases.target(cases.frame(), kind)), X)
    assert ours.feature_names_in_.tolist() == list(X)
    assert ours.is_categorical_.tolist() == [False, True, True, False]
    assert ours._tree_sum().branches.sets.size


@each_of(ON_NUMBERS)
def test_models_on_numbers(theirs, kind):
    X = cases.frame()[["price", "tenths"]].to_numpy()
    X = np.column_stack([X, X[:, 0].round()])
    X = X if theirs.__sklearn_tags__().input_tags.allow_nan else np.nan_to_num(X)
    ours = assert_agrees(fitted(theirs, X, cases.target(cases.frame(), kind)), X)
    assert not hasattr(ours, "feature_names_in_")


@pytest.mark.parametrize("table", cases.REAL)
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_real_tables_and_their_shap_values(table, library):
    X, y = cases.real_table(table)
    X, task = with_categories(X), "Classifier" if y.dtype == object else "Regressor"
    y = y if y.dtype == object else np.log(y)
    if library == "xgboost":
        theirs = fitted(getattr(xgb, f"XGB{task}")(**XGB), X[::2], y[::2])
        rows = xgb.DMatrix(X[:200], enable_categorical=True)
        expected, tolerance = theirs.get_booster().predict(rows, pred_contribs=True), 1e-5
        gains = theirs.get_booster().get_score(importance_type="total_gain")
    else:
        theirs = fitted(getattr(lgb, f"LGBM{task}")(**LGB), X[::2], y[::2])
        expected, tolerance = theirs.predict(X[:200], pred_contrib=True), 1e-11
        gains = dict(zip(X, theirs.booster_.feature_importance("gain"), strict=True))
    ours = assert_agrees(theirs, X)
    expected = expected.reshape(200, -1, X.shape[1] + 1).transpose(0, 2, 1)
    found = np.atleast_3d(ours.shap_values(X[:200]))
    np.testing.assert_allclose(found, expected[:, :-1], atol=tolerance)
    np.testing.assert_allclose(ours.expected_value_, expected[0, -1], atol=tolerance)
    wanted = dict.fromkeys(X, 0) | gains
    assert ours.importances(normalize=False) == pytest.approx(wanted, rel=1e-5)


def on_codes():
    """XGBoost, unlike the others, may send missing values along with the categories it lists."""
    X, y = make_level_table(600, (70, 5))
    theirs = xgb.XGBRegressor(**XGB, feature_types=["q", "c", "c"]).fit(X, y)
    X[:8, 1] = [-1, 2.5, 69, 70, 96, 1e6, 2.0**32, np.nan]
    return theirs, X


def test_codes_on_every_device(target):
    theirs, X = on_codes()
    ours = gb.from_treelite(theirs, device=target.device)
    found, shares = ours.predict(X), ours.shap_values(X[:20])
    np.testing.assert_allclose(found, theirs.predict(X), atol=1e-6)
    np.testing.assert_allclose(shares.sum(axis=1) + ours.expected_value_, found[:20], atol=1e-12)
    with NUMPY.active():
        assert_same_bits(found, ours.set_params(device="cpu").predict(X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_on_every_device(target, n_classes):
    X, y = make_table(100, 3, n_classes)
    theirs = lgb.LGBMClassifier(**LGB).fit(X, y)
    found = cases.answers(gb.from_treelite(theirs, device=target.device), X)
    with NUMPY.active():
        for name, expected in cases.answers(gb.from_treelite(theirs, device="cpu"), X).items():
            assert_same_bits(found[name], expected)


def test_codes_are_shown_and_exported():
    theirs, X = on_codes()
    ours = gb.from_treelite(theirs)
    levels = {level for own in ours.trees_frame()["levels"].dropna() for level in own}
    assert {"0", "other"} < levels <= {*map(str, range(70)), "other"}
    assert "other" in "".join(map(ours.tree_text, range(4)))
    test_onnx.assert_agrees(ours, X)
    with pytest.raises(ValueError, match="cannot make the columns that these trees read"):
        ours.to_treelite()


@each_of([BOOSTERS[6], BOOSTERS[13], BOOSTERS[15]])
def test_an_imported_model_is_one_of_ours(theirs, kind, tmp_path):
    X, y = frame(), cases.target(cases.frame(), kind)
    theirs = fitted(theirs, X, y)
    ours = pickle.loads(pickle.dumps(gb.from_treelite(theirs)))
    assert ours.score(X, y) == theirs.score(X, y)
    test_onnx.assert_agrees(ours, X)
    test_treelite.assert_agrees(ours, X)
    assert ours.feature_importances_.sum() == pytest.approx(1)
    assert ours.explain(X[:3]).feature_names == list(X)
    assert re.search(r"town in \{citta \d|shop in \{\d00", "".join(map(ours.tree_text, range(4))))
    found, expected = (
        inspection.permutation_importance(model, X, y, n_repeats=1, random_state=0).importances
        for model in (ours, theirs)
    )
    assert found.tolist() == expected.tolist()
    with pytest.raises(TypeError, match="cannot be fitted"):
        ours.fit(X, y)
    with pytest.raises(ValueError, match="needs pickle"):
        ours.save(tmp_path / "model")


@each_of([BOOSTERS[8], BOOSTERS[14]])
def test_new_levels_are_missing(theirs, kind):
    X = frame()
    theirs = fitted(theirs, X, cases.target(cases.frame(), kind))
    X["town"] = X["town"].cat.rename_categories(lambda name: name.replace("1", "new"))
    ours = assert_agrees(theirs, X)
    with pytest.raises(ValueError, match="new"):
        ours.set_params(unknown_categories="error").predict(X)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int64"])
def test_xgboost_levels_of_any_width(dtype):
    limits = np.iinfo(dtype)
    X = pd.DataFrame({"id": pd.Categorical(np.array([limits.min, 5, limits.max] * 9, dtype))})
    assert_agrees(xgb.XGBRegressor(**XGB).fit(X, [3, 0, 8] * 9), X)


def test_xgboost_at_its_defaults_on_levels_that_are_not_ascii():
    X = pd.DataFrame({"town": pd.Categorical(["città", "東京", "b", "é", "z", "ü"] * 9)})
    assert_agrees(xgb.XGBRegressor(n_estimators=4, n_jobs=1).fit(X, [3, 0, 8, 1, 5, 2] * 9), X)


@pytest.mark.parametrize(
    ("theirs", "cause"),
    [
        (xgb.XGBRegressor(**XGB), "not ASCII, as in column 1"),
        (lgb.LGBMRegressor(**LGB), "which col"),
    ],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_levels_that_a_model_does_not_keep_can_be_given(theirs, cause, monkeypatch):
    save = xgb.Booster.save_raw  # made to write its levels under XGBoost 3.4's name
    monkeypatch.setattr(
        xgb.Booster, "save_raw", lambda *given: save(*given).replace(b'"utf8_bytes"', b'"values"')
    )
    X = with_categories(cases.frame().drop(columns="day"))
    theirs.fit(X, cases.target(cases.frame(), 0))
    with pytest.raises(ValueError, match=f"{cause}.*Pass categories="):
        gb.from_treelite(theirs)
    levels = {name: X[name].cat.categories for name in X.select_dtypes("category")}
    # On the frame, XGBoost itself confuses the garbled levels.
    codes = X.assign(**{name: X[name].cat.codes.where(X[name].notna()) for name in levels})
    expected = theirs.predict(codes.to_numpy())
    found = gb.from_treelite(theirs, categories=levels).predict(X)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_categorical_column_is_never_read_by_value_where_its_library_reads_codes():
    X = pd.DataFrame({"month": np.arange(90) % 3, "shop": pd.Categorical(np.arange(90) % 5 * 7)})
    y = np.arange(90) % 15
    theirs = lgb.LGBMRegressor(**LGB).fit(X, y, categorical_feature=["month"])
    with pytest.raises(ValueError, match=r"\['shop'\] of X are categorical"):
        gb.from_treelite(theirs).predict(X)
    ours = gb.from_treelite(theirs, categories={"shop": X["shop"].cat.categories})
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))
    assert_agrees(tree.DecisionTreeRegressor().fit(X, y), X)


def test_the_optional_packages_are_imported_only_when_used():
    code = "import sys, gpuboost; print({'onnx', 'treelite'} & set(sys.modules))"
    assert run_python("-c", code).strip() == "set()"


def test_names():
    X, y = make_table(60, 2)
    numbered = xgb.XGBRegressor(**XGB).fit(pd.DataFrame(X), y)
    assert not hasattr(gb.from_treelite(numbered), "feature_names_in_")
    X = pd.DataFrame(X, columns=["a b", "c"])
    theirs = lgb.LGBMRegressor(**LGB).fit(X, y)
    assert list(gb.from_treelite(theirs).importances()) == ["a_b", "c"]
    with pytest.raises(ValueError, match=r"spaces in its names.*feature_names="):
        gb.from_treelite(theirs).predict(X)
    assert_agrees(theirs, X, gb.from_treelite(theirs, feature_names=X.columns))


def test_the_best_round_is_used_where_its_library_would():
    X, y = make_table(200, 3)
    held = [(X[100:], y[100:])]
    theirs = xgb.XGBRegressor(n_jobs=1, early_stopping_rounds=3, learning_rate=1.0)
    assert_agrees(theirs.fit(X[:100], y[:100], eval_set=held, verbose=False), X)
    booster = theirs.get_booster()
    assert booster.num_boosted_rounds() > theirs.best_iteration + 1
    found = gb.from_treelite(booster).predict(X)
    np.testing.assert_allclose(found, booster.predict(xgb.DMatrix(X)), atol=1e-5)
    sets = lgb.Dataset(X[:100], y[:100]), lgb.Dataset(*held[0])
    options = {"num_threads": 1, "verbose": -1, "learning_rate": 1.0, "early_stopping_round": 3}
    booster = lgb.train(options, sets[0], valid_sets=sets[1:], keep_training_booster=True)
    assert booster.num_trees() > booster.best_iteration
    np.testing.assert_allclose(gb.from_treelite(booster).predict(X), booster.predict(X))


def test_a_booster_from_a_file_keeps_its_levels(tmp_path):
    X, y = frame(), cases.target(cases.frame(), 0)
    theirs = lgb.LGBMRegressor(**LGB).fit(X, y)
    assert_agrees(
        theirs, X, gb.from_treelite(lgb.Booster(model_str=theirs.booster_.model_to_string()))
    )
    (theirs := xgb.XGBRegressor(**XGB).fit(X, y)).save_model(tmp_path / "model.ubj")
    assert_agrees(theirs, X, gb.from_treelite(xgb.Booster(model_file=tmp_path / "model.ubj")))


def test_sparse_tables_are_taken_only_where_unstored_is_zero(stays_sparse):
    X, y = make_table(100, 3, missing=0)
    theirs, table = lgb.LGBMRegressor(**LGB).fit(X, y), sparse.csr_matrix(X)
    np.testing.assert_allclose(gb.from_treelite(theirs).predict(table), theirs.predict(table))
    with pytest.raises(ValueError, match="read an unstored entry as missing"):
        gb.from_treelite(xgb.XGBRegressor(**XGB).fit(X, y)).predict(table)


def test_thresholds_from_float32():
    random = np.random.default_rng(0)
    edges = [random.normal(size=300), *(awkward_floats(dtype) for dtype in ("float32", "float64"))]
    thresholds = np.concat([*edges, edges[0].astype(np.float32)])
    thresholds = thresholds[~np.isnan(thresholds)]
    last = from_float32(thresholds)
    with np.errstate(over="ignore", under="ignore"):
        assert (last.astype(np.float32) <= thresholds).all()
        assert (
            (np.nextafter(last, np.inf).astype(np.float32) > thresholds) | (last == np.inf)
        ).all()


def stump(test, dtype="float64", postprocessor="identity"):
    builder = model_builder.ModelBuilder(
        threshold_type=dtype,
        leaf_output_type=dtype,
        metadata=model_builder.Metadata(1, "kRegressor", False, 1, [1], (1, 1)),
        tree_annotation=model_builder.TreeAnnotation(1, [0], [0]),
        postprocessor=model_builder.PostProcessorFunc(postprocessor),
        base_scores=[0.5],
    )
    builder.start_tree()
    builder.start_node(0)
    add = builder.numerical_test if "opname" in test else builder.categorical_test
    add(feature_id=0, left_child_key=2, right_child_key=1, **test)
    builder.end_node()
    for node in (1, 2):
        builder.start_node(node)
        builder.leaf(node)
        builder.end_node()
    builder.end_tree()
    return builder.commit()


AT_ONE = {"opname": "<", "threshold": 1.0, "default_left": True}


def assert_agrees_with_treelite(model, X):
    with np.errstate(over="ignore", under="ignore"):
        expected = treelite.gtil.predict(model, X, nthread=1).ravel()
    np.testing.assert_allclose(gb.from_treelite(model).predict(X), expected, rtol=1e-14)


@pytest.mark.parametrize("default_left", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_kind_of_split(dtype, default_left):
    X = column(np.concat([awkward_floats("float32"), awkward_floats("float64"), [2, 3.5, 33, 34]]))
    for opname in ("<", "<=", ">", ">="):
        for threshold in (-np.inf, 0.0, 1.0, np.inf):
            test = {"opname": opname, "threshold": threshold, "default_left": default_left}
            assert_agrees_with_treelite(stump(test, dtype), X)
    for categories in ([], [3], [1, 2, 33]):
        for is_right in (False, True):
            test = {"category_list": categories, "category_list_right_child": is_right}
            model = stump(test | {"default_left": default_left}, dtype)
            assert_agrees_with_treelite(model, X)
            test_onnx.assert_agrees(gb.from_treelite(model), X)


def test_anomaly_scores_come_through_treelite():
    X, _ = make_table(100, 3, missing=0)
    forest = ensemble.IsolationForest(**FEW).fit(X)
    found = gb.from_treelite(treelite.sklearn.import_model(forest)).predict(X)
    np.testing.assert_allclose(found, -forest.score_samples(X), rtol=1e-6)


def test_shap_values_need_covers():
    with pytest.raises(ValueError, match="training weight of each leaf"):
        gb.from_treelite(stump(AT_ONE)).shap_values([[0]])


@pytest.mark.parametrize(
    ("theirs", "cause"),
    [
        (xgb.XGBRegressor(**XGB, missing=-1), "takes -1 for missing"),
        (xgb.XGBRegressor(n_estimators=2, n_jobs=1, booster="gblinear"), "Treelite refuses it"),
        (xgb.XGBClassifier(**XGB, objective="binary:hinge"), "'hinge'"),
        (xgb.XGBClassifier(**XGB, objective="binary:logitraw"), "no probabilities"),
        (lgb.LGBMRegressor(**LGB, linear_tree=True), "linear_tree"),
        (lgb.LGBMRegressor(**LGB, zero_as_missing=True), "zero_as_missing"),
        (lgb.LGBMRegressor(**LGB, reg_sqrt=True), "'signed_square'"),
        (ensemble.GradientBoostingRegressor(**FEW, init=Ridge()), "Custom init"),
    ],
)
def test_models_that_are_refused(theirs, cause):
    with pytest.raises(NotFittedError):
        gb.from_treelite(theirs)
    with pytest.raises(ValueError, match=f"{type(theirs).__name__} cannot be imported: .*{cause}"):
        gb.from_treelite(clone(theirs).fit(*make_table(60, 3, 2, missing=0)))


@pytest.mark.parametrize(
    ("field", "values", "cause"),
    [
        ("cmp", np.int8([1, 0, 0]), "equality"),
        ("threshold", np.array([np.nan, 0, 0]), "NaN"),
        ("cleft", np.int32([0, -1, -1]), "do not form trees"),
        ("cleft", np.int32([3, -1, -1]), "do not form trees"),
        ("split_index", np.int32([1, -1, -1]), "none of its 1 features"),
    ],
)
def test_trees_that_are_refused(field, values, cause):
    model = stump(AT_ONE)
    model.get_tree_accessor(0).set_field(field, values)
    with pytest.raises(ValueError, match=cause):
        gb.from_treelite(model)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"feature_names": ["a", "b"]}, "must be 1 strings"),
        ({"categories": ["a"]}, "must be a dict"),
        ({"categories": {"a": ["x"]}}, "lists 'a', which is no column"),
        ({"categories": {0: ["x", "x", "y"]}}, "distinct"),
        ({"categories": {0: ["x", None, "y"]}}, "none missing"),
        ({"categories": {0: ["x", 1, "y"]}}, r"categories\[0\] mixes"),
        ({"categories": {0: ["x", "y"]}}, "category 2 of column 0, which has 2 levels"),
        ({"device": "tpu"}, "device must be"),
    ],
)
def test_bad_arguments(options, cause):
    test = {"category_list": [2], "category_list_right_child": True, "default_left": True}
    with pytest.raises(ValueError, match=cause):
        gb.from_treelite(stump(test), **options)


@pytest.mark.parametrize(
    "given",
    ["model.json", *(each.fit([[0]], [0]) for each in (Ridge(), gb.DecisionTreeRegressor()))],
)
def test_other_objects_are_named(given):
    with pytest.raises(TypeError, match=f"got {type(given).__name__}"):
        gb.from_treelite(given)
