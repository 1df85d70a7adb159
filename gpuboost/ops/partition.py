"""Sends rows down the splits: to new child nodes, or at the end to leaves."""

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Growth
from gpuboost.formulas.hashing import child_key
from gpuboost.formulas.splitting import NO_GAIN, code_side
from gpuboost.ops.constraints import extend_paths
from gpuboost.ops.dispatch import operation
from gpuboost.ops.members import Members, members_of
from gpuboost.ops.sets import with_set_sides


@operation
def partition(
    backend: Backend, by_feature: Array, growth: Growth, parents: Array, first_child: int
) -> None:
    """Give ``parents[i]`` the children ``first_child + 2 * i`` and the next, and share its rows.

    A parent with no split keeps its rows and CHILD 0, and its children are idle. The order of
    the rows inside a child is not defined: integer sums do not depend on it.
    Under constraints, the children also get their paths.
    """
    xp = backend.xp
    n_parents = parents.shape[0]
    nodes = xp.take(growth.nodes, parents, axis=0)
    splits = nodes[:, layout.GAIN] != NO_GAIN
    nodes[:, layout.CHILD] = xp.where(splits, first_child + 2 * xp.arange(n_parents), 0)
    backend.put(growth.nodes, parents, nodes)

    nodes[:, layout.END] = xp.where(splits, nodes[:, layout.END], nodes[:, layout.BEGIN])
    members = members_of(backend, growth, nodes, by_feature.shape[1])
    sides = sides_of(backend, by_feature, growth, nodes, members)
    order = xp.argsort(2 * members.owner + sides, stable=True)
    half = growth.rows.shape[0] // 2
    shift = xp.where(nodes[:, layout.DEPTH] % 2 == 0, xp.asarray(half), -half)
    moved = xp.astype(members.row[order], xp.int32)
    backend.put(growth.rows, members.position + shift[members.owner], moved)

    n_right = xp.zeros(n_parents, dtype=xp.int64)
    backend.scatter_add(n_right, members.owner, sides)
    begin, end = nodes[:, layout.BEGIN] + shift, nodes[:, layout.END] + shift
    bounds = begin, end - n_right, end
    for side in (0, 1):
        children = xp.zeros_like(nodes)
        children[:, layout.TREE] = nodes[:, layout.TREE]
        children[:, layout.KEY] = backend.evaluate(child_key, nodes[:, layout.KEY], side)
        children[:, layout.DEPTH] = nodes[:, layout.DEPTH] + 1
        children[:, layout.BEGIN], children[:, layout.END] = bounds[side : side + 2]
        children[:, layout.PARENT] = parents
        growth.nodes[first_child + side : first_child + 2 * n_parents : 2, :] = children
    if growth.constraints is not None:
        extend_paths(backend, growth, parents, first_child)


@operation
def assign_leaves(
    backend: Backend, by_feature: Array, growth: Growth, n_nodes: int, leaves: Array
) -> None:
    """Overwrite ``leaves`` [T, N] with ``2 * node + side`` for the last node that holds each row.

    The side is 0 at a node with no split. So the deepest splits need no partition of their own.
    Rows that are in no node keep what they had.
    """
    xp = backend.xp
    n_rows = leaves.shape[1]
    (last,) = xp.nonzero(growth.nodes[:n_nodes, layout.CHILD] == 0)
    nodes = xp.take(growth.nodes, last, axis=0)
    members = members_of(backend, growth, nodes, n_rows)
    splits = (nodes[:, layout.GAIN] != NO_GAIN)[members.owner]
    labels = 2 * last[members.owner] + xp.where(
        splits, sides_of(backend, by_feature, growth, nodes, members), 0
    )
    flat = xp.astype(xp.reshape(leaves, (-1,)), xp.int64)
    backend.put(flat, members.tree * n_rows + members.row, labels)
    leaves[...] = xp.astype(xp.reshape(flat, leaves.shape), leaves.dtype)


def sides_of(
    backend: Backend, by_feature: Array, growth: Growth, nodes: Array, members: Members
) -> Array:
    feature, cut, missing_left = (
        nodes[:, field][members.owner]
        for field in (layout.FEATURE, layout.CUT, layout.MISSING_LEFT)
    )
    code = backend.xp.astype(by_feature[feature, members.row], backend.xp.int64)
    sides = backend.evaluate(code_side, code, cut, missing_left)
    if not growth.set_words:
        return sides
    thresholds = nodes[:, layout.THRESHOLD][members.owner]
    return with_set_sides(backend, sides, growth.sets, 0, thresholds, code, missing_left)
