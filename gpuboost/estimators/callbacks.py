"""Functions that a booster calls after each round."""

import logging
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpuboost import progress
from gpuboost.estimators import parameters


class Round:
    """What a callback gets. It is good only until the callback returns.

    Attributes
    ----------
    number : int
        How many rounds have run, those of earlier fits included.
    train_score : float
    validation_score : float or None
    is_last : bool
        Whether the fit ends here, unless a callback ends it sooner.
    model : estimator
        A copy that is fitted as it would be if the fit ended here. It is made on first use.
    """

    def __init__(
        self,
        number: int,
        scores: tuple[float, float | None],
        is_last: bool,
        make: Callable[[], Any],
    ) -> None:
        self.number, self.is_last, self._make = number, is_last, make
        self.train_score, self.validation_score = scores

    @cached_property
    def model(self) -> Any:
        return self._make()

    def describe_scores(self) -> str:
        scores = {"train": self.train_score, "validation": self.validation_score}
        known = ((name, x) for name, x in scores.items() if x is not None and not math.isnan(x))
        return ", ".join(f"{name} {score:.6g}" for name, score in known)


Callback = Callable[[Round], Any]


class _Periodic(ABC):
    every: int

    def __post_init__(self) -> None:
        parameters.check_parameters({"every": self.every}, every=parameters.integer(1))

    def __call__(self, state: Round) -> None:
        if self.is_due(state):
            self.act(state)

    def is_due(self, state: Round) -> bool:
        return state.is_last or state.number % self.every == 0

    @abstractmethod
    def act(self, state: Round) -> None: ...


@dataclass(frozen=True)
class LogScores(_Periodic):
    """A callback that reports the scores every few rounds, and at the last.

    Parameters
    ----------
    every : int, default=10
        The rounds between reports.
    logger : logging.Logger or None, default=None
        It gets each line at the level INFO. None prints them.

    Examples
    --------
    >>> import gpuboost as gb
    >>> model = gb.GradientBoostingRegressor(n_estimators=3, learning_rate=0.5)
    >>> model = model.fit([[0], [1]], [0, 2], callbacks=[gb.LogScores(every=2)])
    round 2: train 0.0625
    round 3: train 0.015625
    """

    every: int = 10
    logger: logging.Logger | None = None

    def act(self, state: Round) -> None:
        line = f"round {state.number}: {state.describe_scores()}"
        if self.logger is None:
            progress.write(line)
        else:
            self.logger.info(line)


@dataclass(frozen=True)
class Checkpoint(_Periodic):
    """A callback that saves the model every few rounds, and at the last, over the one before.

    To go on, load it, set ``warm_start=True`` and fit it to the same rows.

    Parameters
    ----------
    path : str or path-like
    every : int, default=100
        The rounds between saves.
    """

    path: str | os.PathLike[str]
    every: int = 100

    def is_due(self, state: Round) -> bool:
        """Saving the first round too shows a bad path before hours are spent."""
        return state.number == 1 or super().is_due(state)

    def act(self, state: Round) -> None:
        state.model.save(self.path)


def call_all(callbacks: list[Callback], state: Round) -> bool:
    """Whether any asks to stop. What else they return, such as a count of bytes, means nothing."""
    answers = [each(state) for each in callbacks]
    return any(parameters.BOOLEAN.accepts(answer) and answer for answer in answers)


def end_early(callbacks: list[Callback], state: Round) -> None:
    """Those that skipped this round could not know that it would be the last."""
    for each in callbacks:
        if isinstance(each, _Periodic) and not each.is_due(state):
            each.act(state)


def check_callbacks(callbacks: Any) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    if callbacks is not None and not all(callable(each) for each in listed):
        raise ValueError(f"callbacks must be a list of functions, or None; got {callbacks!r}.")
    return [] if callbacks is None else listed
