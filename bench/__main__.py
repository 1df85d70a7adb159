"""Fit gpuboost and its peers in turn at equal settings, and compare time, memory and loss.

The exit status is 1 if a contender failed or gpuboost's backends disagreed.
"""

import argparse
import sys

from bench import real, synthetic
from bench.contenders import BY_DEVICE
from bench.lanes import cpu_lanes, cuda_lanes
from bench.options import check_contenders, load_table, new_parser, positive
from bench.race import add_parity, race
from bench.report import BOOSTING, Report
from bench.settings import SHAPES, Settings

TABLES = [*synthetic.RECIPES, *real.LOADERS, *real.LEVEL_LOADERS]
# scikit-learn refuses over 255 levels, and CatBoost missing ones.
REFUSING_LEVELS = "catboost", "sklearn"


def _parse_options() -> argparse.Namespace:
    parser = new_parser("bench", __doc__, TABLES)
    add = parser.add_argument
    contenders = "; ".join(f"on {device}: {', '.join(BY_DEVICE[device])}" for device in BY_DEVICE)
    add("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), help="(default: all)")
    add("--contenders", nargs="+", metavar="NAME", help=f"{contenders} (default: all)")
    add("--repeats", type=positive, default=3, help="timed fits; the best counts (default: 3)")
    add("--trees", type=positive, default=100, help="boosting rounds (default: 100)")
    add("--no-parity", action="store_true", help="do not compare gpuboost's backends")
    options = parser.parse_args()

    check_contenders(parser, options, BY_DEVICE[options.device])
    options.contenders = options.contenders or BY_DEVICE[options.device]
    return options


def main() -> int:
    options = _parse_options()
    report = Report(options, BOOSTING)
    on_gpu = options.device == "cuda"
    open_lanes = cuda_lanes if on_gpu else cpu_lanes
    failed = False
    for name in options.tables:
        table = load_table(name, options.threads)
        has_levels = name.partition(":")[0] in real.LEVEL_LOADERS
        chosen = [
            each for each in options.contenders if not has_levels or each not in REFUSING_LEVELS
        ]
        with open_lanes(chosen, table) as lanes:
            for shape in options.shapes:
                settings = Settings(
                    SHAPES[shape], table.n_classes, options.trees, options.threads, options.device
                )
                results = race(lanes, settings, options.repeats, spare_slow=on_gpu)
                if not options.no_parity:
                    add_parity(results, table, settings)
                report.add(table, shape, results)
                failed |= any(result.failed for result in results)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
