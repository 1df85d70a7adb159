"""A tree from left to right. Each box holds the condition that leads to it, so edges need no text.

The layout is in points at FONT_SIZE, and the text is scaled with the Axes. So boxes that are apart
in the layout are apart in a figure of any size.
"""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from gpuboost.explain.outline import Entry, Outline
from gpuboost.explain.plots.style import BLUE, GREY, LITERAL, ORANGE, axes_or_new, shortened

FONT_SIZE, LINE_HEIGHT, PADDING, GAP_ACROSS, GAP_DOWN = 9.0, 11.5, 5.0, 26.0, 6.0
# Small text is fitted to whole pixels, which can widen it.
_SLACK = 1.08
_LINE_LENGTH, _NAME_LENGTH, _LEVEL_LENGTH = 30, 60, 24
_MOST_BOXES, _MOST_ENLARGED = 511, 1.3
_BOLD: dict[str, Any] = {"weight": "bold"}
_SLANTED: dict[str, Any] = {"style": "italic"}
_INK, _FAINT_INK, _MISSING_INK = "#111111", "#444444", "#8a1c1c"
_RELATIONS = {"<=": "≤"}


class Line(NamedTuple):
    text: str
    color: str = _INK
    font: dict[str, Any] = {}  # noqa: RUF012

    @property
    def width(self) -> float:
        font = FontProperties(size=FONT_SIZE, **self.font)
        return float(text_to_path.get_text_width_height_descent(self.text, font, False)[0]) * _SLACK


@dataclass
class Box:
    entry: Entry
    lines: list[Line]
    children: list[Box] = field(default_factory=list)
    left: float = 0.0
    middle: float = 0.0  # downwards
    width: float = 0.0

    @property
    def height(self) -> float:
        return len(self.lines) * LINE_HEIGHT + 2 * PADDING


class ScaledText(Text):
    """Its size is FONT_SIZE in the units of the data."""

    def draw(self, renderer: Any) -> None:
        ends = self.get_transform().transform([(0, 0), (FONT_SIZE, 0)])
        size = abs(ends[1, 0] - ends[0, 0]) / renderer.points_to_pixels(1.0)
        self.get_fontproperties().set_size(max(size, 1.0))
        super().draw(renderer)


def plot_tree(outline: Outline, max_levels: int | None, ax: Axes | None) -> Axes:
    if len(outline.entries) > _MOST_BOXES:
        raise ValueError(
            f"That is {len(outline.entries):,} boxes, and a picture has room for {_MOST_BOXES}. "
            "Lower max_depth, start from another node, or use tree_text."
        )
    boxes = [Box(entry, _lines_of(entry, max_levels)) for entry in outline.entries]
    width, height = _lay_out(boxes)
    title = shortened(outline.title, 90)
    ax = axes_or_new(ax, (max(width, 6.0 * len(title)) / 72 + 0.2, height / 72 + 0.4))
    for box, color in zip(boxes, _colors(outline), strict=True):
        _draw(ax, box, color)
    room = np.asarray(ax.get_window_extent().size) * 72 / ax.figure.dpi / _MOST_ENLARGED
    spare = np.maximum(room - (width, height), 4.0) / 2
    ax.set(xlim=(-spare[0], width + spare[0]), ylim=(height + spare[1], -spare[1]), aspect="equal")
    ax.set_title(title, fontsize=FONT_SIZE + 1, **LITERAL)
    ax.set_axis_off()
    return ax


def _lines_of(entry: Entry, max_levels: int | None) -> list[Line]:
    condition, lines = entry.condition, [Line("all rows", font=_BOLD)]
    if condition is not None:
        name = shortened(condition.column, _NAME_LENGTH)
        relation = _RELATIONS.get(condition.relation, condition.relation)
        test = condition._replace(relation=relation).test(max_levels, _as_one_word)
        if len(name) + len(test) < _LINE_LENGTH:
            lines = _wrapped(f"{name} {test}", font=_BOLD)
        else:
            lines = _wrapped(name, font=_BOLD) + _wrapped(test)
        lines += [Line("or missing", _MISSING_INK, _SLANTED)] * condition.or_missing
    lines += _wrapped(shortened(entry.summary, 3 * _LINE_LENGTH))
    facts = [f"#{entry.number}", entry.rows, entry.n_hidden and f"{entry.n_hidden:,} leaves"]
    return [*lines, Line(" · ".join(fact for fact in facts if fact), _FAINT_INK)]


def _as_one_word(text: str) -> str:
    return shortened(text, _LEVEL_LENGTH + 2).replace(" ", "\N{NO-BREAK SPACE}")


def _wrapped(text: str, **style: Any) -> list[Line]:
    parts = textwrap.wrap(text, _LINE_LENGTH, break_on_hyphens=False)
    return [Line(part.replace("\N{NO-BREAK SPACE}", " "), **style) for part in parts]


def _lay_out(boxes: Sequence[Box]) -> tuple[float, float]:
    """Places boxes that come depth first, and returns the width and height of them all."""
    path: list[Box] = []
    widths = np.zeros(max(box.entry.depth for box in boxes) + 1)
    for box in boxes:
        depth = box.entry.depth
        path[depth:] = [box]
        if depth:
            path[depth - 1].children.append(box)
        widths[depth] = max(widths[depth], *(line.width + 2 * PADDING for line in box.lines))
    lefts = np.cumulative_sum(widths + GAP_ACROSS, include_initial=True)
    for box in boxes:
        box.left, box.width = lefts[box.entry.depth], widths[box.entry.depth]
    return lefts[-1] - GAP_ACROSS, _stack(boxes[0], 0.0) - GAP_DOWN


def _stack(box: Box, top: float) -> float:
    """Gives a subtree a band of its own from ``top`` down, and returns where that ends."""
    bottom = top
    for child in box.children:
        bottom = _stack(child, bottom)
    between = sum(child.middle for child in box.children) / 2
    box.middle = max(between, top + box.height / 2)
    return max(bottom, box.middle + box.height / 2 + GAP_DOWN)


def _colors(outline: Outline) -> list[Any]:
    """A hue for the leading class, or for the side of the first node's value; deeper if surer."""
    values, outputs = np.array([entry.value for entry in outline.entries]), outline.outputs
    if len(outputs.groups) == 1 and values.shape[1] > 1:
        hues = np.array([to_rgb(BLUE), to_rgb(ORANGE), *colormaps["tab10"](range(2, 10))[:, :3]])
        hue = hues[values.argmax(axis=1) % len(hues)]
        depth = values.max(axis=1) - values.mean(axis=1)
        most = 1 - 1 / values.shape[1] if outputs.are_shares else depth.max()
    elif values.shape[1] == 1:
        apart = values[:, 0] / 2 - (0.0 if outputs.favoured else values[0, 0] / 2)
        hue, depth = np.where(apart[:, None] > 0, to_rgb(ORANGE), to_rgb(BLUE)), np.abs(apart)
        most = depth.max()
    else:
        return ["white"] * len(values)
    strength = 0.5 * np.clip(depth[:, None] / (most or 1.0), 0.0, 1.0)
    return list(1 - strength * (1 - hue))


def _draw(ax: Axes, box: Box, color: Any) -> None:
    top, right = box.middle - box.height / 2, box.left + box.width
    frame = FancyBboxPatch((box.left, top), box.width, box.height, "round,pad=0,rounding_size=4")
    frame.set(facecolor=color, edgecolor=GREY, linewidth=0.7, zorder=2)
    frame.set_linestyle("--" if box.entry.n_hidden else "-")
    ax.add_artist(frame)
    for at, line in enumerate(box.lines):
        baseline = top + PADDING + (at + 0.75) * LINE_HEIGHT
        text = ScaledText(box.left + PADDING, baseline, line.text, color=line.color, **LITERAL)
        ax.add_artist(text).set(fontsize=FONT_SIZE, in_layout=False, **line.font)
    for child in box.children:
        bend = right + GAP_ACROSS / 2
        points = [(right, box.middle), (bend, box.middle), (bend, child.middle)]
        curve = Path([*points, (child.left, child.middle)], [Path.MOVETO, *[Path.CURVE4] * 3])
        thickness = 0.6 + 4 * child.entry.share
        ax.add_artist(PathPatch(curve, fill=False, color="#a8a8a8", linewidth=thickness))
