"""Walks one row at a time down many trees, all of them a level at a time.

In one tree a row must wait for each node before it can ask for the next. Other trees fill the wait.
"""

import numpy as np

from gpuboost.backends.cpu.arrivals import arrive, start_scores
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import inlined, kernel
from gpuboost.backends.cpu.matrix import Matrix
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import addresses_of, pointer
from gpuboost.backends.cpu.step import step_down
from gpuboost.backends.layout import LEAF_BITS, Array, Routes

# More are quicker side by side, a tree at a time.
FEW_ROWS = 4
TREES_ABREAST = 32


def walk_few_rows(backend: CpuBackend, X: Array, routes: Routes, raw: Array, leaves: Array) -> None:
    """Overwrites ``raw`` or ``leaves``, whichever is not empty."""
    # A copy has one type and layout, and takes less time than asking for X's address.
    _walk_rows(X.astype(np.float64, order="C"), backend.team.scratch, raw, leaves, *routes)


@kernel
def _walk_rows(
    X: Array,
    scratch: Array,
    raw: Array,
    leaves: Array,
    links: Array,
    values: Array,
    roots: Array,
    depths: Array,
    baseline: Array,
    sets: Array,
    set_roots: Array,
    width: int,
) -> None:
    """Numba is quicker to find the types of arrays than of a tuple of them."""
    routes = links, values, roots, depths, baseline, sets, set_roots, width
    nodes = pointer(scratch, 0)
    start_scores(raw, baseline, 0, len(X))
    for first in range(0, len(roots), TREES_ABREAST):
        size, own = min(TREES_ABREAST, len(roots) - first), pointer(roots, first)
        depth = 0
        for at in range(size):
            depth = max(depth, depths[first + at])
        for row in range(len(X)):
            cells = addresses_of((X,))[0] + row * X.shape[1] * X.itemsize, 0, 8, 0.0
            if set_roots[first] == set_roots[first + size]:
                _descend(cells, links, own, None, pointer(set_roots, first), size, depth, nodes)
            else:
                _descend(cells, links, own, sets, pointer(set_roots, first), size, depth, nodes)
            for at in range(size):
                nodes[at] = pointer(links, 2 * (own[at] + nodes[at]))[0] - LEAF_BITS
                arrive(pointer(nodes, at), row, 1, first + at, routes, raw, leaves)


@inlined
def _descend(
    row: Matrix,
    links: Array,
    roots: Pointer,
    sets: Array | None,
    set_roots: Pointer,
    size: int,
    depth: int,
    nodes: Pointer,
) -> None:
    """Overwrite ``nodes`` with the row's last in each tree. ``sets`` is None if none has any."""
    for at in range(size):
        nodes[at] = 0
    for _ in range(depth):
        moves = 0
        for at in range(size):
            root, node = pointer(links, 2 * roots[at]), nodes[at]
            if sets is not None and set_roots[at] < set_roots[at + 1]:
                nodes[at] = step_down(row, row[0], root, pointer(sets, set_roots[at]), node)
            else:
                nodes[at] = step_down(row, row[0], root, None, node)
            moves |= nodes[at] ^ node
        if not moves:
            return
