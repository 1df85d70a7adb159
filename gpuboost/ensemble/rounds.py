"""What the boosting loop asks of the code that makes each round's trees."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import ROW_NUMBER, Array
from gpuboost.ensemble.losses import Loss
from gpuboost.ensemble.round_trees import TreeSettings
from gpuboost.formulas.hashing import Purpose, derive
from gpuboost.model.forest import Forest, Trees

# Hashing rounds' keys costs little more for many than for one.
KEYS_AT_ONCE = 128


@dataclass(frozen=True)
class Settings:
    trees: TreeSettings
    learning_rate: float
    subsample: float
    update: str
    centred: bool  # whether the first scores were the best constant
    seed: int
    max_bins: int | None
    sketch_size: int | None


class Training(NamedTuple):
    """The rows of a fit, on its device. ``loss`` is the copy for them.

    With several folds, each has its own scores and trees. Then ``y``, the weights and the scores
    repeat the table's rows for each fold in turn, and a round's trees go by output, then by fold.
    """

    backend: Backend
    loss: Loss
    y: Array
    weights: Array | None  # positive and below 2, or None if all are 1
    n_folds: int = 1
    row_numbers: Array = ROW_NUMBER  # in a shard, int32[1, N]: among all the shards' rows


class Keys(NamedTuple):
    bag: int
    rounding: int
    roots: NDArray[np.int64]  # by output


class Rounds(ABC):
    """``prepare`` and ``add`` take turns. ``table`` is what ``encode`` returned."""

    # Whether ``prepare`` may be called early, for ``mean_loss`` to score the round before.
    looks_ahead = False

    def __init__(self, training: Training, table: Any, settings: Settings, forest: Forest) -> None:
        self.backend, self.loss, self.y, self.weights, self.n_folds, self.row_numbers = training
        self.settings, self.gain_unit = settings, forest.gain_unit

    @staticmethod
    @abstractmethod
    def encode(
        training: Training, X: Array, is_categorical: NDArray[np.bool_], settings: Settings
    ) -> Any: ...

    @abstractmethod
    def prepare(self, raw: Array, bag: Any, keys: Keys) -> None:
        """Take in the scores [K, N], and the round's weights: an array [1, N] or 1.0."""

    def mean_loss(self, total_weight: float) -> float | None:
        """At the scores last prepared, summed over the outputs, if it came at no cost."""
        return None

    @abstractmethod
    def add(self, raw: Array) -> None:
        """Grow the round that was prepared, and add it to the scores."""

    @abstractmethod
    def lay_out(self) -> list[Trees]:
        """The trees added since the last call."""

    @property
    def _lacks_gain_unit(self) -> bool:
        """Gains are kept relative to the first gradients that are not all 0, lest they overflow."""
        return not 0 < self.gain_unit < 2.0**1022

    def _left_by_l1(self, gradients: NDArray[np.int64], scales: NDArray[np.float64]) -> Any:
        """The share of each leaf's gradient, and so of its step, that the soft threshold leaves."""
        if not (l1 := self.settings.trees.l1):
            return 1.0
        return np.where(gradients == 0, 0.0, np.maximum(1 - l1 * scales / np.abs(gradients), 0.0))

    def _shrunk(self, steps: Array) -> Array:
        """Neither the cap nor the rate can put steps out of order."""
        if (cap := self.settings.trees.max_step) < np.inf:
            steps = np.minimum(np.maximum(steps, -cap), cap)
        return steps * self.settings.learning_rate


def keys_from(seed: int, first_round: int, n_outputs: int) -> Iterator[Keys]:
    purposes = np.array([[Purpose.BAG], [Purpose.ROUNDING], [Purpose.ROOT]])
    seeds = HOST.evaluate(derive, seed, purposes)
    for first in count(first_round, KEYS_AT_ONCE):
        bags, roundings, rounds = HOST.evaluate(derive, seeds, first + np.arange(KEYS_AT_ONCE))
        roots = HOST.evaluate(derive, rounds[:, None], np.arange(n_outputs))
        yield from map(Keys, bags.tolist(), roundings.tolist(), roots, strict=True)
