"""Fit gpuboost and its peers in turn at equal settings, and compare time, memory and loss.

The exit status is 1 if a contender failed or gpuboost's backends disagreed.
"""

import argparse
import sys
from pathlib import Path

from bench import environment, real, synthetic
from bench.contenders import BY_DEVICE
from bench.lanes import cpu_lanes, cuda_lanes
from bench.race import add_parity, race
from bench.report import Report
from bench.settings import SHAPES, Settings

TABLES = [*synthetic.RECIPES, *real.LOADERS]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _table_name(text: str) -> str:
    if text not in real.LOADERS and synthetic.parse(text) is None:
        raise argparse.ArgumentTypeError(f"no table {text!r}; see --help")
    return text


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    tables = (
        f"synthetic: {', '.join(synthetic.RECIPES)}, resized as in tall:10000000 or "
        f"wide:400000x2000; real: {', '.join(real.LOADERS)} (default: all)"
    )
    contenders = "; ".join(f"on {device}: {', '.join(BY_DEVICE[device])}" for device in BY_DEVICE)
    add("--tables", nargs="+", type=_table_name, default=TABLES, metavar="TABLE", help=tables)
    add("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), help="(default: all)")
    add("--contenders", nargs="+", metavar="NAME", help=f"{contenders} (default: all)")
    add("--device", choices=BY_DEVICE, default="cpu", help="(default: cpu)")
    add("--threads", type=_positive, default=environment.usable_cores(), help="(default: all)")
    add("--repeats", type=_positive, default=3, help="timed fits; the best counts (default: 3)")
    add("--trees", type=_positive, default=100, help="boosting rounds (default: 100)")
    add("--no-parity", action="store_true", help="do not compare gpuboost's backends")
    add("--json", type=Path, metavar="FILE", help="also write the results here, case by case")
    add("--commit", help="the commit to record, for a copy of the tree without .git")
    options = parser.parse_args()

    offered = BY_DEVICE[options.device]
    options.contenders = options.contenders or offered
    if unknown := [name for name in options.contenders if name not in offered]:
        parser.error(f"no contender {unknown[0]!r} on {options.device}: try {', '.join(offered)}")
    return options


def main() -> int:
    options = _parse_options()
    report = Report(
        environment.describe(options.device, options.commit),
        {name: getattr(options, name) for name in ("device", "threads", "trees", "repeats")},
        options.json,
    )
    open_lanes = cuda_lanes if options.device == "cuda" else cpu_lanes
    failed = False
    for name in options.tables:
        recipe = synthetic.parse(name)
        table = (
            synthetic.generate(name, recipe, options.threads) if recipe else real.LOADERS[name]()
        )
        with open_lanes(options.contenders, table) as lanes:
            for shape in options.shapes:
                settings = Settings(
                    SHAPES[shape], table.n_classes, options.trees, options.threads, options.device
                )
                results = race(lanes, settings, options.repeats)
                if not options.no_parity:
                    add_parity(results, table, settings)
                report.add(table, shape, results)
                failed |= any(result.failed for result in results)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
