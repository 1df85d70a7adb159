"""Any model of our trees in one form, which explanations, plots and other formats start from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Routes
from gpuboost.model.branches import LEAF, Branches, routes_of, routes_on
from gpuboost.ops.traverse import traverse


class NoTreeSumError(ValueError):
    """The model's output is not a sum of our trees."""


class Link(NamedTuple):
    """From raw scores times ``factor`` to a regressor's values or a classifier's probabilities.

    A classifier's "sigmoid" of one score is the second class's probability. "sort" hands a row's
    scores, in rising order, to the outputs listed in ``order``.
    """

    name: Literal["identity", "sigmoid", "softmax", "exp", "sort"] = "identity"
    factor: float = 1.0
    order: tuple[int, ...] = ()


class Gains(NamedTuple):
    """Each split's fall in weighted impurity or loss is ``ldexp(amounts, exponent)``."""

    amounts: NDArray[np.float64]  # by node, 0 at a leaf; in a unit that cannot overflow
    exponent: int = 0

    @staticmethod
    def join(parts: Sequence[Gains]) -> Gains:
        top = max((part.exponent for part in parts if part.amounts.any()), default=0)
        return Gains(np.concat([np.ldexp(own, exponent - top) for own, exponent in parts]), top)


@dataclass(frozen=True, eq=False)
class TreeSum:
    """The raw scores are ``baseline`` plus each tree's ``values``.

    Trees take turns, as in Routes: tree t adds to ``width`` outputs from ``first_outputs[t]`` on.
    Features are columns of the estimator's own matrix. Leaves are in the order of their nodes.
    """

    branches: Branches
    terms: NDArray[np.float64]  # [leaves, width]: ``values`` times ``divisor``
    baseline: NDArray[np.float64]  # [outputs]
    covers: NDArray[np.float64]  # by leaf: the weight of its training rows, which may be 0
    counts: NDArray[np.int32]  # by leaf: their number; all 0 if an imported model lacks it
    # By tree: its member's share of the vote, or 1 in a booster. ``values`` have it already;
    # covers and gains do not.
    tree_weights: NDArray[np.float64]
    find_gains: Callable[[], Gains]  # a forest's cost a pass over each tree
    # A mean divides last. Dividing each leaf would round otherwise, and break ties between classes.
    divisor: float = 1.0
    link: Link | None = Link()  # noqa: RUF009  None if predictions do not follow from the scores
    # Why the model's output is not this sum. ``values`` are then the members' own outputs.
    obstacle: str | None = None
    # By tree, or one for all: ``terms`` over the values that the tree has on its own.
    term_factors: NDArray[np.float64] | float = 1.0

    @property
    def n_trees(self) -> int:
        return len(self.branches.sizes)

    @property
    def n_outputs(self) -> int:
        return len(self.baseline)

    @property
    def width(self) -> int:
        return int(self.terms.shape[1])

    @property
    def first_outputs(self) -> NDArray[np.int64]:
        return np.arange(self.n_trees) * self.width % self.n_outputs

    @property
    def node_bounds(self) -> NDArray[np.int64]:
        """[trees + 1]: where each tree's nodes start."""
        return np.cumulative_sum(self.branches.sizes, include_initial=True)

    @property
    def leaf_bounds(self) -> NDArray[np.int64]:
        """[trees + 1]: where each tree's leaves start."""
        return (self.node_bounds + np.arange(self.n_trees + 1)) // 2

    @cached_property
    def values(self) -> NDArray[np.float64]:
        """[leaves, width]"""
        return self.terms / self.divisor

    @cached_property
    def gains(self) -> Gains:
        return self.find_gains()

    def raw_scores(self, backend: Backend, X: Array) -> Array:
        """float64[outputs, N] for a matrix on the backend's device."""
        sums = traverse(backend, X, routes_on(backend, self._routes))
        if self.divisor == 1:
            return sums
        return sums / self.divisor + backend.from_host(self.baseline)[:, None]

    def over_columns(self, columns: NDArray[np.int64]) -> TreeSum:
        """For a wider matrix, in which feature f is column ``columns[f]``."""
        feature = self.branches.feature
        feature = np.where(feature == LEAF, LEAF, columns[feature]).astype(np.int32)
        return replace(self, branches=self.branches._replace(feature=feature))

    def over_outputs(self, outputs: NDArray[np.int64], n_outputs: int) -> TreeSum:
        """With leaves of ``n_outputs`` values, of which output k becomes number ``outputs[k]``."""
        own = self.first_outputs.repeat(np.diff(self.leaf_bounds))[:, None] + np.arange(self.width)
        terms, baseline = np.zeros((len(self.terms), n_outputs)), np.zeros(n_outputs)
        np.put_along_axis(terms, outputs[own], self.terms, axis=1)
        baseline[outputs] = self.baseline
        return replace(self, terms=terms, baseline=baseline)

    @staticmethod
    def mean(parts: Sequence[TreeSum], votes: NDArray[np.float64]) -> TreeSum:
        """The weighted mean of raw scores, with no link. It has the first of their obstacles."""
        if len({(part.width, part.n_outputs) for part in parts}) > 1:
            widest = max(part.n_outputs for part in parts)
            parts = [part.over_outputs(np.arange(part.n_outputs), widest) for part in parts]
        pairs, total = list(zip(parts, votes.tolist(), strict=True)), float(votes.cumsum()[-1])
        fields = zip(*(part.branches for part in parts), strict=True)
        return TreeSum(
            branches=Branches._make(map(np.concat, fields)),
            terms=np.concat([part.values * vote for part, vote in pairs]),
            baseline=np.asarray(sum(part.baseline * (vote / total) for part, vote in pairs)),
            covers=np.concat([part.covers for part in parts]),
            counts=np.concat([part.counts for part in parts]),
            tree_weights=np.concat([part.tree_weights * (vote / total) for part, vote in pairs]),
            find_gains=lambda: Gains.join([part.gains for part in parts]),
            divisor=total,
            obstacle=next((part.obstacle for part in parts if part.obstacle), None),
            term_factors=np.concat(
                [np.full(own.n_trees, own.term_factors * vote / own.divisor) for own, vote in pairs]
            ),
        )

    @cached_property
    def _routes(self) -> Routes:
        start = self.baseline if self.divisor == 1 else np.zeros(self.n_outputs)
        return routes_of(self.branches.packed(), self.terms.ravel(), start, self.width)
