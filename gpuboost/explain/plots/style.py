"""What the pictures share."""

from typing import Any

from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#2f6fb2", "#d9731a", "#808080"
# For any text with a user's names in it, in which a $ is only a $.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # which a caller with its own Axes has no need of

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def tidy(ax: Axes, grid: Any = "y") -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis=grid, color=GREY, alpha=0.2)
    ax.set_axisbelow(True)


def shortened(text: str, most: int) -> str:
    """It keeps both ends, since long names often differ only in one of them."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"
