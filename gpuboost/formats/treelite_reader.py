"""A Treelite model as a sum of our trees."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import treelite
from numpy.typing import NDArray

from gpuboost.backends.layout import SET_BITS
from gpuboost.formats import FormatError
from gpuboost.formats import treelite_fields as fields
from gpuboost.formulas.levels import BLOCK_BITS, BLOCK_MASK
from gpuboost.model.branches import LEAF, Branches
from gpuboost.model.sets import spans
from gpuboost.model.tree_sum import Gains, Link, TreeSum

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
# From thresholds on values as a library rounds them, to thresholds on the values as they are given.
Unround = Callable[[Floats], Floats]
_CLASSIFIERS = 0, 2  # the task types for two classes and for more


class Reading(NamedTuple):
    trees: TreeSum
    n_scores: list[int]  # of each target
    is_classifier: bool
    # Of each column that has sets but no known levels: the categories that its splits list. They
    # are its levels, and one more stands for any other category.
    listed: dict[int, Ints]


def header_field(model: treelite.Model, name: str) -> Any:
    field = model.get_header_accessor().get_field(name)
    return field if isinstance(field, str) else field.tolist()


def from_float32(thresholds: Floats) -> Floats:
    """The largest values that do not exceed the thresholds once they are rounded to float32."""
    with np.errstate(over="ignore", under="ignore"):
        nearest = thresholds.astype(np.float32)
        low = np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)
        ends = np.stack([low, np.nextafter(low, np.inf)]).astype(np.float64)
        middle = ends.clip(-(2.0**128), 2.0**128).sum(axis=0) / 2
        last = np.where(middle.astype(np.float32) > low, np.nextafter(middle, -np.inf), middle)
    return np.where(low == np.inf, np.inf, last)


def read_treelite(
    model: treelite.Model, columns: Ints, n_levels: Mapping[int, int], unround: Unround | None
) -> Reading:
    """The model's feature f is column ``columns[f]``. Those in ``n_levels`` hold level numbers."""
    n_scores = header_field(model, "num_class")
    order, outputs, n_rounds = _turns(model, n_scores)
    nodes = _Nodes(model, order)
    feature = nodes.read("split_index")
    if not np.isin(feature[~nodes.is_leaf], range(len(columns))).all():
        raise FormatError(f"a split reads none of its {len(columns)} features")
    feature = np.append(columns, LEAF)[np.where(nodes.is_leaf, LEAF, feature)].astype(np.int32)
    threshold = nodes.threshold if unround is None else unround(nodes.threshold)
    threshold = np.where(nodes.is_leaf, 0.0, threshold)
    set_sizes, sets, listed = _sets(nodes, feature, threshold, n_levels)

    link, n_outputs = _link(model, n_scores), sum(n_scores)
    places = np.flatnonzero(np.arange(max(n_scores)) < np.array(n_scores)[:, None])
    divisor = float(n_rounds) if header_field(model, "average_tree_output")[0] else 1.0
    counts, hessians = (nodes.read(name)[nodes.is_leaf] for name in ("data_count", "sum_hess"))
    branches = Branches(
        nodes.sizes,
        nodes.depths,
        feature,
        threshold,
        nodes.missing_left,
        nodes.left,
        set_sizes,
        sets,
    )
    trees = TreeSum(
        branches=branches,
        terms=_terms(nodes, outputs, n_outputs),
        baseline=np.array(header_field(model, "base_scores"))[places],
        covers=(hessians if hessians.any() else counts).astype(np.float64),
        counts=counts.astype(np.int32),
        tree_weights=np.full(len(order), 1 / divisor),
        find_gains=partial(Gains, nodes.read("gain") * ~nodes.is_leaf),
        divisor=divisor,
        link=link,
    )
    has_shares = link.name == "sigmoid" or min(n_scores) > 1
    is_classifier = header_field(model, "task_type")[0] in _CLASSIFIERS and has_shares
    return Reading(trees, n_scores, is_classifier, listed)


class _Nodes:
    """The nodes that rows can reach, in our order: tree by tree, and level by level."""

    def __init__(self, model: treelite.Model, order: Ints) -> None:
        self._trees = [model.get_tree_accessor(tree) for tree in order.tolist()]
        self._stored = np.array([tree.get_field("num_nodes")[0] for tree in self._trees], np.int64)
        kinds, comparisons = self._join("node_type"), self._join("cmp")
        has_threshold = kinds == fields.THRESHOLD_NODE
        threshold = self._join("threshold")
        if (has_threshold & ((comparisons < fields.BELOW) | np.isnan(threshold))).any():
            raise FormatError("a split tests for equality, or compares with NaN")
        is_strict = np.isin(comparisons, (fields.BELOW, fields.AT_LEAST))
        # No value is below minus infinity. Our split for that has every value up to infinity.
        is_void = has_threshold & is_strict & (threshold == -np.inf)
        is_swapped = (has_threshold & (comparisons >= fields.ABOVE)) ^ is_void
        with np.errstate(over="ignore", under="ignore"):
            threshold = np.where(is_strict, np.nextafter(threshold, -np.inf), threshold)

        children = np.column_stack([self._join("cleft"), self._join("cright")]).astype(np.int64)
        children[is_swapped] = children[is_swapped, ::-1]
        self._kept, self.tree, self.depths = self._walk(kinds != fields.LEAF_NODE, children)
        self.sizes = np.bincount(self.tree)
        self.is_leaf = kinds[self._kept] == fields.LEAF_NODE
        self.has_list = kinds[self._kept] == fields.LIST_NODE
        self.threshold = np.where(is_void, np.inf, threshold)[self._kept].astype(np.float64)
        default_left = self.read("default_left").astype(bool)
        self.missing_left = (default_left ^ is_swapped[self._kept]) & ~self.is_leaf
        earlier = (self.sizes // 2).cumsum() - self.sizes // 2
        left = 2 * ((~self.is_leaf).cumsum() - earlier[self.tree]) - 1
        self.left = np.where(self.is_leaf, 0, left).astype(np.int32)

    def read(self, name: str) -> NDArray[Any]:
        return self._join(name)[self._kept]

    def read_lists(self, name: str, wanted: NDArray[np.bool_]) -> tuple[NDArray[Any], Ints]:
        """The lists of the wanted nodes, end to end, and their lengths."""
        parts = [tree.get_field(name) for tree in self._trees]
        lengths = np.array([*map(len, parts)])
        starts, ends = (self.read(f"{name}_{at}")[wanted].astype(int) for at in ("begin", "end"))
        firsts = (lengths.cumsum() - lengths)[self.tree[wanted]] + starts
        return np.concat(parts)[spans(firsts, ends - starts)], ends - starts

    def _join(self, name: str) -> NDArray[Any]:
        """A statistic that a tree lacks is 0."""
        pairs = zip((tree.get_field(name) for tree in self._trees), self._stored, strict=True)
        return np.concat([own if len(own) else np.zeros(size, own.dtype) for own, size in pairs])

    def _walk(self, is_split: NDArray[np.bool_], children: Ints) -> tuple[Ints, Ints, Ints]:
        """Where each node is stored, its tree, and each tree's depth."""
        roots = self._stored.cumsum() - self._stored
        tree_of = np.arange(len(roots)).repeat(self._stored)
        levels, depths, n_seen = [roots], np.zeros(len(roots), np.int64), len(roots)
        while len(splits := levels[-1][is_split[levels[-1]]]):
            trees, own = tree_of[splits], children[splits]
            n_seen += own.size
            if n_seen > len(tree_of) or ((own < 0) | (own >= self._stored[trees, None])).any():
                raise FormatError("its nodes do not form trees")
            depths[trees] = len(levels)
            levels.append((own + roots[trees, None]).ravel())
        found = np.concat(levels)
        kept = found[tree_of[found].argsort(stable=True)]
        return kept, tree_of[kept], depths


def _turns(model: treelite.Model, n_scores: list[int]) -> tuple[Ints, Ints, int]:
    """An order in which the trees take turns; then [trees, values in a leaf], the output of each
    value, or -1 for padding; and how many trees add to an output."""
    if not model.num_tree:
        raise FormatError("it has no trees")
    is_real = np.arange(max(n_scores)) < np.array(n_scores)[:, None]
    numbers = np.where(is_real, is_real.cumsum().reshape(is_real.shape) - 1, -1)
    owners = zip(header_field(model, "target_id"), header_field(model, "class_id"), strict=True)
    indices = (tuple(slice(None) if at == fields.EVERY else at for at in own) for own in owners)
    outputs = np.array([numbers[index].ravel() for index in indices])
    n_trees = np.bincount(outputs[outputs >= 0], minlength=sum(n_scores))
    if np.ptp(n_trees):
        raise FormatError(f"its outputs have different numbers of trees, {n_trees.tolist()}")
    order = np.arange(len(outputs))
    if outputs.shape[1] == 1:
        order = outputs[:, 0].argsort(stable=True).reshape(len(n_trees), -1).T.ravel()
    return order, outputs[order], int(n_trees[0])


def _terms(nodes: _Nodes, outputs: Ints, n_outputs: int) -> Floats:
    values, lengths = nodes.read_lists("leaf_vector", nodes.is_leaf)
    if not lengths.any():
        values = nodes.read("leaf_value")[nodes.is_leaf]
    values = values.reshape(len(lengths), outputs.shape[1]).astype(np.float64)
    if outputs.shape[1] == 1:
        return values
    terms = np.zeros((len(values), n_outputs + 1))  # padding goes last
    np.put_along_axis(terms, outputs[nodes.tree[nodes.is_leaf]], values, axis=1)
    return terms[:, :-1].copy()


def _link(model: treelite.Model, n_scores: list[int]) -> Link:
    match name := header_field(model, "postprocessor"):
        case "identity" | "identity_multiclass":
            return Link()
        case "sigmoid" | "multiclass_ova" if len(n_scores) == 1 or max(n_scores) == 1:
            return Link("sigmoid", header_field(model, "sigmoid_alpha")[0])
        case "softmax" if len(n_scores) == 1:
            return Link("softmax")
        case "exponential":
            return Link("exp")
        case "exponential_standard_ratio":
            return Link("exp", -math.log(2) / header_field(model, "ratio_c")[0])
    raise FormatError(f"its postprocessor is {name!r}, on targets of {n_scores} score(s)")


def _sets(
    nodes: _Nodes, feature: NDArray[np.int32], threshold: Floats, n_levels: Mapping[int, int]
) -> tuple[Ints, Ints, dict[int, Ints]]:
    """``Branches.set_sizes``, ``sets`` and ``Reading.listed``. ``threshold`` is pointed to them."""
    members, lengths = nodes.read_lists("category_list", nodes.has_list)
    members, features = members.astype(np.int64), feature[nodes.has_list]
    owners, sizes, listed = features.repeat(lengths), np.zeros(len(features), np.int64), {}
    for column in np.unique(features).tolist():
        own = owners == column
        if (feature[~nodes.has_list] == column).any():
            raise FormatError(f"it splits column {column} both as categories and as numbers")
        if column not in n_levels:
            listed[column], members[own] = np.unique(members[own], return_inverse=True)
        elif (last := members[own].max(initial=0)) >= n_levels[column]:
            raise FormatError(
                f"it lists category {last} of column {column}, which has {n_levels[column]} levels"
            )
        sizes[features == column] = n_levels.get(column) or len(listed[column]) + 1

    n_words = (sizes + BLOCK_MASK) >> BLOCK_BITS
    blocks, masks = spans(np.zeros_like(n_words), n_words), np.zeros(n_words.sum(), np.int64)
    firsts = n_words.cumsum() - n_words
    np.bitwise_or.at(
        masks, firsts.repeat(lengths) + (members >> BLOCK_BITS), 1 << (members & BLOCK_MASK)
    )
    # A set goes against the missing values, so a list that goes with them gives way to the rest.
    goes_left = nodes.read("category_list_right_child") == 0
    is_inverted = (goes_left == nodes.missing_left)[nodes.has_list].repeat(n_words)
    n_bits = np.minimum(sizes.repeat(n_words) - (blocks << BLOCK_BITS), BLOCK_MASK + 1)
    masks ^= is_inverted * ((1 << n_bits) - 1)

    trees = nodes.tree[nodes.has_list]
    set_sizes = np.bincount(trees, n_words + 1, len(nodes.sizes)).astype(np.int64)
    heads = firsts + np.arange(len(firsts)) - (set_sizes.cumsum() - set_sizes)[trees]
    threshold.view(np.int64)[nodes.has_list] = SET_BITS + heads
    return set_sizes, np.insert(blocks << 32 | masks, firsts, n_words), listed
