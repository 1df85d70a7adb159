"""CART trees, kept small: the splits, and statistics for the leaves alone."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.layout import Routes
from gpuboost.model.branches import Branches, Packed, routes_of

_PER_LEAF = ("values", "weights", "counts", "spreads", "draws")


@dataclass(frozen=True, eq=False)
class Grove:
    """Trees laid end to end, like Branches. A field that the trees do not need has no lines."""

    sizes: NDArray[np.int64]
    depths: NDArray[np.int64]
    links: NDArray[np.int64]  # as in Routes
    set_sizes: NDArray[np.int64]
    sets: NDArray[np.int64]
    values: NDArray[np.float64]  # [leaves, V]: each output's value, or each class's share
    weights: NDArray[np.float64]
    counts: NDArray[np.int32]
    # For regression: the impurity, or its root where that has the unit of y and cannot overflow.
    # For classes, the impurity of a monotone tree, whose values do not tell it.
    spreads: NDArray[np.float64]
    # [leaves, V]: a quantile of the leaf's targets, which stands for them in a forest's quantiles.
    draws: NDArray[np.float64]
    # [splits, V + 1]: values and spread, where they do not follow from the children's.
    inner: NDArray[np.float64]

    def __eq__(self, other: object) -> bool:
        """Whether every bit is the same."""
        return isinstance(other, Grove) and all(
            own.tobytes() == getattr(other, name).tobytes() for name, own in vars(self).items()
        )

    @staticmethod
    def join(parts: Sequence[Grove]) -> Grove:
        if any(len(part.draws) for part in parts):
            parts = [replace(part, draws=part.drawn_values) for part in parts]
        if any(len(part.inner) for part in parts):  # so that ``split`` finds each tree's lines
            parts = [replace(part, inner=part._padded_inner) for part in parts]
        if any(len(part.spreads) for part in parts):
            parts = [replace(part, spreads=part._padded_spreads) for part in parts]
        names = [field.name for field in fields(Grove)]
        return Grove(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def split(self) -> list[Grove]:
        """Each tree, as views."""
        trees, node, word = [], 0, 0
        for tree, size in enumerate(self.sizes.tolist()):
            leaf, inner = (node + tree) // 2, (node - tree) // 2
            spans: dict[str, Any] = dict.fromkeys(_PER_LEAF, slice(leaf, leaf + size // 2 + 1))
            spans |= dict.fromkeys(("sizes", "depths", "set_sizes"), slice(tree, tree + 1))
            spans["sets"] = slice(word, word := word + int(self.set_sizes[tree]))
            spans |= {"links": slice(node, node + size), "inner": slice(inner, inner + size // 2)}
            trees.append(Grove(**{name: getattr(self, name)[at] for name, at in spans.items()}))
            node += size
        return trees

    @property
    def branches(self) -> Branches:
        return Branches.unpack(*self._packed)

    @property
    def _packed(self) -> Packed:
        return self.sizes, self.depths, self.links, self.set_sizes, self.sets

    @property
    def drawn_values(self) -> NDArray[np.float64]:
        """Pure leaves need no draws."""
        return self.draws if len(self.draws) else self.values

    @property
    def _padded_inner(self) -> NDArray[np.float64]:
        n_splits = len(self.links) - len(self.counts)
        return self.inner if len(self.inner) else np.zeros((n_splits, self.inner.shape[1]))

    @property
    def _padded_spreads(self) -> NDArray[np.float64]:
        return self.spreads if len(self.spreads) else np.zeros(len(self.counts))

    @property
    def first_leaves(self) -> NDArray[np.int64]:
        n_leaves = (self.sizes + 1) // 2
        return n_leaves.cumsum() - n_leaves

    def routes(self, values: NDArray[np.float64] | None = None) -> Routes:
        """For the sum of the trees' values, or of other ``values`` [leaves, any]."""
        values = self.values if values is None else values
        return routes_of(self._packed, values.ravel(), np.zeros(values.shape[1]), values.shape[1])
