"""A booster's trees."""

import math

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.model.branches import LEAF
from gpuboost.model.forest import Forest, Trees
from gpuboost.saving.branches import describe_branches, read_branches, spread
from gpuboost.saving.records import MAX_INT32, Fields, Record


def describe_forest(forest: Forest) -> Fields:
    trees = forest.trees
    return {
        "baseline": forest.baseline,
        "trees": describe_branches(trees.branches),
        "split_gains": trees.gain[trees.feature != LEAF],
        "gain_unit": float(forest.gain_unit),
        "leaf_values": trees.leaf_values,
        "leaf_rows": trees.n_rows,
        "leaf_weights": trees.weight,
        "leaf_residuals": trees.residual,
    }


def read_forest(record: Record, schema: Schema, n_outputs: int) -> Forest:
    branches = read_branches(record.record("trees"), schema)
    is_vector = record.get("leaf_values", np.ndarray).ndim == 2 and n_outputs > 1
    has_whole_rounds = is_vector or len(branches.sizes) % n_outputs == 0
    record.require(has_whole_rounds, "a round must have a tree for each output")
    is_leaf = branches.feature == LEAF
    leaves, splits = np.flatnonzero(is_leaf), np.flatnonzero(~is_leaf)
    shape = (len(leaves), n_outputs) if is_vector else (len(leaves),)
    by_leaf, value = (
        record.array("leaf_values", float, *shape),
        np.zeros((len(is_leaf), *shape[1:])),
    )
    value[leaves] = by_leaf
    trees = Trees(
        *branches,
        gain=spread(record.array("split_gains", float, len(splits)), splits, len(is_leaf)),
        value=value,
        n_rows=record.array("leaf_rows", np.int32, len(leaves), within=(0, MAX_INT32)),
        weight=record.array("leaf_weights", float, len(leaves), within=(0, math.inf)),
        residual=record.array("leaf_residuals", float, *shape),
    )
    baseline = record.array("baseline", float, n_outputs)
    record.require(np.isfinite(baseline).all(), "baseline must be finite")
    return Forest(trees, baseline, record.real("gain_unit"))
