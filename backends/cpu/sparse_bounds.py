"""A bound on a sparse feature's gains that stays true while other rows leave its node.

The side of a split without the zero bin has stored entries alone, with sums g and h. In a node
with sums G and H, the gain is g²/(h + l2) + (G - g)²/(H - h + l2) - G²/(H + l2). A *summary* holds
the most that the first term, |g| and h can be, and those bound the second. A fence can only lower
those two terms, so then the third is worked out inside it.
"""

import numpy as np

from gpuboost.backends import layout
from gpuboost.backends.cpu.compiling import keep_loops_plain, routine
from gpuboost.backends.cpu.constraints import Guide, fence_of
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.sparse_choice import GAIN, MERIT
from gpuboost.backends.cpu.translate import inline
from gpuboost.formulas import confining

FIRST_TERM, GRADIENT, STORED = range(3)
SUMMARY_WORDS = 3
# Rounding moves a gain by a far smaller share of its first two terms.
MARGIN = 1 + 2.0**-30

Bar = tuple[float, float, float]

clip, shrunk_mean = inline(confining.clip), inline(confining.shrunk_mean)


@routine
def summarise(
    bins: Pointer,
    width: int,
    offsets: Pointer,
    zero_bins: Pointer,
    feature: int,
    l2: float,
    summary: Pointer,
) -> None:
    """Sums the bins from each end in to the zero bin: alone, and again with any missing rows."""
    keep_loops_plain()
    first, zero, last = offsets[feature], zero_bins[feature], offsets[feature + 1] - 1
    missing, term, reach, stored = pointer(bins, first * width), 0.0, 0.0, 0
    for again in range(1 + (missing[1] > 0)):
        gradient = hessian = 0
        for at in range(first + 1 - again, zero):
            gradient, hessian = gradient + bins[at * width], hessian + bins[at * width + 1]
            term, reach = _widen(term, reach, gradient, hessian, l2)
        stored = hessian
        gradient, hessian = missing[0] * again, missing[1] * again
        for at in range(last, zero, -1):
            gradient, hessian = gradient + bins[at * width], hessian + bins[at * width + 1]
            term, reach = _widen(term, reach, gradient, hessian, l2)
        stored = max(stored, hessian)
    summary[FIRST_TERM], summary[GRADIENT], summary[STORED] = term, reach, stored


@routine
def _widen(
    term: float, reach: float, gradient: int, hessian: int, l2: float
) -> tuple[float, float]:
    size = abs(np.float64(gradient))
    own = size * size / (hessian + l2)  # NaN for no rows, which is above nothing
    return own if own > term else term, size if size > reach else reach


@routine
def bar_of(totals: Pointer, limits: Pointer, choice: Pointer, guide: Guide) -> Bar:
    """|G|, a little under H + l2, and what the first two terms must reach to equal the choice."""
    gradient, whole = abs(np.float64(totals[0])), totals[1] + limits[layout.L2]
    best = recast(choice, np.float64)[GAIN] if choice[MERIT] >= 0 else 0.0
    third, (confines, lower, upper, _) = gradient * gradient / whole, fence_of(guide, np.int64(0))
    if confines:
        l1 = limits[layout.L1]
        value = clip(shrunk_mean(totals[0], totals[1], limits[layout.L2], l1), lower, upper)
        penalties = whole * value * value + 2 * l1 * abs(value)
        third = 2 * value * totals[0] - penalties - (MARGIN - 1) * (third + 4 * penalties)
    return gradient, whole / MARGIN, (best + third) / MARGIN


@routine
def can_reach(summary: Pointer, bar: Bar) -> bool:
    other, rest = bar[0] + summary[GRADIENT], max(bar[1] - summary[STORED], 0.0)
    return bool((other * other >= (bar[2] - summary[FIRST_TERM]) * rest) & (summary[STORED] > 0.0))
