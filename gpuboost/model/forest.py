"""A sum of trees, tied to no device."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Routes
from gpuboost.model.branches import LEAF, Branches, routes_of, routes_on
from gpuboost.model.grove import Grove
from gpuboost.model.numbering import Numbering
from gpuboost.ops.traverse import find_leaves, traverse

# Bounds the memory of staged scores.
LEAVES_AT_ONCE = 2**22


class Trees(NamedTuple):
    """The fields of Branches, two more for each node, and three for each leaf.

    With vector leaves, ``value`` and ``residual`` have a second axis, of outputs.
    """

    sizes: NDArray[np.int64]
    depths: NDArray[np.int64]
    feature: NDArray[np.int32]
    threshold: NDArray[np.float64]
    missing_left: NDArray[np.bool_]
    left: NDArray[np.int32]
    set_sizes: NDArray[np.int64]
    sets: NDArray[np.int64]
    gain: NDArray[np.float64]  # at a split, in a unit common to one forest
    value: NDArray[np.float64]  # at a leaf
    n_rows: NDArray[np.int32]
    weight: NDArray[np.float64]
    residual: NDArray[np.float64]  # the weighted mean of the negative gradient

    @staticmethod
    def none() -> Trees:
        kinds = "i8", "i8", "i4", "f8", "?", "i4", "i8", "i8", "f8", "f8", "i4", "f8", "f8"
        return Trees._make(np.empty(0, kind) for kind in kinds)

    @staticmethod
    def bare(n_trees: int) -> Trees:
        """Each is one leaf, of value 0."""
        trees = Trees._make(np.zeros(n_trees, array.dtype) for array in Trees.none())
        sizes, feature = np.ones(n_trees, np.int64), np.full(n_trees, LEAF, np.int32)
        return trees._replace(sizes=sizes, feature=feature, sets=trees.sets[:0])

    @staticmethod
    def join(parts: Sequence[Trees]) -> Trees:
        parts = [part for part in parts if len(part.sizes)] or parts  # ``none`` suits any width
        return Trees(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    @property
    def branches(self) -> Branches:
        return Branches(*self[:8])

    @property
    def width(self) -> int:
        """How many outputs a leaf has."""
        return math.prod(self.value.shape[1:])

    @property
    def leaf_values(self) -> NDArray[np.float64]:
        return np.compress(self.feature == LEAF, self.value, axis=0)

    def between(self, first: int, stop: int) -> Trees:
        begin, end = (int(self.sizes[:at].sum()) for at in (first, stop))
        leaves = slice((begin + first) // 2, (end + stop) // 2)
        words = slice(*(int(self.set_sizes[:at].sum()) for at in (first, stop)))
        return self._select(slice(first, stop), slice(begin, end), words, leaves)

    def take(self, trees: NDArray[np.intp]) -> Trees:
        def parts_of(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
            own, ends = sizes[trees], sizes.cumsum()[trees]
            return np.asarray(np.arange(own.sum()) + (ends - own.cumsum()).repeat(own))

        return self._select(
            trees, *map(parts_of, (self.sizes, self.set_sizes, self.sizes // 2 + 1))
        )

    def _select(self, trees: Any, nodes: Any, words: Any, leaves: Any) -> Trees:
        spans = [trees] * 2 + [nodes] * 4 + [trees, words] + [nodes] * 2 + [leaves] * 3
        arrays: Sequence[Any] = self
        return Trees._make(array[span] for array, span in zip(arrays, spans, strict=True))


def grove_of_means(
    branches: Branches,
    means: NDArray[np.float64],
    weights: NDArray[np.float64],
    counts: NDArray[np.int32],
) -> Grove:
    """Regression trees whose impurity is the spread between leaves, with none inside them.

    Every fall in impurity is then as if the rows were known.
    """
    weights = np.maximum(weights, np.finfo(float).smallest_subnormal)  # a bag may be empty
    by_leaf = (
        means.reshape(len(weights), -1),
        weights,
        counts,
        np.zeros(len(means)),
        np.empty((0, 1)),
    )
    return Grove(*branches.packed(), *by_leaf, np.empty((0, 2)))


@dataclass(frozen=True, eq=False)
class Forest:
    """Output k is ``baseline[k]`` plus trees k, k + K, k + 2K and so on, in that order.

    With vector leaves, it is that plus entry k of every tree's leaf.
    """

    trees: Trees
    baseline: NDArray[np.float64]
    gain_unit: float = 0.0  # gains are those of the gradients times this; 0 if there are none

    def __eq__(self, other: object) -> bool:
        """Whether every bit is the same."""
        return isinstance(other, Forest) and self._bytes() == other._bytes()

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def n_rounds(self) -> int:
        return len(self.trees.sizes) // self.trees_per_round

    @property
    def trees_per_round(self) -> int:
        return len(self.baseline) // self.trees.width

    @cached_property
    def steps_per_row(self) -> int:
        return int(self.trees.depths.sum())

    def first_rounds(self, n_rounds: int) -> Forest:
        return replace(self, trees=self.trees.between(0, n_rounds * self.trees_per_round))

    def raw_scores(self, backend: Backend, X: Array) -> Array:
        """float64[K, N] for a matrix on the backend's device."""
        return traverse(backend, X, routes_on(backend, self._routes))

    def leaves(self, backend: Backend, X: Array) -> Array:
        """int32[T, N]: the number, within its tree, of the leaf that each row reaches."""
        return find_leaves(backend, X, routes_on(backend, self._routes))

    def numbering(self) -> Numbering:
        return Numbering(self._routes)

    def stages(
        self, raw: NDArray[np.float64], leaves_of: Callable[[Forest], NDArray[np.int32]]
    ) -> Iterator[NDArray[np.float64]]:
        """New scores [K, N] after each round, from ``raw`` on. The baseline is not added."""
        n_trees, n_rows = self.trees_per_round, raw.shape[1]
        step = max(1, LEAVES_AT_ONCE // (n_trees * n_rows))
        for first in range(0, self.n_rounds, step):
            stop = min(first + step, self.n_rounds)
            part = Forest(self.trees.between(first * n_trees, stop * n_trees), self.baseline)
            leaves, routes = leaves_of(part), part._routes
            leaves = leaves + (routes.roots + np.arange(len(leaves)))[:, None] // 2
            values = routes.values.reshape(-1, routes.width).T
            for own in leaves.reshape(stop - first, n_trees, n_rows):
                raw = raw + values.take(own, axis=1).reshape(raw.shape)
                yield raw

    def gain_by_feature(self, n_features: int) -> NDArray[np.float64]:
        splits = self.trees.feature != LEAF
        gains = np.zeros(n_features)
        np.add.at(gains, self.trees.feature[splits], self.trees.gain[splits])
        return gains

    def _bytes(self) -> list[bytes]:
        return [array.tobytes() for array in (*self.trees, self.baseline)]

    @cached_property
    def _routes(self) -> Routes:
        packed, values = self.trees.branches.packed(), self.trees.leaf_values.ravel()
        return routes_of(packed, values, self.baseline, self.trees.width)
