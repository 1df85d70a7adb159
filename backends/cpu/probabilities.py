"""A task takes a block of rows through every step, while it is in cache."""

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.elementwise import _map_rows
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.spans import Program, map_span, program
from gpuboost.backends.cpu.team import SCRATCH_WORDS, share
from gpuboost.backends.layout import Array
from gpuboost.formulas.losses import both_sigmoids, softmax_numerator

BLOCK_ROWS = 1024
SIGMOIDS = program(both_sigmoids, ("float", "float"))
NUMERATOR = program(softmax_numerator, ("float", "float"))
NO_SUMS = np.empty((0, 0, 0), np.int64)


def sigmoids(backend: CpuBackend, raw: Array, factor: float) -> Array:
    """``map_rows`` without the steps that would show in the prediction of one row."""
    shares = np.empty((2, raw.shape[1]))
    operands = (np.ascontiguousarray(raw), factor), (shares[:1], shares[1:])
    _map_rows(backend.team.summon(), 1, raw.shape[1], SIGMOIDS, *operands, NO_SUMS)
    return shares


def softmax(backend: CpuBackend, raw: Array) -> Array:
    team, shares = backend.team, np.empty(raw.shape)
    _softmax(team.summon(), team.scratch, NUMERATOR, np.ascontiguousarray(raw), shares)
    return shares


@kernel
def _softmax(board: Array, scratch: Array, numerator: Program, raw: Array, shares: Array) -> None:
    share(board, -(-raw.shape[1] // BLOCK_ROWS), _softmax_block, (scratch, numerator, raw, shares))


@routine
def _softmax_block(
    task: int, thread: int, scratch: Array, numerator: Program, raw: Array, shares: Array
) -> None:
    (n_classes, n_rows), first = raw.shape, task * BLOCK_ROWS
    size, spare = min(BLOCK_ROWS, n_rows - first), pointer(scratch, thread * SCRATCH_WORDS)
    largest = recast(spare, np.float64)
    totals = pointer(largest, BLOCK_ROWS)
    for at in range(size):
        largest[at], totals[at] = -np.inf, 0.0
    for line in range(n_classes):
        scores = pointer(raw, line * n_rows + first)
        for at in range(size):
            largest[at] = max(largest[at], scores[at])
    for line in range(n_classes):
        scores, own = pointer(raw, line * n_rows + first), pointer(shares, line * n_rows + first)
        map_span(numerator, (scores, largest), (own,), 0, (0, size), spare)
        for at in range(size):
            totals[at] += own[at]
    for line in range(n_classes):
        own = pointer(shares, line * n_rows + first)
        for at in range(size):
            own[at] /= totals[at]
