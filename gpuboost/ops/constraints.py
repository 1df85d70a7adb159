"""What a node's path from the root allows it: which features, and which values."""

from typing import NamedTuple

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import (
    FIRST_FEATURE,
    LOWER,
    MIDDLE,
    PATH_GROUPS,
    SECOND_FEATURE,
    TRAIT_GROUPS,
    UPPER,
    Array,
    Constraints,
    Growth,
)
from gpuboost.formulas import confining
from gpuboost.ops.node_rows import NodeRows


class Fence(NamedTuple):
    """The last inputs of the formulas in ``confining.py``."""

    l1: Array
    lower: Array
    upper: Array
    sign: Array


def extend_paths(backend: Backend, growth: Growth, parents: Array, first_child: int) -> None:
    """Overwrite the paths of the children that ``partition`` gives these nodes."""
    xp, rules, order = backend.xp, constraints_of(growth), backend.xp.arange(2 * parents.shape[0])
    nodes, paths = (
        xp.take(each, parents[order // 2], axis=0) for each in (growth.nodes, rules.paths)
    )
    tree, feature = nodes[:, layout.TREE], nodes[:, rules.feature_field]
    split = nodes[:, layout.THRESHOLD], signs_of(growth, feature), order % 2
    old = (paths[:, at] for at in (LOWER, UPPER, MIDDLE))
    paths[:, LOWER], paths[:, UPPER] = backend.evaluate(confining.child_bounds, *old, *split)
    paths[:, MIDDLE] = 0
    used = (
        paths[:, FIRST_FEATURE],
        paths[:, SECOND_FEATURE],
        feature,
        xp.asarray(rules.most_features),
    )
    paths[:, FIRST_FEATURE], paths[:, SECOND_FEATURE] = backend.evaluate(
        confining.child_features, *used
    )
    for word in range(rules.n_words):
        paths[:, PATH_GROUPS + word] &= rules.traits[..., TRAIT_GROUPS + word][tree, feature]
    rules.paths[first_child : first_child + order.shape[0], :] = paths


def constraints_of(growth: Growth) -> Constraints:
    assert growth.constraints is not None
    return growth.constraints


def are_open(backend: Backend, growth: Growth, ids: Array, features: Array) -> Array:
    """Whether these nodes may split on these features. The two broadcast."""
    rules, (ids, features) = constraints_of(growth), backend.xp.broadcast_arrays(ids, features)
    tree, shared = growth.nodes[:, layout.TREE][ids], backend.xp.zeros_like(ids)
    for word in range(rules.n_words):
        groups = rules.traits[..., TRAIT_GROUPS + word][tree, features]
        shared |= rules.paths[:, PATH_GROUPS + word][ids] & groups
    used = rules.paths[:, FIRST_FEATURE][ids], rules.paths[:, SECOND_FEATURE][ids]
    return (shared != 0) & backend.evaluate(confining.fits_path, *used, features)


def signs_of(growth: Growth, features: Array) -> Array:
    return constraints_of(growth).traits[0, :, layout.SIGN][features]


def bounds_of(backend: Backend, growth: Growth, ids: Array) -> tuple[Array, Array]:
    paths, floats = constraints_of(growth).paths, backend.xp.float64
    lower, upper = (backend.bitcast(paths[:, at][ids], floats) for at in (LOWER, UPPER))
    return lower, upper


def fence_of(backend: Backend, growth: Growth, ids: Array, signs: Array) -> Fence:
    """In the units of the nodes' trees."""
    l1 = growth.limits[:, layout.L1][growth.nodes[:, layout.TREE][ids]]
    return Fence(l1, *bounds_of(backend, growth, ids), signs)


def fence_in_steps(backend: Backend, fence: Fence, rows: NodeRows, node: Array) -> Fence:
    """In the units of each ``node`` among those of ``rows``."""
    scale, centre = rows.value_scale[node], rows.centre[node]
    l1 = backend.evaluate(confining.l1_steps, fence.l1, rows.weight_scale[node], scale)
    lower, upper = (backend.evaluate(confining.bound_steps, at, centre, scale) for at in fence[1:3])
    return Fence(l1, lower, upper, fence.sign)


def store_middles(backend: Backend, growth: Growth, ids: Array, middles: Array) -> None:
    paths = constraints_of(growth).paths
    lines = backend.xp.take(paths, ids, axis=0)
    lines[:, MIDDLE] = backend.bitcast(middles, backend.xp.int64)
    backend.put(paths, ids, lines)
