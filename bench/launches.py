"""What one more tree asks of a GPU, as the tests' stand-in for CuPy counts it. Nothing is timed."""

import dataclasses

import numpy as np

from bench import synthetic
from bench.contenders import CONTENDERS
from bench.settings import SHAPES, Settings
from tests.targets import emulated_gpu

COUNTED = ("kernels", "launches", "graph_launches", "operations", "syncs")
MOVED = ("bytes_to_device", "bytes_to_host")
TABLE = "tall:20000"
# Each line's shape of tree, and how many levels the table's first column is cut into.
LINES = [*((shape, 0) for shape in SHAPES), ("depth6", 10), ("depth6", 100), ("depth6", 1000)]


def _counts(shape: str, n_levels: int, n_trees: int) -> dict[str, int]:
    table = synthetic.generate(TABLE, synthetic.parse(TABLE), 1)
    if n_levels:
        table.X[:, 0] = np.argsort(np.argsort(table.X[:, 0])) * n_levels // len(table.X)
    with emulated_gpu() as gpu:
        settings = Settings(SHAPES[shape], table.n_classes, n_trees, 1, "cuda")
        model = CONTENDERS["gpuboost-newton"](settings)
        model.set_params(categorical_features=[0] if n_levels else []).fit(table.X, table.y)
    return vars(dataclasses.replace(gpu.counts, kernels=gpu.counts.kernels.total()))


def main() -> None:
    names = [*COUNTED, *MOVED]
    print("| shape |", " | ".join(name.replace("_", " ") for name in names), "|")
    print("|" + " --- |" * (len(names) + 1))
    for shape, n_levels in LINES:
        before, after = _counts(shape, n_levels, 2), _counts(shape, n_levels, 3)
        label = f"{shape}, a column of {n_levels:,} levels" if n_levels else shape
        print(f"| {label} |", " | ".join(f"{after[n] - before[n]:,}" for n in names), "|")


if __name__ == "__main__":
    main()
