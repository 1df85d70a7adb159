"""A task runs one formula over a block of one tree's rows."""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.memory import pointer
from gpuboost.backends.cpu.spans import COPIES, Program, cell_words, map_span, program, sum_span
from gpuboost.backends.cpu.team import share
from gpuboost.backends.layout import Array, Reduction
from gpuboost.formulas.kinds import Formula
from gpuboost.formulas.trace import Kind

BLOCK_ROWS = 8192
# Keeps the threads' partial sums on different cache lines.
PADDING = 8


def map_rows(
    backend: CpuBackend,
    formula: Formula,
    inputs: tuple[Any, ...],
    outputs: tuple[Array, ...],
    reduction: Reduction = "sum",
) -> Array:
    team, (n_trees, n_rows) = backend.team, (outputs or inputs)[0].shape
    compiled = program(formula, _kinds(inputs + outputs)[: len(inputs)], reduction)
    partial = np.zeros((team.n_threads, n_trees, compiled.n_results - len(outputs)), np.int64)
    _map_rows(team.summon(), n_trees, n_rows, compiled, inputs, outputs, partial)
    if team.n_threads == 1:
        return partial[0].T
    return (np.maximum if reduction == "max" else np.add).reduce(partial).T


def sum_by_leaf(
    backend: CpuBackend, formula: Formula, inputs: tuple[Any, ...], leaves: Array, n_leaves: int
) -> Array:
    team, compiled = backend.team, program(formula, _kinds(inputs), width=8)
    # Each share of the rows has sums of its own, which must not outgrow the table.
    n_shares = max(1, min(team.n_threads, leaves.size // (4 * n_leaves)))
    shape = n_shares, n_leaves + PADDING, COPIES, cell_words(compiled.n_results)
    partial = np.zeros(shape, np.int64)
    _sum_by_leaf(team.summon(), compiled, inputs, leaves, partial)
    return sum(np.add.reduce(partial)[:n_leaves, :, : compiled.n_results].swapaxes(0, 1))


def add_leaves(backend: CpuBackend, raw: Array, leaves: Array, values: Array) -> None:
    _add_leaves(backend.team.summon(), raw, leaves, values)


def _kinds(operands: tuple[Any, ...]) -> tuple[Kind, ...]:
    kinds: list[Kind] = []
    for operand in operands:
        if isinstance(operand, np.ndarray):
            if (
                operand.ndim == 2
                and operand.shape[1] > 1
                and operand.strides[1] != operand.itemsize
            ):
                raise TypeError("The rows of an elementwise operand must be contiguous.")
            kinds.append("float" if operand.dtype.kind == "f" else "int")
        else:
            kinds.append("float" if isinstance(operand, float) else "int")
    return tuple(kinds)


@routine
def _n_blocks(n_rows: int) -> int:
    return -(-n_rows // BLOCK_ROWS)


@routine
def _block(task: int, n_rows: int) -> tuple[int, tuple[int, int]]:
    """A task's tree, and its span of rows."""
    tree, first = task // _n_blocks(n_rows), task % _n_blocks(n_rows) * BLOCK_ROWS
    return tree, (first, min(first + BLOCK_ROWS, n_rows))


@kernel
def _map_rows(
    board: Array,
    n_trees: int,
    n_rows: int,
    compiled: Program,
    inputs: Any,
    outputs: Any,
    partial: Array,
) -> None:
    share(
        board, n_trees * _n_blocks(n_rows), _map_block, (n_rows, compiled, inputs, outputs, partial)
    )


@routine
def _map_block(
    task: int,
    thread: int,
    n_rows: int,
    compiled: Program,
    inputs: Any,
    outputs: Any,
    partial: Array,
) -> None:
    tree, span = _block(task, n_rows)
    reduced = pointer(partial, (thread * partial.shape[1] + tree) * partial.shape[2])
    map_span(compiled, inputs, outputs, tree, span, reduced)


@kernel
def _sum_by_leaf(
    board: Array, compiled: Program, inputs: Any, leaves: Array, partial: Array
) -> None:
    share(board, len(partial), _sum_share, (compiled, inputs, leaves, partial))


@routine
def _sum_share(
    task: int, thread: int, compiled: Program, inputs: Any, leaves: Array, partial: Array
) -> None:
    n_blocks, n_shares = leaves.shape[0] * _n_blocks(leaves.shape[1]), len(partial)
    sums = pointer(partial, task * (partial.size // n_shares))
    for block in range(task * n_blocks // n_shares, (task + 1) * n_blocks // n_shares):
        tree, span = _block(block, leaves.shape[1])
        sum_span(compiled, inputs, leaves, tree, span, sums)


@kernel
def _add_leaves(board: Array, raw: Array, leaves: Array, values: Array) -> None:
    share(board, _n_blocks(raw.size), _add_block, (raw, leaves, values))


@routine
def _add_block(task: int, thread: int, raw: Array, leaves: Array, values: Array) -> None:
    first, last = _block(task, raw.size)[1]
    scores, labels, value_of = pointer(raw, 0), pointer(leaves, 0), pointer(values, 0)
    for at in range(first, last):
        scores[at] += value_of[np.int64(labels[at])]
