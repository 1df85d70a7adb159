"""Writes our trees in the peers' formats, so that all of them explain the very same model."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.contenders import check_xgboost_device
from gpuboost.model.branches import LEAF
from gpuboost.model.tree_sum import TreeSum


class PlainTree(NamedTuple):
    """By node, for numeric splits. A leaf's children are -1."""

    lefts: NDArray[np.int64]
    rights: NDArray[np.int64]
    features: NDArray[np.int32]
    thresholds: NDArray[np.float64]
    missing_left: NDArray[np.bool_]
    covers: NDArray[np.float64]
    values: NDArray[np.float64]  # [nodes, width]; a split has the mean of its leaves


def plain_trees(trees: TreeSum) -> Iterator[PlainTree]:
    branches, nodes, leaves = trees.branches, trees.node_bounds, trees.leaf_bounds
    for tree in range(trees.n_trees):
        own, own_leaves = slice(*nodes[tree : tree + 2]), slice(*leaves[tree : tree + 2])
        is_leaf = branches.feature[own] == LEAF
        lefts = np.where(is_leaf, -1, branches.left[own].astype(np.int64))
        covers, values = np.zeros(len(lefts)), np.zeros((len(lefts), trees.width))
        covers[is_leaf], values[is_leaf] = trees.covers[own_leaves], trees.values[own_leaves]
        for node in np.flatnonzero(~is_leaf)[::-1]:
            children = slice(lefts[node], lefts[node] + 2)
            covers[node] = covers[children].sum()
            values[node] = covers[children] @ values[children] / covers[node]
        rule = branches.feature[own], branches.threshold[own], branches.missing_left[own]
        yield PlainTree(lefts, lefts + ~is_leaf, *rule, covers, values)


def as_shap(trees: TreeSum) -> Any:
    import shap

    described = [
        {
            "children_left": tree.lefts,
            "children_right": tree.rights,
            "children_default": np.where(tree.missing_left, tree.lefts, tree.rights),
            "features": tree.features,
            "thresholds": tree.thresholds,
            "values": tree.values,
            "node_sample_weight": tree.covers,
        }
        for tree in plain_trees(trees)
    ]
    return shap.TreeExplainer({"trees": described, "base_offset": trees.baseline})


def as_xgboost(trees: TreeSum, n_columns: int, n_threads: int, device: str) -> Any:
    """For one output, and float32 tables."""
    import xgboost

    blank = xgboost.train({}, xgboost.DMatrix(np.zeros((1, n_columns)), [0]), 0)
    document = json.loads(blank.save_raw("json"))
    model = document["learner"]["gradient_booster"]["model"]
    model["trees"] = [
        _xgboost_tree(tree, n_columns) | {"id": at} for at, tree in enumerate(plain_trees(trees))
    ]
    model["gbtree_model_param"]["num_trees"] = str(trees.n_trees)
    model["tree_info"], model["iteration_indptr"] = [0] * trees.n_trees, [*range(trees.n_trees + 1)]
    booster = xgboost.Booster(model_file=bytearray(json.dumps(document).encode()))
    booster.set_param({"nthread": n_threads, "device": device})
    check_xgboost_device(booster, device)
    return booster


def _xgboost_tree(tree: PlainTree, n_columns: int) -> dict[str, Any]:
    size, is_split = len(tree.lefts), tree.lefts >= 0
    # XGBoost sends a value left if it is below a float32.
    near = tree.thresholds.astype(np.float32)
    above = np.where(near > tree.thresholds, near, np.nextafter(near, np.float32(np.inf)))
    parents = np.full(size, 2**31 - 1)
    parents[tree.lefts[is_split]] = parents[tree.rights[is_split]] = np.flatnonzero(is_split)
    arrays = {
        "left_children": tree.lefts,
        "right_children": tree.rights,
        "parents": parents,
        "split_indices": tree.features * is_split,
        "split_conditions": np.where(is_split, above, tree.values[:, 0]),
        "split_type": np.zeros(size, int),
        "default_left": tree.missing_left.astype(int),
        "base_weights": tree.values[:, 0],
        "loss_changes": np.zeros(size),
        "sum_hessian": tree.covers,
    }
    sizes = {"num_deleted": 0, "num_feature": n_columns, "num_nodes": size, "size_leaf_vector": 1}
    return (
        {name: array.tolist() for name, array in arrays.items()}
        | {f"categories{part}": [] for part in ("", "_nodes", "_segments", "_sizes")}
        | {"tree_param": {name: str(value) for name, value in sizes.items()}}
    )


def as_lightgbm(trees: TreeSum, n_columns: int) -> Any:
    """For one output, and covers that count rows."""
    import lightgbm

    lines = [
        *("tree", "version=v4", "num_class=1", "num_tree_per_iteration=1", "label_index=0"),
        f"max_feature_idx={n_columns - 1}",
        f"feature_names={' '.join(f'x{at}' for at in range(n_columns))}",
        f"feature_infos={' '.join(['none'] * n_columns)}",
    ]
    for at, tree in enumerate(plain_trees(trees)):
        fields = _lightgbm_tree(tree).items()
        lines += ["", f"Tree={at}", *(f"{name}={' '.join(map(str, of))}" for name, of in fields)]
    return lightgbm.Booster(model_str="\n".join([*lines, "", "end of trees", ""]))


def _lightgbm_tree(tree: PlainTree) -> dict[str, Any]:
    is_split, counts = tree.lefts >= 0, np.round(tree.covers).astype(int)
    numbers = np.where(is_split, is_split.cumsum() - 1, -(~is_split).cumsum())
    return {
        "num_leaves": [(~is_split).sum()],
        "num_cat": [0],
        "split_feature": tree.features[is_split],
        "threshold": tree.thresholds[is_split],
        "decision_type": 8 + 2 * tree.missing_left[is_split],  # NaN is missing, and its side
        "left_child": numbers[tree.lefts[is_split]],
        "right_child": numbers[tree.rights[is_split]],
        "leaf_value": tree.values[~is_split, 0],
        "leaf_count": counts[~is_split],
        "internal_count": counts[is_split],
    }
