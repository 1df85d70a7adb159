"""A sum of trees, tied to no device."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Routes
from gpuboost.ops.traverse import traverse

LEAF = -1


class Trees(NamedTuple):
    """Trees laid end to end, each with its root first. The first two arrays are per tree."""

    sizes: NDArray[np.int64]
    depths: NDArray[np.int64]
    feature: NDArray[np.int32]  # LEAF at a leaf
    threshold: NDArray[np.float64]  # a value up to this goes left
    missing_left: NDArray[np.bool_]
    left: NDArray[np.int32]  # counted from the tree's root; the right child follows it
    value: NDArray[np.float64]  # at a leaf
    gain: NDArray[np.float64]  # at a split, in a unit common to one forest

    @staticmethod
    def join(parts: Sequence["Trees"]) -> "Trees":
        return Trees(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class Forest:
    """Output k is ``baseline[k]`` plus trees k, k + K, k + 2K and so on, in that order."""

    trees: Trees
    baseline: NDArray[np.float64]

    def __eq__(self, other: object) -> bool:
        """Whether every bit is the same."""
        return isinstance(other, Forest) and self._bytes() == other._bytes()

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def raw_scores(self, backend: Backend, X: Array) -> Array:
        """float64[K, N] for a matrix on the backend's device."""
        return traverse(backend, X, Routes(*(backend.from_host(array) for array in self._routes)))

    def gain_by_feature(self, n_features: int) -> NDArray[np.float64]:
        splits = self.trees.feature != LEAF
        gains = np.zeros(n_features)
        np.add.at(gains, self.trees.feature[splits], self.trees.gain[splits])
        return gains

    def _bytes(self) -> list[bytes]:
        return [array.tobytes() for array in (*self.trees, self.baseline)]

    @cached_property
    def _routes(self) -> Routes:
        trees = self.trees
        roots = np.cumsum(trees.sizes) - trees.sizes
        left = np.repeat(roots, trees.sizes) + trees.left
        is_leaf = trees.feature == LEAF
        to_itself = np.arange(len(left)) << 32 | 1
        links = np.where(is_leaf, to_itself, left << 32 | trees.feature << 1 | trees.missing_left)
        thresholds = np.where(is_leaf, np.inf, trees.threshold).view(np.int64)
        packed = np.stack([thresholds, links], axis=1)
        return Routes(packed, trees.value, roots, trees.depths, self.baseline)
