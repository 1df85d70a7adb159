"""On a GPU host: parity, compute-sanitizer and the benchmark, cheapest first.

It needs no network and no install: run it from the root of a copy of the tree. Each step writes its
log as it goes. The exit status is 1 if any step failed.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter

from bench.environment import usable_cores
from gpuboost.backends.cuda.launcher import declared_kernels

ROOT = Path(__file__).parent.parent
TABLES = ["tall:10000000", "tall", "medium"]
SANITIZERS = ["memcheck", "racecheck", "synccheck"]
SANITIZED_TESTS = [f"tests/test_{name}.py" for name in ("parity", "cart_parity", "level_parity")]
SANITIZED_TESTS += ["tests/model/test_shap.py", "tests/auto/test_parity.py"]


def _sanitize(tool: str) -> list[str]:
    sources = "".join(path.read_text() for path in (ROOT / "backends/cuda").glob("*.cu"))
    ours = "|".join(declared_kernels(sources))
    return [
        *("compute-sanitizer", "--tool", tool, "--error-exitcode", "1"),
        *("--kernel-name", f"regex=^({ours})$"),
        *(sys.executable, "-m", "pytest", "-p", "bench.without_pool", "-q", "-k", "gpu-kernels"),
        *("-n", str(max(1, usable_cores() // len(SANITIZERS))), *SANITIZED_TESTS),
    ]


def _run(name: str, command: list[str], folder: Path) -> bool:
    start, path = perf_counter(), folder / f"{name}.log"
    with path.open("w") as log:
        try:
            passed = subprocess.call(command, cwd=ROOT, stdout=log, stderr=log) == 0
        except FileNotFoundError as error:
            print(error, file=log)
            passed = False
    outcome = "passed" if passed else "FAILED"
    print(f"{name}: {outcome} in {perf_counter() - start:.0f} s, see {path}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_proof", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the logs and results go")
    parser.add_argument("--commit", help="the commit to record, for a copy without .git")
    parser.add_argument("--tables", nargs="+", default=TABLES, help="as for python -m bench")
    options = parser.parse_args()
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    python = [sys.executable, "-u"]

    # Without a GPU the tests would skip, and pass.
    needs_gpu = "from gpuboost.backends.cuda.driver import usable_gpu; usable_gpu(None)"
    if not _run("device", [*python, "-c", needs_gpu], folder):
        return 1
    passed = [_run("parity", [*python, "-m", "pytest", "-q", "-m", "gpu", "-n", "auto"], folder)]
    with ThreadPoolExecutor() as pool:
        passed += pool.map(lambda tool: _run(tool, _sanitize(tool), folder), SANITIZERS)
    bench = [*python, "-m", "bench", "--device", "cuda", "--repeats", "2"]
    bench += ["--tables", *options.tables, "--json", str(folder / "cuda.json")]
    bench += ["--commit", options.commit] if options.commit else []
    return int(not all([*passed, _run("benchmark", bench, folder)]))


if __name__ == "__main__":
    sys.exit(main())
