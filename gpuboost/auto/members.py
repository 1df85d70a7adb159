"""Grows one member on every fold, until the rows held out gain no more."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.auto.fold_boosters import FoldBoosters
from gpuboost.auto.judging import Judge, mean_reported
from gpuboost.auto.plan import Member, Plan
from gpuboost.auto.problem import Problem
from gpuboost.backends.layout import Array
from gpuboost.ensemble.losses import SquaredError
from gpuboost.ensemble.robust_losses import RobustLoss
from gpuboost.ensemble.round_trees import TreeSettings
from gpuboost.ensemble.rounds import Settings
from gpuboost.ensemble.scalar_rounds import ScalarRounds
from gpuboost.model.derived import Derived
from gpuboost.model.forest import Forest
from gpuboost.tree.constraints import FeatureRules
from gpuboost.tree.orders import TreeShape

ROUNDS_PER_CHECK = 4
# A member stops once its latest rounds have gained less than this share of the loss. They are a
# share of all its rounds, and at least enough for their learning rates to add up to PATIENCE.
MIN_GAIN = 2.0**-11
PATIENT_SHARE = 1 / 8
PATIENCE = 1.5
# No penalty shrinks a leaf's quantile, so it needs enough rows to outvote a wild one.
ROBUST_LEAF_ROWS = 5


class Outcome(NamedTuple):
    member: Member
    n_rounds: int  # the most that any output keeps
    weight: float  # the mean over the outputs
    curve: NDArray[np.float64]  # the held rows' loss after every ROUNDS_PER_CHECK rounds


class Run(NamedTuple):
    outcome: Outcome
    forest: Forest
    moves: list[Array]  # of each judge's scores
    n_rounds: list[int]  # that each judge keeps


def settings_for(
    problem: Problem, derived: Derived, plan: Plan, member: Member, hessian: float, seed: int
) -> Settings:
    sources, signs, features = derived.sources, problem.signs, problem.features
    if signs is not None:
        signs = np.pad(signs, (0, len(sources) - len(signs)))
    if features is not None:
        groups = tuple(
            tuple(at for at, own in enumerate(sources) if own[0] in group)
            for group in map(set, features.groups)
        )
        features = features._replace(n_features=len(sources), groups=groups)
    if plan.n_per_tree < len(sources):
        features = (features or FeatureRules(len(sources)))._replace(n_per_tree=plan.n_per_tree)
    n_drawn = math.ceil(member.max_features * min(plan.n_per_tree, len(sources)))
    trees = TreeSettings(
        shape=TreeShape(member.max_depth, None, n_drawn, features),
        l2=member.l2_rows * hessian,
        min_samples_leaf=ROBUST_LEAF_ROWS if isinstance(problem.training.loss, RobustLoss) else 1,
        min_samples_split=2,
        min_weight_fraction_leaf=0.0,
        min_impurity_decrease=0.0,
        min_impurity_split=0.0,
        ccp_alpha=0.0,
        signs=signs,
        n_cuts=member.n_cuts,
    )
    rates = member.learning_rate, member.subsample
    return Settings(trees, *rates, "newton", True, seed, member.max_bins, None)


def boosters_for(problem: Problem, X: Array, settings: Settings) -> FoldBoosters:
    is_categorical = np.pad(problem.schema.is_categorical, (0, X.shape[1] - problem.X.shape[1]))
    binned, n_rows = problem.training, problem.folds.n_training
    if isinstance(binned.loss, SquaredError):  # whose outlying targets get bins of their own
        known = [binned.y[:, :n_rows], problem.start[:, n_rows:]]
        binned = binned._replace(y=binned.backend.xp.concat(known, axis=1))
    table = ScalarRounds.encode(binned, X, is_categorical, settings)
    return FoldBoosters(problem.training, table, settings, problem.folds, problem.start)


class _Watch:
    """One judge's losses during a member's rounds, and the best of its scores."""

    def __init__(self, judge: Judge) -> None:
        self.judge, self.best, self.n_best = judge, judge.start, 0
        self.curve = [judge.loss_of(judge.start)]
        self.least = self.curve.copy()

    def see(self, scores: Array, n_rounds: int) -> None:
        own = scores[self.judge.outputs, :]
        self.curve.append(self.judge.loss_of(own))
        if self.curve[-1] < self.least[-1]:
            self.n_best, self.best = n_rounds, self.judge.backend.xp.asarray(own, copy=True)
        self.least.append(min(self.curve[-1], self.least[-1]))

    def has_stalled(self, patience: float) -> bool:
        least = self.least
        earlier = len(least) - 1 - math.ceil(patience / ROUNDS_PER_CHECK)
        scale = min(abs(least[-1]), 8 * (least[0] - least[-1]))
        return earlier >= 0 and least[earlier] - least[-1] <= MIN_GAIN * scale


def run_member(
    boosters: FoldBoosters,
    member: Member,
    judges: list[Judge],
    max_rounds: int,
    advance: Callable[[int, Callable[[], str]], None],
) -> Run:
    watches, n_rounds = [*map(_Watch, judges)], 0

    def describe() -> str:
        (loss,) = mean_reported(judges, [watch.least[-1:] for watch in watches])
        return f"held-out loss {loss:.6g}"

    while n_rounds < max_rounds:
        for _ in range(ROUNDS_PER_CHECK):
            boosters.add_round()
        n_rounds, scores = n_rounds + ROUNDS_PER_CHECK, boosters.held_scores()
        for watch in watches:
            watch.see(scores, n_rounds)
        advance(ROUNDS_PER_CHECK, describe)
        patience = max(PATIENCE / member.learning_rate, PATIENT_SHARE * n_rounds)
        if all(watch.has_stalled(patience) for watch in watches):
            break
    advance(max(max_rounds - n_rounds, 0), str)
    kept, curves = [watch.n_best for watch in watches], [watch.curve for watch in watches]
    forest = Forest(boosters.trees(max(kept)), np.zeros(0), boosters.maker.gain_unit)
    outcome = Outcome(member, max(kept), 1.0, mean_reported(judges, curves))
    return Run(outcome, forest, [watch.best - watch.judge.start for watch in watches], kept)
