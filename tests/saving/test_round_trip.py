"""A loaded model is the whole model."""

import datetime as dt
import enum
import pickle
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import gpuboost as gb
from gpuboost.saving import container

from ..estimators.every import NAMES, answers, assert_same, every_estimator, small, table_for
from ..support import make_table
from ..targets import on
from .samples import frame, new_rows, sample, targets

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")

X, Y = make_table(60, 3)
PARIS = ZoneInfo("Europe/Paris")


def assert_whole(loaded, model, rows):
    assert_same(loaded, model)
    assert_same(answers(loaded, rows), answers(model, rows))
    # A new private attribute must be given a field, or be rebuilt from the others.
    assert vars(loaded).keys() == vars(model).keys()


@every_estimator
def test_every_estimator_on_a_frame(name, reloaded, path):
    model = sample(name)
    loaded, written = reloaded(model), path.read_bytes()
    assert_whole(loaded, model, new_rows())
    loaded.save(str(path))
    assert path.read_bytes() == written


CASES = [
    *((name, {}) for name in NAMES),
    *(("GradientBoostingRegressor", {"loss": loss}) for loss in ("absolute_error", "quantile")),
    ("GradientBoostingRegressor", {"init": "zero", "max_bins": None, "max_leaf_nodes": 5}),
    ("GradientBoostingRegressor", {"init": small("RandomForestRegressor"), "learning_rate": 0}),
    ("GradientBoostingClassifier", {"init": small("AdaBoostClassifier"), "ccp_alpha": 0.01}),
    ("DecisionTreeClassifier", {"class_weight": {np.int64(0): Fraction(1, 3), 1: np.float32(2)}}),
    ("DecisionTreeRegressor", {"min_samples_split": 1000, "criterion": "absolute_error"}),
    ("DecisionTreeRegressor", {"max_depth": np.uint8(3), "categorical_features": range(1)}),
    ("ExtraTreeRegressor", {"categorical_features": np.array([True, False, False, False])}),
    ("ExtraTreeClassifier", {"categorical_features": {0}, "max_depth": None}),
    ("ExtraTreesRegressor", {"criterion": "absolute_error", "categorical_features": (0,)}),
    ("RandomForestClassifier", {"voting": "hard", "class_weight": "balanced_subsample"}),
    ("RandomForestRegressor", {"random_state": np.random.RandomState(1), "max_depth": None}),
    ("BaggingClassifier", {"estimator": small("ExtraTreesClassifier"), "max_samples": 2}),
    ("BaggingRegressor", {"bootstrap": False, "bootstrap_features": True, "max_samples": 0.5}),
    ("BaggingRegressor", {"base_estimator": small("DecisionTreeRegressor").fit(X, Y)}),
    ("AdaBoostClassifier", {"estimator": small("GradientBoostingClassifier")}),
    ("AdaBoostClassifier", {"estimator": gb.DecisionTreeClassifier()}),
    ("AdaBoostRegressor", {"estimator": small("BaggingRegressor")}),
]


@pytest.mark.parametrize(("name", "parameters"), CASES)
def test_parameters_on_an_array(name, parameters, reloaded):
    model = small(name, **parameters)
    X, y = table_for(model)
    assert_whole(reloaded(model.fit(X, y)), model, X)


@pytest.mark.parametrize("name", ["RandomForestClassifier", "RandomForestRegressor"])
def test_several_outputs(name, reloaded):
    model = small(name, oob_score=True).fit(X, np.c_[Y > 1, 5 * (Y > 0)])
    assert_whole(reloaded(model), model, X)


def test_trees_that_were_edited_or_pruned(reloaded):
    tree = gb.DecisionTreeRegressor(categorical_features=[0]).fit(X[:40], Y[:40])
    forest = small("RandomForestRegressor", categorical_features=[0]).fit(X[:40], Y[:40])
    forest.estimators_[1] = tree.prune(X[40:], Y[40:])
    forest.set_params(max_depth=1, criterion="poisson")
    loaded = reloaded(forest)
    assert_same(loaded.estimators_, forest.estimators_)
    assert_same(answers(loaded, X), answers(forest, X))


@pytest.mark.parametrize("name", [name for name in NAMES if hasattr(small(name), "warm_start")])
@pytest.mark.parametrize("is_integer", [True, False])
def test_a_warm_start_goes_on_to_the_same_bits(name, is_integer, reloaded):
    options = {"oob_score": False} if "Bagging" in name else {}
    seed = 5 if is_integer else np.random.RandomState(5)
    model = sample(name, warm_start=True, random_state=seed, **options)
    for n_estimators, change in ((5, {}), (8, {"max_features": 2})):
        loaded = reloaded(model)
        for each in (model, loaded):
            each.set_params(n_estimators=n_estimators, **change).fit(frame(), targets(model))
        assert_whole(loaded, model, new_rows())
    assert_whole(reloaded(model), model, new_rows())


def test_a_monitor_can_save_checkpoints(path):
    model = small("GradientBoostingRegressor", n_estimators=6, subsample=0.5, warm_start=True)
    model.fit(X, Y, monitor=lambda number, so_far, _: number == 2 and so_far.save(path))
    checkpoint = gb.load(path)
    assert len(checkpoint) == 3
    assert_whole(checkpoint.fit(X, Y), model, X)


def objects(*items):
    return np.fromiter(items, object)


LABELS = {
    "text": np.array(["é", "a\0b\udc80"]),
    "wide text": np.array(["a", "b"], ">U9"),
    "strings": np.array(["a\0", "b"], "T"),
    "objects": objects("\ud83d\ude00", "\U0001f600"),
    "bytes": np.array([b"\xff", b"a"]),
    "object bytes": objects(b"\xff", b"\0"),
    "bools": np.array([True, False]),
    "unsigned": np.array([0, 2**64 - 1], np.uint64),
    "halves": np.array([-1, 2], np.float16),
    "huge": objects(2**80, np.int8(1)),
    "days": np.array(["2020-01-01", "1066-10-14"], "M8[D]"),
    "durations": np.array([1, 2], "m8[25ms]"),
    "decimals": objects(Decimal("1.10"), Decimal("-Infinity")),
    "dates": objects(dt.date.min, dt.date.max),
    "times": objects(dt.time(1, fold=1), dt.time.max),
    "moments": objects(
        dt.datetime(2021, 10, 31, 2, 30, tzinfo=PARIS, fold=1),
        dt.datetime(2020, 1, 1, tzinfo=dt.UTC),
    ),
    "spans": objects(dt.timedelta.min, dt.timedelta(microseconds=1)),
    "timestamps": objects(pd.Timestamp(1, tz=PARIS), pd.Timestamp("2020-01-01", tz="UTC")),
    "pandas spans": objects(pd.Timedelta(1), pd.Timedelta(days=1)),
    "periods": objects(pd.Period("2020Q1"), pd.Period("2020Q2")),
    "intervals": objects(pd.Interval(-np.inf, 0.5), pd.Interval(0.5, 2.0)),
    "tuples": objects((1, "a"), (1, "b")),
    "ids": objects(UUID(int=1), UUID(int=2)),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_keep_their_type(labels, reloaded):
    model = small("RandomForestClassifier").fit(X, labels[(Y > 1).astype(int)])
    loaded = reloaded(model)
    assert_whole(loaded, model, X)
    assert repr(loaded.classes_) == repr(model.classes_)


@pytest.mark.parametrize("names", [["", '"\\\0', "\ud83d\ude00"], [5, -1, 2**70], ["a", 1, "1"]])
def test_names_and_levels_of_any_characters(names, reloaded):
    levels = objects("nan", "", "\0", "\n", "\udcff", "tensor")
    table = pd.DataFrame(X, columns=pd.Index(names, object))
    table[names[0]] = pd.Series(np.resize(levels, len(X)), dtype=object)
    model = small("DecisionTreeRegressor").fit(table, Y)
    assert_whole(reloaded(model), model, table)


def test_members_share_the_levels(reloaded, path):
    ids = pd.DataFrame({"id": [f"{at:0500}" for at in range(len(X))], "a": X[:, 0], "b": X[:, 1]})
    loaded = reloaded(small("BaggingRegressor", n_estimators=10, max_features=2).fit(ids, Y))
    assert path.read_bytes().count(ids["id"][7].encode()) == 1
    assert len({id(levels) for each in loaded for levels in each._schema.levels}) == 1


def test_a_parameter_that_a_file_lacks_takes_its_default(path):
    small("GradientBoostingRegressor", tol=0.5).fit(X, Y).save(path)
    description = container.read(path, container.MAX_BYTES)
    del description["model"]["parameters"]["tol"]
    container.write(path, description)
    assert gb.load(path).tol == gb.GradientBoostingRegressor().tol


class OwnTree(gb.DecisionTreeRegressor):
    pass


Colour = enum.StrEnum("Colour", ["RED", "BLUE"])


@pytest.mark.parametrize(
    ("model", "y", "named"),
    [
        (small("BaggingRegressor", estimator=Ridge()), Y, "Ridge"),
        (small("GradientBoostingRegressor", init=Ridge()), Y, "Ridge"),
        (small("RandomForestRegressor", oob_score=np.vdot), Y, "vdot"),
        (OwnTree(), Y, "OwnTree"),
        (small("AdaBoostRegressor", estimator=OwnTree()), Y, "OwnTree"),
        (gb.DecisionTreeClassifier(), objects(*Colour)[(Y > 1).astype(int)], "Colour"),
    ],
)
def test_what_needs_pickle_says_so_and_writes_nothing(model, y, named, path):
    model.fit(np.nan_to_num(X), y)
    with pytest.raises(ValueError, match=f"needs pickle.*{named}"):
        model.save(path)
    assert list(path.parent.iterdir()) == []


def test_what_could_not_be_loaded_is_not_saved(path):
    with pytest.raises(NotFittedError):
        gb.DecisionTreeRegressor().save(path)
    with pytest.raises(ValueError, match="max_depth must be"):
        gb.DecisionTreeRegressor().fit(X, Y).set_params(max_depth=-1).save(path)
    assert not path.exists()


@on("numpy", "cpu-2")
@every_estimator
def test_pickle_and_joblib(target, name, path):
    model = sample(name)
    joblib.dump(model, path)
    copies = pickle.loads(pickle.dumps(model)), joblib.load(path), joblib.load(path, mmap_mode="r")
    for each in copies:
        for method, expected in answers(model, new_rows()).items():
            np.testing.assert_array_equal(answers(each, new_rows())[method], expected, method)


@pytest.mark.parametrize("name", ["GradientBoostingClassifier", "DecisionTreeRegressor"])
def test_a_memory_mapped_model_can_be_saved(name, reloaded, tmp_path):
    model = sample(name)
    joblib.dump(model, tmp_path / "dump")
    assert_whole(reloaded(joblib.load(tmp_path / "dump", mmap_mode="r")), model, new_rows())
