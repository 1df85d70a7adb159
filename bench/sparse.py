"""Fit gpuboost and its peers on sparse tables of 100,000 x 60,000 with about 4M entries.

Each fit has a process of its own. A round's time leaves out the first round and all before it.
LightGBM takes minutes to start on these tables, so by default it runs at its own shape alone.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from time import perf_counter

import numpy as np
from scipy import sparse

from bench import environment, memory
from bench.contenders import CONTENDERS, Estimator, after_each_round
from bench.options import positive
from bench.settings import SHAPES, Settings, Shape
from bench.tables import Table

N_ROWS, N_HELD_OUT_ROWS, N_COLUMNS = 100_000, 50_000, 60_000
# Enough for gpuboost to compile all that the whole table needs.
WARM_UP_ROWS = 20_000
BOOSTING = {"depth3": Shape(max_depth=3)} | {name: SHAPES[name] for name in ("depth6", "leaves31")}
CART = {
    "tree": ("DecisionTreeClassifier", {"max_depth": 20}),
    "forest": ("RandomForestClassifier", {"n_estimators": 2}),
}
COLUMNS = "table", "case", "contender", "fit s", "round ms", "predict ms", "peak MiB", "log loss"


def make_table(name: str) -> Table:
    """Normal values in "uniform" columns, or "counts" of words that follow Zipf's law."""
    random, n_rows = np.random.default_rng(0), N_ROWS + N_HELD_OUT_ROWS
    rows = np.arange(n_rows).repeat(40 if name == "uniform" else 47)
    if name == "uniform":
        columns, values = random.integers(N_COLUMNS, size=len(rows)), random.normal(size=len(rows))
    else:
        shares = random.permutation(1 / np.arange(1, N_COLUMNS + 1))
        columns, values = (
            random.choice(N_COLUMNS, len(rows), p=shares / shares.sum()),
            np.ones(len(rows)),
        )
    X = sparse.csr_matrix((values.astype(np.float32), (rows, columns)), (n_rows, N_COLUMNS))
    scores = X @ (random.normal(size=N_COLUMNS) * (random.random(N_COLUMNS) < 0.1))
    y = scores - np.median(scores) > random.normal(size=n_rows) * scores.std() / 2
    return Table.split(name, 2, X, y, N_ROWS)


def _build(contender: str, case: str, settings: Settings) -> Estimator:
    if case in BOOSTING:
        name = "gpuboost-newton" if contender == "gpuboost" else contender
        return CONTENDERS[name](replace(settings, shape=BOOSTING[case]))
    from sklearn import ensemble, tree

    import gpuboost

    name, parameters = CART[case]
    peer = tree if case == "tree" else ensemble
    model = getattr(gpuboost if contender == "gpuboost" else peer, name)(**parameters)
    shared = {"random_state": 0, "n_jobs": settings.n_threads, "device": "cpu"}
    return model.set_params(**{key: shared[key] for key in shared.keys() & model.get_params()})


def _measure(table_name: str, case: str, contender: str, settings: Settings) -> list[str]:
    table, ends = make_table(table_name), list[float]()
    if contender == "gpuboost":
        import gpuboost

        X, y = table.X[:WARM_UP_ROWS], table.y[:WARM_UP_ROWS]
        with gpuboost.config_context(kernels=True):
            _build(contender, case, settings).fit(X, y).predict_proba(X)
    model, options = _build(contender, case, settings), {}
    if case in BOOSTING:
        options["callbacks"] = after_each_round(contender, lambda: ends.append(perf_counter()))
    level, start = memory.reset_peak(), perf_counter()
    model.fit(table.X, table.y, **options)
    fitted = perf_counter()
    peak = "" if level is None else f"{memory.peak_mib() - level:.0f}"
    predictions = model.predict_proba(table.X_held_out)
    predict_seconds = perf_counter() - fitted
    per_round = f"{np.diff(ends).mean() * 1000:.0f}" if len(ends) > 1 else ""
    times = f"{fitted - start:.2f}", per_round, f"{predict_seconds * 1000:.0f}"
    return [*times, peak, f"{table.held_out_loss(predictions):.5f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sparse", description=__doc__)
    add, tables, cases = parser.add_argument, ["uniform", "counts"], [*BOOSTING, *CART]
    add("--tables", nargs="+", choices=tables, default=tables, help="(default: all)")
    add("--cases", nargs="+", choices=cases, default=cases, help="(default: all)")
    add("--lightgbm", nargs="*", choices=BOOSTING, default=["leaves31"], help="its cases")
    add("--trees", type=positive, default=20, help="boosting rounds (default: 20)")
    add("--threads", type=positive, default=environment.usable_cores(), help="(default: all)")
    options = parser.parse_args()
    settings = Settings(Shape(), 2, options.trees, options.threads, "cpu")

    facts = environment.describe("cpu", None) | {"threads": options.threads, "trees": options.trees}
    print("; ".join(f"{name}: {value}" for name, value in facts.items()), end="\n\n")
    for cells in (COLUMNS, ["---"] * len(COLUMNS)):
        print("|", " | ".join(cells), "|")
    for table in options.tables:
        for case in options.cases:
            peers = ["xgboost", "lightgbm"][: 1 + (case in options.lightgbm)]
            for contender in ["gpuboost", *(peers if case in BOOSTING else ["sklearn"])]:
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    cells = process.submit(_measure, table, case, contender, settings).result()
                print("|", " | ".join([table, case, contender, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
