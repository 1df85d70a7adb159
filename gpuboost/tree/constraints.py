"""From constraints on features, given on the host, to the record that searches read."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array, Constraints
from gpuboost.formulas.confining import NO_FEATURE
from gpuboost.formulas.hashing import Purpose, derive

Signs = NDArray[np.int64]  # by feature: 1 if the values must rise with it, -1 if fall, else 0


class FeatureRules(NamedTuple):
    """Which features the splits from a root to a leaf may use."""

    n_features: int
    groups: tuple[tuple[int, ...], ...] = ()  # if any, a path keeps to one; none is in no group
    most_features: int = 0  # on a path: 1, 2, or 0 for any number
    n_per_tree: int | None = None  # how many each tree draws


class Traits:
    """``Constraints.traits``, on the host."""

    def __init__(self, rules: FeatureRules | None, signs: Signs | None) -> None:
        self.closes, self.confines = rules is not None, signs is not None
        self.rules = rules or FeatureRules(0 if signs is None else len(signs))
        groups = self.rules.groups or (range(self.rules.n_features),)
        shape = self.rules.n_features, layout.TRAIT_GROUPS + -(-len(groups) // 64)
        self._traits = np.zeros(shape, np.int64)
        self._traits[:, layout.SIGN] = 0 if signs is None else signs
        for number, group in enumerate(groups):
            word = self._traits[:, layout.TRAIT_GROUPS + number // 64]
            word[list(group)] |= np.int64(1) << number % 64

    def on(self, backend: Backend, n_trees: int, capacity: int, is_sparse: bool) -> Constraints:
        traits = backend.from_host(np.tile(self._traits, (n_trees, 1, 1)))
        width = layout.PATH_GROUPS + self._traits.shape[1] - layout.TRAIT_GROUPS
        paths = backend.empty((capacity, width), backend.xp.int64)
        field = layout.SLOT if is_sparse else layout.FEATURE
        return Constraints(
            traits, paths, self.rules.most_features, self.confines, self.closes, field
        )

    def start(
        self, backend: Backend, constraints: Constraints, keys: NDArray[np.int64], limits: Array
    ) -> None:
        """Give the roots with these keys their paths, and their trees the features they draw."""
        paths = np.full((len(keys), constraints.paths.shape[1]), -1)  # in every group
        paths[:, [layout.FIRST_FEATURE, layout.SECOND_FEATURE]] = NO_FEATURE
        bounds, reach = paths.view(np.float64), limits[:, layout.MAX_VALUE]
        bounds[:, layout.UPPER] = reach = np.where(reach > 0, reach, np.inf)
        bounds[:, layout.LOWER], bounds[:, layout.MIDDLE] = -reach, 0.0
        backend.assign(constraints.paths[: len(keys), :], paths)
        if self.rules.n_per_tree is not None:
            drawn = self._drawn(keys, self.rules.n_per_tree)
            backend.assign(constraints.traits[: len(keys), ...], drawn)

    def _drawn(self, keys: NDArray[np.int64], n_drawn: int) -> NDArray[np.int64]:
        own_keys = HOST.evaluate(derive, keys[:, None], Purpose.FEATURES)
        priorities = HOST.evaluate(derive, own_keys, np.arange(self.rules.n_features))
        last = np.partition(priorities, n_drawn - 1, axis=1)[:, n_drawn - 1 : n_drawn]
        drawn = np.tile(self._traits, (len(keys), 1, 1))
        drawn[priorities > last, layout.TRAIT_GROUPS :] = 0
        return drawn
