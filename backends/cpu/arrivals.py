"""What becomes of rows that have reached a tree's leaves, however they got there."""

from typing import Any

from gpuboost.backends.cpu.compiling import inlined
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer
from gpuboost.backends.layout import Array


@inlined
def start_scores(raw: Array, baseline: Array, first: int, n_rows: int) -> None:
    for output in range(len(raw)):
        totals = pointer(raw, output * raw.shape[1] + first)
        for at in range(n_rows):
            totals[at] = baseline[output]


@inlined
def arrive(
    reached: Pointer, first: int, n_rows: int, tree: int, routes: Any, raw: Array, leaves: Array
) -> None:
    """Add the leaves' values to ``raw``, or their numbers to ``leaves``: whichever is not empty."""
    _, values, roots, _, _, _, _, width = routes
    if len(leaves):
        found = pointer(leaves, tree * leaves.shape[1] + first)
        for at in range(n_rows):
            found[at] = reached[at]
    for place in range(width if len(raw) else 0):
        totals = pointer(raw, (tree * width % len(raw) + place) * raw.shape[1] + first)
        own = pointer(values, (roots[tree] + tree) // 2 * width + place)
        if width == 1:
            for at in range(n_rows):
                totals[at] += own[reached[at]]
        else:
            for at in range(n_rows):
                totals[at] += own[reached[at] * width]
