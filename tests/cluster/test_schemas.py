import numpy as np
import pandas as pd
import pytest

import gpuboost as gb
from gpuboost.cluster.parts import parts_of
from gpuboost.cluster.schemas import learn_schema
from gpuboost.estimators import inputs

from .tables import SIZES, from_frames, in_parts, mixed_table

X, _, LABELS, WEIGHTS = mixed_table()


def plain(schema):
    levels = [(getattr(each.values, "dtype", None), list(each.values)) for each in schema.levels]
    return schema.names, list(schema.kinds), list(schema.is_categorical), schema.recoded, levels


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    ("table", "marks"),
    [
        (X, None),
        (X, ["code", "grade", "blank", "day", "fine"]),
        (X[["size", "town", "shop"]], None),
        (X[["size", "fine", "blank", "code"]].to_numpy(), [3]),
        (X[["size", "town", "late"]].to_numpy(), None),
        (pd.DataFrame({0: 2**62 + np.arange(len(X)) // 30}), [0]),
    ],
    ids=["frame", "marked", "float32", "array", "objects", "long ids"],
)
def test_the_parts_give_the_schema_and_matrix_of_the_whole(client, table, marks, weights):
    options = {"categorical_features": marks, "unknown_categories": "error"}
    whole, model = gb.RandomForestClassifier(**options), gb.RandomForestClassifier(**options)
    expected = inputs.check_table(whole, table, True, weights)
    parts = parts_of(in_parts(table), y=in_parts(LABELS), sample_weight=weights)
    survey = learn_schema(model, client, parts)
    assert plain(model._schema) == plain(whole._schema)
    assert model.n_features_in_ == whole.n_features_in_
    assert np.array_equal(*(getattr(each, "feature_names_in_", ()) for each in (model, whole)))
    assert survey.n_rows == SIZES
    matrices = [survey.matrix(part["X"]) for part in client.gather(client.compute(parts))]
    np.testing.assert_array_equal(np.concatenate(matrices), expected, strict=True)


def ordered(*levels):
    return pd.Categorical(levels, levels, ordered=True)


def survey_of(client, *columns, model=None, resumed=False, **others):
    table = from_frames([pd.DataFrame({"c": column}) for column in columns])
    model = gb.RandomForestRegressor() if model is None else model
    return learn_schema(model, client, parts_of(table, **others), resumed)


def test_partitions_may_have_categories_of_their_own(client):
    survey = survey_of(client, ordered("m", "a"), ordered("z", "m"))
    assert survey.schema.levels[0].values == ("z", "m", "a")
    survey = survey_of(client, pd.Categorical([7, 3]), pd.Categorical([5]))
    assert survey.schema.levels[0].values.tolist() == [3, 5, 7]


@pytest.mark.parametrize(
    ("columns", "others", "message"),
    [
        (([1.0], ["a"]), {}, "Column 'c' of X mixes numbers and text"),
        (([1], pd.Categorical([1])), {}, "mixes categories of numbers and numbers"),
        ((ordered("a", "b"), ordered("b", "a")), {}, "disagree on the order"),
        ((pd.Categorical([0.5]), pd.Categorical([2**62 + 1])), {}, "cannot keep apart"),
        (([], []), {}, "0 sample"),
        (([1], [2]), {"sample_weight": [0, 0]}, "zero for every row"),
        (([1], [2]), {"sample_weight": [1, -1]}, "must not be negative"),
        (([1], [2]), {"y": np.array([1, "a"], object)}, "labels of one kind"),
    ],
)
def test_faults_across_partitions_are_named(client, columns, others, message):
    model = gb.RandomForestClassifier() if "y" in others else None
    with pytest.raises(ValueError, match=message):
        survey_of(client, *columns, model=model, **others)


def test_a_resumed_fit_keeps_its_schema_and_checks_the_table(client):
    model = gb.DecisionTreeRegressor().fit(pd.DataFrame({"c": ["a", "b"]}), [0, 1])
    schema = model._schema
    assert survey_of(client, ["b"], ["new"], model=model, resumed=True).schema is schema
    model.set_params(unknown_categories="error")
    with pytest.raises(ValueError, match="'new', which fit never saw"):
        survey_of(client, ["b"], ["new"], model=model, resumed=True)
    with pytest.raises(ValueError, match="unseen at fit time"):
        learn_schema(model, client, parts_of(in_parts(X)), resumed=True)
