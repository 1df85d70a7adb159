"""Sets of codes become sets of levels, which every backend reads alike."""

import numpy as np
import pytest

from gpuboost.backends.host import HOST
from gpuboost.backends.layout import SET_BITS
from gpuboost.data.level_codes import code_levels
from gpuboost.model.branches import LEAF, Branches, routes_of, routes_on
from gpuboost.model.sets import MAX_PADDED, members_at, sets_of_levels
from gpuboost.ops.sets import store_sets
from gpuboost.ops.traverse import find_leaves


def test_a_run_of_levels_ends_with_its_feature():
    """Three places on from level 0 stands a 3, but it is the next feature's."""
    table = code_levels(2, {0: np.array([0, 7]), 1: np.array([3])})
    threshold = np.array([SET_BITS, 0, 0]).view(np.float64)
    given = np.array([3]), np.int32([0, LEAF, LEAF]), threshold, np.array([1, 0b110])
    assert members_at(sets_of_levels(HOST, *given, table)[1], 0).tolist() == [0, 7]


def stumps_on(members_by_tree, levels, missing_left):
    """A stump for each array of codes."""
    n_trees, table = len(members_by_tree), code_levels(1, {0: levels})
    starts, sets = np.arange(n_trees) * table.set_words, np.zeros(n_trees * table.set_words, int)
    owner, code = (
        np.repeat(range(n_trees), list(map(len, members_by_tree))),
        np.concat(members_by_tree),
    )
    store_sets(HOST, sets, starts, owner, code, np.ones(len(code), bool))
    sizes, feature = np.full(n_trees, 3), np.tile(np.int32([0, LEAF, LEAF]), n_trees)
    threshold = np.zeros(3 * n_trees)
    threshold.view(np.int64)[::3] = SET_BITS + starts
    sets = sets_of_levels(HOST, sizes, feature, threshold, sets, table)
    sides = np.full(3 * n_trees, missing_left)
    return Branches(sizes, sizes // 3, feature, threshold, sides, feature + 1, *sets)


@pytest.mark.parametrize("share_of_levels", [1.0, 0.98, 0.3, 0.002])
@pytest.mark.parametrize("missing_left", [False, True])
def test_a_set_holds_its_levels_and_nothing_else(backend, share_of_levels, missing_left):
    random = np.random.default_rng(0)
    levels = np.flatnonzero(random.random(5000) < share_of_levels)
    sizes = 1, 2, len(levels) // 50 + 1, len(levels) // 2, len(levels)
    codes = [np.sort(random.choice(len(levels), size, replace=False)) + 1 for size in sizes]
    branches = stumps_on(codes, levels, missing_left)
    routes = routes_of(branches.packed(), np.zeros(10), np.zeros(1), 1)
    values = np.append(np.arange(5100.0), [np.nan, -1, np.inf, 2**31, 2**32 + levels[0], 1e300])

    X = backend.from_host(values[:, None])
    leaves = backend.to_host(find_leaves(backend, X, routes_on(backend, routes)))
    for tree, own in enumerate(codes):
        expected = levels[own - 1]
        assert members_at(routes.sets, routes.set_roots[tree]).tolist() == expected.tolist()
        assert values[leaves[tree] == missing_left].tolist() == expected.tolist()
        assert branches.set_sizes[tree] <= 1 + MAX_PADDED * len(own)
