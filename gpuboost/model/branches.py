"""The splits of fitted trees, and their packed form for prediction."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import LEAF_BITS, Array, Routes

LEAF = -1
# The first fields of a Grove: sizes, depths, links, set sizes and sets.
Packed = tuple[Array, Array, Array, Array, Array]


class Branches(NamedTuple):
    """Trees laid end to end, each level by level. Sizes and depths are per tree."""

    sizes: NDArray[np.int64]
    depths: NDArray[np.int64]
    feature: NDArray[np.int32]  # LEAF at a leaf
    threshold: NDArray[np.float64]  # a value up to this goes left; or see layout.SET_BITS
    missing_left: NDArray[np.bool_]
    left: NDArray[np.int32]  # counted from the tree's root; the right child follows it
    set_sizes: NDArray[np.int64]  # how many words of ``sets`` each tree has
    sets: NDArray[np.int64]  # of levels, in the order of their splits

    def packed(self) -> Packed:
        return self.sizes, self.depths, self.pack(), self.set_sizes, self.sets

    def pack(self) -> NDArray[np.int64]:
        """``Routes.links``."""
        roots, links = self.sizes.cumsum() - self.sizes, np.empty((len(self.left), 2), np.int64)
        links[:, 0] = self.threshold.view(np.int64)
        links[:, 1] = self.left.astype(np.int64) << 32 | self.feature << 1 | self.missing_left
        (leaves,), n_leaves = (self.feature == LEAF).nonzero(), (self.sizes + 1) // 2
        numbers = np.arange(len(leaves)) - (n_leaves.cumsum() - n_leaves).repeat(n_leaves)
        links[leaves, 0] = LEAF_BITS + numbers
        links[leaves, 1] = (leaves - roots.repeat(n_leaves)) << 32 | 1
        return links

    @staticmethod
    def unpack(
        sizes: NDArray[np.int64],
        depths: NDArray[np.int64],
        links: NDArray[np.int64],
        set_sizes: NDArray[np.int64],
        sets: NDArray[np.int64],
    ) -> Branches:
        is_split = links[:, 0] < LEAF_BITS
        return Branches(
            sizes=sizes,
            depths=depths,
            feature=np.where(is_split, (links[:, 1] & 0xFFFFFFFF) >> 1, LEAF).astype(np.int32),
            threshold=(links[:, 0] * is_split).view(np.float64),
            missing_left=is_split & (links[:, 1] & 1 == 1),
            left=((links[:, 1] >> 32) * is_split).astype(np.int32),
            set_sizes=set_sizes,
            sets=sets,
        )


def routes_of(packed: Packed, values: Array, baseline: Array, width: int) -> Routes:
    sizes, depths, links, set_sizes, sets = packed
    set_roots = np.zeros(len(sizes) + 1, np.int64)
    set_sizes.cumsum(out=set_roots[1:])
    return Routes(links, values, sizes.cumsum() - sizes, depths, baseline, sets, set_roots, width)


def routes_on(backend: Backend, routes: Routes) -> Routes:
    if backend.is_host:
        return routes
    return Routes._make([*map(backend.from_host, routes[:-1]), routes.width])
