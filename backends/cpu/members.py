"""The rows of nodes, and how they are cut into pieces for tasks."""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.compiling import routine
from gpuboost.backends.cpu.memory import pointer
from gpuboost.backends.layout import BEGIN, DEPTH, END, N_FIELDS, TREE, Array

Pointer = Any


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
def has_all_rows(node: Pointer, n_rows: int) -> Any:
    """And so stores none. In a shard a child too may get them all."""
    return node[DEPTH] == 0 and node[END] - node[BEGIN] == n_rows


@routine
def rows_at(
    rows: Array, node: Pointer, n_rows: int, begin: int, size: int, spare: Pointer
) -> Pointer:
    """The node's rows from position ``begin``. If it has them all, they are put in ``spare``."""
    if not has_all_rows(node, n_rows):
        return pointer(rows, begin)
    first = begin - node[TREE] * n_rows
    for at in range(size):
        spare[at] = np.int32(first + at)
    return spare


@routine
def count_parts(n_threads: int, n_rows: int, part_rows: int) -> int:
    """How many parts to cut rows into: as many for each thread, of ``part_rows`` or fewer."""
    return n_threads * (1 + n_rows // (n_threads * part_rows))


@routine
def piece_of(
    node: Pointer, task: int, n_jobs: int, n_parts: int, least_rows: int
) -> tuple[int, int]:
    """The first position and the size of task ``part * n_jobs + job``.

    A node's rows are kept in order, so one part of every node is about one range of the table.
    A small node has fewer pieces than parts, and its job decides which parts are empty.
    """
    if n_parts == 1:
        return node[BEGIN], node[END] - node[BEGIN]
    part, job, size = task // n_jobs, task % n_jobs, node[END] - node[BEGIN]
    n_pieces = max(1, min(n_parts, size // least_rows))
    turn = part * n_pieces + n_parts - 1 - job * n_parts // n_jobs
    low, high = turn // n_parts * size // n_pieces, (turn + n_pieces) // n_parts * size // n_pieces
    return node[BEGIN] + low, high - low
