"""Lists the rows of many nodes at once."""

from typing import NamedTuple

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import BEGIN, DEPTH, END, TREE, Array, Growth


class Members(NamedTuple):
    """One entry for each row of each node, node after node."""

    owner: Array  # which of the nodes
    position: Array  # where in Growth.rows
    tree: Array
    row: Array


def members_of(
    backend: Backend, growth: Growth, nodes: Array, n_rows: int, limit: int | None = None
) -> Members:
    """``nodes`` holds lines of the node table. Each gives no more rows than the ``limit``."""
    xp = backend.xp
    sizes = nodes[:, END] - nodes[:, BEGIN]
    has_all = (sizes == n_rows) & (nodes[:, DEPTH] == 0)
    sizes = sizes if limit is None else xp.where(sizes < limit, sizes, limit)
    bounds = xp.cumulative_sum(sizes, include_initial=True)
    entries = xp.arange(int(bounds[-1]))
    owner = xp.searchsorted(bounds[1:], entries, side="right")
    position = entries + (nodes[:, BEGIN] - bounds[:-1])[owner]
    tree = nodes[:, TREE][owner]
    stored = xp.astype(growth.rows[position], xp.int64)
    row = xp.where(has_all[owner], position - tree * n_rows, stored)
    return Members(owner, position, tree, row)
