"""Results as a Markdown table and as JSON, both written case by case."""

import json
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from bench import environment
from bench.race import Result
from bench.tables import Table

RECORDED_OPTIONS = "device", "threads", "trees", "repeats"


class Layout(NamedTuple):
    case: str  # what tells a table's cases apart
    columns: tuple[str, ...]
    # From one of a case's results, and all of them, to its first few cells.
    figures: Callable[[Result, Sequence[Result]], list[str]]


class Report:
    """Prints its heading when made, and rows as cases are added."""

    def __init__(self, options: Namespace, layout: Layout) -> None:
        self.path, self.layout = options.json, layout
        machine = environment.describe(options.device, options.commit)
        chosen = {name: getattr(options, name) or "default" for name in RECORDED_OPTIONS}
        self.content: dict[str, Any] = {"environment": machine, "options": chosen, "cases": []}
        self._save()
        for facts in (machine, chosen):
            print("; ".join(f"{name}: {value}" for name, value in facts.items()), end="\n\n")
        columns = "table", layout.case, "contender", "data", *layout.columns
        print_row(columns)
        print_row("---" for _ in columns)

    def add(self, table: Table, name: str, results: Sequence[Result]) -> None:
        n_rows, n_columns = table.X.shape
        case = {
            "table": table.name,
            "n_rows": n_rows,
            "n_columns": n_columns,
            "n_held_out_rows": len(table.X_held_out),
            "loss": table.loss_name,
            self.layout.case: name,
            "results": [asdict(result) for result in results],
        }
        self.content["cases"].append(case)
        self._save()
        label = f"{table.name.partition(':')[0]} {n_rows:,} x {n_columns:,}"
        for result in results:
            cells = self.layout.figures(result, results)
            cells += [""] * (len(self.layout.columns) - len(cells))
            print_row([label, name, result.contender, result.data, *cells])

    def _save(self) -> None:
        if self.path is not None:
            self.path.write_text(json.dumps(self.content, indent=1) + "\n")


def print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _figures(result: Result) -> list[str]:
    summary = result.summary
    if summary is None:
        return ["failed"]
    return [
        f"{summary.fit_seconds:.3f}",
        f"{summary.predict_seconds * 1000:.1f}",
        "" if summary.peak_mib is None else f"{summary.peak_mib:.0f}",
        f"{summary.loss:.5f}",
        "" if result.speedup is None else f"{result.speedup:.2f}x",
        result.fastest_peer or "",
        excess(result.loss_over_fastest_peer),
        excess(result.loss_over_xgboost),
        "failed" if result.error else _parity(result.parity),
    ]


def excess(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio - 1:+.2%}"


def _parity(equal: dict[str, bool]) -> str:
    if differing := [backend for backend in equal if not equal[backend]]:
        return "DIFFERS from array code: " + ", ".join(differing)
    return " == ".join(["array code", *equal]) if equal else ""


BOOSTING = Layout(
    "shape",
    (
        *("fit s", "predict ms", "peak MiB", "loss"),
        *("speed-up", "fastest peer", "loss vs it", "loss vs XGBoost", "parity"),
    ),
    lambda result, results: _figures(result),
)
