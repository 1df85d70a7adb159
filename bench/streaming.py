"""Train under a memory cap on a float32 table of three times its size. Needs Linux.

Parquet goes through one Dask worker with the cap as its memory_limit. The memory map is read by a
process with the cap as its RLIMIT_DATA. The two models must be equal.
"""

import argparse
import resource
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import Any

import numpy as np

import gpuboost as gb
from bench.memory import peak_mib
from bench.report import print_row
from gpuboost.backends.chunks import Chunks

PART_BYTES = 2**25
_passes: list[int] = []
_data_mib: list[float] = []


def parts_of(shape: tuple[int, int]) -> Iterator[tuple[slice, Any, Any]]:
    step = PART_BYTES // (4 * shape[1])
    for first in range(0, shape[0], step):
        random, size = np.random.default_rng(first), min(step, shape[0] - first)
        X = random.random((size, shape[1]), np.float32)
        yield slice(first, first + size), X, X[:, 0] * X[:, 1] + X[:, -1] > 2 * random.random(size)


def write_mapped(folder: Path, shape: tuple[int, int]) -> None:
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, shape)
    y = np.lib.format.open_memmap(folder / "y.npy", "w+", bool, shape[:1])
    for rows, values, labels in parts_of(shape):
        X[rows], y[rows] = values, labels


def write_parquet(folder: Path, shape: tuple[int, int]) -> None:
    import pandas as pd

    for rows, values, labels in parts_of(shape):
        frame = pd.DataFrame(values).add_prefix("x").assign(y=labels)
        frame.to_parquet(folder / f"{rows.start:012}.parquet", use_dictionary=False)


def new_model() -> gb.GradientBoostingClassifier:
    return gb.GradientBoostingClassifier(n_estimators=10, random_state=0, device="cpu")


def fit_mapped(folder: Path, cap: int) -> tuple[Any, float, int]:
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    blocks = Chunks.blocks
    Chunks.blocks = lambda *given: _passes.append(1) or blocks(*given)
    X, y = (np.load(folder / name, mmap_mode="r") for name in ("X.npy", "y.npy"))
    with watching_data_size():
        model = new_model().fit(X, y)
    return model, max(_data_mib), len(_passes)


@contextmanager
def watching_data_size() -> Iterator[None]:
    """Samples what RLIMIT_DATA caps. The resident size would count the file's cached pages."""

    def watch() -> None:
        while not done.wait(0.005):
            status = Path("/proc/self/status").read_text()
            _data_mib.append(int(status.split("VmData:")[1].split()[0]) / 1024)

    done = Event()
    Thread(target=watch).start()
    try:
        yield
    finally:
        done.set()


def fit_parquet(folder: Path, cap: int) -> tuple[Any, float, int]:
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    def noted(part: Any) -> Any:
        with (folder / "reads").open("a") as file:
            file.write(".")
        return part

    options = {
        "n_workers": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        "env": {"ARROW_DEFAULT_MEMORY_POOL": "system"},  # Arrow's own keeps what is freed
    }
    with LocalCluster(memory_limit=cap, **options) as cluster, Client(cluster) as client:
        frame = dd.read_parquet(sorted(folder.glob("*.parquet")))
        frame, workers = frame.map_partitions(noted, meta=frame), client.nthreads()
        model = new_model().fit(frame.drop(columns="y"), frame["y"])
        if client.nthreads() != workers:
            raise SystemExit("Dask restarted the worker, which had run out of memory.")
        (peak,) = client.run(peak_mib).values()
    return model, peak, (folder / "reads").stat().st_size // frame.npartitions


SOURCES = {"memory map": (write_mapped, fit_mapped), "Parquet": (write_parquet, fit_parquet)}


def measure(source: str, shape: tuple[int, int], cap: int) -> tuple[Any, float, int]:
    write, fit = SOURCES[source]
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), shape)
        return fit(Path(folder), cap)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cap", type=float, default=5.0, help="in GiB; the files take 6x this")
    parser.add_argument("--columns", type=int, default=1024)
    options = parser.parse_args()
    cap, forests = int(options.cap * 2**30), []
    shape = -(-3 * cap // (4 * options.columns)), options.columns
    sizes = [f"{n_bytes / 2**20:,.0f}" for n_bytes in (4 * shape[0] * shape[1], cap)]
    print_row(["Source", "Table", "Raw, MiB", "Cap, MiB", "Peak, MiB", "Passes"])
    print_row(["---"] * 6)
    with ProcessPoolExecutor(len(SOURCES), max_tasks_per_child=1) as pool:  # nothing is timed
        runs = {source: pool.submit(measure, source, shape, cap) for source in SOURCES}
        for source, run in runs.items():
            model, peak, n_passes = run.result()
            print_row([source, "{:,} x {:,}".format(*shape), *sizes, f"{peak:,.0f}", str(n_passes)])
            forests.append(model.forest_)
    if forests[0] != forests[1]:
        raise SystemExit("The two models differ.")


if __name__ == "__main__":
    main()
