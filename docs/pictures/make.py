"""Draws the pictures of docs/explaining.md: ``python -m docs.pictures.make``, from the root.

It needs the ``demo`` dependency group and the ``plot`` and ``shap`` extras.
"""

from pathlib import Path

import pandas as pd
import shap
from matplotlib import pyplot
from matplotlib.axes import Axes
from sklearn.model_selection import train_test_split

import gpuboost as gb
from bench import real

HERE = Path(__file__).parent


def save(name: str, ax: Axes) -> None:
    ax.figure.savefig(HERE / f"{name}.png", dpi=100)
    pyplot.close(ax.figure)


def flights() -> None:
    frame = real.flight_delays().sample(60_000, random_state=0)
    X = frame[["sched_dep_time", "carrier", "origin", "dest", "distance", "weekday"]]
    X = X.assign(date=pd.to_datetime(frame[["month", "day"]].assign(year=2013)))
    y = (frame["delay"] > 0).map({False: "on time", True: "late"})
    X, X_val, y, y_val = train_test_split(X, y, random_state=0)
    tree = gb.DecisionTreeClassifier(min_samples_leaf=500, random_state=0).fit(X, y)
    save("tree", tree.plot_tree())
    booster = gb.GradientBoostingClassifier(
        n_estimators=1000, max_depth=6, learning_rate=0.2, n_iter_no_change=40, random_state=0
    )
    booster.fit(X, y, X_val=X_val, y_val=y_val)
    save("importances", booster.plot_importances())
    ax = shap.plots.waterfall(booster.explain(X_val)[0], show=False)
    ax.figure.tight_layout()
    save("shap", ax)
    save("learning-curves", booster.plot_learning_curves())


def vote() -> None:
    table = real.vote_2016([])
    X, y = table.X[:5000], table.y[:5000]
    tree = gb.DecisionTreeClassifier(random_state=0).fit(X, y)
    save("pruning-path", tree.plot_pruning_path(table.X_held_out, table.y_held_out))
    member = gb.DecisionTreeClassifier(max_depth=5)
    boosted = gb.AdaBoostClassifier(member, n_estimators=300, random_state=0).fit(X, y)
    save("margins", boosted.plot_margins(X, y, rounds=[5, 30, 300]))


if __name__ == "__main__":
    flights()
    vote()
