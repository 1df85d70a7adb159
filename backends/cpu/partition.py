"""A task sends one piece of a node's rows down its split."""

from typing import Any

import numpy as np

from gpuboost.backends import layout
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.columns import Column, code_at, column_of, prefetch_code
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.constraints import extend_paths, rules_of
from gpuboost.backends.cpu.members import Pointer, count_parts, node_at, piece_of, rows_at
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.sets import is_set, side_in
from gpuboost.backends.cpu.sieve import LANES, code_side, mark_set_sides, mark_sides, sift
from gpuboost.backends.cpu.team import N_THREADS, SCRATCH_WORDS, share
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import (
    BEGIN,
    CHILD,
    DEPTH,
    END,
    GAIN,
    SET_BITS,
    THRESHOLD,
    Array,
    Growth,
)
from gpuboost.formulas import hashing
from gpuboost.formulas.splitting import NO_GAIN

BLOCK_ROWS = 2048
MIN_PIECE_ROWS = 512
PART_ROWS = 2**16
FETCHED_ROWS = 64

Sides = tuple[Pointer, int]  # bytes, one for each position in half of Growth.rows

child_key = inline(hashing.child_key)


def partition(
    backend: CpuBackend, by_feature: Array, growth: Growth, parents: Array, first_child: int
) -> None:
    team, nodes, rows = backend.team, growth.nodes, growth.rows
    # A byte for each row's side, and a count for each piece.
    spare = backend.spare_words(len(rows) // 8 + team.n_threads * (len(parents) + 1))
    _partition(
        team.summon(),
        (team.scratch, by_feature, nodes, rows, growth.sets),
        parents,
        first_child,
        spare,
    )
    if growth.constraints is not None:
        extend_paths(nodes, rules_of(growth), parents, first_child)


def assign_leaves(
    backend: CpuBackend, by_feature: Array, growth: Growth, n_nodes: int, leaves: Array
) -> None:
    team = backend.team
    state = team.scratch, by_feature, growth.nodes, growth.rows, growth.sets
    _assign_leaves(team.summon(), state, n_nodes, leaves)


@routine
def _count_parts(n_threads: int, by_feature: Array, n_jobs: int) -> int:
    """Parts whose share of a column stays in cache from node to node, if the nodes are large."""
    part_rows = max(PART_ROWS, n_jobs * MIN_PIECE_ROWS // 2)
    n_parts: int = count_parts(n_threads, by_feature.shape[1], part_rows)
    return n_parts


@kernel
def _partition(board: Array, state: Any, parents: Array, first_child: int, spare: Array) -> None:
    """Find each row's side, count each piece's right rows, and then move the rows in order."""
    nodes, n_jobs, half = state[2], len(parents), len(state[3]) // 2
    n_parts = _count_parts(board[N_THREADS], state[1], n_jobs)
    sides, counts = (recast(pointer(spare, 0), np.uint8), half), pointer(spare, half // 8 + 1)
    share(board, n_parts * n_jobs, _find_sides, (state, parents, n_parts, sides, counts))
    for job in range(n_jobs):
        n_right = 0
        for task in range(job, n_parts * n_jobs, n_jobs):
            counts[task] = n_right = n_right + counts[task]
        _open_children(nodes, parents[job], first_child + 2 * job, n_right, half)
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
def _rule_of(node: Pointer, by_feature: Array) -> tuple[Column, int, int]:
    """A split's column, cut and side for missing values."""
    column = column_of(by_feature, node[layout.FEATURE])
    return column, node[layout.CUT], node[layout.MISSING_LEFT]


@routine
def _fetch_codes(node: Pointer, by_feature: Array, rows: Array) -> None:
    """Start loading a small node's codes, which lie too far apart to share cache lines."""
    column, members = _rule_of(node, by_feature)[0], pointer(rows, 0)
    for position in range(node[BEGIN], min(node[END], node[BEGIN] + FETCHED_ROWS)):
        prefetch_code(column, members[position])


@routine
def _sides_at(sides: Sides, begin: int, first: int) -> Pointer:
    """A piece that starts at position ``begin`` keeps its rows' sides, as bits, from that byte."""
    return pointer(
        sides[0], (begin if begin < sides[1] else begin - sides[1]) + (first - begin) // LANES
    )


@routine
def _find_sides(
    task: int, thread: int, state: Any, parents: Array, n_parts: int, sides: Sides, counts: Pointer
) -> None:
    scratch, by_feature, nodes, rows, sets = state
    node, n_right = node_at(nodes, parents[task % len(parents)]), 0
    begin, size = piece_of(node, task, len(parents), n_parts, MIN_PIECE_ROWS)
    spare = recast(pointer(scratch, thread * SCRATCH_WORDS), np.int32)
    column, cut, missing_left = _rule_of(node, by_feature)
    if size < MIN_PIECE_ROWS and task + 1 < len(parents):
        _fetch_codes(node_at(nodes, parents[task + 1]), by_feature, rows)
    for first in range(begin, begin + size if node[GAIN] != NO_GAIN else 0, BLOCK_ROWS):
        n_members = min(BLOCK_ROWS, begin + size - first)
        members = rows_at(rows, node, by_feature.shape[1], first, n_members, spare)
        own_sides = _sides_at(sides, begin, first)
        if is_set(node[THRESHOLD]):
            words = pointer(sets, node[THRESHOLD] - SET_BITS)
            n_right += mark_set_sides(column, words, missing_left, members, n_members, own_sides)
        else:
            n_right += mark_sides(column, cut, missing_left, members, n_members, own_sides)
    counts[task] = n_right


@routine
def _move_rows(
    task: int,
    thread: int,
    state: Any,
    parents: Array,
    n_parts: int,
    sides: Sides,
    rights_so_far: Pointer,
) -> None:
    scratch, by_feature, nodes, rows, _ = state
    node = node_at(nodes, parents[task % len(parents)])
    begin, size = piece_of(node, task, len(parents), n_parts, MIN_PIECE_ROWS)
    if size == 0 or node[GAIN] == NO_GAIN:
        return
    before = rights_so_far[task - len(parents)] if task >= len(parents) else 0
    left = nodes[node[CHILD], BEGIN] + begin - node[BEGIN] - before
    right, n_right = nodes[node[CHILD] + 1, BEGIN] + before, rights_so_far[task] - before
    left_end, right_end = left + size - n_right, right + n_right
    spare = recast(pointer(scratch, thread * SCRATCH_WORDS), np.int32)
    for first in range(begin, begin + size, BLOCK_ROWS):
        n_members = min(BLOCK_ROWS, begin + size - first)
        members = rows_at(rows, node, by_feature.shape[1], first, n_members, spare)
        own_sides, spans = _sides_at(sides, begin, first), ((left, left_end), (right, right_end))
        left, right = sift(members, own_sides, n_members, pointer(rows, 0), spans[0], spans[1])


@kernel
def _assign_leaves(board: Array, state: Any, n_nodes: int, leaves: Array) -> None:
    n_parts = _count_parts(board[N_THREADS], state[1], n_nodes)
    share(board, n_parts * n_nodes, _label_rows, (state, n_nodes, n_parts, leaves))


@routine
def _label_rows(
    task: int, thread: int, state: Any, n_nodes: int, n_parts: int, leaves: Array
) -> None:
    scratch, by_feature, nodes, rows, sets = state
    number, n_rows = task % n_nodes, by_feature.shape[1]
    node = node_at(nodes, number)
    if node[CHILD]:
        return
    begin, size = piece_of(node, task, n_nodes, n_parts, MIN_PIECE_ROWS // 8)
    spare = recast(pointer(scratch, thread * SCRATCH_WORDS), np.int32)
    column, cut, missing_left = _rule_of(node, by_feature)
    labels = pointer(leaves, node[layout.TREE] * n_rows)
    for first in range(begin, begin + size, BLOCK_ROWS):
        n_members = min(BLOCK_ROWS, begin + size - first)
        members = rows_at(rows, node, n_rows, first, n_members, spare)
        if node[GAIN] == NO_GAIN:
            for at in range(n_members):
                labels[members[at]] = 2 * number
        elif is_set(node[THRESHOLD]):
            words = pointer(sets, node[THRESHOLD] - SET_BITS)
            for at in range(n_members):
                row = np.int64(members[at])
                labels[row] = 2 * number + side_in(
                    words, np.int64(code_at(column, row)), missing_left
                )
        else:
            for at in range(n_members):
                row = np.int64(members[at])
                labels[row] = 2 * number + code_side(code_at(column, row), cut, missing_left)
