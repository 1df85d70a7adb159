"""Draws the chart of docs/benchmarks.md from its tables: ``python -m docs.pictures.speedups``."""

import json
import re
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpuboost.explain.plots.style import BLUE, GREY, ORANGE, tidy

PICTURE = Path(__file__).with_name("speedups.png")
PAGE = PICTURE.parents[1] / "benchmarks.md"
TITLES = {"CPU": "CPU, against the fastest of four peers", "CUDA": "GPU, against XGBoost"}
SHAPES = {
    "depth6": {"label": "depth 6", "marker": "o", "color": BLUE},
    "depth8": {"label": "depth 8", "marker": "s", "color": ORANGE},
    "leaves31": {"label": "31 leaves", "marker": "^", "color": "black"},
}

Speedups = dict[str, dict[str, float]]  # by table, then by shape of tree


def first_table(page: str, heading: str) -> list[dict[str, str]]:
    section = page.split(f"\n## {heading}\n")[1]
    lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()
    header, _, *rows = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def read_speedups(page: str) -> dict[str, Speedups]:
    panels = {heading: {} for heading in TITLES}
    for heading, tables in panels.items():
        for row in first_table(page, heading):
            speedup = float(row["Speed-up"].removesuffix("x"))
            tables.setdefault(row["Table"], {})[row["Trees"]] = speedup
    return panels


def draw_panel(ax: Axes, title: str, tables: Speedups) -> None:
    for at, shapes in enumerate(tables.values()):
        for shape, speedup in shapes.items():
            # Each shape has its own height, so that equal figures do not hide each other.
            height = at + 0.2 * (list(SHAPES).index(shape) - 1)
            ax.plot(speedup, height, linestyle="", markersize=5, **SHAPES[shape])
        if at % 2 == 0:
            ax.axhspan(at - 0.5, at + 0.5, color=GREY, alpha=0.08, linewidth=0)
    ax.axvline(1, color=GREY)
    ax.set_yticks(range(len(tables)), list(tables))
    ax.set_ylim(len(tables) - 0.5, -0.5)
    ax.set_title(title, loc="left")
    tidy(ax, grid="x")


def draw(panels: dict[str, Speedups]) -> Figure:
    sizes = [len(tables) for tables in panels.values()]
    figure = Figure((8, 1.6 + 0.3 * sum(sizes)), layout="constrained")
    axes = figure.subplots(len(panels), sharex=True, height_ratios=sizes)
    for ax, (heading, tables) in zip(axes, panels.items(), strict=True):
        draw_panel(ax, TITLES[heading], tables)
    axes[-1].set_xlim(left=0)
    axes[-1].xaxis.set_major_formatter("{x:g}x")
    axes[-1].set_xlabel("Speed-up of a fit of 100 rounds; 1x is the peer's speed")
    marks = {line.get_label(): line for line in axes[0].lines if line.get_marker() != "None"}
    axes[0].legend(marks.values(), marks, loc="upper left")
    return figure


if __name__ == "__main__":
    speedups = read_speedups(PAGE.read_text(encoding="utf-8"))
    # The file carries its figures, so that a test can compare them with the page's.
    draw(speedups).savefig(PICTURE, dpi=110, metadata={"Description": json.dumps(speedups)})
