"""Time a booster's other calls beside the peers: a fit from each kind of table, staged
prediction, saving and loading.

The peers take no text, so for them it becomes pandas categories, on the clock.
"""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from scipy import sparse

import gpuboost
from bench import environment
from bench.calls import seconds_per_call
from bench.contenders import CONTENDERS
from bench.options import load_table, new_parser
from bench.report import print_row
from bench.settings import SHAPES, Settings
from bench.sources import dense_sources
from bench.tables import Table

TABLES = ["missing:1000x12", "skewed:10000x50", "multiclass:5000x10", "skewed:120000x16"]
OURS = "gpuboost-newton"
FITTING = OURS, "xgboost", "lightgbm", "lightgbm-quantized"

Calls = dict[str, Callable[[], Any]]  # by contender


def _sources(X: Any) -> dict[str, Any]:
    sources = dense_sources(X)
    frame = sources["pandas"]
    texts = {name: "level " + frame[name].round(1).astype(str) for name in frame.columns[:3]}
    return sources | {
        "pandas, 3 of text": frame.assign(**texts),
        "CSR, 80% zeros": sparse.csr_matrix(X * (np.random.default_rng(0).random(X.shape) < 0.2)),
    }


def _fit(contender: str, settings: Settings, X: Any, y: Any) -> Any:
    if contender != OURS and isinstance(X, pd.DataFrame):
        X = X.astype(dict.fromkeys(X.select_dtypes("str").columns, "category"))
    (model := CONTENDERS[contender](settings)).fit(X, y)
    return model


def _cases(table: Table, settings: Settings, folder: Path) -> Iterator[tuple[str, Calls]]:
    for source, X in _sources(table.X).items():
        yield f"fit, {source}", {at: partial(_fit, at, settings, X, table.y) for at in FITTING}
    names = OURS, "xgboost", "lightgbm", "catboost", "sklearn"
    models = {name: _fit(name, settings, table.X, table.y) for name in names}
    staged = "staged_predict_proba" if table.n_classes else "staged_predict"

    def stages(name: str) -> None:
        deque(getattr(models[name], staged)(table.X), maxlen=0)

    yield "staged", {name: partial(stages, name) for name in (OURS, "catboost", "sklearn")}
    paths = {name: str(folder / f"{name}.ubj") for name in names}
    saving = {
        OURS: models[OURS].save,
        "xgboost": models["xgboost"].booster.save_model,
        "lightgbm": models["lightgbm"].booster_.save_model,
        "catboost": models["catboost"].save_model,
    }
    yield "save", {name: partial(save, paths[name]) for name, save in saving.items()}
    loading = {
        OURS: gpuboost.load,
        "xgboost": lambda path: xgboost.Booster(model_file=path),
        "lightgbm": lambda path: lightgbm.Booster(model_file=path),
        "catboost": catboost.CatBoost().load_model,
    }
    yield "load", {name: partial(load, paths[name]) for name, load in loading.items()}


def main() -> None:
    options = new_parser("bench.interfaces", __doc__, TABLES).parse_args()
    print(environment.describe("cpu", options.commit), end="\n\n")
    print_row(columns := ["table", "call", "speed-up", "ours, ms", "peers, ms"])
    print_row("---" for _ in columns)
    for name in options.tables:
        table = load_table(name, options.threads)
        settings = Settings(SHAPES["depth6"], table.n_classes, 100, options.threads, "cpu")
        with tempfile.TemporaryDirectory() as folder:
            for call, calls in _cases(table, settings, Path(folder)):
                times = {each: 1e3 * seconds_per_call(run) for each, run in calls.items()}
                ours = times.pop(OURS)
                peers = ", ".join(f"{each} {took:,.1f}" for each, took in times.items())
                print_row([name, call, f"{min(times.values()) / ours:.2f}x", f"{ours:,.1f}", peers])


if __name__ == "__main__":
    with gpuboost.config_context(kernels=True):
        main()
