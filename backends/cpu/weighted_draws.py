"""Points lie evenly, so a table by their top bits leaves a row or two to search among."""

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.memory import pointer
from gpuboost.backends.cpu.team import share
from gpuboost.backends.layout import Array

BLOCK_POINTS = 4096


def rows_at_points(backend: CpuBackend, ends: Array, points: Array) -> Array:
    shift = (int(ends[-1]) // len(ends)).bit_length() - 1
    guide, rows = np.zeros((int(ends[-1]) >> max(shift, 0)) + 2, np.int32), np.empty_like(points)
    _rows_at_points(backend.team.summon(), ends, max(shift, 0), guide, points, rows)
    return rows


@kernel
def _rows_at_points(
    board: Array, ends: Array, shift: int, guide: Array, points: Array, rows: Array
) -> None:
    """``guide[i]`` becomes the number of ends below ``i << shift``."""
    counts, total = pointer(guide, 0), 0
    for row in range(len(ends)):
        counts[(ends[row] >> shift) + 1] = row + 1
    for at in range(len(guide)):
        counts[at] = total = max(total, counts[at])
    share(board, -(-len(points) // BLOCK_POINTS), _find_rows, (ends, shift, guide, points, rows))


@routine
def _find_rows(
    task: int, thread: int, all_ends: Array, shift: int, guide: Array, points: Array, rows: Array
) -> None:
    ends, counts = pointer(all_ends, 0), pointer(guide, 0)
    for at in range(task * BLOCK_POINTS, min((task + 1) * BLOCK_POINTS, len(points))):
        point = points[at]
        row = np.int64(counts[point >> shift])
        size = counts[(point >> shift) + 1] - row
        while size > 2:
            half = size >> 1
            row, size = row + half * (ends[row + half] <= point), size - half
        row += ends[row] <= point
        rows[at] = row + (ends[row] <= point)
