"""Times SHAP values beside XGBoost's and LightGBM's pred_contribs, and the shap package's.

gpuboost fits each model, and the peers get the very same trees. A time is the best of as many calls
as fit in a second, after one on a row. Rows and values are on the host, and XGBoost's time leaves
out making its DMatrix. One thread is timed by the CPU clock. The shap package has no threads. On a
GPU the only peer is XGBoost, and the first rows' values must have the CPU's bits.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter, process_time
from typing import Any, NamedTuple

import numpy as np

import gpuboost as gb
from bench import environment, shap_peers
from bench.options import check_contenders, load_table, new_parser, positive

SECONDS_PER_TIME = 1.0
CHECKED_ROWS = 100
COLUMNS = "case", "splits", "depth", "rows", "gpuboost ms", "peer", "peer ms", "ratio", "difference"
PEERS = {"cpu": ["xgboost", "lightgbm", "shap"], "cuda": ["xgboost"]}
# Given the rows, this returns the call to time.
Explainer = Callable[[Any], Callable[[], Any]]


class Case(NamedTuple):
    table: str
    model: Callable[[], Any]
    cpu_rows: int
    cuda_rows: int
    peers: tuple[str, ...] = ("xgboost", "lightgbm")
    pairs: bool = False


def _boosting(depth: int) -> Callable[[], Any]:
    return partial(gb.GradientBoostingClassifier, n_estimators=100, max_depth=depth)


def _forest(kind: Any) -> Callable[[], Any]:
    return partial(kind, n_estimators=20)


CASES = {
    "depth3": Case("medium", _boosting(3), 20_000, 1_000_000),
    "depth6": Case("medium", _boosting(6), 2000, 1_000_000),
    "depth8": Case("medium", _boosting(8), 1000, 100_000),
    "depth10": Case("medium", _boosting(10), 500, 100_000),
    "pairs6": Case("medium", _boosting(6), 200, 10_000, ("xgboost",), pairs=True),
    "forest": Case(
        "narrow:20000x28", _forest(gb.RandomForestRegressor), 64, 10_000, ("xgboost", "shap")
    ),
    "classes": Case("multiclass:20000", _forest(gb.RandomForestClassifier), 64, 10_000, ("shap",)),
}


def _peer(name: str, model: Any, pairs: bool, options: argparse.Namespace) -> Explainer:
    trees, n_columns = model._tree_sum(), model.n_features_in_
    if name == "shap":
        explainer = shap_peers.as_shap(trees)
        return lambda X: partial(explainer.shap_values, X, check_additivity=False)
    if name == "lightgbm":
        booster = shap_peers.as_lightgbm(trees, n_columns)
        return lambda X: partial(booster.predict, X, pred_contrib=True, num_threads=options.threads)
    import xgboost

    booster = shap_peers.as_xgboost(trees, n_columns, options.threads, options.device)
    wanted = {"pred_interactions" if pairs else "pred_contribs": True}
    return lambda X: partial(booster.predict, xgboost.DMatrix(X), **wanted)


def _best_time(explainer: Explainer, X: Any, clock: Callable[[], float]) -> tuple[float, Any]:
    explainer(X[:1])()
    call, times = explainer(X), list[float]()
    while sum(times) < SECONDS_PER_TIME:
        start, values = clock(), call()
        times.append(clock() - start)
    return min(times), values


def _lines(name: str, peers: list[str], options: argparse.Namespace) -> Iterator[list[Any]]:
    case = CASES[name]
    table = load_table(case.table, options.threads)
    model = case.model().set_params(n_jobs=options.threads, random_state=0, device="cpu")
    branches = model.fit(table.X, table.y)._tree_sum().branches
    method = model.shap_interaction_values if case.pairs else model.shap_values
    on_cpu = method(table.X[:CHECKED_ROWS])  # which also loads the kernel for many rows
    model.set_params(device=options.device)
    if method(table.X[:CHECKED_ROWS]).tobytes() != on_cpu.tobytes():
        raise RuntimeError(f"{name}: the values on {options.device} are not those on the CPU")
    explainers = {peer: _peer(peer, model, case.pairs, options) for peer in peers}
    clock = process_time if (options.device, options.threads) == ("cpu", 1) else perf_counter
    for n_rows in options.rows or (1, 10, getattr(case, f"{options.device}_rows")):
        X = table.X_held_out[np.arange(n_rows) % len(table.X_held_out)]
        ours, values = _best_time(lambda X: partial(method, X), X, clock)
        for peer, explainer in explainers.items():
            theirs, others = _best_time(explainer, X, clock)
            # The boosters end each axis with the expected value.
            difference = np.abs(others[tuple(map(slice, values.shape))] - values).max()
            yield [
                *(name, int((branches.sizes // 2).sum()), int(branches.depths.max()), n_rows),
                *(round(ours * 1e3, 2), peer, round(theirs * 1e3, 2), round(theirs / ours, 1)),
                float(f"{difference:.0e}"),
            ]


def main() -> None:
    parser = new_parser("bench.shap", __doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=CASES, default=[*CASES], help="(default: all)")
    add("--contenders", nargs="+", help="the peers (default: all that run on the device)")
    add(
        "--rows", nargs="+", type=positive, help="(default: 1, 10, and a batch that suits the case)"
    )
    options = parser.parse_args()
    check_contenders(parser, options, PEERS[options.device])

    facts = environment.describe(options.device, options.commit) | {"threads": options.threads}
    print("; ".join(f"{name}: {value}" for name, value in facts.items()), end="\n\n")
    for cells in (COLUMNS, ["---"] * len(COLUMNS)):
        print("|", " | ".join(cells), "|")
    wanted, results = options.contenders or PEERS[options.device], []
    with gb.config_context(kernels=True):
        for name in options.cases:
            peers = [peer for peer in CASES[name].peers if peer in wanted]
            for line in _lines(name, peers, options) if peers else ():
                print("|", " | ".join(map(str, line)), "|", flush=True)
                results.append(dict(zip(COLUMNS, line, strict=True)))
                if options.json:
                    options.json.write_text(json.dumps({"environment": facts, "cases": results}))


if __name__ == "__main__":
    main()
