"""Time each method beside scikit-learn's on the same cores, with held-out loss and model size.

A table's target decides between classifier and regressor. The forest also runs with max_bins=255,
beside scikit-learn-intelex if that is installed. The exit status is 1 if a contender failed.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

from bench.contenders import is_ours
from bench.lanes import Lane, cpu_lanes, cuda_lanes
from bench.methods.cases import CASES
from bench.methods.figures import METHODS
from bench.options import load_table, new_parser, positive
from bench.race import race
from bench.report import Report
from bench.settings import Settings, Shape
from bench.tables import Table

TABLES = [
    f"{name}:{n_rows}"
    for n_rows in (100_000, 1_000)
    for name in ("medium", "narrow", "flights", "diamonds")
]
# scikit-learn takes minutes over a larger table, and such long times vary little.
REPEATED_ROWS = 10_000
REPEATS = 5


def _parse_options() -> argparse.Namespace:
    parser = new_parser("bench.methods", __doc__, TABLES)
    add = parser.add_argument
    repeats = f"timed fits; the best counts (default: {REPEATS} up to {REPEATED_ROWS:,} rows, or 1)"
    add("--cases", nargs="+", choices=CASES, default=list(CASES), help="(default: all)")
    add("--trees", type=positive, help="in an ensemble (default: 100, and 50 for AdaBoost)")
    add("--repeats", type=positive, help=repeats)
    add("--no-peers", action="store_true", help="time gpuboost alone")
    return parser.parse_args()


@contextmanager
def _lanes(contenders: Sequence[str], table: Table, device: str) -> Iterator[list[Lane]]:
    """The peers stay on the CPU."""
    on_gpu = [name for name in contenders if device == "cuda" and is_ours(name)]
    with cpu_lanes([name for name in contenders if name not in on_gpu], table) as lanes:
        if not on_gpu:
            yield lanes
            return
        with cuda_lanes(on_gpu, table) as gpu_lanes:
            yield gpu_lanes + lanes


def main() -> int:
    options = _parse_options()
    report, failed = Report(options, METHODS), False
    absent = () if find_spec("sklearnex") else ("intelex",)
    for name in options.tables:
        table = load_table(name, options.threads)
        n_repeats = options.repeats or (REPEATS if len(table.X) <= REPEATED_ROWS else 1)
        for method in options.cases:
            case = CASES[method]
            present = [each for each in case.contenders if each not in absent]
            contenders = list(filter(is_ours, present)) if options.no_peers else present
            sizes = table.n_classes, options.trees or case.n_trees, options.threads
            with _lanes(contenders, table, options.device) as lanes:
                results = race(lanes, Settings(Shape(), *sizes, options.device, method), n_repeats)
            report.add(table, method, results)
            failed |= any(result.failed for result in results)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
