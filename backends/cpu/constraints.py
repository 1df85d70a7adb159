"""Extends the nodes' paths, and tells the searches what those allow.

A *guide* is one node's view of Constraints: pointers to its path and to its tree's traits, the
number of words of groups, and the two flags. Without constraints, the pointers are not read.
"""

from typing import Any

import numpy as np

from gpuboost.backends import layout
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.members import Pointer, node_at
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import (
    FIRST_FEATURE,
    LOWER,
    MIDDLE,
    PATH_GROUPS,
    SECOND_FEATURE,
    SIGN,
    TRAIT_GROUPS,
    TREE,
    UPPER,
    Array,
    Constraints,
    Growth,
)
from gpuboost.formulas import confining

Guide = tuple[Pointer, Pointer, int, bool, bool]
Fence = tuple[bool, float, float, int]  # whether there is one, the bounds, and the sign

_NONE = Constraints(np.zeros((1, 1, 1), np.int64), np.zeros((1, 1), np.int64), 0, False, False, 0)

child_bounds = inline(confining.child_bounds)
child_features, fits_path = inline(confining.child_features), inline(confining.fits_path)


def rules_of(growth: Growth) -> Any:
    """Constraints as a plain tuple, of one type whether or not there are any."""
    return tuple(growth.constraints or _NONE)


@kernel
def extend_paths(nodes: Array, rules: Any, parents: Array, first_child: int) -> None:
    traits, paths, most_features, _, _, feature_field = rules
    for index in range(2 * len(parents)):
        path = pointer(paths, (first_child + index) * paths.shape[1])
        number = parents[index >> 1]
        parent, old = node_at(nodes, number), pointer(paths, number * paths.shape[1])
        feature = parent[feature_field]
        trait = pointer(traits, (parent[TREE] * traits.shape[1] + feature) * traits.shape[2])
        split = parent[layout.THRESHOLD], trait[SIGN], index & 1
        path[LOWER], path[UPPER] = child_bounds(old[LOWER], old[UPPER], old[MIDDLE], *split)
        path[MIDDLE] = 0
        used = old[FIRST_FEATURE], old[SECOND_FEATURE], feature, most_features
        path[FIRST_FEATURE], path[SECOND_FEATURE] = child_features(*used)
        for word in range(paths.shape[1] - PATH_GROUPS):
            path[PATH_GROUPS + word] = old[PATH_GROUPS + word] & trait[TRAIT_GROUPS + word]


@routine
def guide_of(rules: Any, number: int, tree: int) -> Guide:
    traits, paths, _, confines, closes, _ = rules
    _, n_features, width = traits.shape
    own = pointer(paths, number * paths.shape[1]), pointer(traits, tree * n_features * width)
    return own[0], own[1], width - TRAIT_GROUPS, confines, closes


@routine
def is_open(guide: Guide, feature: int) -> bool:
    path, traits, n_words, _, closes = guide
    if not closes:
        return True
    shared, trait = 0, pointer(traits, feature * (TRAIT_GROUPS + n_words))
    for word in range(n_words):
        shared |= path[PATH_GROUPS + word] & trait[TRAIT_GROUPS + word]
    return bool(shared != 0 and fits_path(path[FIRST_FEATURE], path[SECOND_FEATURE], feature))


@routine
def fence_of(guide: Guide, feature: int) -> Fence:
    path, traits, n_words, confines, _ = guide
    if not confines:
        return False, 0.0, 0.0, 0
    bounds = recast(path, np.float64)
    return True, bounds[LOWER], bounds[UPPER], traits[feature * (TRAIT_GROUPS + n_words) + SIGN]
