"""Time each call of the trees, forests, bagging and AdaBoost beside scikit-learn's own class.

A cell is how many times as long scikit-learn takes, and our milliseconds. It saves with pickle.
"""

import pickle
import tempfile
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import ensemble, tree

import gpuboost
from bench import environment
from bench.calls import seconds_per_call
from bench.options import load_table, new_parser
from bench.report import print_row
from bench.sources import dense_sources
from bench.tables import Table

TABLES = ["tall:1000x10", "narrow:20000x5", "multiclass:15000x25", "wide:1500x2000"]
MODELS = {
    "DecisionTree": {},
    "RandomForest": {"n_estimators": 20},
    "ExtraTrees": {"n_estimators": 20},
    "Bagging": {"n_estimators": 4},
    "AdaBoost": {"n_estimators": 20},
}
CALLS = "fit", "predict", "pandas", "one row", "staged", "apply", "paths", "importances", "file"


def _calls(library: Any, name: str, table: Table, n_threads: int, path: Path) -> dict[str, Any]:
    kind = getattr(library, name + ("Classifier" if table.n_classes else "Regressor"))
    model, X = kind(**MODELS[name], random_state=0), np.nan_to_num(table.X)
    if "n_jobs" in model.get_params():
        model.set_params(n_jobs=n_threads)
    frame = dense_sources(X)["pandas"].set_axis(range(X.shape[1]), axis=1)

    def save_and_load() -> None:
        if library is gpuboost:
            model.save(path), gpuboost.load(path)
        else:
            path.write_bytes(pickle.dumps(model)), pickle.loads(path.read_bytes())

    calls: dict[str, Callable[[], Any]] = {
        "fit": lambda: model.fit(X, table.y),
        "predict": lambda: model.predict(X),
        "pandas": lambda: model.predict(frame),
        "one row": lambda: model.predict(X[:1]),
        "staged": lambda: deque(model.staged_predict(X), maxlen=0),
        "apply": lambda: model.apply(X),
        "paths": lambda: model.decision_path(X),
        "importances": lambda: model.feature_importances_,
        "file": save_and_load,
    }
    needs = {"staged": "staged_predict", "apply": "apply", "paths": "decision_path"}
    needs["importances"] = "feature_importances_"
    return {call: run for call, run in calls.items() if hasattr(kind, needs.get(call, "fit"))}


def main() -> None:
    parser = new_parser("bench.every_call", __doc__, TABLES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    print(environment.describe("cpu", options.commit), end="\n\n")
    print_row(columns := ["table", "model", *CALLS])
    print_row("---" for _ in columns)
    for table in (load_table(name, options.threads) for name in options.tables):
        for name in options.models:
            with tempfile.TemporaryDirectory() as folder:
                ours, theirs = (
                    _calls(library, name, table, options.threads, Path(folder, "model"))
                    for library in (gpuboost, tree if name == "DecisionTree" else ensemble)
                )
                cells = dict.fromkeys(CALLS, "")
                for call, run in theirs.items():
                    own = seconds_per_call(ours[call])
                    cells[call] = f"{seconds_per_call(run) / own:.1f}x ({own * 1e3:.3g})"
            print_row([table.name, name, *cells.values()])


if __name__ == "__main__":
    with gpuboost.config_context(kernels=True):
        main()
