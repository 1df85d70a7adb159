"""The columns of the report, and its summary."""

from collections.abc import Sequence

from bench.features.cases import Changes
from bench.race import Result
from bench.report import Layout, excess, print_row

COMPARISONS = "speed-up", "fastest peer", "loss vs it", "loss vs LightGBM"
MAX_SHOWN_CHARACTERS = 32


def describe(changes: Changes) -> str:
    def shown(value: object) -> str:
        text = getattr(value, "__name__", str(value))
        return text if len(text) <= MAX_SHOWN_CHARACTERS else text[:12] + "..."

    return ", ".join(f"{name}={shown(value)}" for name, value in changes.items())


def _comparisons(result: Result) -> list[str]:
    return [
        "" if result.speedup is None else f"{result.speedup:.2f}x",
        result.fastest_peer or "",
        excess(result.loss_over_fastest_peer),
        excess(result.loss_over_lightgbm),
    ]


def _figures(result: Result, results: Sequence[Result]) -> list[str]:
    if (own := result.summary) is None:
        return ["failed"]
    cells = [f"{own.fit_seconds:.3f}", str(own.n_rounds), f"{own.loss:.5f}"]
    return [*cells, *_comparisons(result), result.changes]


def print_summary(compared: Sequence[tuple[str, str, Result]]) -> None:
    """Our results, each after the names of its table and case, with the least speed-up first."""
    columns = "table", "case", "contender", "data", *COMPARISONS
    print()
    print_row(columns)
    print_row("---" for _ in columns)
    for table, case, result in sorted(compared, key=lambda each: each[2].speedup or 0):
        print_row([table, case, result.contender, result.data, *_comparisons(result)])


FEATURES = Layout("case", ("fit s", "rounds", "loss", *COMPARISONS, "own settings"), _figures)
