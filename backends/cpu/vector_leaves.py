"""A task takes a block of rows through every output, so that what the outputs share stays near."""

from functools import cache
from typing import Any

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.elementwise import _block, _kinds, _n_blocks
from gpuboost.backends.cpu.memory import pointer
from gpuboost.backends.cpu.spans import COPIES, Program, cell_words, map_span, program, sum_span
from gpuboost.backends.cpu.team import share
from gpuboost.backends.layout import Array
from gpuboost.formulas.kinds import Floats, Formula, Namespace


def sum_outputs(
    backend: CpuBackend, formula: Formula, inputs: tuple[Any, ...], lines: Array, sums: Array
) -> None:
    compiled = program(_adding(formula), ("float", "float", *_kinds(inputs)))
    _sum_outputs(backend.team.summon(), compiled, inputs, lines, sums)


def sum_by_shared_leaf(
    backend: CpuBackend, formula: Formula, inputs: tuple[Any, ...], leaves: Array, n_leaves: int
) -> Array:
    """A task sums one output over a share of the rows: over all, unless outputs are few."""
    team, compiled = backend.team, program(formula, _kinds(inputs), width=8)
    n_outputs, n_rows = inputs[0].shape
    n_shares = max(1, min(-(-4 * team.n_threads // n_outputs), n_rows // (64 * n_leaves)))
    shape = n_shares, n_outputs, n_leaves, COPIES, cell_words(compiled.n_results)
    partial = np.zeros(shape, np.int64)
    _sum_by_shared_leaf(team.summon(), compiled, inputs, leaves, partial)
    return sum(np.moveaxis(np.add.reduce(partial)[..., : compiled.n_results], 2, 0))


def add_vector_leaves(backend: CpuBackend, raw: Array, leaves: Array, values: Array) -> None:
    _add_vector_leaves(backend.team.summon(), raw, leaves, values)


@cache
def _adding(formula: Formula) -> Formula:
    def added(xp: Namespace, own: Floats, common: Floats, *inputs: Any) -> tuple[Floats, Floats]:
        to_own, to_common = formula(xp, *inputs)
        return own + to_own, common + to_common

    return added


@kernel
def _sum_outputs(board: Array, compiled: Program, inputs: Any, lines: Array, sums: Array) -> None:
    share(board, _n_blocks(sums.shape[1]), _sum_block, (compiled, inputs, lines, sums))


@routine
def _sum_block(
    task: int, thread: int, compiled: Program, inputs: Any, lines: Array, sums: Array
) -> None:
    n_rows = sums.shape[1]
    span, common = _block(task, n_rows)[1], pointer(sums, sums.size - n_rows)
    for line in range(len(sums)):
        own = pointer(sums, line * n_rows)
        for row in range(*span):
            own[row] = 0.0
    for output in range(len(lines)):
        totals = pointer(sums, lines[output] * n_rows), common
        map_span(compiled, totals + inputs, totals, output, span, pointer(lines, 0))


@kernel
def _sum_by_shared_leaf(
    board: Array, compiled: Program, inputs: Any, leaves: Array, partial: Array
) -> None:
    n_tasks = partial.shape[0] * partial.shape[1]
    share(board, n_tasks, _sum_share, (compiled, inputs, leaves, partial))


@routine
def _sum_share(
    task: int, thread: int, compiled: Program, inputs: Any, leaves: Array, partial: Array
) -> None:
    n_shares, n_outputs, n_rows = partial.shape[0], partial.shape[1], leaves.shape[1]
    part, sums = task // n_outputs, pointer(partial, task * (partial.size // n_shares // n_outputs))
    span = part * n_rows // n_shares, (part + 1) * n_rows // n_shares
    sum_span(compiled, inputs, leaves, task % n_outputs, span, sums)


@kernel
def _add_vector_leaves(board: Array, raw: Array, leaves: Array, values: Array) -> None:
    share(board, len(raw) * _n_blocks(raw.shape[1]), _add_block, (raw, leaves, values))


@routine
def _add_block(task: int, thread: int, raw: Array, leaves: Array, values: Array) -> None:
    output, span = _block(task, raw.shape[1])
    scores, labels = pointer(raw, output * raw.shape[1]), pointer(leaves, 0)
    value_of = pointer(values, output * values.shape[1])
    for row in range(*span):
        scores[row] += value_of[np.int64(labels[row])]
