"""Time boosting on a LocalCluster beside xgboost.dask and lightgbm.dask, and count its messages.

Each worker has one thread. The table lies on the workers before the clock starts.
"""

import pickle
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import Any

import dask.array as da
from distributed import Client, LocalCluster, wait

from bench import environment
from bench.contenders import CONTENDERS
from bench.options import load_table, new_parser, positive
from bench.report import print_row
from bench.settings import MAX_BINS, SHAPES, Settings
from bench.tables import Table
from gpuboost.cluster.peers import Mailbox

PARTS_PER_WORKER = 4
# Enough that a warm-up fit takes the same kernels as a large one.
WARM_UP_ROWS = 400_000
COUNTED_TREES = 10

Predict = Callable[[Any], Any]
_received: list[int] = []


def _gpuboost(client: Client, X: Any, y: Any, settings: Settings) -> Predict:
    model = CONTENDERS["gpuboost-newton"](settings).fit(X, y)
    return model.predict_proba if settings.n_classes else model.predict


def _xgboost(client: Client, X: Any, y: Any, settings: Settings) -> Predict:
    from xgboost import dask as xgboost

    rows = xgboost.DaskQuantileDMatrix(client, X, y, max_bin=MAX_BINS)
    parameters = CONTENDERS["xgboost"](settings).parameters()
    return xgboost.train(client, parameters, rows, settings.n_trees)["booster"].inplace_predict


def _lightgbm(client: Client, X: Any, y: Any, settings: Settings) -> Predict:
    import lightgbm

    local = CONTENDERS["lightgbm"](settings)
    kind = getattr(lightgbm, f"Dask{type(local).__name__}")
    model = kind(client=client, tree_learner="data", **local.get_params()).fit(X, y).to_local()
    return model.predict_proba if settings.n_classes else model.predict


# LightGBM 4.7's quantised training fails on Dask.
FITS = {"gpuboost": _gpuboost, "xgboost": _xgboost, "lightgbm": _lightgbm}


def _spread(client: Client, table: Table) -> tuple[Any, Any]:
    """In equal shares, which Dask does not promise by itself."""
    workers = list(client.nthreads())
    step = -(-len(table.y) // (PARTS_PER_WORKER * len(workers)))

    def spread(array: Any) -> Any:
        parts = []
        for number, first in enumerate(range(0, len(array), step)):
            block = array[first : first + step]
            future = client.scatter(block, workers=[workers[number % len(workers)]], hash=False)
            parts.append(da.from_delayed(future, block.shape, block.dtype))
        whole = da.concatenate(parts).persist()
        wait(whole)
        return whole

    return spread(table.X), spread(table.y)


def _count_messages() -> None:
    """In a worker, from now on."""
    post = Mailbox.post

    def counted(box: Mailbox, label: Any, value: Any) -> None:
        _received.append(len(pickle.dumps((label, value))))
        post(box, label, value)

    Mailbox.post = counted


def _take_counts() -> tuple[int, int]:
    counts = len(_received), sum(_received)
    _received.clear()
    return counts


def _traffic(client: Client, X: Any, y: Any, settings: Settings) -> tuple[int, int]:
    """The messages and bytes that the busiest worker receives in a fit."""
    _gpuboost(client, X, y, settings)
    return max(client.run(_take_counts).values())


def main() -> None:
    parser = new_parser("bench.cluster", __doc__, ["tall:5000000"])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["depth6", "leaves31"])
    parser.add_argument("--repeats", type=positive, default=1, help="the best counts (default: 1)")
    parser.add_argument("--trees", type=positive, default=100, help="(default: 100)")
    options = parser.parse_args()
    print(environment.describe(options.device, options.commit), end="\n\n")
    workers = {"n_workers": options.threads, "threads_per_worker": 1, "dashboard_address": None}
    workers["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **workers) as cluster, Client(cluster) as client:
        cases = []
        for name in options.tables:
            table = load_table(name, options.threads)
            small, whole = _spread(client, table.head(WARM_UP_ROWS)), _spread(client, table)
            for shape in options.shapes:
                settings = Settings(
                    SHAPES[shape], table.n_classes, options.trees, 1, options.device
                )
                for contender, fit in FITS.items():
                    fit(client, *small, replace(settings, n_trees=20))
                    seconds = []
                    for _ in range(options.repeats):
                        start, predict = perf_counter(), fit(client, *whole, settings)
                        seconds.append(perf_counter() - start)
                    loss = table.held_out_loss(predict(table.X_held_out))
                    print_row([name, shape, contender, f"{min(seconds):.1f} s", f"loss {loss:.5f}"])
                cases.append((name, shape, whole, settings))
        client.run(_count_messages)
        for name, shape, whole, settings in cases:
            first, later = (
                _traffic(client, *whole, replace(settings, n_trees=n_trees))
                for n_trees in (1, 1 + COUNTED_TREES)
            )
            per_tree = [(b - a) / COUNTED_TREES for a, b in zip(first, later, strict=True)]
            figures = [
                "{:,.0f} messages, {:,.0f} bytes".format(*each) for each in (first, per_tree)
            ]
            print_row([name, shape, f"first tree: {figures[0]}", f"each later one: {figures[1]}"])


if __name__ == "__main__":
    from bench import cluster  # workers must find the functions in a module that they can import

    cluster.main()
