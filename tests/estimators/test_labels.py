"""Labels of any sortable kind, and targets and weights from any library."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import gpuboost as gb

from ..support import assert_same_bits, column
from .every import small

X = column([0.0, 1.0, 2.0] * 30)
DAYS = [dt.date(2031, 1, 2), dt.date(1950, 6, 6), dt.date(2031, 1, 1)]
WORDS = ["wren", "auk", "tern"]
DECIMALS = [Decimal("2.5"), Decimal("-1"), Decimal("2.25")]


def objects(cells):
    return np.fromiter(cells, object)


# name: how to hold them, and three labels, which sort as second, third, first
LABELS = {
    "dates": (list, DAYS),
    "datetime64": (lambda cells: np.array(cells, "M8[D]"), DAYS),
    "zoned": (pd.Series, [pd.Timestamp(day, tz="UTC") for day in DAYS]),
    "decimals": (list, DECIMALS),
    "bytes": (objects, [word.encode() for word in WORDS]),
    "tuples": (objects, [(2, "a"), (1, "b"), (1, "c")]),
    "lists": (objects, [[2], [1], [1, 0]]),
    "huge": (list, [10**30, -5, 7]),
    "past int64": (list, [2**63 + 2, 5, 2**63 + 1]),
    "polars past int64": (lambda cells: pl.Series(cells, dtype=pl.Int128), [2**70 + 1, 5, 2**70]),
    "ending in NUL": (list, ["b", "a", "a\0"]),
    "bytes ending in NUL": (list, [b"b", b"a", b"a\0"]),
    "polars ending in NUL": (pl.Series, ["b", "a", "a\0"]),
    "categorical": (lambda cells: pd.Categorical(cells, [*WORDS, "emu"]), WORDS),
    "polars": (lambda cells: pl.Series(cells, dtype=pl.Enum(WORDS)), WORDS),
    "polars dates": (pl.Series, DAYS),
    "arrow": (lambda cells: pa.chunked_array([pa.array(cells).dictionary_encode()]), WORDS),
}
classifiers = pytest.mark.parametrize(
    "kind", ["DecisionTree", "RandomForest", "Bagging", "AdaBoost", "GradientBoosting"]
)


@classifiers
@pytest.mark.parametrize("name", LABELS)
def test_labels_are_sorted_predicted_and_scored(kind, name):
    hold, labels = LABELS[name]
    model = small(f"{kind}Classifier").fit(X, hold(labels * 30))
    assert model.classes_.tolist() == sorted(labels)
    assert model.predict(X[:3]).tolist() == labels
    assert model.predict_proba(X[:3]).argmax(axis=1).tolist() == [2, 0, 1]
    assert model.score(X[:3], hold([*labels[:2], labels[0]]), [1, 2, 1]) == 0.75


@pytest.mark.parametrize("name", ["dates", "datetime64", "decimals", "bytes", "tuples"])
def test_whatever_else_takes_labels_takes_these(name):
    hold, labels = LABELS[name]
    y = hold(labels * 30)
    forest = small("RandomForestClassifier", n_estimators=30, oob_score=True).fit(X, y)
    assert forest.oob_score_ == 1
    boosted = small("AdaBoostClassifier").fit(X, y)
    assert list(boosted.staged_score(X, y))[-1] == 1
    assert (boosted.margins(X, y) > 0).all()
    assert gb.DecisionTreeClassifier().fit(X, y).prune(X, y).get_n_leaves() == 3
    weights = dict(zip(np.asarray(y)[:3], [1, 1, 5], strict=True))
    stump = gb.DecisionTreeClassifier(class_weight=weights).fit(0 * X, y)
    assert stump.predict(X[:1]).tolist() == labels[2:]


@pytest.mark.parametrize("kind", ["DecisionTree", "RandomForest", "Bagging", "AdaBoost"])
def test_a_lone_class_is_certain(kind):
    model = small(f"{kind}Classifier").fit(X, DAYS[:1] * 90)
    assert model.predict_proba(X[:2]).tolist() == [[1], [1]]
    assert model.predict(X[:1]).tolist() == DAYS[:1]


def test_class_weights_for_text_that_looks_like_numbers():
    tree = gb.DecisionTreeClassifier(class_weight={"2": 9}).fit(0 * X[:3], ["1", "1", "2"])
    assert tree.predict(X[:1]).tolist() == ["2"]
    with pytest.raises(ValueError, match=r"\['1', '2'\], are not in class_weight"):
        tree.set_params(class_weight={2: 9}).fit(X[:3], ["1", "1", "2"])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (objects([0.5, 1, 2]), "continuous"),
        (pl.Series([0.5, 1, 2]), "continuous"),
        (objects(["a", 1, 2]), "one kind"),
        (objects(["a", ["b"], "c"]), "one kind"),
        (["a", b"a", "c"], "one kind"),
        (pl.Series([[1], [1, 2], [3]]), "an array in each row"),
        (pa.array([[1], [1, 2], [3]]), "an array in each row"),
        ([[1], [1, 2], [3]], "y cannot be read"),
        (objects([{1}, {2}, {3}]), "no order"),
        (objects([None] * 3), "missing"),
        (objects([Decimal(1), Decimal("NaN"), Decimal(2)]), "missing"),
        (pd.Categorical(["a", None, "b"]), "missing"),
        (pd.array([True, None, False]), "missing"),
        (pl.Series(["a", None, "b"]), "missing"),
        (pl.Series([DAYS[0], None, DAYS[1]]), "missing"),
        (pa.chunked_array([pa.array(["a", None, "b"]).dictionary_encode()]), "missing"),
        (pa.table({"y": pa.array([1, None, 2]).dictionary_encode()}), "missing"),
    ],
)
def test_what_cannot_be_labels_is_refused(y, message):
    for model in (gb.DecisionTreeClassifier(), gb.GradientBoostingClassifier()):
        with pytest.raises(ValueError, match=message):
            model.fit(X[:3], y)


@pytest.mark.parametrize("hold", [pl.Series, pa.array, lambda cells: pa.chunked_array([cells])])
@pytest.mark.parametrize("kind", ["DecisionTree", "GradientBoosting", "Bagging"])
def test_targets_and_weights_from_polars_and_arrow(hold, kind):
    y, weights = DECIMALS * 30, [1, 2, 3, 4, 5] * 18
    expected = small(f"{kind}Regressor").fit(X, np.array(y, float), weights).predict(X)
    assert_same_bits(small(f"{kind}Regressor").fit(X, hold(y), hold(weights)).predict(X), expected)


@pytest.mark.parametrize("hold", [pl.DataFrame, pa.table])
def test_each_output_of_a_frame_keeps_its_type(hold):
    y = hold({"count": [3, 1, 3], "flag": [True, False, False]})
    tree = gb.DecisionTreeClassifier().fit(X[:3], y)
    assert [each.dtype.kind for each in tree.classes_] == ["i", "b"]
    assert_array_equal(tree.predict(X[:3]), [[3, 1], [1, 0], [3, 0]])
