import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge

import gpuboost as gb
from gpuboost.backends.host import HOST
from gpuboost.estimators.inputs import check_table
from gpuboost.model.branches import LEAF
from gpuboost.model.tree_sum import Link, NoTreeSumError

from ..estimators.every import NAMES, small
from ..support import assert_same_bits, make_level_table, make_table

SUMS = [name for name in NAMES if name != "AdaBoostRegressor"]
DRAWS = {"max_features": 3, "bootstrap_features": True}


def raw_scores(model, X):
    """[outputs, rows]"""
    name = next(n for n in ("decision_function", "predict_proba", "predict") if hasattr(model, n))
    return np.reshape(getattr(model, name)(X), (len(X), -1)).T


def summed(model, X):
    matrix = model._tree_matrix(HOST, check_table(model, X, fitting=False))
    return model._tree_sum().raw_scores(HOST, matrix)


def table(name, n_classes=3):
    return make_level_table(150, (5, 40), n_classes if "Classifier" in name else 0)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", SUMS)
def test_the_sum_is_the_raw_score(name, n_classes):
    X, y = table(name, n_classes)
    model = small(name, categorical_features=[1, 2], **DRAWS if "Bagging" in name else {}).fit(X, y)
    assert_same_bits(summed(model, X), raw_scores(model, X))


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("RandomForestClassifier", {"voting": "hard"}),
        ("AdaBoostClassifier", {"algorithm": "real"}),
        ("GradientBoostingClassifier", {"multi_strategy": "multi_output_tree"}),
        ("GradientBoostingRegressor", {"init": "zero"}),
    ],
)
def test_options_that_change_the_leaves(name, parameters):
    X, y = table(name)
    model = small(name, **parameters).fit(X, y)
    assert_same_bits(summed(model, X), raw_scores(model, X))


@pytest.mark.parametrize("member", SUMS)
def test_bagged_ensembles_are_sums(member):
    X, y = table(member)
    name = "BaggingClassifier" if "Classifier" in member else "BaggingRegressor"
    model = small(name, estimator=small(member), categorical_features=[1, 2], **DRAWS).fit(X, y)
    np.testing.assert_allclose(summed(model, X), raw_scores(model, X), atol=1e-13)
    assert (model._tree_sum().link is None) == hasattr(model, "decision_function")


def test_members_of_two_kinds():
    X, y = make_table(100, 4)
    y = np.column_stack([y, -y * y])
    model = small("BaggingRegressor", warm_start=True).fit(X, y)
    model.set_params(n_estimators=5, estimator=small("GradientBoostingRegressor")).fit(X, y)
    np.testing.assert_allclose(summed(model, X), raw_scores(model, X), atol=1e-13)


@pytest.mark.parametrize(
    ("name", "parameters", "link"),
    [
        ("GradientBoostingRegressor", {"loss": "poisson"}, Link("exp")),
        ("GradientBoostingRegressor", {"loss": "cross_entropy"}, Link("sigmoid")),
        (
            "GradientBoostingRegressor",
            {"loss": "quantile", "alpha": [0.5, 0.9, 0.1]},
            Link("sort", order=(2, 0, 1)),
        ),
        ("GradientBoostingClassifier", {"loss": "exponential"}, Link("sigmoid", 2.0)),
        ("AdaBoostClassifier", {}, Link("sigmoid")),
        ("RandomForestClassifier", {}, Link()),
    ],
)
def test_links(name, parameters, link):
    assert small(name, **parameters).fit(*make_table(60, 3, 2))._tree_sum().link == link


@pytest.mark.parametrize("unit", [1.0, 2.0**600])
@pytest.mark.parametrize("name", ["DecisionTreeRegressor", "GradientBoostingRegressor"])
def test_statistics_of_a_stump(name, unit):
    X, y = [[0], [0], [1]], np.array([1.0, 1.0, 4.0]) * unit
    trees = small(name).fit(X, y, [10, 30, 20])._tree_sum()
    assert trees.covers[:2].tolist() == pytest.approx([40, 20])
    assert trees.counts[:2].tolist() == [2, 1]
    gains = np.ldexp(trees.gains.amounts[:3], trees.gains.exponent - 2 * int(np.log2(unit)))
    assert gains.tolist() == pytest.approx([40 * 1**2 + 20 * 2**2, 0, 0])


def test_covers_keep_their_unit_across_warm_starts():
    X, y = make_table(50, 3)
    model = small("GradientBoostingRegressor", warm_start=True).fit(X, y)
    trees = model.set_params(n_estimators=4).fit(X, y, np.full(50, 12.0))._tree_sum()
    totals = np.add.reduceat(trees.covers, trees.leaf_bounds[:-1])
    assert totals.tolist() == pytest.approx([50, 50, 50, 600])


@pytest.mark.parametrize(
    ("name", "parameters", "cause"),
    [
        ("AdaBoostRegressor", {}, "weighted median"),
        ("AdaBoostClassifier", {"estimator": small("RandomForestClassifier")}, "vote of each Rand"),
        ("GradientBoostingRegressor", {"init": Ridge()}, "init estimator, Ridge"),
        ("BaggingRegressor", {"estimator": small("AdaBoostRegressor")}, "weighted median"),
        ("BaggingRegressor", {"estimator": small("ExtraTreeClassifier")}, "averages the labels"),
        (
            "BaggingRegressor",
            {"estimator": small("GradientBoostingRegressor", loss="poisson")},
            "after their link, exp",
        ),
    ],
)
def test_trees_that_are_no_sum_can_still_be_seen(name, parameters, cause):
    model = small(name, **parameters).fit(*make_table(80, 3, 3, missing=0))
    with pytest.raises(NoTreeSumError, match=f"{name} is not a sum of trees: .*{cause}"):
        model._tree_sum()
    trees = model._own_trees()
    assert len(trees.tree_weights) == trees.n_trees >= 3
    assert not trees.gains.amounts[trees.branches.feature == LEAF].any()
    assert trees.gains.amounts.any()


def test_other_libraries_members_are_named():
    X, y = make_table(80, 3, 2, missing=0)
    for name in ("BaggingClassifier", "AdaBoostClassifier"):
        with pytest.raises(NoTreeSumError, match="it holds LogisticRegression"):
            small(name, estimator=LogisticRegression()).fit(X, y)._own_trees()
    member = small("GradientBoostingRegressor", init=Ridge())
    with pytest.raises(NoTreeSumError, match="as init"):
        small("BaggingRegressor", estimator=member).fit(X, y)._own_trees()
    with pytest.raises(NotFittedError):
        gb.RandomForestRegressor()._tree_sum()
