"""Single trees."""

import math
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuboost.model.grove import Grove
from gpuboost.saving.branches import describe_branches, read_branches
from gpuboost.saving.labels import describe_classes, read_classes
from gpuboost.saving.records import MAX_INT32, Fields, Record, Writer
from gpuboost.tree.cart import CLASS_CRITERIA, VALUE_CRITERIA


def describe_tree(model: Any, writer: Writer) -> Fields:
    grove = model.grove_
    return {
        "classes": describe_classes(model, writer),
        "criterion": model._fitted_criterion,
        "max_features": model.max_features_,
        "trees": describe_branches(grove.branches),
        "leaf_values": grove.values,
        "leaf_weights": grove.weights,
        "leaf_rows": grove.counts,
        "leaf_spreads": grove.spreads if len(grove.spreads) else None,
        "leaf_draws": grove.draws if len(grove.draws) else None,
        "split_values": grove.inner if len(grove.inner) else None,
    }


def restore_tree(model: Any, record: Record) -> None:
    classes = read_classes(record) if is_classifier(model) else None
    criterion = record.choice("criterion", CLASS_CRITERIA if classes else VALUE_CRITERIA)
    branches = read_branches(record.record("trees"), model._schema)
    n_leaves = (len(branches.feature) + len(branches.sizes)) // 2
    n_splits = len(branches.feature) - n_leaves
    if classes:
        width, spreads = sum(map(len, classes)), np.empty(0)
        values = record.array("leaf_values", float, n_leaves, width, within=(0, 1))
        if record.has("leaf_spreads") or record.has("split_values"):
            spreads = record.array("leaf_spreads", float, n_leaves)
    else:
        values = record.array("leaf_values", float, n_leaves, None)
        width, spreads = values.shape[1], record.array("leaf_spreads", float, n_leaves)
        record.require(width, "there must be an output")
    draws, inner = np.empty((0, width)), np.empty((0, width + 1))
    if record.has("leaf_draws"):
        draws = record.array("leaf_draws", float, n_leaves, width)
    if record.has("split_values") or (criterion == "absolute_error" and n_splits):
        inner = record.array("split_values", float, n_splits, width + 1)
    weights = record.array("leaf_weights", float, n_leaves, within=(0, math.inf))
    counts = record.array("leaf_rows", np.int32, n_leaves, within=(0, MAX_INT32))
    model._adopt(Grove(*branches.packed(), values, weights, counts, spreads, draws, inner), classes)
    # The parameters may have been set since the fit.
    model._fitted_criterion = criterion
    model.max_features_ = record.integer("max_features", 1, model.n_features_in_)
