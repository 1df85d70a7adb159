"""A model's nodes as a pandas frame."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuboost.data.columns import Kind
from gpuboost.data.schema import Schema, as_given
from gpuboost.explain.node_table import NO_NODE, NodeTable
from gpuboost.explain.outputs import Outputs
from gpuboost.explain.wording import column_keys


def frame_of(nodes: NodeTable, schema: Schema, outputs: Outputs) -> Any:
    trees, is_split = nodes.trees, ~nodes.is_leaf
    categories = [None if own is None else _as_objects(own) for own in schema.categories()]

    def numbers(lines: NDArray[np.int64], exist: NDArray[np.bool_]) -> Any:
        return pd.arrays.IntegerArray(nodes.number[lines], ~exist)

    columns = {
        "tree": nodes.tree,
        "node": nodes.number,
        "depth": nodes.depth,
        "parent": numbers(nodes.parent, nodes.parent != NO_NODE),
        "left": numbers(nodes.left, is_split),
        "right": numbers(nodes.left + 1, is_split),
        "column": pd.Categorical.from_codes(nodes.feature, column_keys(schema)),
        "threshold": _thresholds(nodes, schema, categories),
        "levels": _levels(nodes, categories),
        "missing": pd.Categorical.from_codes(
            np.where(is_split, 1 - nodes.missing_left, -1), ["left", "right"]
        ),
        "gain": np.where(is_split, nodes.gain, np.nan),
        "rows": nodes.count,
        "cover": nodes.cover,
        "tree_weight": trees.tree_weights[nodes.tree],
    }
    if trees.width < trees.n_outputs:
        columns["output"] = trees.first_outputs[nodes.tree]
    names = ["value"] if trees.width == 1 else [f"value {name}" for name in outputs.names]
    columns |= dict(zip(names, nodes.value.T, strict=True))
    return pd.DataFrame(columns).take(np.lexsort([nodes.number, nodes.tree])).reset_index(drop=True)


def _thresholds(nodes: NodeTable, schema: Schema, categories: list[Any]) -> Any:
    """Floats, or objects if any is a time or a level."""
    has_one = ~nodes.is_leaf & ~nodes.has_set
    thresholds: NDArray[Any] = np.where(has_one, nodes.threshold, np.nan)
    for feature in np.unique(nodes.feature[has_one]).tolist():
        kind, levels = Kind(schema.kinds[feature]), categories[feature]
        if levels is None and kind < Kind.DATES:
            continue
        (lines,) = np.nonzero(has_one & (nodes.feature == feature) & np.isfinite(nodes.threshold))
        thresholds, own = thresholds.astype(object, copy=False), nodes.threshold[lines]
        if levels is None:
            thresholds[lines] = _as_objects(as_given(kind, own))
        else:
            thresholds[lines] = levels[own.astype(np.int64)]
    return pd.Series(thresholds, dtype=thresholds.dtype)


def _levels(nodes: NodeTable, categories: list[Any]) -> NDArray[np.object_]:
    lists = np.full(len(nodes.left), None)
    for line in np.flatnonzero(nodes.has_set).tolist():
        known, places = categories[nodes.feature[line]], nodes.levels_apart(line)
        lists[line] = known[places[places < len(known)]].tolist()
    return lists


def _as_objects(values: NDArray[Any]) -> NDArray[np.object_]:
    """Times become pandas' own."""
    return np.asarray(pd.Series(values, dtype=values.dtype).astype(object))
