"""Lists the rows of many nodes at once."""

from typing import NamedTuple

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import BEGIN, END, TREE, Array, Growth


class Members(NamedTuple):
    """One entry for each row of each node, node after node."""

    owner: Array  # which of the nodes
    position: Array  # where in Growth.rows
    tree: Array
    row: Array


def members_of(backend: Backend, growth: Growth, nodes: Array, n_rows: int) -> Members:
    """``nodes`` holds lines of the node table."""
    xp = backend.xp
    sizes = nodes[:, END] - nodes[:, BEGIN]
    bounds = xp.cumulative_sum(sizes, include_initial=True)
    entries = xp.arange(int(bounds[-1]))
    owner = xp.searchsorted(bounds[1:], entries, side="right")
    position = entries + (nodes[:, BEGIN] - bounds[:-1])[owner]
    tree = nodes[:, TREE][owner]
    stored = xp.astype(growth.rows[position], xp.int64)
    row = xp.where((sizes == n_rows)[owner], position - tree * n_rows, stored)
    return Members(owner, position, tree, row)
