"""AdaBoost's loop over any learner: SAMME, its real form, and AdaBoost.R2."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost import progress
from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array
from gpuboost.formulas import reweighting
from gpuboost.formulas.elementary import exp, log
from gpuboost.formulas.kinds import Formula
from gpuboost.ops.elementwise import map_rows
from gpuboost.ops.sums import exact_sum

R2_LOSSES = {
    "linear": reweighting.linear_loss,
    "square": reweighting.square_loss,
    "exponential": reweighting.exponential_loss,
}


class Answers(NamedTuple):
    """What a member says of the training rows. A tree needs only a line for each leaf."""

    table: NDArray[np.float64]
    lines: Array  # int64[N]: each row's line of the table


class Verdict(NamedTuple):
    """Each row's weight is to be multiplied by ``exp(step * (fault + offset))``."""

    error: float
    vote: float  # 0 for a member that is no better than chance
    step: float
    faults: Array  # [1, N]
    worst: float  # the largest fault among the rows that have weight
    offset: float = 0.0


class RowWeights:
    """``shares`` [1, N] add up to ``total``, which is about 1."""

    def __init__(self, backend: Backend, n_rows: int, given: Array | None) -> None:
        xp, self.backend = backend.xp, backend
        self.shares, self.losses, self.spare = (
            backend.empty((1, n_rows), xp.float64) for _ in range(3)
        )
        self.spare[0, :] = 1.0 if given is None else given
        n_rows = backend.shard.sum(n_rows)
        self._normalise(float(n_rows) if given is None else exact_sum(backend, given, 1))

    def mean_loss(self, formula: Formula, *inputs: Any) -> float:
        """Store each row's loss in ``losses``, and return their weighted mean."""
        return self._map(formula, (self.shares, *inputs), self.losses) / self.total

    def reweigh(self, verdict: Verdict) -> float:
        """Returns the share of the weight that is left, when the worst rows keep theirs."""
        inputs = self.shares, verdict.faults, verdict.worst, verdict.step
        left, before = self._map(reweighting.reweigh, inputs, self.spare), self.total
        self._normalise(left)
        return left / before

    def _normalise(self, total: float) -> None:
        self.total = self._map(reweighting.normalise, (self.spare, total), self.shares)

    def _map(self, formula: Formula, inputs: tuple[Any, ...], output: Array) -> float:
        words = self.backend.to_host(map_rows(self.backend, formula, inputs, (output,)))
        steps = (int(words[0, 0]) << reweighting.FINE_BITS) + int(words[1, 0])
        return math.ldexp(steps, -reweighting.COARSE_BITS - reweighting.FINE_BITS)


class Algorithm(Protocol):
    def judge(self, weights: RowWeights, answers: Answers, y: Array) -> Verdict:
        """``y`` [1, N] holds values, or class numbers as floats."""


@dataclass(frozen=True)
class Discrete:
    """SAMME. Members answer with a class number."""

    learning_rate: float
    n_classes: int

    def scores(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """[lines, K]: 1 for the chosen class, and -1 shared among the others."""
        if self.n_classes == 1:
            return np.zeros((len(numbers), 1))
        is_chosen = numbers[:, None] == np.arange(self.n_classes)
        return np.where(is_chosen, 1.0, -1 / (self.n_classes - 1))

    def judge(self, weights: RowWeights, answers: Answers, y: Array) -> Verdict:
        predicted = _by_row(weights.backend, *answers)
        error = weights.mean_loss(reweighting.wrong_class, predicted, y)
        vote = _vote(error, self.n_classes - 1, self.learning_rate)
        worst = 1.0 if error else 0.0
        return Verdict(error, vote, vote, weights.losses, worst, 1 / self.n_classes - 1)


@dataclass(frozen=True)
class Real:
    """Real AdaBoost for any number of classes. Members answer with the weight of each class.

    ``smoothing`` is added to those weights, which keeps a pure leaf's scores finite.
    """

    learning_rate: float
    n_classes: int
    smoothing: float

    def scores(self, masses: NDArray[np.float64]) -> NDArray[np.float64]:
        """[lines, K]: K - 1 times the logarithms, less their mean."""
        logs: NDArray[np.float64] = HOST.evaluate(log, masses + self.smoothing)
        mean: Any = sum(logs.T) / self.n_classes
        return np.asarray((logs - mean[:, None]) * (self.n_classes - 1))

    def judge(self, weights: RowWeights, answers: Answers, y: Array) -> Verdict:
        backend, xp, (masses, lines) = weights.backend, weights.backend.xp, answers
        predicted = _by_row(backend, masses.argmax(axis=1).astype(np.float64), lines)
        error = weights.mean_loss(reweighting.wrong_class, predicted, y)
        by_class = self.scores(masses).ravel() / -max(1, self.n_classes - 1)
        faults = _by_row(backend, by_class, lines * self.n_classes + xp.astype(y[0, :], xp.int64))
        worst = backend.greatest_of(xp.where(weights.shares > 0.0, faults, -math.inf))
        return Verdict(error, 1.0, self.learning_rate, faults, worst)


@dataclass(frozen=True)
class R2:
    """AdaBoost.R2. Members answer with a value; ``y`` is in units of ``2**exponent``."""

    learning_rate: float
    loss: str
    exponent: int

    def judge(self, weights: RowWeights, answers: Answers, y: Array) -> Verdict:
        backend, apart = weights.backend, weights.spare
        predicted = _by_row(backend, np.ldexp(answers.table, -self.exponent), answers.lines)
        inputs = weights.shares, predicted, y
        peak = map_rows(backend, reweighting.distance, inputs, (apart,), "max")
        farthest = float(backend.to_host(peak).view(np.float64)[0, 0]) or 1.0
        error = weights.mean_loss(R2_LOSSES[self.loss], apart, farthest)
        vote = _vote(error, 1, self.learning_rate)
        return Verdict(error, vote, vote, weights.losses, backend.greatest_of(weights.losses))


class Rounds(NamedTuple):
    """An entry for each member that was kept."""

    members: list[Any]
    votes: NDArray[np.float64]
    errors: NDArray[np.float64]
    losses: NDArray[np.float64]  # the sum of the weights, had they never been normalised


def boost(
    weights: RowWeights,
    y: Array,
    algorithm: Algorithm,
    learn: Callable[[int, Array], tuple[Any, Answers]],
    seeds: Sequence[int],
) -> Rounds:
    """``learn`` fits a member from a seed and weights [N].

    A perfect member ends the run, and so does one that is no better than chance. That one is kept,
    with a vote of 0, only if it is the first.
    """
    members: list[Any] = []
    records, bar = [], progress.expect(len(seeds), "round")
    for seed in seeds:
        member, answers = learn(seed, weights.shares[0, :])
        verdict = algorithm.judge(weights, answers, y)
        if members and not verdict.vote:
            break
        members.append(member)
        growth = verdict.step * (verdict.worst + verdict.offset)
        records.append((verdict.vote, verdict.error, growth, weights.reweigh(verdict)))
        bar.advance(1, partial("error {:.6g}".format, verdict.error))
        if not verdict.vote or not verdict.error:
            break
    votes, errors, growths, lefts = np.array(records).T
    losses = HOST.evaluate(exp, np.cumsum(growths + HOST.evaluate(log, lefts)))
    return Rounds(members, votes, errors, losses)


def _vote(error: float, n_wrong_answers: int, learning_rate: float) -> float:
    """Twice the textbook's alpha. A perfect member's would be infinite."""
    if error == 0:
        return 1.0
    odds = (1 - error) / error * n_wrong_answers
    if error >= n_wrong_answers / (n_wrong_answers + 1) or odds <= 1:
        return 0.0
    return learning_rate * float(HOST.evaluate(log, np.asarray(odds)))


def _by_row(backend: Backend, table: NDArray[np.float64], lines: Array) -> Array:
    return backend.from_host(table)[lines][None, :]
