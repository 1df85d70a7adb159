"""What ensembles of independent members share: warm starts, draws and out-of-bag scores."""

import math
import threading
from collections.abc import Callable, Sequence
from operator import is_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Routes
from gpuboost.estimators import parameters
from gpuboost.estimators.inputs import MAX_ROWS
from gpuboost.estimators.notices import warn
from gpuboost.estimators.outputs import Classes
from gpuboost.model.grove import Grove
from gpuboost.ops.sums import exact_sum

DRAWS = parameters.either(parameters.integer(1, MAX_ROWS), parameters.POSITIVE_FLOAT)
OUT_OF_BAG = ("oob_score_", "oob_prediction_", "oob_decision_function_")

_State = tuple[list[Grove], Grove, dict[str, Routes]]


class MemberList:
    """An ensemble reads as the list of its members."""

    estimators_: list[Any]

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __bool__(self) -> bool:
        return True


class Joined:
    """The trees of a list of members as one Grove, of which theirs become views.

    It is made again when the list changes, and after unpickling.
    """

    def __init__(self) -> None:
        self._state: _State | None = None
        self._joining = threading.Lock()  # or each thread would make its own copy of the trees

    def __reduce__(self) -> tuple[Any, ...]:
        return Joined, ()

    def grove(self, members: Sequence[Any]) -> Grove:
        return self._current(members)[1]

    def routes(self, members: Sequence[Any], votes: bool = False) -> Routes:
        """With ``votes``, a leaf has 1 for its likeliest class and 0 for the others."""
        if not votes:
            return self.cached(members, "values", Grove.routes)
        spans = members[0]._spans
        return self.cached(members, "votes", lambda grove: grove.routes(_votes(grove, spans)))

    def cached(self, members: Sequence[Any], name: str, make: Callable[[Grove], Routes]) -> Routes:
        """Routes that are made once, and kept under ``name`` until the members change."""
        _, grove, routes = self._current(members)
        if name not in routes:
            routes[name] = make(grove)
        return routes[name]

    def _current(self, members: Sequence[Any]) -> _State:
        if state := self._if_current(members):
            return state
        with self._joining:
            return self._if_current(members) or self._join(members)

    def _if_current(self, members: Sequence[Any]) -> _State | None:
        state, trees = self._state, [member.grove_ for member in members]
        if state is None or len(trees) != len(state[0]):
            return None
        return state if all(map(is_, trees, state[0], strict=True)) else None

    def _join(self, members: Sequence[Any]) -> _State:
        grove = Grove.join([member.grove_ for member in members])
        for member, view in zip(members, grove.split(), strict=True):
            member.grove_ = view
        self._state = [member.grove_ for member in members], grove, {}
        return self._state


def _votes(grove: Grove, spans: list[slice]) -> NDArray[np.float64]:
    votes, leaves = np.zeros_like(grove.values), np.arange(len(grove.values))
    for span in spans:
        votes[leaves, span.start + grove.values[:, span].argmax(axis=1)] = 1.0
    return votes


def kept_by_warm_start(ensemble: Any) -> list[Any]:
    kept = list(getattr(ensemble, "estimators_", [])) if ensemble.warm_start else []
    if ensemble.n_estimators < len(kept):
        raise ValueError(
            f"n_estimators={ensemble.n_estimators} must be larger or equal to "
            f"len(estimators_)={len(kept)} when warm_start==True"
        )
    if ensemble.n_estimators == len(kept):
        message = "Warm-start fitting without increasing n_estimators does not fit new trees."
        warn(message)
    return kept


def check_same_outputs(ensemble: Any, n_outputs: int, classes: Classes | None) -> None:
    """New members must predict what those kept by a warm start do."""
    if n_outputs != getattr(ensemble, "n_outputs_", 1):
        raise ValueError(f"warm_start needs {ensemble.n_outputs_} outputs; y has {n_outputs}.")
    known: Any = (
        ensemble.classes_ if classes and n_outputs > 1 else [getattr(ensemble, "classes_", None)]
    )
    if classes and not all(map(np.array_equal, known, classes, strict=True)):
        raise ValueError(f"warm_start needs the classes {ensemble.classes_}; y has {classes}.")


def resolve_draws(
    backend: Backend, max_samples: float | None, n_rows: int, weights: Array | None, exponent: int
) -> int:
    """How many rows a member draws. A float is a fraction of the total weight."""
    if max_samples is None or isinstance(max_samples, int | np.integer):
        return int(max_samples or n_rows)
    total = float(np.ldexp(n_rows if weights is None else exact_sum(backend, weights, 1), exponent))
    if max_samples * total > MAX_ROWS:
        raise ValueError(
            f"max_samples={max_samples} of a total weight of {total:g} is over {MAX_ROWS:,} "
            "draws. Pass max_samples as an integer."
        )
    n_draws = max(1, int(max_samples * total))
    if n_draws < max(10, math.cbrt(n_rows)):
        what = (
            "number of samples"
            if weights is None and not exponent
            else "total sum of sample weights"
        )
        warn(
            f"Using the fractional value max_samples={max_samples} when the {what} is {total:g} "
            f"results in a low number ({n_draws}) of bootstrap samples. "
            "Pass max_samples as an integer."
        )
    return n_draws


def score_out_of_bag(
    metric: Callable[..., float],
    y: NDArray[Any],
    predicted: NDArray[Any],
    is_scored: NDArray[np.bool_],
    weights: NDArray[np.float64] | None,
) -> float:
    """Over the rows that some member left out, but for those of weight 0."""
    if not is_scored.all():
        message = "Some inputs do not have OOB scores, and are left out. Use more estimators."
        warn(message)
    rows = is_scored if weights is None else is_scored & (weights > 0)
    return float(metric(y[rows], predicted[rows])) if rows.any() else math.nan
