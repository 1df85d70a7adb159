"""Fits AdaBoost's members and reads their answers: our trees by leaf, and others by row."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context

from gpuboost.backends.base import Backend
from gpuboost.backends.chunks import by_column
from gpuboost.backends.layout import Array, Routes
from gpuboost.ensemble.adaboost import Answers
from gpuboost.ensemble.sampling import count_weighted, resampler
from gpuboost.estimators import meta, parameters
from gpuboost.estimators.cart import Prepared
from gpuboost.estimators.handover import take_rows
from gpuboost.estimators.trees import Tree
from gpuboost.model.branches import routes_on
from gpuboost.model.grove import Grove
from gpuboost.model.tree_view import NO_CHILD
from gpuboost.ops.traverse import find_leaves
from gpuboost.tree.cart import CartGrower, Planted

# Each batch reads the whole table, and holds a leaf for each member and row.
REPLAYED_AT_ONCE = 32


class AnswerReader(NamedTuple):
    """A member answers with a value, with a class number, or if ``real`` with each class's weight.

    That weight is the probability times the leaf's share of all weight, so that smoothing tempers
    a light leaf more than a heavy one. A member that is no tree counts as one leaf.
    """

    classes: NDArray[Any] | None
    real: bool

    def by_leaf(self, tree: Grove) -> NDArray[np.float64]:
        if self.classes is None:
            return tree.values[:, 0]
        if self.real and len(tree.inner):  # it is monotone, which uneven tempering would undo
            return tree.values / len(tree.values)
        if self.real:
            return tree.values * (tree.weights / math.fsum(tree.weights))[:, None]
        return np.asarray(tree.values.argmax(axis=1), np.float64)

    def by_row(self, member: Any, X: Any) -> NDArray[np.float64]:
        name = type(member).__name__
        if self.classes is None:
            answers = np.asarray(member.predict(X), np.float64).ravel()
            if (width := len(answers) // X.shape[0]) != 1:
                raise ValueError(f"AdaBoost needs one prediction a row; members give {width}.")
        elif self.real:
            answers = meta.probabilities_of(member, "predict_proba", X, self.classes)
            if hasattr(member, "tree_") and hasattr(member, "apply"):
                weights = member.tree_.weighted_n_node_samples
                total = math.fsum(weights[member.tree_.children_left == NO_CHILD])
                answers *= (weights[member.apply(X)] / total)[:, None]
        else:
            labels = np.reshape(member.predict(X), X.shape[0])
            answers = meta.class_numbers(self.classes, labels, f"{name}.predict").astype(np.float64)
        if not np.isfinite(answers).all():
            raise ValueError(f"{name} predicted NaN or infinity.")
        return answers


class TreeLearner:
    """Grows every member on one encoded table. A resample is a count for each row, not a copy."""

    def __init__(
        self,
        backend: Backend,
        template: Tree,
        data: Prepared,
        reader: AnswerReader,
        resamples: bool,
    ) -> None:
        self.backend, self.template, self.data = backend, template, data
        self.reader, self.resamples = reader, resamples
        settings = template._settings(backend.shard.sum(data.X.shape[0]), data.X.shape[1])
        if resamples and settings.min_samples_leaf > 1 and not getattr(template, "class_weight", 0):
            # A row drawn twice counts twice, so a leaf's size is its weight.
            n_draws = count_weighted(backend, data.X.shape[0], data.weights)
            least = parameters.resolve_rows(template.min_samples_leaf, n_draws, 1) - 0.5
            share = max(settings.min_weight_fraction_leaf, least / n_draws)
            settings = replace(settings, min_samples_leaf=1, min_weight_fraction_leaf=share)
        self.grower = CartGrower(backend, data.ranks, data.outputs, settings, 1)

    def __call__(self, seed: int, shares: Array) -> tuple[Tree, Answers]:
        tree, leaves = self._grow(seed, shares)
        member = self.template.member(seed, tree, self.template._schema, self.data.classes)
        return member, Answers(self.reader.by_leaf(tree), leaves)

    def _grow(self, seed: int, shares: Array) -> Planted:
        backend, template, data = self.backend, self.template, self.data
        weights = resampler(backend, shares).counts(seed) if self.resamples else shares
        weights = meta.with_class_weight(backend, template, data.outputs, data.classes, weights)
        return self.grower.grow(weights[None, :], np.array([seed]), all_rows=True)


class ResumingLearner(TreeLearner):
    """Gives the trees in ``grown`` again, which restores the weights, and then appends new ones."""

    def __init__(self, grown: list[Grove], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.grown, self._again = grown, _replay(self.backend, self.data.X, grown.copy())

    def _grow(self, seed: int, shares: Array) -> Planted:
        if (planted := next(self._again, None)) is None:
            planted = super()._grow(seed, shares)
            self.grown.append(planted.trees)
        return planted


def _replay(backend: Backend, X: Array, trees: list[Grove]) -> Iterator[Planted]:
    def leaves_of(routes: Routes, block: Array) -> Array:
        return find_leaves(backend, block, routes)

    for batch in batched(trees, REPLAYED_AT_ONCE, strict=False):
        routes = routes_on(backend, Grove.join(batch).routes())
        leaves = by_column(X, partial(leaves_of, routes))
        for at, tree in enumerate(batch):
            yield Planted(tree, backend.xp.astype(leaves[at, :], backend.xp.int64))


@dataclass
class HostLearner:
    backend: Backend
    template: Any
    data: meta.HostData
    reader: AnswerReader
    resamples: bool
    is_checked: bool = False  # the first member's parameters stand for those of the rest

    def __call__(self, seed: int, shares: Array) -> tuple[Any, Answers]:
        member, X, y = meta.seeded_clone(self.template, seed), self.data.X, self.data.y
        with config_context(skip_parameter_validation=self.is_checked or None):
            if self.resamples:
                rows = resampler(self.backend, shares).rows(seed)
                member.fit(take_rows(X, rows), y[rows])
            else:
                member.fit(X, y, sample_weight=shares.copy())  # the next round overwrites them
            self.is_checked = True
            return member, Answers(self.reader.by_row(member, X), np.arange(len(y)))
