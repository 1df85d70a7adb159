"""How much a model's splits use each of its user's columns."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuboost.explain.node_table import NodeTable
from gpuboost.model.branches import LEAF
from gpuboost.model.tree_sum import TreeSum

KINDS = ("gain", "splits", "cover")


def importances_of(
    trees: TreeSum, kind: str, sources: Sequence[Sequence[int]], n_columns: int, normalize: bool
) -> NDArray[np.float64]:
    """By source column. The ``sources`` of each of the trees' features share its total equally."""
    amounts, exponent = _by_node(trees, kind)
    feature = trees.branches.feature
    by_feature = np.bincount(feature[feature != LEAF], amounts[feature != LEAF], len(sources))
    totals = np.zeros(n_columns)
    for amount, columns in zip(by_feature.tolist(), sources, strict=True):
        for column in columns:
            totals[column] += amount / len(columns)
    if normalize:
        return totals / (math.fsum(totals) or 1.0)
    with np.errstate(over="ignore"):
        return np.ldexp(totals, exponent)


def _by_node(trees: TreeSum, kind: str) -> tuple[NDArray[np.float64], int]:
    """Amounts, in units of a power of two that keeps their sums finite, and its exponent."""
    if kind == "splits":
        return np.ones(len(trees.branches.feature)), 0
    if kind == "gain":
        amounts, exponent = trees.gains
    else:
        covers = NodeTable(trees, 0, trees.n_trees).cover
        exponent = math.frexp(covers.max())[1]
        amounts = np.ldexp(covers, -exponent)
    return amounts * trees.tree_weights.repeat(trees.branches.sizes), exponent
