"""Fit every library at its defaults on real tables, for held-out log loss or RMSE and fit time.

Each split trains on three quarters of the rows. The peers run on the CPU whatever the device.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from bench import environment
from bench.defaults.contenders import CONTENDERS, OURS, Setup
from bench.defaults.measure import Fit, measure
from bench.defaults.summary import print_set
from bench.defaults.tables import SETS, SOURCES, load, split
from bench.options import new_parser, positive
from bench.tables import Table

RECORDED_OPTIONS = "device", "threads", "splits", "effort"

Key = tuple[str, str, int]  # table, contender and seed


def _parse_options() -> argparse.Namespace:
    parser = new_parser("bench.defaults", __doc__)
    add, choose = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    every = "(default: all)"
    choose("--sets", nargs="+", choices=SETS, default=list(SETS), help=every)
    choose("--tables", nargs="+", choices=SOURCES, metavar="TABLE", help=", ".join(SOURCES))
    add("--splits", type=positive, default=3, help="(default: 3)")
    add("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help=every)
    add("--effort", type=int, help="gpuboost's (default: its own)")
    add("--reuse", type=Path, metavar="FILE", help="skip the peers' fits that this JSON holds")
    return parser.parse_args()


def _earlier_fits(options: argparse.Namespace) -> dict[Key, Fit]:
    if options.reuse is None:
        return {}
    content = json.loads(options.reuse.read_text())
    if (n_threads := content["options"]["threads"]) != options.threads:
        raise SystemExit(f"{options.reuse} was timed with --threads {n_threads}")
    fits = (Fit(**fit) for fit in content["fits"] if fit["contender"] != OURS)
    return {(fit.table, fit.contender, fit.seed): fit for fit in fits}


def _fit_table(name: str, options: argparse.Namespace, earlier: dict[Key, Fit]) -> Iterator[Fit]:
    X, y, task = load(name)
    n_classes = 0 if task == "regression" else int(y.max()) + 1
    for seed in range(options.splits):
        X_train, X_test, y_train, y_test = split(X, y, task, seed)
        table = Table(name, n_classes, X_train, y_train, X_test, y_test)
        setup = Setup(task, seed, options.threads, options.device, options.effort)
        for contender in options.contenders:
            yield earlier.get((name, contender, seed)) or measure(contender, table, setup)


def main() -> None:
    options = _parse_options()
    earlier = _earlier_fits(options)
    facts = {
        "environment": environment.describe(options.device, options.commit),
        "options": {name: getattr(options, name) for name in RECORDED_OPTIONS},
    }
    fits: list[Fit] = []
    for name in options.tables or [name for chosen in options.sets for name in SETS[chosen]]:
        for fit in _fit_table(name, options, earlier):
            fits.append(fit)
            label = f"{name}, split {fit.seed}, {fit.contender}"
            print(f"{label}: loss {fit.loss:.5g} in {fit.seconds:.2f} s", flush=True)
            if options.json is not None:
                content = facts | {"fits": [each._asdict() for each in fits]}
                options.json.write_text(json.dumps(content, indent=1) + "\n")
    for name, tables in SETS.items():
        if members := [fit for fit in fits if fit.table in tables]:
            print_set(name, members)


if __name__ == "__main__":
    main()
