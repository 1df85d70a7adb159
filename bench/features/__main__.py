"""Time each loss and control of the boosters beside every peer that has it, and compare losses.

All grow trees of depth 6 at the settings of the main benchmark. A fit of over 8 s, or a peer far
behind the fastest, is not repeated. The exit status is 1 if a contender failed.
"""

import argparse
import sys
from collections.abc import Iterator

from bench.contenders import BY_DEVICE
from bench.features.cases import CASES, Case
from bench.features.figures import FEATURES, describe, print_summary
from bench.features.tables import FullTable
from bench.lanes import cpu_lanes, cuda_lanes, lasting_processes
from bench.options import check_contenders, new_parser, positive
from bench.race import race
from bench.report import Report
from bench.settings import SHAPES, Settings

OFFERED = {
    device: sorted([*names, "gpuboost-vector", "xgboost-vector"])
    for device, names in BY_DEVICE.items()
}
REAL_CONTENDERS = "gpuboost-newton", "gpuboost-gradient", "lightgbm"


def _parse_options() -> argparse.Namespace:
    parser = new_parser("bench.features", __doc__)
    add, cases = parser.add_argument, f"{', '.join(CASES)} (default: all)"
    contenders = (
        f"all, or some of {', '.join(OFFERED['cpu'])}; on cuda only gpuboost's, XGBoost's and "
        "xgboost-upload (default: all but gpuboost-gradient and those that take minutes in a case)"
    )
    add("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE", help=cases)
    add("--contenders", nargs="+", metavar="NAME", help=contenders)
    add("--rows", type=positive, default=200_000, help="of a synthetic table (default: 200000)")
    add("--real", action="store_true", help="real tables instead; by default beside LightGBM only")
    add("--repeats", type=positive, default=2, help="timed fits; the best counts (default: 2)")
    add("--trees", type=positive, default=100, help="boosting rounds (default: 100)")
    options = parser.parse_args()

    if options.contenders == ["all"]:
        options.contenders = OFFERED[options.device]
    check_contenders(parser, options, OFFERED[options.device])
    if options.real and not any(CASES[name].real_tables for name in options.cases):
        having = ", ".join(name for name, case in CASES.items() if case.real_tables)
        parser.error(f"only these cases have real tables: {having}")
    return options


def _contenders(case: Case, options: argparse.Namespace) -> list[str]:
    names = options.contenders or OFFERED[options.device]
    if not options.contenders and options.real and options.device == "cpu":
        names = REAL_CONTENDERS
    elif not options.contenders:
        names = [name for name in names if name not in ("gpuboost-gradient", *case.on_request)]
    return [name for name in names if case.changes(name) is not None]


def _tables(options: argparse.Namespace) -> Iterator[tuple[str, FullTable]]:
    """Each after the name of its case."""
    for name in options.cases:
        case = CASES[name]
        if not _contenders(case, options):
            continue
        real = (load() for load in case.real_tables)
        for table in real if options.real else [case.make_table(options.rows)]:
            yield name, FullTable.of(table, metric=case.metric)


def main() -> int:
    options = _parse_options()
    report, compared, failed = Report(options, FEATURES), [], False
    with lasting_processes(OFFERED["cpu"]) as processes:
        for name, table in _tables(options):
            case, sizes = CASES[name], (table.n_classes, options.trees, options.threads)
            settings = Settings(SHAPES["depth6"], *sizes, options.device, feature=name)
            chosen, on_gpu = _contenders(case, options), options.device == "cuda"
            with (
                cuda_lanes(chosen, table)
                if on_gpu
                else cpu_lanes(chosen, table, processes) as lanes
            ):
                results = race(lanes, settings, options.repeats, spare_slow=True)
            for result in results:
                result.changes = describe(case.changes(result.contender) or {})
            report.add(table, name, results)
            compared += [(table.name, name, result) for result in results if result.speedup]
            failed |= any(result.failed for result in results)
    print_summary(compared)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
