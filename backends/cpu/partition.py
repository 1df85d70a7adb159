"""A task sends one piece of a node's rows down its split."""

from typing import Any

import numpy as np

from gpuboost.backends import layout
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.members import Pointer, count_parts, node_at, piece_of, rows_at, size_of
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.sieve import LANES, sift
from gpuboost.backends.cpu.team import N_THREADS, SCRATCH_WORDS, share
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import BEGIN, CHILD, DEPTH, END, GAIN, Array, Codes, Growth
from gpuboost.formulas import hashing, splitting
from gpuboost.formulas.splitting import NO_GAIN

BLOCK_ROWS = 1024
MIN_PIECE_ROWS = 512
PART_ROWS = 2**15

child_key = inline(hashing.child_key)
code_side = inline(splitting.code_side)


def partition(
    backend: CpuBackend, codes: Codes, growth: Growth, parents: Array, first_child: int
) -> None:
    team, half = backend.team, len(growth.rows) // 2
    state = team.scratch, codes.by_feature, growth.nodes, growth.rows
    most_parts = team.n_threads + half // (len(parents) * PART_ROWS)
    counts = np.empty((most_parts + 1) * len(parents), np.int64)
    _partition(team.summon(), state, parents, first_child, backend.spare_bytes(half), counts)


def assign_leaves(
    backend: CpuBackend, codes: Codes, growth: Growth, n_nodes: int, leaves: Array
) -> None:
    team = backend.team
    state = team.scratch, codes.by_feature, growth.nodes, growth.rows
    _assign_leaves(team.summon(), state, n_nodes, leaves)


@kernel
def _partition(
    board: Array, state: Any, parents: Array, first_child: int, sides: Array, counts: Array
) -> None:
    """Find each row's side, count each piece's right rows, and then move the rows in order."""
    nodes, n_jobs, n_rows = state[2], len(parents), 0
    for parent in parents:
        n_rows += size_of(nodes, parent)
    n_parts = count_parts(board[N_THREADS], n_jobs, n_rows, PART_ROWS)
    share(board, n_parts * n_jobs, _find_sides, (state, parents, n_parts, sides, counts))
    for job in range(n_jobs):
        n_right = 0
        for task in range(job, n_parts * n_jobs, n_jobs):
            counts[task], n_right = n_right, n_right + counts[task]
        _open_children(nodes, parents[job], first_child + 2 * job, n_right, len(sides))
    share(board, n_parts * n_jobs, _move_rows, (state, parents, n_parts, sides, counts))


@routine
def _open_children(nodes: Array, number: int, left: int, n_right: int, half: int) -> None:
    parent = node_at(nodes, number)
    has_split = parent[GAIN] != NO_GAIN
    parent[CHILD] = left if has_split else 0
    shift = -half if parent[DEPTH] & 1 else half
    begin, end = parent[BEGIN] + shift, parent[END if has_split else BEGIN] + shift
    for side in range(2):
        child = node_at(nodes, left + side)
        for field in range(CHILD, layout.N_FIELDS):
            child[field] = 0
        child[layout.TREE], child[layout.PARENT] = parent[layout.TREE], number
        child[layout.KEY], child[DEPTH] = child_key(parent[layout.KEY], side), parent[DEPTH] + 1
        child[BEGIN], child[END] = (end - n_right, end) if side else (begin, end - n_right)


@routine
def _sides_of_codes(node: Pointer, sides: Pointer) -> None:
    """Looking a side up is quicker than working it out."""
    cut, missing_left = node[layout.CUT], node[layout.MISSING_LEFT]
    has_split = node[GAIN] != NO_GAIN
    for code in range(layout.MAX_CODES):
        sides[code] = code_side(code, cut, missing_left) if has_split else 0


@routine
def _find_sides(
    task: int,
    thread: int,
    state: Any,
    parents: Array,
    n_parts: int,
    all_sides: Array,
    counts: Array,
) -> None:
    scratch, by_feature, nodes, rows = state
    node, n_rows, n_right = node_at(nodes, parents[task % len(parents)]), by_feature.shape[1], 0
    begin, size = piece_of(node, task, len(parents), n_parts, MIN_PIECE_ROWS)
    if size and node[GAIN] != NO_GAIN:
        side_of = recast(pointer(scratch, thread * SCRATCH_WORDS), np.uint8)
        spare = recast(pointer(side_of, layout.MAX_CODES), np.int32)
        column = pointer(by_feature, node[layout.FEATURE] * n_rows)
        _sides_of_codes(node, side_of)
        for first in range(begin, begin + size, BLOCK_ROWS):
            n_members = min(BLOCK_ROWS, begin + size - first)
            members = rows_at(rows, node, n_rows, first, n_members, spare)
            sides = pointer(all_sides, first % len(all_sides))
            for at in range(n_members):
                sides[at] = side = side_of[np.int64(column[np.int64(members[at])])]
                n_right += side
    counts[task] = n_right


@routine
def _move_rows(
    task: int,
    thread: int,
    state: Any,
    parents: Array,
    n_parts: int,
    all_sides: Array,
    rights_before: Array,
) -> None:
    scratch, by_feature, nodes, rows = state
    node = node_at(nodes, parents[task % len(parents)])
    begin, size = piece_of(node, task, len(parents), n_parts, MIN_PIECE_ROWS)
    if size == 0 or node[GAIN] == NO_GAIN:
        return
    left = pointer(rows, nodes[node[CHILD], BEGIN] + begin - node[BEGIN] - rights_before[task])
    right = pointer(rows, nodes[node[CHILD] + 1, BEGIN] + rights_before[task])
    spare = recast(pointer(scratch, thread * SCRATCH_WORDS), np.int32)
    lefts, rights = pointer(spare, BLOCK_ROWS + LANES), pointer(spare, 2 * BLOCK_ROWS + 32 * LANES)
    for first in range(begin, begin + size, BLOCK_ROWS):
        n_members = min(BLOCK_ROWS, begin + size - first)
        members = rows_at(rows, node, by_feature.shape[1], first, n_members, spare)
        n_right = sift(
            members, pointer(all_sides, first % len(all_sides)), n_members, lefts, rights
        )
        for at in range(n_members - n_right):
            left[at] = lefts[at]
        for at in range(n_right):
            right[at] = rights[at]
        left, right = pointer(left, n_members - n_right), pointer(right, n_right)


@kernel
def _assign_leaves(board: Array, state: Any, n_nodes: int, leaves: Array) -> None:
    n_parts = count_parts(board[N_THREADS], n_nodes, leaves.size, PART_ROWS // 8)
    share(board, n_parts * n_nodes, _label_rows, (state, n_nodes, n_parts, leaves))


@routine
def _label_rows(
    task: int, thread: int, state: Any, n_nodes: int, n_parts: int, leaves: Array
) -> None:
    scratch, by_feature, nodes, rows = state
    number, n_rows = task % n_nodes, by_feature.shape[1]
    node = node_at(nodes, number)
    begin, size = piece_of(node, task, n_nodes, n_parts, MIN_PIECE_ROWS // 8)
    if size == 0 or node[CHILD]:
        return
    side_of = recast(pointer(scratch, thread * SCRATCH_WORDS), np.uint8)
    spare = recast(pointer(side_of, layout.MAX_CODES), np.int32)
    column = pointer(by_feature, node[layout.FEATURE] * n_rows)
    labels = pointer(leaves, node[layout.TREE] * n_rows)
    _sides_of_codes(node, side_of)
    for first in range(begin, begin + size, BLOCK_ROWS):
        n_members = min(BLOCK_ROWS, begin + size - first)
        members = rows_at(rows, node, n_rows, first, n_members, spare)
        for at in range(n_members):
            row = np.int64(members[at])
            labels[row] = 2 * number + side_of[np.int64(column[row])]
