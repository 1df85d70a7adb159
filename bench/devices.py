"""Time each estimator on the CPU and on a GPU, from host data, over sizes of table.

The point where the GPU overtakes is what device="auto" should go by.
"""

import subprocess
import sys
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

import gpuboost as gb
from bench import environment
from bench.options import load_table, new_parser
from bench.report import print_row
from bench.tables import Table

TABLES = ["tall:10000", "tall:100000", "tall:1000000"]
MODELS = {
    "boosting": partial(gb.GradientBoostingClassifier, max_depth=6),
    "forest": partial(gb.RandomForestClassifier, n_estimators=20),
    "AdaBoost": gb.AdaBoostClassifier,
    "GPUBoost": gb.GPUBoostClassifier,
}
SHAP_ROWS = 20_000
FIRST_FIT = """
import time, numpy as np, gpuboost as gb
X = np.random.default_rng(0).random((100_000, 28), np.float32)
with gb.config_context(kernels=True):
    for _ in range(2):
        start = time.perf_counter()
        gb.GradientBoostingClassifier(max_depth=6, device="{}").fit(X, X[:, 0] > X[:, 1] ** 2)
        print(time.perf_counter() - start)
"""


def _timed(call: Any, *arguments: Any) -> tuple[float, Any]:
    start = perf_counter()
    result = call(*arguments)
    return perf_counter() - start, result


def _calls(name: str, table: Table, device: str) -> dict[str, tuple[float, Any]]:
    model = MODELS[name](device=device, random_state=0)
    found = {"fit": (_timed(model.fit, table.X, table.y)[0], 0)}
    found["predict_proba"] = _timed(model.predict_proba, table.X)
    if name == "boosting":
        found["shap_values"] = _timed(model.shap_values, table.X[:SHAP_ROWS])
    return found


def _start_seconds(device: str) -> float:
    """What a process's first fit takes beyond its second, once the kernels are cached on disk."""
    command = sys.executable, "-c", FIRST_FIT.format(device)
    first, second = map(float, [subprocess.check_output(command) for _ in range(2)][1].split())
    return first - second


def main() -> None:
    parser = new_parser("bench.devices", __doc__, TABLES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--start", action="store_true", help="also time starting each device")
    options = parser.parse_args()
    print(environment.describe("cuda", options.commit), end="\n\n")
    for device in ("cpu", "cuda") if options.start else ():
        print(f"Starting {device}: {_start_seconds(device):.2f} s")
    print_row(columns := ["model", "table", "call", "CPU, s", "GPU, s", "speed-up", "same bits"])
    print_row("---" for _ in columns)
    tables = [load_table(name, options.threads) for name in options.tables]
    for name in options.models:
        for device in ("cpu", "cuda"):  # to compile
            _calls(name, tables[0], device)
        for table in tables:
            cpu, gpu = (_calls(name, table, device) for device in ("cpu", "cuda"))
            for call, (seconds, result) in cpu.items():
                times = f"{seconds:.3f}", f"{gpu[call][0]:.3f}", f"{seconds / gpu[call][0]:.1f}x"
                is_same = "" if call == "fit" else str(np.array_equal(result, gpu[call][1]))
                print_row([name, table.name, call, *times, is_same])


if __name__ == "__main__":
    with gb.config_context(kernels=True):
        main()
