import io
import pickle
import subprocess
import sys
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot, rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.metrics import mean_absolute_error, mean_poisson_deviance, mean_squared_error

import gpuboost as gb

from .orchard import LABELS, X, Y, every_model, fitted, target_for

TRAIN, HELD = slice(200), slice(200, None)


def new_axes(size=(6.4, 4.8)):
    return FigureCanvasAgg(Figure(size)).figure.subplots()


def lines_of(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def best_of(ax):
    return next(points[0] for label, points in lines_of(ax).items() if label.startswith("best"))


def boxes_of(ax):
    return [patch for patch in ax.patches if isinstance(patch, FancyBboxPatch)]


def assert_readable(ax):
    """As drawn, no two boxes meet, and each line of text lies inside one."""
    ax.figure.canvas.draw()
    boxes = [box.get_window_extent() for box in boxes_of(ax)]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.corners())
    for text in ax.texts:
        corners = text.get_window_extent().corners()
        assert any(all(box.contains(*corner) for corner in corners) for box in boxes), text


@every_model
def test_a_tree_of_any_model_has_a_box_for_each_node_down_to_the_limit(name):
    ax, nodes = new_axes(), fitted(name).trees_frame().query("tree == tree.max() and depth <= 2")
    assert fitted(name).plot_tree(-1, max_depth=2, ax=ax) is ax
    words = " ".join(text.get_text() for text in ax.texts)
    assert [word for word in words.split() if word[0] == "#"] == [f"#{n}" for n in nodes["node"]]
    assert nodes["column"].iloc[0] in words
    assert len(boxes_of(ax)) == len(nodes)


@pytest.mark.parametrize("size", [(3, 3), (20, 4), (9, 16)])
def test_long_names_and_lists_fit_their_boxes_at_any_size(size):
    wordy = X.assign(variety="WIDE NAME OF A VARIETY " * 3 + X["variety"]).add_suffix("_W" * 60)
    tree = gb.DecisionTreeClassifier(max_leaf_nodes=9, random_state=0).fit(wordy, LABELS)
    ax = tree.plot_tree(max_depth=None, ax=new_axes(size))
    assert_readable(ax)
    assert any("more}" in text.get_text() for text in ax.texts)
    ax.figure.set_size_inches(7, 7)
    assert_readable(ax)


def test_its_own_figure_has_room_for_text_of_a_normal_size():
    ax = fitted("DecisionTreeRegressor").plot_tree(max_depth=4)
    assert_readable(ax)
    assert 8 < ax.texts[0].get_fontsize() < 12
    assert len(pickle.loads(pickle.dumps(ax)).texts) == len(ax.texts)
    pyplot.close("all")


def test_the_missing_side_is_marked():
    tree = gb.DecisionTreeRegressor().fit(pd.DataFrame({"x": [1, 2, None]}), [0, 5, 0])
    texts = [text.get_text() for text in tree.plot_tree(ax=new_axes()).texts]
    assert texts[3:8] == ["x ≤ 1.5", "or missing", "value 0", "#1 · 2 rows", "x > 1.5"]
    assert texts.count("or missing") == 1


@pytest.mark.parametrize("method", ["plot_tree", "plot_importances"])
def test_names_stay_text(method):
    name = r"$\nope{$ é"
    frame = pd.DataFrame({name: ["$a^$", "$b^$"]})
    model = gb.GradientBoostingClassifier(n_estimators=1).fit(frame, ["$x^$", "$y^$"])
    ax, picture = getattr(model, method)(ax=new_axes()), io.StringIO()
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(picture, format="svg")
    assert name in picture.getvalue()


def test_a_tree_too_large_for_a_picture_is_refused():
    tree = gb.DecisionTreeRegressor().fit(np.arange(300)[:, None], np.arange(300))
    with pytest.raises(ValueError, match=r"599 boxes.*Lower max_depth"):
        tree.plot_tree(max_depth=None, ax=new_axes())


def test_bars_are_the_importances_in_order_and_the_label_has_the_rest():
    model = fitted("RandomForestRegressor")
    shares = pd.Series(model.importances("cover")).sort_values(ascending=False)
    ax = model.plot_importances("cover", max_columns=3, ax=new_axes())
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels == list(shares.index[:3])
    assert_allclose([bar.get_width() for bar in ax.patches], shares[:3])
    assert ax.get_xlabel() == f"share of the cover (4 not shown: {shares[3:].sum():.1%})"
    assert ax.yaxis_inverted()


@pytest.mark.parametrize("scoring", ["loss", "r2", None])
def test_learning_curves_mark_the_round_that_early_stopping_keeps(scoring):
    model = gb.GradientBoostingRegressor(learning_rate=0.7, n_iter_no_change=3, random_state=0)
    model.set_params(scoring=scoring).fit(X[TRAIN], Y[TRAIN], X_val=X[HELD], y_val=Y[HELD])
    ax = model.plot_learning_curves(ax=new_axes())
    assert_array_equal(best_of(ax), [len(model), model.validation_score_[len(model) - 1]])
    assert_array_equal(lines_of(ax)["validation"][:, 1], model.validation_score_)
    assert len(ax.figure.axes) == (1 if scoring == "loss" else 2)
    assert_array_equal(lines_of(ax.figure.axes[-1])["training"][:, 1], model.train_score_)
    assert ax.get_legend().texts[-1].get_text() == "dropped"


def test_without_validation_rows_no_round_is_the_best():
    assert list(lines_of(fitted("ranker").plot_learning_curves(ax=new_axes()))) == ["training"]


@pytest.mark.parametrize("kind", [gb.AdaBoostClassifier, gb.AdaBoostRegressor])
def test_adaboosts_curves_are_its_staged_scores(kind):
    y = target_for(kind())
    model = kind(n_estimators=6, random_state=0).fit(X[TRAIN], y[TRAIN])
    ax = model.plot_learning_curves(X[TRAIN], y[TRAIN], X[HELD], y[HELD], ax=new_axes())
    scores = list(model.staged_score(X[HELD], y[HELD]))
    assert_array_equal(best_of(ax), [np.argmax(scores) + 1, max(scores)])
    assert lines_of(ax)["training"][-1, 1] == model.score(X[TRAIN], y[TRAIN])


@pytest.mark.parametrize(
    ("criterion", "loss"),
    [
        ("gini", lambda y, found, sample_weight: np.average(y != found, weights=sample_weight)),
        ("squared_error", mean_squared_error),
        ("absolute_error", mean_absolute_error),
        ("poisson", lambda *both, **weights: mean_poisson_deviance(*both, **weights) / 2),
    ],
)
def test_the_pruning_path_has_the_losses_of_pruned_trees(criterion, loss):
    kind = gb.DecisionTreeClassifier if criterion == "gini" else gb.DecisionTreeRegressor
    tree = kind(criterion=criterion, max_depth=4, max_features=2, random_state=0)
    y, weights = LABELS if is_classifier(tree) else Y, np.linspace(1, 50, 100)
    ax = tree.fit(X[TRAIN], y[TRAIN]).plot_pruning_path(X[HELD], y[HELD], weights, ax=new_axes())
    pruned, lines = tree.prune(X[HELD], y[HELD], weights), lines_of(ax)
    assert best_of(ax)[0] == pruned.get_n_leaves()
    shown = float(ax.get_legend().texts[-1].get_text().split("ccp_alpha=")[1])
    refitted = clone(tree).set_params(ccp_alpha=shown).fit(X[TRAIN], y[TRAIN])
    assert refitted.tree_text() == pruned.tree_text()
    for own in (tree, pruned, clone(tree).set_params(ccp_alpha=1e9).fit(X[TRAIN], y[TRAIN])):
        for name, rows, given in (("training", TRAIN, None), ("validation", HELD, weights)):
            expected = loss(y[rows], own.predict(X[rows]), sample_weight=given)
            assert dict(lines[name])[own.get_n_leaves()] == pytest.approx(expected)


def test_the_pruning_paths_labels_stay_apart_in_large_units():
    tree = gb.DecisionTreeRegressor(max_depth=3, random_state=0).fit(X[TRAIN], Y[TRAIN] * 1e5)
    ax = tree.plot_pruning_path(ax=new_axes((5, 4)))
    ax.figure.canvas.draw()
    texts = [ax.yaxis.get_offset_text(), *ax.child_axes[0].get_xticklabels()]
    boxes = [text.get_window_extent() for text in texts if text.get_text()]
    assert len(boxes) > 2
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_the_pruning_path_of_a_lone_leaf():
    tree = gb.DecisionTreeClassifier().fit([[0], [0], [0], [0]], [0, 0, 0, 1])
    assert_allclose(lines_of(tree.plot_pruning_path(ax=new_axes()))["training"], [[1, 0.25]])


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_margins_are_those_of_shorter_runs(algorithm):
    model = gb.AdaBoostClassifier(n_estimators=8, algorithm=algorithm, random_state=0)
    ax = model.fit(X, LABELS).plot_margins(X, LABELS, rounds=[8, 3], ax=new_axes())
    for n_rounds, line in zip([3, 8], ax.lines, strict=False):
        margins = clone(model).set_params(n_estimators=n_rounds).fit(X, LABELS).margins(X, LABELS)
        steps, shares = line.get_xydata()[1:].T
        assert_array_equal(steps, np.unique(margins))
        assert_allclose(shares, (margins <= steps[:, None]).mean(axis=1))
        assert line.get_label().startswith(f"round {n_rounds}: {(margins <= 0).mean():.1%}")


def test_wrong_arguments_are_named():
    boosted = fitted("AdaBoostClassifier")
    for rounds in ([], [0], [4], 2):
        with pytest.raises(ValueError, match="rounds must be a list, each an integer from 1 to 3"):
            boosted.plot_margins(X, LABELS, rounds=rounds)
    with pytest.raises(ValueError, match="X_val and y_val go together"):
        boosted.plot_learning_curves(X, LABELS, X)
    with pytest.raises(ValueError, match="X_val and y_val go together"):
        fitted("DecisionTreeRegressor").plot_pruning_path(X)


def test_only_plots_and_frames_need_their_libraries():
    script = (
        "import sys; sys.modules.update(matplotlib=None, pandas=None); import gpuboost as gb; "
        "tree = gb.DecisionTreeRegressor().fit([[0], [1]], [0, 1]); "
        "print(tree.importances(), tree.tree_text()); tree.plot_tree()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.startswith("{0: 1.0} [0] all rows")
    assert "matplotlib" in done.stderr.splitlines()[-1]
