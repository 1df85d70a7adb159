"""A set's fits as Markdown. A table's loss and seconds are means over its splits."""

from collections.abc import Sequence
from statistics import geometric_mean

import pandas as pd

from bench.defaults.contenders import OURS
from bench.defaults.measure import Fit
from bench.report import print_row

REFERENCE = "catboost"


def _means(fits: Sequence[Fit], figure: str) -> pd.DataFrame:
    """A row for each table and a column for each contender."""
    return pd.DataFrame(fits).pivot_table(figure, "table", "contender", sort=False)


def _ratios(fits: Sequence[Fit], reference: str) -> pd.DataFrame:
    losses = _means(fits, "loss")
    return losses.div(losses[reference], axis="index")


def summarise(fits: Sequence[Fit], reference: str) -> pd.DataFrame:
    """A row for each contender. A table is won with a lower loss than the reference's."""
    ratios = _ratios(fits, reference)
    return pd.DataFrame(
        {
            "ratio": ratios.apply(geometric_mean),
            "n_won": (ratios < 1).sum(),
            "n_best": ratios.eq(ratios.min(axis="columns"), axis="index").sum(),
            "worst": ratios.max(),
            "seconds": _means(fits, "seconds").sum(),
        }
    )


def print_set(name: str, fits: Sequence[Fit]) -> None:
    """Losses are ratios to CatBoost's or, in a run without it, to the first contender's."""
    reference = REFERENCE if any(fit.contender == REFERENCE for fit in fits) else fits[0].contender
    ratios, losses = _ratios(fits, reference), _means(fits, "loss")[reference]
    seconds = _means(fits, "seconds").filter([*dict.fromkeys([OURS, reference])])
    shapes = {fit.table: f"{fit.n_rows:,} x {fit.n_columns:,}" for fit in fits}
    others = ratios.drop(columns=reference)

    print(f"\n### {name}: loss over {reference}'s\n")
    timed = [f"{contender} s" for contender in seconds]
    _print_heading(["table", "rows x columns", f"{reference} loss", *others, *timed])
    for table, shape in shapes.items():
        cells = [f"{ratio:.3f}" for ratio in others.loc[table]]
        cells += [f"{each:.2f}" for each in seconds.loc[table]]
        print_row([table, shape, f"{losses[table]:.5g}", *cells])

    print()
    _print_heading(["contender", "geometric mean", "tables won", "best of all", "worst", "total s"])
    for row in summarise(fits, reference).itertuples():
        won = "" if row.Index == reference else f"{row.n_won} of {len(shapes)}"
        cells = [f"{row.ratio:.4f}", won, str(row.n_best), f"{row.worst:.3f}", f"{row.seconds:.1f}"]
        print_row([row.Index, *cells])


def _print_heading(columns: Sequence[str]) -> None:
    print_row(columns)
    print_row("---" for _ in columns)
