"""A task sends one piece of a node's rows down its split."""

import numpy as np

from gpuboost.backends import layout
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.members import NODE, Pointer, cut_pieces, find_piece, node_at, rows_at
from gpuboost.backends.cpu.memory import atomic_add, pointer, recast
from gpuboost.backends.cpu.team import SCRATCH_WORDS, share
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import BEGIN, CHILD, DEPTH, END, GAIN, Array, Codes, Growth
from gpuboost.formulas import hashing, splitting
from gpuboost.formulas.splitting import NO_GAIN

PIECE_ROWS = 8192

child_key = inline(hashing.child_key)
code_side = inline(splitting.code_side)


def partition(
    backend: CpuBackend, codes: Codes, growth: Growth, parents: Array, first_child: int
) -> None:
    team, plan = backend.team, np.empty((len(parents), 2), np.int64)
    state = codes.by_feature, growth.nodes, growth.rows
    _partition(team.summon(), team.scratch, *state, plan, parents, first_child)


def assign_leaves(
    backend: CpuBackend, codes: Codes, growth: Growth, n_nodes: int, leaves: Array
) -> None:
    team, plan = backend.team, np.empty((n_nodes, 2), np.int64)
    state = codes.by_feature, growth.nodes, growth.rows
    _assign_leaves(team.summon(), team.scratch, *state, plan, leaves)


@kernel
def _partition(
    board: Array,
    scratch: Array,
    by_feature: Array,
    nodes: Array,
    rows: Array,
    plan: Array,
    parents: Array,
    first_child: int,
) -> None:
    for job in range(len(parents)):
        _open_children(nodes, parents[job], first_child + 2 * job, len(rows) // 2)
        plan[job, NODE] = parents[job] if nodes[parents[job], CHILD] else -1
    n_pieces = cut_pieces(nodes, plan, PIECE_ROWS)
    share(board, n_pieces, _partition_piece, (scratch, by_feature, nodes, rows, plan))


@routine
def _open_children(nodes: Array, number: int, left: int, half: int) -> None:
    """The children start empty, at the two ends of their parent's range."""
    parent = node_at(nodes, number)
    has_split = parent[GAIN] != NO_GAIN
    parent[CHILD] = left if has_split else 0
    shift = -half if parent[DEPTH] & 1 else half
    for side in range(2):
        child = node_at(nodes, left + side)
        for field in range(CHILD, layout.N_FIELDS):
            child[field] = 0
        child[layout.TREE], child[layout.PARENT] = parent[layout.TREE], number
        child[layout.KEY], child[DEPTH] = child_key(parent[layout.KEY], side), parent[DEPTH] + 1
        child[BEGIN] = child[END] = parent[END if side and has_split else BEGIN] + shift


@routine
def _sides_of_codes(node: Pointer, sides: Pointer) -> None:
    """Looking a side up is quicker than working it out."""
    cut, missing_left = node[layout.CUT], node[layout.MISSING_LEFT]
    has_split = node[GAIN] != NO_GAIN
    for code in range(layout.MAX_CODES):
        sides[code] = code_side(code, cut, missing_left) if has_split else 0


@routine
def _partition_piece(
    piece: int,
    thread: int,
    scratch: Array,
    by_feature: Array,
    nodes: Array,
    rows: Array,
    plan: Array,
) -> None:
    """Sort the piece aside, then make room for it by growing the children towards each other."""
    job, begin, size = find_piece(nodes, plan, piece)
    node, n_rows = node_at(nodes, plan[job, NODE]), by_feature.shape[1]
    lefts = recast(pointer(scratch, thread * SCRATCH_WORDS), np.int32)
    rights, sides = (
        pointer(lefts, PIECE_ROWS + 256),
        recast(pointer(lefts, 4 * PIECE_ROWS), np.uint8),
    )
    members = rows_at(rows, node, n_rows, begin, size, lefts)
    column = pointer(by_feature, node[layout.FEATURE] * n_rows)
    _sides_of_codes(node, sides)
    n_right = 0
    for at in range(size):
        row = members[at]
        lefts[at - n_right] = rights[n_right] = row
        n_right += sides[np.int64(column[np.int64(row)])]

    target = pointer(rows, atomic_add(node_at(nodes, node[CHILD]), END, size - n_right))
    for at in range(size - n_right):
        target[at] = lefts[at]
    target = pointer(rows, atomic_add(node_at(nodes, node[CHILD] + 1), BEGIN, -n_right) - n_right)
    for at in range(n_right):
        target[at] = rights[at]


@kernel
def _assign_leaves(
    board: Array,
    scratch: Array,
    by_feature: Array,
    nodes: Array,
    rows: Array,
    plan: Array,
    leaves: Array,
) -> None:
    for number in range(len(plan)):
        plan[number, NODE] = -1 if nodes[number, CHILD] else number
    n_pieces = cut_pieces(nodes, plan, PIECE_ROWS)
    share(board, n_pieces, _label_piece, (scratch, by_feature, nodes, rows, plan, leaves))


@routine
def _label_piece(
    piece: int,
    thread: int,
    scratch: Array,
    by_feature: Array,
    nodes: Array,
    rows: Array,
    plan: Array,
    leaves: Array,
) -> None:
    number, begin, size = find_piece(nodes, plan, piece)
    node, n_rows = node_at(nodes, number), by_feature.shape[1]
    spare = recast(pointer(scratch, thread * SCRATCH_WORDS), np.int32)
    members, sides = (
        rows_at(rows, node, n_rows, begin, size, spare),
        recast(pointer(spare, PIECE_ROWS), np.uint8),
    )
    column = pointer(by_feature, node[layout.FEATURE] * n_rows)
    labels = pointer(leaves, node[layout.TREE] * n_rows)
    _sides_of_codes(node, sides)
    for at in range(size):
        row = np.int64(members[at])
        labels[row] = 2 * number + sides[np.int64(column[row])]
