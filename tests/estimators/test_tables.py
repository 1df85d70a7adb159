"""Every estimator, and every estimator inside one, takes a table as it comes."""

import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.inspection import partial_dependence
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.utils import get_tags

import gpuboost as gb
from gpuboost.backends.cuda.arrays import gpu_of, to_gpu

from ..support import assert_same_bits, column
from ..targets import NUMPY, on
from .every import answers, assert_same, every_estimator, small

RANDOM = np.random.default_rng(0)
YIELDS = {"barley": 3.0, "flax": -2.0, "oats": 8.0, "rye": 0.0}
FIELDS = pd.DataFrame(
    {
        "rain": RANDOM.normal(size=160),
        "crop": RANDOM.choice(list(YIELDS), 160),
        "plot": RANDOM.choice([40, 10, 700], 160),
        "sown": np.datetime64("2030-03-01", "ms") + RANDOM.integers(0, 60, 160).astype("m8[D]"),
    }
)
Y = FIELDS["crop"].map(YIELDS).to_numpy() + (FIELDS["plot"].to_numpy() == 40)
# It lacks the first level, so numbering its levels anew would shift them all.
IS_LATER = (FIELDS["crop"] != "barley").to_numpy()
LATER = FIELDS[IS_LATER]
BOOSTER = gb.GradientBoostingRegressor(n_estimators=4, learning_rate=1.0, random_state=0)
HOLDERS = [lambda table: table, pl.from_pandas, pa.table]
metas = pytest.mark.parametrize("kind", [gb.BaggingRegressor, gb.AdaBoostRegressor])
one_of_each = pytest.mark.parametrize(
    "name",
    [f"{kind}Regressor" for kind in ("DecisionTree", "RandomForest", "GradientBoosting", "Bagging")]
    + ["AdaBoostRegressor"],
)


def fitted(name, X=FIELDS, **parameters):
    model = small(name, **parameters)
    return model.fit(X, Y > 2 if is_classifier(model) else Y)


def one_hot(last):
    return make_pipeline(make_column_transformer((OneHotEncoder(), ["crop"])), last)


@every_estimator
def test_the_container_changes_nothing(name):
    expected = fitted(name, categorical_features=["plot"])
    assert expected.is_categorical_.tolist() == [False, True, True, False]
    assert expected.categories_[1].tolist() == list(YIELDS)
    recoded = FIELDS.astype({"crop": pd.CategoricalDtype([*YIELDS, "hemp"][::-1]), "plot": float})
    for table in (recoded, pl.from_pandas(FIELDS), pa.table(recoded)):
        model = fitted(name, table, categorical_features=[2])
        assert_same(answers(model, FIELDS), answers(expected, table))
    model = pickle.loads(pickle.dumps(expected))
    assert_array_equal(model.predict(LATER), expected.predict(FIELDS)[IS_LATER])


@every_estimator
def test_a_new_level_is_a_blank_unless_it_is_refused(name):
    model, new, blank = fitted(name), FIELDS.assign(crop="hemp"), FIELDS.assign(crop=None)
    assert_same(answers(model, new), answers(model, blank))
    with pytest.raises(ValueError, match="'crop' of X holds the level 'hemp'"):
        model.set_params(unknown_categories="error").predict(new)
    with pytest.raises(ValueError, match="crop is where rain was"):
        model.predict(FIELDS[["crop", "rain", "plot", "sown"]])


@every_estimator
def test_the_new_parameters_and_attributes_are_documented(name):
    kind = getattr(gb, name)
    text = kind.__base__.__doc__ if name.startswith("Extra") else kind.__doc__
    for word in ("categorical_features", "unknown_categories", "is_categorical_", "categories_"):
        assert f"{word} : " in text
    assert not hasattr(kind(), "categories_")


@on("cpu-2", "emulated-arrays", "gpu-kernels")
@one_of_each
def test_a_frame_gives_the_same_bits_on_every_device(target, name):
    found = fitted(name, device=target.device).predict(LATER)
    with NUMPY.active():
        assert_same_bits(found, fitted(name).predict(LATER))


@one_of_each
@pytest.mark.parametrize(
    "values",
    [
        (5e-324, 1e-323),
        (0.3, np.nextafter(0.3, 1)),
        (-1.79e308, -1.6e308),
        (1e308, np.inf),
        (-np.inf, np.inf),
        (np.inf, np.nan),
        (-np.inf, np.nan),
        (2**24, 2**24 + 1),
    ],
    ids=str,
)
def test_any_two_values_can_be_told_apart(name, values):
    X = pd.DataFrame({"x": np.tile(values, 25), "tag": "same"})
    predicted = small(name).fit(X, np.tile([-1.0, 1.0], 25)).predict(X[:2])
    assert predicted[0] < 0 < predicted[1]


@pytest.mark.parametrize("kind", ["DecisionTree", "Bagging", "AdaBoost", "GradientBoosting"])
@pytest.mark.parametrize("cells", [[2.0, np.nan, 6.0], ["NA", None, "None"]], ids=str)
def test_being_blank_can_decide_a_class(kind, cells):
    X, y = pd.DataFrame({"x": cells * 20}), [False, True, False] * 20
    assert small(f"{kind}Classifier").fit(X, y).predict(X).tolist() == y


@one_of_each
def test_a_column_that_was_blank_in_training_is_ignored(name):
    model = fitted(name, FIELDS.assign(note=np.nan))
    expected = model.predict(FIELDS.assign(note=None))
    for later in (FIELDS["rain"], FIELDS["crop"], FIELDS["sown"]):
        assert_same_bits(model.predict(FIELDS.assign(note=later)), expected)


@pytest.mark.parametrize(
    "model",
    [
        small("RandomForestRegressor"),
        small("GradientBoostingRegressor"),
        small("AdaBoostRegressor"),
        small("AdaBoostRegressor", estimator=BOOSTER),
        small("BaggingRegressor", estimator=BOOSTER),
        small("BaggingRegressor", estimator=small("AdaBoostRegressor")),
    ],
    ids=repr,
)
def test_members_share_the_ensembles_schema(model):
    model = clone(model).fit(FIELDS, Y)
    members = model.estimators_
    for member in members.flat if isinstance(members, np.ndarray) else members:
        assert member._schema is model._schema
        with warnings.catch_warnings(action="error"):
            expected = member.predict(FIELDS)[IS_LATER]
            assert_same_bits(member.predict(LATER), expected)
            assert_same_bits(member.predict(LATER.to_numpy()), expected)
        with pytest.raises(ValueError, match="same order"):
            member.predict(FIELDS.iloc[:, ::-1])


@pytest.mark.parametrize("member", [None, BOOSTER])
@pytest.mark.parametrize("repeats", [False, True])
def test_bagged_members_read_their_own_columns(member, repeats):
    options = {"max_features": 3, "bootstrap_features": repeats, "n_estimators": 6}
    model = fitted("BaggingRegressor", estimator=member, categorical_features=["plot"], **options)
    total = 0
    for member, columns in zip(model, model.estimators_features_, strict=True):
        assert_array_equal(member.is_categorical_, model.is_categorical_[columns])
        total += member.predict(LATER.iloc[:, columns])
    assert_allclose(total / 6, model.predict(LATER))


@metas
@pytest.mark.parametrize("member", [gb.DecisionTreeRegressor(), BOOSTER])
def test_a_members_own_options_apply_unless_the_ensemble_has_some(kind, member):
    member = clone(member).set_params(categorical_features=["plot"], unknown_categories="error")
    model = kind(member, n_estimators=2).fit(FIELDS, Y)
    assert model[0].is_categorical_.tolist() == [False, True, True, False]
    with pytest.raises(ValueError, match="'plot' of X holds the level 11"):
        model.predict(FIELDS.assign(plot=11))
    model.set_params(categorical_features=[3]).fit(FIELDS, Y)
    assert model[0].is_categorical_.tolist() == [False, True, False, True]


@on("emulated-arrays", "gpu-arrays")
@metas
def test_boosters_inside_see_the_categories_of_a_table_on_the_gpu(target, kind):
    X = FIELDS[["rain", "plot"]].to_numpy()
    model = kind(BOOSTER, n_estimators=2, random_state=0, categorical_features=[1])
    found = clone(model).fit(to_gpu(X, 0), Y).predict(to_gpu(X, 0))
    assert gpu_of(found) == 0
    assert_same_bits(found.get(), model.fit(X, Y).predict(X))


@metas
@pytest.mark.parametrize("hold", HOLDERS[:2])
def test_a_foreign_pipeline_gets_the_frame(kind, hold):
    model = kind(one_hot(KNeighborsRegressor(1)), n_estimators=3, random_state=0)
    model.fit(hold(FIELDS), FIELDS["crop"].map(YIELDS))
    assert_allclose(model.predict(hold(LATER)), LATER["crop"].map(YIELDS))
    assert not hasattr(model, "is_categorical_")
    with pytest.raises(ValueError, match="missing:\n- rain"):
        model.predict(hold(FIELDS.iloc[:, 1:]))
    with pytest.raises(ValueError, match=r"categorical_features .* Pipeline gets it as it comes"):
        model.set_params(categorical_features=[2]).fit(FIELDS, Y)


@pytest.mark.filterwarnings("ignore:Some inputs do not")
@pytest.mark.parametrize("hold", HOLDERS)
def test_a_booster_in_a_pipeline_keeps_the_types_of_drawn_columns(hold):
    member = make_pipeline(FunctionTransformer(), BOOSTER)
    options = {"estimator": member, "bootstrap_features": True, "oob_score": True}
    model = fitted("BaggingRegressor", hold(FIELDS), **options)
    for member, columns in zip(model, model.estimators_features_, strict=True):
        assert_array_equal(member[-1].is_categorical_, columns == 1)
    expected = fitted("BaggingRegressor", **options)
    assert_same_bits(model.predict(hold(FIELDS)), expected.predict(FIELDS))


@pytest.mark.parametrize("init", [BOOSTER, one_hot(Ridge(1e-9))], ids=["ours", "foreign"])
def test_init_sees_categories_on_the_rows_that_train(init):
    y = FIELDS["crop"].map(YIELDS).to_numpy()
    model = small("GradientBoostingRegressor", init=init, learning_rate=0, n_iter_no_change=2)
    assert_allclose(model.fit(FIELDS, y).predict(LATER), y[IS_LATER], atol=1e-6)
    assert_allclose(next(model.staged_predict(LATER)), y[IS_LATER], atol=1e-6)
    if init is BOOSTER:
        model.fit(FIELDS, np.where(IS_LATER, y, 99), sample_weight=IS_LATER)
        assert model.init_._schema is model._schema
        assert_allclose(model.predict(LATER), y[IS_LATER], atol=1e-6)


@pytest.mark.parametrize("kind", ["RandomForest", "Bagging", "GradientBoosting"])
def test_a_warm_start_keeps_the_first_tables_levels(kind):
    first = fitted(f"{kind}Regressor", warm_start=True).set_params(n_estimators=6)
    model = copy.deepcopy(first).fit(pl.from_pandas(LATER), Y[IS_LATER])
    assert model.categories_[1].tolist() == list(YIELDS)
    assert np.corrcoef(model.predict(LATER), Y[IS_LATER])[0, 1] > 0.99
    with pytest.raises(ValueError, match="'crop' of X holds numbers"):
        first.fit(FIELDS.assign(crop=1), Y)


@pytest.mark.parametrize("step", [1, -1])
def test_a_warm_start_may_mix_our_members_with_others(step):
    first, second = [gb.DecisionTreeRegressor(), one_hot(Ridge())][::step]
    model = fitted("BaggingRegressor", estimator=first, warm_start=True)
    model.set_params(estimator=second, n_estimators=6).fit(FIELDS, Y)
    assert_allclose(model.predict(LATER), np.mean([each.predict(LATER) for each in model], axis=0))


def test_pruning_reads_its_rows_by_the_trees_levels():
    pruned = gb.DecisionTreeRegressor().fit(FIELDS, Y).prune(LATER, Y[IS_LATER])
    assert_array_equal(pruned.predict(LATER), Y[IS_LATER])


def test_a_forest_takes_in_only_trees_that_number_levels_alike():
    forest = fitted("RandomForestRegressor")
    forest.estimators_[:] = [gb.DecisionTreeRegressor().fit(pl.from_pandas(FIELDS), Y)]
    assert_array_equal(forest.predict(FIELDS), Y)
    forest.estimators_.append(gb.DecisionTreeRegressor().fit(LATER, Y[IS_LATER]))
    with pytest.raises(ValueError, match=r"estimators_\[1\] has other columns, levels"):
        forest.predict(FIELDS)


def test_partial_dependence_reads_its_grid_as_levels():
    X, y = column([40.0, 10.0, 700.0] * 4), [1.0, 2.0, 3.0] * 4
    tree = gb.DecisionTreeRegressor(categorical_features=[0]).fit(X, y)
    assert_array_equal(partial_dependence(tree, X, [0])["average"], [[2, 1, 3]])


@pytest.mark.parametrize("hold", [HOLDERS[0], pa.table])
def test_a_foreign_init_gets_ordered_categories_as_they_came(hold):
    X = hold(pd.DataFrame({"crop": pd.Categorical(FIELDS["crop"], list(YIELDS), ordered=True)}))
    y = FIELDS["crop"].map(YIELDS).to_numpy()
    init = make_pipeline(
        FunctionTransformer(lambda X: pa.table(X).to_pandas()), one_hot(Ridge(1e-9))
    )
    model = small("GradientBoostingRegressor", init=init, learning_rate=0).fit(X, y)
    assert_allclose(model.predict(X), y, atol=1e-6)


@one_of_each
def test_warnings_point_at_the_caller(name):
    X = FIELDS[["rain"]]
    model = fitted(name, X)
    with pytest.warns(UserWarning, match="valid feature names") as caught:
        model.predict(X.to_numpy()), model.score(X.to_numpy(), Y)
    assert [each.filename for each in caught] == [__file__] * 2


@one_of_each
def test_tags_say_that_text_and_categories_are_taken(name):
    tags = get_tags(small(name)).input_tags
    assert (tags.string, tags.categorical) == (True, True)


@metas
def test_a_foreign_member_decides_on_text_and_categories(kind):
    tags = get_tags(kind(Ridge())).input_tags
    assert (tags.string, tags.categorical) == (False, False)
