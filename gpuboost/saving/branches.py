"""The splits of trees. A file has no pointers to children, so it can describe nothing but trees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.layout import SET_BITS
from gpuboost.data.schema import Schema
from gpuboost.formulas.levels import BLOCK_BITS
from gpuboost.model.branches import LEAF, Branches
from gpuboost.saving.records import MAX_INT32, Fields, Record

Counts = NDArray[np.int64]


def describe_branches(branches: Branches) -> Fields:
    (splits,) = (branches.feature != LEAF).nonzero()
    threshold = branches.threshold.take(splits)
    (with_set,) = np.isnan(threshold).nonzero()
    tree = (branches.sizes // 2).cumsum().searchsorted(with_set, "right")
    heads = threshold.view(np.int64)[with_set] - SET_BITS + _starts(branches.set_sizes)[tree]
    threshold[with_set] = np.nan
    return {
        "sizes": branches.sizes,
        "feature": branches.feature,
        "threshold": threshold,
        "missing_left": branches.missing_left.take(splits),
        "set_lengths": branches.sets[heads],
        "set_words": np.delete(branches.sets, heads),
    }


def read_branches(record: Record, schema: Schema) -> Branches:
    sizes = record.array("sizes", np.int64, None, within=(1, MAX_INT32))
    record.require(len(sizes), "there must be a tree")
    columns = LEAF, schema.n_columns - 1
    feature = record.array("feature", np.int32, int(sizes.sum()), within=columns)
    (splits,) = (feature != LEAF).nonzero()
    roots, n_splits = _starts(sizes), sizes // 2
    found = np.diff(splits.searchsorted(roots), append=len(splits))
    record.require((2 * found + 1 == sizes).all(), "a tree must have one more leaf than splits")

    # Level by level, a tree's k-th split has the children 2k + 1 and 2k + 2.
    children = np.arange(1, 2 * len(splits), 2) + np.arange(len(sizes)).repeat(n_splits)
    record.require((children > splits).all(), "every node but a root must have a parent")
    children -= roots.repeat(n_splits)
    threshold = record.array("threshold", np.float64, len(splits))
    missing_left = record.array("missing_left", bool, len(splits))
    (with_set,) = np.isnan(threshold).nonzero()
    lengths, words = _read_sets(record, schema, feature[splits[with_set]])
    bounds = np.cumulative_sum(lengths + 1, include_initial=True)
    by_tree = bounds[with_set.searchsorted(np.cumulative_sum(n_splits, include_initial=True))]
    tree = n_splits.cumsum().searchsorted(with_set, "right")
    threshold.view(np.int64)[with_set] = SET_BITS + bounds[:-1] - by_tree[tree]
    return Branches(
        sizes=sizes,
        depths=_depths(splits, roots),
        feature=feature,
        threshold=spread(threshold, splits, len(feature)),
        missing_left=spread(missing_left, splits, len(feature)),
        left=spread(children.astype(np.int32), splits, len(feature)),
        set_sizes=np.diff(by_tree),
        sets=np.insert(words, _starts(lengths), lengths),
    )


def spread(values: NDArray[Any], nodes: Counts, n_nodes: int) -> NDArray[Any]:
    """``values`` at these nodes, and 0 at the others."""
    by_node = np.zeros(n_nodes, values.dtype)
    by_node[nodes] = values
    return by_node


def _read_sets(
    record: Record, schema: Schema, features: NDArray[np.int32]
) -> tuple[Counts, Counts]:
    record.require(schema.is_categorical[features].all(), "only categories can split by a set")
    lengths = record.array("set_lengths", np.int64, len(features), within=(1, MAX_INT32))
    words = record.array("set_words", np.int64, int(lengths.sum()), within=(0, 2**63 - 1))
    rises = np.diff(words >> 32, prepend=-1) > 0
    rises[_starts(lengths)] = True
    record.require(rises.all(), "the blocks of a set must rise")
    last = words[lengths.cumsum() - 1]
    highest_bit = np.frexp((last & 0xFFFFFFFF | 1).astype(np.float64))[1] - 1
    n_levels = np.array([len(levels.values) for levels in schema.levels], np.int64)
    n_levels = n_levels[np.searchsorted(schema.recoded, features)]
    is_known = (last >> 32 << BLOCK_BITS) + highest_bit < n_levels
    record.require(is_known.all(), "a set must hold only levels of its column")
    return lengths, words


def _depths(splits: Counts, roots: Counts) -> Counts:
    """Follows the end of each level down: the next level ends after the children of this one."""
    depths, trees = np.zeros(len(roots), np.int64), np.arange(len(roots))
    ends = roots + 1
    while len(trees):
        deeper = 2 * splits.searchsorted(ends) + trees + 1
        trees, ends = trees[deeper > ends], deeper[deeper > ends]
        depths[trees] += 1
    return depths


def _starts(sizes: Counts) -> Counts:
    return np.cumulative_sum(sizes, include_initial=True)[:-1]
