"""Puts the values of finished trees in the order that monotone features demand.

Each split on such a feature gets a *middle*. Every value on one side of it is held at or below the
middle, and every value on the other at or above. Missing values go to one side, whichever it is.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import CHILD, Array
from gpuboost.formulas.confining import INFINITE_BITS
from gpuboost.model.grove import Grove
from gpuboost.model.nodes import Nodes
from gpuboost.tree.constraints import Signs
from gpuboost.tree.grown import Grown


def ordered_tree(backend: Backend, nodes: Nodes, signs: Signs) -> Grove:
    """A CART tree of one output, with every node's value confined and its impurity as it was."""
    if not len(nodes.splits):
        return nodes.tree
    value, branches = nodes.value[:, -1].copy(), nodes.branches
    ways = _ways(signs, branches.feature, branches.threshold.view(np.int64))[nodes.splits]
    backend.compiled(_confine_levels)(nodes.splits, ways, value)
    values = np.column_stack([1.0 - value, value] if nodes.n_classes else [value])
    inner = np.column_stack([values, nodes.spreads])[nodes.splits]
    leaves = nodes.is_leaf
    return replace(nodes.tree, values=values[leaves], spreads=nodes.spreads[leaves], inner=inner)


def ordered_labels(
    backend: Backend, grown: Grown, signs: Signs, values: Array, weights: Array
) -> NDArray[np.float64]:
    """Confine the ``values`` of each label's leaf, moving only those that are out of order."""
    ways = _ways(signs, grown.nodes[:, layout.FEATURE], grown.nodes[:, layout.THRESHOLD])
    children = np.ascontiguousarray(grown.nodes[:, CHILD])
    sides = backend.compiled(_summarise_sides)(children, grown.kept, values, weights * 1.0)
    bounds = backend.compiled(_bound_sides)(children, grown.kept, ways, *sides)
    return np.asarray(
        np.minimum(np.maximum(values, bounds[0]), bounds[1])[grown.merged_labels(backend)]
    )


def _ways(signs: Signs, features: Array, threshold_bits: Array) -> Signs:
    """A split that sends only missing values right is free."""
    return np.where(threshold_bits == INFINITE_BITS, 0, signs[features])


def _confine_levels(splits: Array, ways: Array, value: Array) -> None:
    """Overwrites ``value``. The k-th split has the children 2k + 1 and 2k + 2."""
    lower, upper = np.full(len(value), -np.inf), np.full(len(value), np.inf)
    for number in range(len(splits)):
        floor, ceiling, left = lower[splits[number]], upper[splits[number]], 2 * number + 1
        for child in range(left, left + 2):
            value[child] = min(max(value[child], floor), ceiling)
            lower[child], upper[child] = floor, ceiling
        if ways[number]:
            low, high = (left, left + 1) if ways[number] > 0 else (left + 1, left)
            middle = min(max(value[low] * 0.5 + value[high] * 0.5, floor), ceiling)
            upper[low] = lower[high] = middle
            value[low], value[high] = min(value[low], middle), max(value[high], middle)


def _summarise_sides(
    children: Array, kept: Array, values: Array, weights: Array
) -> tuple[Array, Array, Array, Array]:
    """By label, over the leaves on that side of a split: mean, weight, least and greatest."""
    mean, weight, least, greatest = values.copy(), weights.copy(), values.copy(), values.copy()
    for label in range(len(values) - 1, -1, -1):
        child = children[label >> 1] + (label & 1)
        if not kept[label >> 1] or not children[label >> 1]:
            continue
        one, other = 2 * child, 2 * child + (1 if kept[child] else 0)
        weight[label] = weight[one] + (weight[other] if kept[child] else 0.0)
        share = weight[one] / weight[label]
        mean[label] = mean[one] * share + mean[other] * (1.0 - share)
        least[label] = min(least[one], least[other])
        greatest[label] = max(greatest[one], greatest[other])
    return mean, weight, least, greatest


def _bound_sides(
    children: Array, kept: Array, ways: Array, mean: Array, weight: Array, least: Array, most: Array
) -> tuple[Array, Array]:
    """By label. A node's labels start with the bounds of its side of its parent's split."""
    lower, upper = np.full(len(mean), -np.inf), np.full(len(mean), np.inf)
    for node in range(len(children)):
        if kept[node] and ways[node]:
            low, high = (2 * node, 2 * node + 1) if ways[node] > 0 else (2 * node + 1, 2 * node)
            floor, ceiling = lower[low], upper[low]
            below, above = min(max(mean[low], floor), ceiling), min(max(mean[high], floor), ceiling)
            share = 0.5 if below <= above else weight[low] / (weight[low] + weight[high])
            middle = below * share + above * (1.0 - share)
            # Past these, the middle would move leaves on one side to spare none on the other.
            middle = min(max(middle, min(most[low], least[high])), max(most[low], least[high]))
            upper[low] = lower[high] = min(max(middle, floor), ceiling)
        for at in range(4 if kept[node] and children[node] else 0):
            label, side = 2 * children[node] + at, 2 * node + (at >> 1)
            lower[label], upper[label] = lower[side], upper[side]
    return lower, upper
