"""What one more tree asks of a GPU, as the tests' stand-in for CuPy counts it. Nothing is timed."""

import dataclasses

from bench import synthetic
from bench.contenders import CONTENDERS
from bench.settings import SHAPES, Settings
from tests.targets import emulated_gpu

COUNTED = ("kernels", "launches", "graph_launches", "operations", "syncs")
MOVED = ("bytes_to_device", "bytes_to_host")
TABLE = "tall:20000"


def _counts(shape: str, n_trees: int) -> dict[str, int]:
    table = synthetic.generate(TABLE, synthetic.parse(TABLE), 1)
    with emulated_gpu() as gpu:
        settings = Settings(SHAPES[shape], table.n_classes, n_trees, 1, "cuda")
        CONTENDERS["gpuboost-newton"](settings).fit(table.X, table.y)
    return vars(dataclasses.replace(gpu.counts, kernels=gpu.counts.kernels.total()))


def main() -> None:
    names = [*COUNTED, *MOVED]
    print("| shape |", " | ".join(name.replace("_", " ") for name in names), "|")
    print("|" + " --- |" * (len(names) + 1))
    for shape in SHAPES:
        before, after = _counts(shape, 2), _counts(shape, 3)
        print(f"| {shape} |", " | ".join(f"{after[n] - before[n]:,}" for n in names), "|")


if __name__ == "__main__":
    main()
