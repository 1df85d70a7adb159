"""A sum of trees, and what follows from its scores, in ONNX. Values are [rows, outputs]."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.ensemble.voting import whole_votes
from gpuboost.formats.onnx_graph import Value, apply, side_by_side, sort
from gpuboost.model.branches import LEAF, Branches
from gpuboost.model.sets import members_of_splits
from gpuboost.model.tree_sum import Link, TreeSum

BRANCH_LEQ, BRANCH_MEMBER = 0, 6


def raw_scores(trees: TreeSum, matrix: Value) -> Value:
    n_leaves = np.diff(trees.leaf_bounds)
    if trees.width == 1:
        outputs, is_lone = trees.first_outputs.repeat(n_leaves), n_leaves.repeat(n_leaves) == 1
        sums = _ensemble(trees, matrix, trees.terms[:, 0], outputs, trees.n_outputs)
        if is_lone.any():
            sums += np.bincount(outputs[is_lone], trees.terms[is_lone, 0], trees.n_outputs)
    else:
        # A leaf of ONNX's has one number, so each tree tells which leaf a row has reached.
        firsts, tree = trees.leaf_bounds[:-1], np.arange(trees.n_trees).repeat(n_leaves)
        numbers = (np.arange(len(tree)) - firsts[tree]).astype(np.float64)
        leaves = _ensemble(trees, matrix, numbers, tree, trees.n_trees).astype(np.int64) + firsts
        by_round = np.array([0, trees.n_trees * trees.width // trees.n_outputs, trees.n_outputs])
        terms = apply("Reshape", apply("Gather", trees.terms, leaves), by_round)
        sums = apply("ReduceSum", terms, np.array([1]), keepdims=0)
    return sums / trees.divisor + trees.baseline


def linked(link: Link, raw: Value) -> Value:
    raw = raw if link.factor == 1 else raw * link.factor
    match link.name:
        case "identity":
            return raw
        case "exp":
            return apply("Exp", raw)
        case "sigmoid":  # onnxruntime's own operator loses small probabilities
            return apply("Reciprocal", apply("Exp", apply("Neg", raw)) + 1.0)
        case "softmax":
            return apply("Softmax", raw, axis=1)
        case "sort":
            return sort(raw, len(link.order))[0].columns(np.argsort(link.order))


def weighted_median(columns: list[Value], votes: NDArray[np.float64]) -> Value:
    """As ``voting.weighted_medians``."""
    (steps, half), (values, order) = whole_votes(votes), sort(side_by_side(columns), len(votes))
    is_below = apply("Less", apply("CumSum", apply("Gather", steps, order), 1), half)
    places = apply("ReduceSum", is_below.astype(np.int64), np.array([1]))
    return apply("GatherElements", values, places, axis=1)


def _ensemble(
    trees: TreeSum, matrix: Value, weights: NDArray[Any], targets: NDArray[Any], n_targets: int
) -> Value:
    """Each leaf adds its weight to its target, unless it is a whole tree.

    ONNX numbers splits and leaves apart, and a root must be a split. One more split, between two
    more leaves of 0, stands for the trees that have none. Those leaves come first, so that no
    root's two children have the same number: before 1.24, onnxruntime takes such a root for a leaf.
    """
    branches, roots = trees.branches, trees.node_bounds[:-1]
    is_leaf = branches.feature == LEAF
    (splits,) = (~is_leaf).nonzero()
    numbers = np.where(is_leaf, is_leaf.cumsum() + 2, (~is_leaf).cumsum()) - 1
    left = (branches.left + roots.repeat(branches.sizes))[splits]
    threshold, missing_left = branches.threshold[splits], branches.missing_left[splits]
    # The true branch is a threshold's left, and the side of a set, where missing values never go.
    has_set = np.isnan(threshold)
    is_flipped = has_set & missing_left
    true, false = left + is_flipped, left + ~is_flipped
    lists: dict[str, tuple[Any, Any]] = {
        "nodes_featureids": (branches.feature[splits], 0),
        "nodes_missing_value_tracks_true": (missing_left & ~has_set, 0),
        "nodes_truenodeids": (numbers[true], 0),
        "nodes_falsenodeids": (numbers[false], 1),
        "nodes_trueleafs": (is_leaf[true], 1),
        "nodes_falseleafs": (is_leaf[false], 1),
        "leaf_targetids": ([0, 0], targets),
    }
    attributes = {name: np.append(*parts).tolist() for name, parts in lists.items()}
    if has_set.any():
        parents, children = splits[has_set], false[has_set]
        is_same = branches.feature[children] == branches.feature[parents]
        is_chained = np.isin(parents, children[is_same])
        attributes["membership_values"] = _membership_values(branches, is_chained)
    return apply(
        "TreeEnsemble",
        matrix,
        n_targets=n_targets,
        tree_roots=np.where(is_leaf[roots], len(splits), numbers[roots]).tolist(),
        nodes_modes=np.where(np.append(has_set, False), BRANCH_MEMBER, BRANCH_LEQ).astype(np.uint8),
        nodes_splits=np.append(np.where(has_set, 0.0, threshold), 0.0),
        leaf_weights=np.append([0.0, 0.0], weights),
        **attributes,
    )


def _membership_values(branches: Branches, is_chained: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Each set's members, and then NaN. Two kinds of sets also get -1, which no row has.

    onnxruntime cannot read an empty set. And it merges a chained set, the false child of another
    on the same column, into its parent if their true subtrees look alike, even where those send
    missing values different ways. It merges no set that has a negative member.
    """
    members, sizes = members_of_splits(branches)
    is_padded = is_chained | (sizes == 0)
    members = np.insert(members.astype(float), sizes.cumsum()[is_padded], -1.0)
    return np.insert(members, (sizes + is_padded).cumsum(), np.nan)
