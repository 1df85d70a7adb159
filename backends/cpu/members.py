"""The rows of nodes, and how they are cut into pieces for tasks."""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.compiling import routine
from gpuboost.backends.cpu.memory import pointer
from gpuboost.backends.layout import BEGIN, DEPTH, END, N_FIELDS, TREE, Array

Pointer = Any

# A plan is int64[jobs, 2]: each job's node (-1 to skip it), and how many pieces end with its own.
NODE, PIECES = 0, 1


@routine
def node_at(nodes: Array, number: int) -> Pointer:
    return pointer(nodes, number * N_FIELDS)


@routine
def size_of(nodes: Array, number: int) -> int:
    node = node_at(nodes, number)
    size: int = node[END] - node[BEGIN]
    return size


@routine
def built_node(nodes: Array, first_node: int, paired: bool, job: int) -> int:
    """The node of a job whose rows are read."""
    if not paired:
        return first_node + job
    left = first_node + 2 * job
    return left + 1 if size_of(nodes, left + 1) < size_of(nodes, left) else left


@routine
def rows_at(
    rows: Array, node: Pointer, n_rows: int, begin: int, size: int, spare: Pointer
) -> Pointer:
    """The node's rows from position ``begin``. A root stores none, so they are put in ``spare``."""
    if node[DEPTH] > 0:
        return pointer(rows, begin)
    first = begin - node[TREE] * n_rows
    for at in range(size):
        spare[at] = np.int32(first + at)
    return spare


@routine
def cut_pieces(nodes: Array, plan: Array, most_rows: int) -> int:
    """Complete a plan whose nodes are set, and return how many pieces it has."""
    n_pieces = 0
    for job in range(len(plan)):
        if plan[job, NODE] >= 0:
            n_pieces += -(-size_of(nodes, plan[job, NODE]) // most_rows)
        plan[job, PIECES] = n_pieces
    return n_pieces


@routine
def find_piece(nodes: Array, plan: Array, piece: int) -> tuple[int, int, int]:
    """A piece's job, first position and size."""
    job, above = 0, len(plan) - 1
    while job < above:
        middle = (job + above) >> 1
        job, above = (middle + 1, above) if plan[middle, PIECES] <= piece else (job, middle)
    before = plan[job - 1, PIECES] if job else 0
    n_pieces, size = plan[job, PIECES] - before, size_of(nodes, plan[job, NODE])
    low, high = (piece - before) * size // n_pieces, (piece - before + 1) * size // n_pieces
    return job, node_at(nodes, plan[job, NODE])[BEGIN] + low, high - low
