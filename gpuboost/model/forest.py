"""A sum of trees, tied to no device."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Routes
from gpuboost.model.branches import LEAF, Branches, routes_on
from gpuboost.ops.traverse import traverse


class Trees(NamedTuple):
    """The fields of Branches, and two more for each node."""

    sizes: NDArray[np.int64]
    depths: NDArray[np.int64]
    feature: NDArray[np.int32]
    threshold: NDArray[np.float64]
    missing_left: NDArray[np.bool_]
    left: NDArray[np.int32]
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
        return traverse(backend, X, routes_on(backend, self._routes))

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
        links, values = Branches(*trees[:6]).pack(), trees.value[trees.feature == LEAF]
        roots = np.cumsum(trees.sizes) - trees.sizes
        return Routes(links, values, roots, trees.depths, self.baseline, width=1)
