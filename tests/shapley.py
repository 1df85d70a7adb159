"""Shapley values from their definition, a subset of the players at a time."""

import itertools
import math

import numpy as np

from gpuboost.backends.layout import SET_BITS, is_set
from gpuboost.model.branches import LEAF
from gpuboost.model.sets import members_at


def goes_right(branches, node, first_word, value):
    bits, missing_right = branches.threshold.view(np.int64)[node], ~branches.missing_left[node]
    if is_set(bits):
        return missing_right ^ (value in members_at(branches.sets, first_word + bits - SET_BITS))
    return missing_right if np.isnan(value) else value > branches.threshold[node]


def paths_of(trees, row):
    """For each leaf: its values by output, and each split's column, share and whether it is met."""
    branches, leaf_of = trees.branches, (trees.branches.feature == LEAF).cumsum() - 1
    first_words = branches.set_sizes.cumsum() - branches.set_sizes

    def visit(tree, node):
        if branches.feature[node] == LEAF:
            values, first = np.zeros(trees.n_outputs), trees.first_outputs[tree]
            values[first : first + trees.width] = trees.values[leaf_of[node]]
            return trees.covers[leaf_of[node]], [(values, [])]
        column, left = branches.feature[node], trees.node_bounds[tree] + branches.left[node]
        own_side = goes_right(branches, node, first_words[tree], row[column])
        children = [visit(tree, left + side) for side in (0, 1)]
        total = children[0][0] + children[1][0]
        return total, [
            (values, [(column, cover / total if total else 0.5, side == own_side), *steps])
            for side, (cover, paths) in enumerate(children)
            for values, steps in paths
        ]

    return [path for at in range(trees.n_trees) for path in visit(at, trees.node_bounds[at])[1]]


def brute_force(trees, row, players):
    """The expected values, the Shapley values [players, outputs] and the interaction values."""
    n, paths = max(players) + 1, paths_of(trees, row)
    subsets = [frozenset(s) for k in range(n + 1) for s in itertools.combinations(range(n), k)]
    worth = {
        present: trees.baseline
        + sum(
            values * math.prod(met if players[at] in present else share for at, share, met in steps)
            for values, steps in paths
        )
        for present in subsets
    }
    values, pairs = np.zeros((n, trees.n_outputs)), np.zeros((n, n, trees.n_outputs))
    for others, i in itertools.product(subsets, range(n)):
        if i in others:
            continue
        gain = worth[others | {i}] - worth[others]
        values[i] += gain / (n * math.comb(n - 1, len(others)))
        for j in set(range(n)) - others - {i}:
            beside = worth[others | {i, j}] - worth[others | {j}]
            pairs[i, j] += (beside - gain) / (2 * (n - 1) * math.comb(n - 2, len(others)))
    pairs[range(n), range(n)] = values - pairs.sum(axis=1)
    return worth[frozenset()], values, pairs
