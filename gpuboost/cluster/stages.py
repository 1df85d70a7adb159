"""How far a fit on shards has come, and how each shard goes on from there."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from gpuboost.backends.shard import ShardLostError
from gpuboost.cluster.peers import Peer
from gpuboost.estimators.boosted_fit import Fit
from gpuboost.estimators.boosted_rows import Given
from gpuboost.estimators.learners import ResumingLearner
from gpuboost.model.grove import Grove


class Stage(Protocol):
    @property
    def n_rounds(self) -> int:
        """Those finished by earlier attempts; 0 before any has gained one."""

    def complete(self, shard: Peer, given: Given, given_val: Given | None) -> Any:
        """A fitted copy of the model."""

    def reached(self, error: ShardLostError) -> Stage | None:
        """Where ``complete`` stood when it raised this."""


@dataclass(frozen=True)
class GradientStage:
    model: Any
    n_rounds: int = 0

    def complete(self, shard: Peer, given: Given, given_val: Given | None) -> Any:
        model = copy.copy(self.model)
        model.verbose *= shard.rank == 0
        Fit(model, None, None, shard).run(given, given_val)
        return model

    def reached(self, error: ShardLostError) -> Stage | None:
        if error.model is None:
            return None
        model = error.model.set_params(warm_start=True, verbose=self.model.verbose)
        return GradientStage(model, model.n_estimators_)


@dataclass(frozen=True)
class AdaBoostStage:
    model: Any
    trees: tuple[Grove, ...] = ()

    @property
    def n_rounds(self) -> int:
        return len(self.trees)

    def complete(self, shard: Peer, given: Given, given_val: Given | None) -> Any:
        model, grown = copy.copy(self.model), list(self.trees)
        try:
            model._fit(*given[:3], shard, partial(ResumingLearner, grown))
        except ShardLostError as error:
            error.model = tuple(grown)
            raise
        return model

    def reached(self, error: ShardLostError) -> Stage | None:
        return AdaBoostStage(self.model, error.model)
