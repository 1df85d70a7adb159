import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb

from .orchard import GRADES, LABELS, N_ROWS, X, Y, every_model, fitted

TIMES = X.assign(watered=pd.to_timedelta(X["watered"].map(str, na_action="ignore")))


def leaves_reached(nodes):
    """Sends the user's own rows down one tree's part of a frame."""
    ends = np.zeros(N_ROWS, int)
    for node in nodes[nodes["left"].notna()].itertuples():
        cells, missing_left = TIMES[node.column], node.missing == "left"
        if node.levels is not None:
            goes_left = cells.isin(node.levels) != missing_left
        elif node.threshold == np.inf:
            goes_left = cells.notna() | missing_left
        else:
            goes_left = (cells <= node.threshold) | (cells.isna() & missing_left)
        ends = np.where(ends == node.node, np.where(goes_left, node.left, node.right), ends)
    return ends


@every_model
def test_the_frame_alone_gives_the_predictions(name):
    model = fitted(name)
    frame = model.trees_frame()
    trees = [nodes for _, nodes in frame.groupby("tree")]
    values = [nodes.filter(like="value").to_numpy()[leaves_reached(nodes)] for nodes in trees]
    if name == "AdaBoostRegressor":
        return assert_allclose(np.hstack(values).T, [member.predict(X) for member in model])
    method = next(m for m in ("decision_function", "predict_proba", "predict") if hasattr(model, m))
    rest = getattr(model, method)(X).reshape(N_ROWS, -1).copy()
    for nodes, own in zip(trees, values, strict=True):
        first = nodes["output"].iloc[0] if "output" in nodes else 0
        rest[:, first : first + own.shape[1]] -= own * nodes["tree_weight"].iloc[0]
    assert_allclose(rest, np.broadcast_to(model._tree_sum().baseline, rest.shape), atol=1e-12)


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "DecisionTreeRegressor"])
def test_nodes_are_those_of_tree_(name):
    frame, tree = fitted(name).trees_frame(), fitted(name).tree_
    assert_array_equal(frame["node"], range(tree.node_count))
    assert_array_equal(frame["left"].fillna(-1), tree.children_left)
    assert_array_equal(frame["right"].fillna(-1), tree.children_right)
    assert_array_equal(frame["depth"] + 1, tree.compute_node_depths())
    assert_array_equal(frame["rows"], tree.n_node_samples)
    assert_allclose(frame.filter(like="value"), tree.value[:, 0], atol=1e-12)
    splits, risk = frame.dropna(subset="left"), tree.impurity * tree.weighted_n_node_samples
    left, right = splits["left"].to_numpy(int), splits["right"].to_numpy(int)
    assert_array_equal(frame["parent"][left], splits["node"])
    assert_allclose(splits["gain"], risk[splits["node"]] - risk[left] - risk[right])


def test_thresholds_have_the_type_of_their_column():
    frame = gb.DecisionTreeRegressor(random_state=0).fit(X, Y).trees_frame()
    frame = frame[frame["threshold"] != np.inf]
    found = {name: set(own["threshold"]) for name, own in frame.groupby("column")}
    assert found["grade"] == set(GRADES[:-1])
    kinds = {"rain": float, "sown": pd.Timestamp, "watered": pd.Timedelta, "stored": pd.Timedelta}
    for name, kind in kinds.items():
        assert set(map(type, found[name])) == {kind}


def test_a_table_of_numbers_has_exact_float_thresholds():
    tree = gb.DecisionTreeRegressor().fit([[0.1], [0.2]], [0, 1])
    frame = tree.trees_frame()
    assert frame["threshold"].dtype == float
    assert (frame["column"][0], frame["threshold"][0]) == (0, tree.tree_.threshold[0])


def test_values_are_named_by_class_and_output():
    assert list(fitted("RandomForestClassifier").trees_frame())[-1] == "value top"
    tree = gb.DecisionTreeClassifier(max_depth=1).fit(X, np.column_stack([LABELS, LABELS]))
    assert list(tree.trees_frame().filter(like="low")) == [
        "value low of output 0",
        "value low of output 1",
    ]


def test_trees_with_no_split_or_no_rows():
    model = gb.GradientBoostingRegressor(n_estimators=5, subsample=0.01, random_state=0)
    frame = model.fit([[1], [2]], [1, 2]).trees_frame()
    assert (len(frame), frame["cover"].min(), frame["column"].count()) == (5, 0, 0)
    assert model.tree_text(-1) == "Tree 4 of 5\n[0] all rows: value 0"
