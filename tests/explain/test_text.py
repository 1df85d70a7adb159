import datetime as dt
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.naive_bayes import GaussianNB

import gpuboost as gb

from .orchard import LABELS, N_ROWS, X, Y, every_model, fitted

LINE = re.compile(r"((?:\|  )*)\[(\d+)\] (\w+) (.*?)( or missing)?: .*?([\d,]+) rows?")
READERS = {
    "rain": float,
    "grade": str,
    "sown": pd.Timestamp,
    "watered": dt.time.fromisoformat,
    "stored": lambda text: pd.Timedelta(text.replace(" d", " D")),
}


def rows_that_pass(column, test, or_missing):
    cells = X[column].dropna()
    if test.startswith("is "):
        return X[column].notna().to_numpy() == (test == "is present")
    if test.endswith("}"):
        passes = cells.astype(str).isin(test[test.index("{") + 1 : -1].split(", "))
        passes = ~passes if test.startswith("not") else passes
    else:
        relation, operand = test.split(" ", 1)
        passes = (cells <= READERS[column](operand)) == (relation == "<=")
    return passes.reindex(X.index, fill_value=bool(or_missing)).to_numpy()


def stump_lines(cells, **parameters):
    """The conditions of a split between the first half of the cells and the second."""
    y = np.arange(len(cells)) >= len(cells) / 2
    tree = gb.DecisionTreeRegressor(max_depth=1, **parameters).fit(pd.DataFrame({"x": cells}), y)
    return [line[7:].rsplit(": ", 1)[0] for line in tree.tree_text().splitlines()[1:]]


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_the_conditions_select_the_rows_that_reach_each_node(splitter):
    tree = gb.DecisionTreeRegressor(splitter=splitter, random_state=0).fit(X, Y)
    paths, text, above = tree.decision_path(X).toarray(), tree.tree_text(), [np.ones(N_ROWS, bool)]
    for line in text.splitlines()[1:]:
        indent, node, *condition, count = LINE.fullmatch(line).groups()
        depth = len(indent) // 3
        above[depth:] = [above[depth - 1] & rows_that_pass(*condition)]
        assert_array_equal(above[depth], paths[:, int(node)], line)
        assert int(count) == above[depth].sum()
    assert len(text.splitlines()) == tree.tree_.node_count
    assert all(form in text for form in ("variety in", "grade >", "sown <=", "or missing"))


@every_model
def test_any_tree_of_any_model_has_the_users_names(name):
    nodes = fitted(name).trees_frame().query("tree == tree.max()")
    lines = fitted(name).tree_text(-1).splitlines()[-len(nodes) :]
    columns = [LINE.fullmatch(line).group(3) for line in lines[1:]]
    assert columns == nodes["column"].to_numpy()[nodes["parent"][1:].to_numpy(int)].tolist()


@pytest.mark.parametrize(
    ("cells", "left"),
    [
        (np.float32([0.99, 1.0]), "x <= 0.995"),
        ([1_700_000_000, 1_700_000_001], "x <= 1700000000.5"),
        ([1e-300, 3e-300], "x <= 2e-300"),
        ([1.0, None], "x is present"),
        (pd.to_datetime(["2030-01-09", "2030-01-11"]), "x <= 2030-01-10"),
        (pd.to_datetime(["1950-01-09", "1950-01-10"]), "x <= 1950-01-09 12:00"),
        ([dt.time(0, 0, 9), dt.time(0, 0, 10)], "x <= 00:00:09.5"),
        ([dt.time(10, 9), dt.time(10, 11)], "x <= 10:10"),
        (pd.to_timedelta([1, 2], "ms"), "x <= 0.0015 s"),
        (pd.to_timedelta([-26, -25], "h"), "x <= -1 d 1 h 30 min"),
        (pd.Categorical(["b", "a"], ["b", "a"], ordered=True), "x <= b"),
        (pd.Categorical(pd.to_datetime(["2030-01-09", "2030-01-11"])), "x in {2030-01-09}"),
        (["", "a, b", "two\nlines", "é", *"zzzz"], "x in {'', 'a, b', 'two\\nlines', é}"),
    ],
)
def test_thresholds_and_levels_are_written_as_their_user_would(cells, left):
    assert left in stump_lines(cells)


def test_the_side_with_many_levels_names_the_few_that_it_lacks():
    cells = [f"id{number}" for number in range(20)] + ["rest"] * 20
    assert stump_lines(cells) == ["x not in {rest}", "x in {rest} or missing"]


def test_close_thresholds_get_the_digits_that_tell_them_apart():
    tree = gb.DecisionTreeRegressor().fit(40 + np.array([[1e-7], [3e-7], [5e-7]]), [0, 1, 5])
    assert re.findall(r"<= ([\d.]+)", tree.tree_text()) == ["40.0000004", "40.0000002"]


def test_limits_on_depth_and_levels_say_what_they_hide():
    tree = fitted("DecisionTreeRegressor")
    assert tree.tree_text(max_depth=0).endswith(f"300 rows; {tree.get_n_leaves()} leaves below")
    whole, part = tree.tree_text().splitlines(), tree.tree_text(node=1).splitlines()
    assert ["|  " + line for line in part] == whole[1 : tree.tree_.children_right[0]]
    levels = re.search(r"variety in {(.*?)}", tree.tree_text()).group(1).split(", ")
    assert f"{{{levels[0]}, … {len(levels) - 1} more}}" in tree.tree_text(max_levels=1)


def test_the_title_places_a_tree_in_its_ensemble():
    boosted = gb.AdaBoostClassifier(n_estimators=2).fit(X, LABELS == "top")
    share = boosted.estimator_weights_[1] / boosted.estimator_weights_.sum()
    title = f"Tree 1 of 2, {share:.1%} of the vote, values above 0 favour class True\n"
    assert boosted.tree_text(1).startswith(title)
    title = "Tree 4 of 9, scores class mid\n"
    assert fitted("GradientBoostingClassifier").tree_text(4).startswith(title)
    root = f"[0] all rows: class top ({(LABELS == 'top').mean():.1%}); 300 rows\n"
    assert fitted("DecisionTreeClassifier").tree_text().startswith(root)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_a_boosters_labels_are_not_taken_for_classes(strategy):
    model = gb.GradientBoostingClassifier(n_estimators=1, multi_strategy=strategy)
    model.fit(X, np.where(np.column_stack([Y > 7, Y > 9]), "yes", "no"))
    title, root = model.tree_text(-1, max_depth=0).splitlines()
    assert title.endswith("alues above 0 favour class yes")
    if strategy == "multi_output_tree":
        assert re.match(r"\[0\] all rows: value \S+, \S+;", root)
        assert list(model.trees_frame())[-2:] == ["value output 0", "value output 1"]
    else:
        assert title.startswith("Tree 1 of 2, scores output 1")


def test_values_that_cancel_show_as_zero_and_small_ones_do_not():
    booster = gb.GradientBoostingRegressor(n_estimators=1).fit(X, Y * 1e-30)
    values = re.findall(r"value (\S+);", booster.tree_text())
    assert values[0] == "0"
    assert "0" not in values[1:]


@pytest.mark.parametrize(
    "wrong",
    [
        {"tree": 3},
        {"tree": 1.0},
        {"node": 999},
        {"max_depth": -1},
        {"max_levels": 0},
        {"digits": 0},
    ],
)
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be an integer"):
        fitted("RandomForestRegressor").tree_text(**wrong)


@pytest.mark.parametrize(
    "method", ["importances", "tree_text", "trees_frame", "plot_tree", "plot_importances"]
)
def test_a_model_without_our_trees_says_so(method):
    with pytest.raises(NotFittedError):
        getattr(gb.RandomForestRegressor(), method)()
    foreign = gb.BaggingClassifier(GaussianNB(), 2).fit(Y[:, None], LABELS)
    with pytest.raises(ValueError, match="GaussianNB"):
        getattr(foreign, method)()
