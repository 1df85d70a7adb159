"""A sum of trees as a Treelite model. Fields are set as arrays: the builder takes single nodes."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import treelite
from numpy.typing import NDArray
from treelite import model_builder

from gpuboost.data.columns import Kind
from gpuboost.data.schema import Schema
from gpuboost.explain.node_table import NodeTable
from gpuboost.formats import FormatError
from gpuboost.formats import treelite_fields as fields
from gpuboost.model.sets import members_of_splits
from gpuboost.model.tree_sum import TreeSum

MAX_CATEGORY = 2**32 - 1
_POSTPROCESSORS = {
    "identity": "identity",
    "sigmoid": "sigmoid",
    "softmax": "softmax",
    "exp": "exponential",
}

Categories = Mapping[int, NDArray[Any]]  # by column: the number that stands for each level


class Task(NamedTuple):
    name: str  # Treelite's
    n_classes: list[int]  # how many raw scores each target has


def task_of(trees: TreeSum, classes: Any, ranks: bool) -> Task:
    """``classes`` is a classifier's ``classes_``, and else None."""
    if classes is None:
        return Task("kLearningToRank" if ranks else "kRegressor", [1] * trees.n_outputs)
    sizes = [*map(len, classes if isinstance(classes, list) else np.atleast_2d(classes))]
    if sum(sizes) == trees.n_outputs:
        return Task("kMultiClf", sizes)
    return Task("kBinaryClf", [1] * trees.n_outputs)


def treelite_of(
    trees: TreeSum, schema: Schema, task: Task, by_position: bool, classes: Any
) -> treelite.Model:
    by_value = {} if by_position else _levels_that_are_numbers(schema)
    levels = [
        None if own is None or at in by_value else own.tolist()
        for at, own in enumerate(schema.categories())
    ]
    attributes = {"feature_names": schema.names, "categories": levels, "classes": classes}
    n_targets, widest = len(task.n_classes), max(task.n_classes)
    if trees.width == 1:
        targets, own_classes = np.divmod(trees.first_outputs, widest)
    else:  # targets with fewer classes are padded
        places = np.flatnonzero(np.arange(widest) < np.array(task.n_classes)[:, None])
        trees = trees.over_outputs(places, n_targets * widest)
        targets = np.full(trees.n_trees, fields.EVERY if n_targets > 1 else 0)
        own_classes = np.full(trees.n_trees, fields.EVERY if widest > 1 else 0)

    postprocessor, factor = _postprocessor(trees, widest)
    is_mean = trees.divisor == trees.n_trees * trees.width // trees.n_outputs > 1
    shape = (1, 1) if trees.width == 1 else (n_targets, widest)
    builder = model_builder.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=model_builder.Metadata(
            schema.n_columns, task.name, is_mean, n_targets, task.n_classes, shape
        ),
        tree_annotation=model_builder.TreeAnnotation(
            trees.n_trees, targets.tolist(), own_classes.tolist()
        ),
        postprocessor=postprocessor,
        base_scores=(trees.baseline * factor).tolist(),
    )
    for _ in range(trees.n_trees):  # a leaf stands for each, until its fields are set
        builder.start_tree()
        builder.start_node(0)
        builder.leaf([0.0] * trees.width if trees.width > 1 else 0.0)
        builder.end_node()
        builder.end_tree()
    model = builder.commit()
    model.get_header_accessor().set_field("attributes", json.dumps(attributes, default=_plain))
    _set_trees(model, trees, (trees.terms if is_mean else trees.values) * factor, by_value)
    return model


def _levels_that_are_numbers(schema: Schema) -> Categories:
    """Numbers stand for themselves, since a matrix of them would be misread as positions."""
    levels = {
        at: np.asarray(own.values)
        for at, own in schema.levels_by_column().items()
        if schema.kinds[at] == Kind.NUMBERS
    }
    unfit = [
        schema.names[at] if schema.names else at
        for at, own in levels.items()
        if not schema.is_categorical[at] or not np.array_equal(own.clip(0, MAX_CATEGORY) // 1, own)
    ]
    if unfit:
        raise FormatError(
            f"its categories are unordered whole numbers from 0 to {MAX_CATEGORY:,}, which those "
            f"of the columns {unfit} are not. With by_position=True, it takes each level's "
            "position in categories_"
        )
    return levels


def _postprocessor(trees: TreeSum, widest: int) -> tuple[model_builder.PostProcessorFunc, float]:
    """And the link's factor, unless the postprocessor applies it."""
    if trees.link is None:
        raise FormatError("it has one link, and each of these members has a link of its own")
    if trees.link.name == "sort":
        raise FormatError("it cannot sort a row's quantiles. Fit a model for each alpha")
    name, factor = _POSTPROCESSORS[trees.link.name], trees.link.factor
    if widest > 1:
        name = {"identity": "identity_multiclass", "sigmoid": "multiclass_ova"}.get(name, name)
    if trees.link.name == "sigmoid":
        return model_builder.PostProcessorFunc(name, sigmoid_alpha=factor), 1.0
    return model_builder.PostProcessorFunc(name), factor


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _set_trees(
    model: treelite.Model, trees: TreeSum, values: NDArray[np.float64], by_value: Categories
) -> None:
    nodes, bounds = NodeTable(trees, 0, trees.n_trees), trees.node_bounds
    by_node, (listed, list_sizes) = _node_fields(nodes, values), _lists(nodes, by_value)
    is_vector = trees.width > 1
    ragged = {
        "category_list": (listed, list_sizes),
        "leaf_vector": (values.ravel(), nodes.is_leaf * trees.width * is_vector),
    }
    ends = {name: sizes.cumsum() for name, (_, sizes) in ragged.items()}
    for tree in range(trees.n_trees):
        accessor, span = model.get_tree_accessor(tree), slice(*bounds[tree : tree + 2])
        accessor.set_field("num_nodes", np.array([span.stop - span.start], np.int32))
        accessor.set_field("has_categorical_split", np.array([nodes.has_set[span].any()], np.uint8))
        for name, own in by_node.items():
            accessor.set_field(name, own[span])
        for name, (content, sizes) in ragged.items():
            stops, starts = ends[name][span], ends[name][span] - sizes[span]
            accessor.set_field(name, content[starts[0] : stops[-1]])
            accessor.set_field(f"{name}_begin", (starts - starts[0]).astype(np.uint64))
            accessor.set_field(f"{name}_end", (stops - starts[0]).astype(np.uint64))


def _node_fields(nodes: NodeTable, values: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
    is_leaf, has_set, left = nodes.is_leaf, nodes.has_set, nodes.trees.branches.left
    has_threshold, leaf_value = ~is_leaf & ~has_set, np.zeros(len(left))
    leaf_value[is_leaf] = values[:, 0] if values.shape[1] == 1 else 0.0
    kinds = has_threshold * fields.THRESHOLD_NODE + has_set * fields.LIST_NODE
    return {
        "node_type": kinds.astype(np.int8),
        "cleft": np.where(is_leaf, -1, left).astype(np.int32),
        "cright": np.where(is_leaf, -1, left + 1).astype(np.int32),
        "split_index": nodes.feature.astype(np.int32),
        "default_left": nodes.missing_left.astype(np.uint8),
        "leaf_value": leaf_value,
        "threshold": np.where(has_threshold, nodes.threshold, 0.0),
        "cmp": (has_threshold * fields.AT_MOST).astype(np.int8),
        "category_list_right_child": (has_set & nodes.missing_left).astype(np.uint8),
        "data_count": nodes.count.astype(np.uint64),
        "data_count_present": np.full(len(left), nodes.count.any(), np.uint8),
        "sum_hess": nodes.cover,
        "sum_hess_present": np.full(len(left), nodes.cover.any(), np.uint8),
        "gain": nodes.gain,
        "gain_present": (~is_leaf).astype(np.uint8),
    }


def _lists(nodes: NodeTable, by_value: Categories) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The categories of all sets, end to end, and how many each node has."""
    members, set_sizes = members_of_splits(nodes.trees.branches)
    sizes = np.zeros(len(nodes.left), np.int64)
    sizes[nodes.has_set] = set_sizes
    features = nodes.feature.repeat(sizes)
    for column, levels in by_value.items():
        members[features == column] = levels[members[features == column]]
    return members.astype(np.uint32), sizes
