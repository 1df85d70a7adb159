"""Grows one member on every fold, until the rows held out gain no more."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.auto.fold_boosters import FoldBoosters
from gpuboost.auto.plan import Member, Plan
from gpuboost.auto.problem import Held, Problem
from gpuboost.backends.layout import Array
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


class Outcome(NamedTuple):
    member: Member
    n_rounds: int  # that were kept
    weight: float
    curve: NDArray[np.float64]  # the held rows' loss after every ROUNDS_PER_CHECK rounds


class Run(NamedTuple):
    outcome: Outcome
    forest: Forest
    move: Array  # of the held rows' scores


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
        min_samples_leaf=1,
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
    table = ScalarRounds.encode(problem.training, X, is_categorical, settings)
    return FoldBoosters(problem.training, table, settings, problem.folds, problem.start)


def run_member(
    boosters: FoldBoosters,
    member: Member,
    held: Held,
    max_rounds: int,
    advance: Callable[[int, Callable[[], str]], None],
) -> Run:
    curve, best, n_best, n_rounds = [held.loss_of(held.start)], held.start, 0, 0
    least = curve.copy()
    while n_rounds < max_rounds:
        for _ in range(ROUNDS_PER_CHECK):
            boosters.add_round()
        n_rounds, scores = n_rounds + ROUNDS_PER_CHECK, boosters.held_scores()
        curve.append(held.loss_of(scores))
        if curve[-1] < least[-1]:
            n_best, best = n_rounds, scores
        least.append(min(curve[-1], least[-1]))
        advance(ROUNDS_PER_CHECK, lambda: f"held-out loss {least[-1]:.6g}")
        patience = max(PATIENCE / member.learning_rate, PATIENT_SHARE * n_rounds)
        earlier = len(least) - 1 - math.ceil(patience / ROUNDS_PER_CHECK)
        scale = min(abs(least[-1]), 8 * (least[0] - least[-1]))
        if earlier >= 0 and least[earlier] - least[-1] <= MIN_GAIN * scale:
            break
    advance(max(max_rounds - n_rounds, 0), str)
    forest = Forest(boosters.trees(n_best), np.zeros(0), boosters.maker.gain_unit)
    return Run(Outcome(member, n_best, 1.0, np.array(curve)), forest, best - held.start)
