"""The gradient boosting loop."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from gpuboost.backends.layout import Array
from gpuboost.ensemble.rounds import Rounds, keys_from
from gpuboost.ensemble.validation import Validation
from gpuboost.formulas.hashing import KEY_RANGE
from gpuboost.formulas.statistics import bag_weight
from gpuboost.model.forest import Forest, Trees
from gpuboost.ops.elementwise import map_rows
from gpuboost.ops.sums import exact_sum


class History(NamedTuple):
    """Of every round that was run, which may be more than were kept."""

    # The mean loss in the round's bag and out of it, and the fall in the latter.
    scores: tuple[tuple[float, float, float], ...] = ()
    held_out: tuple[float, ...] = ()


class Booster:
    """Adds rounds to ``forest``, and to its scores ``raw`` [K, N] on the backend's device."""

    def __init__(
        self,
        maker: Rounds,
        raw: Array,
        forest: Forest,
        history: History,
        validation: Validation | None,
    ) -> None:
        self.maker, self.raw, self.validation, self._forest = maker, raw, validation, forest
        backend, weights, n_rows = maker.backend, maker.weights, raw.shape[1]
        self.scores, self._finished = list(history.scores[: forest.n_rounds]), [forest.trees]
        self._all_keys = keys_from(maker.settings.seed, forest.n_rounds, maker.loss.n_outputs)
        self._scorer, self._is_prepared = maker.loss.scorer(backend, maker.y, weights), False
        self.bag: Any = self._scorer.weights
        if maker.settings.subsample < 1:
            self.bag = backend.empty((1, n_rows), backend.xp.float64)
        self._total_weight = (
            backend.shard.sum(n_rows) if weights is None else exact_sum(backend, weights, 1)
        )

    def rounds(self, n_rounds: int) -> Iterator[int]:
        """Add rounds up to that many in all, and yield the number of each once it is scored."""
        for number in range(len(self.scores), n_rounds):
            if self.validation is not None and self.validation.has_stalled:
                return
            self._add_round()
            if self.validation is not None:
                self._finished += self.maker.lay_out()
                self.validation.add_round(replace(self._forest, trees=self._finished[-1]))
            yield number

    def so_far(self) -> tuple[Forest, History]:
        self._finished = [Trees.join(self._finished + self.maker.lay_out())]
        held_out = () if self.validation is None else tuple(self.validation.scores)
        forest = replace(self._forest, trees=self._finished[0], gain_unit=self.maker.gain_unit)
        return forest, History(tuple(self.scores), held_out)

    def _add_round(self) -> None:
        maker = self.maker
        if not self._is_prepared:
            self._prepare()
        is_sampled = maker.settings.subsample < 1
        before = self.scores[-1][1] if self.scores else 0.0
        if is_sampled and not before:
            before = self._scorer.mean_losses(self.raw, self.bag)[1]
        maker.add(self.raw)

        self._is_prepared, inside, outside = False, None, 0.0
        if maker.looks_ahead:
            self._prepare()
            inside = maker.mean_loss(self._total_weight)
        if inside is None:
            inside, outside = self._scorer.mean_losses(self.raw, self.bag)
        elif not maker.loss.is_joint:
            inside /= maker.loss.n_outputs
        self.scores.append(
            (inside, outside, before - outside) if is_sampled else (inside, 0.0, 0.0)
        )

    def _prepare(self) -> None:
        maker, keys = self.maker, next(self._all_keys)
        if maker.settings.subsample < 1:
            cutoff = math.ceil(maker.settings.subsample * KEY_RANGE)
            inputs = self._scorer.weights, maker.row_numbers, keys.bag, cutoff
            map_rows(maker.backend, bag_weight, inputs, (self.bag,))
        maker.loss.start_round(maker.backend, self.raw, maker.y, maker.weights)
        maker.prepare(self.raw, self.bag, keys)
        self._is_prepared = True
