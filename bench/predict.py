"""Time prediction beside the peers, for a batch and for one row, from each kind of table.

Each library predicts with a model of its own at the shared settings, through its leanest
interface. onnxruntime runs our model, and lleaves compiles LightGBM's.
"""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gpuboost
from bench import environment
from bench.calls import seconds_per_call
from bench.contenders import CONTENDERS
from bench.options import load_table, new_parser
from bench.report import print_row
from bench.settings import SHAPES, Settings
from bench.sources import dense_sources
from bench.tables import Table

TABLES = ["missing:150000x40", "fertility", "multiclass:50000x30", "wide:30000x600"]
TABLES += ["lecture_ratings_levels", "vote_2016_levels"]
PEERS = "xgboost", "lightgbm", "catboost", "onnxruntime", "lleaves"
BATCH_ROWS = 100_000

Predict = Callable[[Any], Any]


def _sources(X: Any) -> dict[str, Any]:
    return {"pandas, categories": X} if isinstance(X, pd.DataFrame) else dense_sources(X)


def _fit(table: Table, settings: Settings) -> dict[str, Any]:
    """CatBoost would need its categories named, and refuses missing ones."""
    has_levels = isinstance(table.X, pd.DataFrame)
    names = "xgboost", "lightgbm", *["catboost"] * (not has_levels)
    models = {name: CONTENDERS[name](settings) for name in names}
    for model in models.values():
        model.fit(table.X, table.y)
    return models


def _predictors(table: Table, settings: Settings, peers: dict[str, Any], source: str) -> Any:
    """Ours is fitted on the source's own kind of table, so that it checks the columns' names."""
    method, n_threads = "predict_proba" if table.n_classes else "predict", settings.n_threads
    ours = CONTENDERS["gpuboost-newton"](settings).fit(_sources(table.X)[source], table.y)
    found = {
        "gpuboost": getattr(ours, method),
        "xgboost": partial(peers["xgboost"].booster.inplace_predict, validate_features=False),
        "lightgbm": partial(peers["lightgbm"].booster_.predict, num_threads=n_threads),
    }
    if "catboost" in peers and source != "polars":
        found["catboost"] = partial(getattr(peers["catboost"], method), thread_count=n_threads)
    if source == "float32":
        found["onnxruntime"] = _onnxruntime(ours, method, n_threads)
    return found


def _onnxruntime(model: Any, method: str, n_threads: int) -> Predict:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = n_threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows the next
    graph = model.to_onnx(dtype="float32").SerializeToString()
    session = onnxruntime.InferenceSession(graph, options)
    return lambda X: session.run([method], {"X": X})


def _lleaves_seconds(python: str, lightgbm: Any, X: Any, n_threads: int) -> list[float]:
    """For all the rows, and for one."""
    with tempfile.TemporaryDirectory() as folder:
        lightgbm.booster_.save_model(Path(folder, "model.txt"))
        np.save(Path(folder, "X.npy"), X)
        command = python, "-m", "bench.lleaves_peer", folder, str(n_threads)
        return list(map(float, subprocess.check_output(command).split()))


def _time_case(table: Table, shape: str, n_threads: int, lleaves: str | None) -> None:
    settings = Settings(SHAPES[shape], table.n_classes, 100, n_threads, "cpu")
    peers, parts = _fit(table, settings), [_sources(table.head(n).X) for n in (BATCH_ROWS, 1)]
    for source, batch in parts[0].items():
        predictors = _predictors(table, settings, peers, source)
        lines = [
            {name: seconds_per_call(each, part[source]) for name, each in predictors.items()}
            for part in parts
        ]
        if lleaves and source == "float32":
            found = _lleaves_seconds(lleaves, peers["lightgbm"], batch, n_threads)
            lines[0]["lleaves"], lines[1]["lleaves"] = found
        for n_rows, times in zip((len(batch), 1), lines, strict=True):
            ours = times["gpuboost"]
            ratios = [f"{times[peer] / ours:.2f}" if peer in times else "" for peer in PEERS]
            print_row([table.name, shape, source, f"{n_rows:,}", f"{ours * 1e6:,.0f}", *ratios])


def main() -> None:
    parser = new_parser("bench.predict", __doc__, TABLES)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--lleaves", metavar="PYTHON", help="one with lleaves and llvmlite<0.45")
    options = parser.parse_args()
    print(environment.describe("cpu", options.commit), end="\n\n")
    columns = ["table", "trees", "source", "rows", "ours, us", *(f"{at} / ours" for at in PEERS)]
    print_row(columns)
    print_row("---" for _ in columns)
    for name in options.tables:
        table = load_table(name, options.threads)
        for shape in options.shapes:
            _time_case(table, shape, options.threads, options.lleaves)


if __name__ == "__main__":
    with gpuboost.config_context(kernels=True):
        main()
