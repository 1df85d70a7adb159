"""The command-line options that the benchmarks share."""

import argparse
import re
from pathlib import Path

from bench import environment, real, synthetic
from bench.tables import Table

_LOADERS = real.LOADERS | real.LEVEL_LOADERS
_REAL = re.compile(rf"({'|'.join(_LOADERS)})(?::([1-9]\d*))?")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _table_name(text: str) -> str:
    if _REAL.fullmatch(text) is None and synthetic.parse(text) is None:
        raise argparse.ArgumentTypeError(f"no table {text!r}; see --help")
    return text


def load_table(name: str, n_threads: int) -> Table:
    if recipe := synthetic.parse(name):
        return synthetic.generate(name, recipe, n_threads)
    loader, _, n_rows = name.partition(":")
    table = _LOADERS[loader]()
    return table.head(int(n_rows)) if n_rows else table


def _add_tables(parser: argparse.ArgumentParser, tables: list[str]) -> None:
    add = parser.add_argument
    choices = (
        f"synthetic: {', '.join(synthetic.RECIPES)}, resized as in tall:10000000 or "
        f"wide:400000x2000; real: {', '.join(_LOADERS)}, cut short as in flights:1000 "
        f"(default: {' '.join(tables)})"
    )
    add("--tables", nargs="+", type=_table_name, default=tables, metavar="TABLE", help=choices)


def new_parser(
    module: str, description: str | None, tables: list[str] | None = None
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    add = parser.add_argument
    if tables is not None:
        _add_tables(parser, tables)
    add("--device", choices=("cpu", "cuda"), default="cpu", help="(default: cpu)")
    add("--threads", type=positive, default=environment.usable_cores(), help="(default: all)")
    add("--json", type=Path, metavar="FILE", help="also write the results here, case by case")
    add("--commit", help="the commit to record, for a copy of the tree without .git")
    return parser


def check_contenders(
    parser: argparse.ArgumentParser, options: argparse.Namespace, offered: list[str]
) -> None:
    if unknown := [name for name in options.contenders or () if name not in offered]:
        parser.error(f"no contender {unknown[0]!r} on {options.device}: try {', '.join(offered)}")
