"""Fits the members in turn, and blends them in one forest."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost import progress
from gpuboost.auto.blending import blend_weights, blended, rank_agreement, share_beyond_chance
from gpuboost.auto.deriving import Deriver, Freedom
from gpuboost.auto.judging import Judge, judges_for, mean_reported
from gpuboost.auto.members import Outcome, Run, boosters_for, run_member, settings_for
from gpuboost.auto.plan import Plan
from gpuboost.auto.problem import Problem, first_derivatives
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array
from gpuboost.ensemble.custom_loss import CustomLoss
from gpuboost.formulas.hashing import Purpose, derive
from gpuboost.model.derived import Derived
from gpuboost.model.forest import Forest, Trees
from gpuboost.ops.sums import exact_sum

# Target statistics are kept for this many outputs at most.
MAX_TARGETS = 8


class Fitted(NamedTuple):
    forest: Forest  # by member, round, fold and output; a member of weight 0 has no trees
    derived: Derived
    outcomes: tuple[Outcome, ...]
    n_boosters: int
    loss: float

    @property
    def rounds_by_member(self) -> list[int]:
        """In the forest."""
        return [each.n_rounds if each.weight else 0 for each in self.outcomes]


def fit_blend(problem: Problem, plan: Plan) -> Fitted:
    judges, (gradients, hessian) = judges_for(problem), first_derivatives(problem)
    deriver, outputs = _deriver(problem, gradients)
    del gradients
    derived, X, runs = Derived(problem.schema.n_columns), problem.X, list[Run]()
    bar = progress.expect(len(plan.members) * plan.max_rounds, "round")
    key = HOST.evaluate(derive, problem.seed, Purpose.BLEND)
    for number, planned in enumerate(plan.members):
        member = planned.hastened(plan.pace_after(runs[0].outcome.n_rounds) if runs else 1.0)
        seed = int(HOST.evaluate(derive, key, number))
        if deriver is not None:
            if number == plan.n_plain:
                gains = runs[0].forest.gain_by_feature(len(derived.sources))
                pairs = zip(judges, _blend(judges, runs)[1], strict=True)
                residuals = np.vstack([judge.gradients(own) for judge, own in pairs])[outputs]
                deriver.add_screened(residuals, gains, plan.n_keys)
            derived, X = deriver.derived, deriver.matrix(seed)
        settings = settings_for(problem, derived, plan, member, hessian, seed)
        boosters = boosters_for(problem, X, settings)
        runs.append(run_member(boosters, member, judges, plan.max_rounds, bar.advance))
        del boosters

    (weights, scores), n_boosters = _blend(judges, runs), problem.folds.size
    outcomes = tuple(
        run.outcome._replace(weight=math.fsum(own) / len(own))
        for run, own in zip(runs, weights, strict=True)
    )
    forest = _joined(runs, weights / n_boosters, problem)
    losses = [[judge.loss_of(own)] for judge, own in zip(judges, scores, strict=True)]
    if forest.trees.feature.max() < derived.n_sources + len(derived.parts):
        derived = derived._replace(lookups=())
    return Fitted(forest, derived, outcomes, n_boosters, float(mean_reported(judges, losses)[0]))


def _deriver(problem: Problem, gradients: list[Array]) -> tuple[Deriver | None, list[int]]:
    """Also returns the outputs that it keeps statistics of: those with the most to learn."""
    if not problem.derives:
        return None, []
    (backend, _, y, weights, *_), signs = problem.training, problem.signs
    sizes = [-exact_sum(backend, abs(line), 1) for line in gradients]
    outputs = sorted(np.argsort(sizes, stable=True)[:MAX_TARGETS].tolist())
    targets = -np.stack([backend.to_host(gradients[at]) for at in outputs])
    by_row = np.ones(y.shape[1]) if weights is None else backend.to_host(weights)
    is_free = np.ones(problem.X.shape[1], bool) if signs is None else signs == 0
    freedom = Freedom(is_free, combines=problem.features is None)
    table = problem.X, problem.schema
    return Deriver(backend, *table, freedom, problem.folds, targets, by_row), outputs


def _blend(judges: list[Judge], runs: list[Run]) -> tuple[NDArray[np.float64], list[Array]]:
    """The weights [members, judges], and each judge's scores under them."""
    columns, scores = [], []
    for at, judge in enumerate(judges):
        start, moves = judge.start, [run.moves[at] for run in runs]
        weights = blend_weights(start, moves, judge.loss_of, judge.ordinary_loss_of)
        if not isinstance(judge.loss, CustomLoss):  # whose values need not be 0 at best
            raw = blended(start, moves, weights)
            fall = judge.loss_of(start) - judge.loss_of(raw)
            agreement = rank_agreement(judge.backend.to_host(raw - start), -judge.gradients(start))
            loss, n_rows = judge.ordinary_loss_of(raw), start.shape[1]
            weights *= share_beyond_chance(fall, loss, agreement, n_rows)
        columns.append(weights)
        scores.append(blended(start, moves, weights))
    return np.column_stack(columns), scores


def _joined(runs: list[Run], factors: NDArray[np.float64], problem: Problem) -> Forest:
    """An output's trees have no value and no gain in the rounds that its judge does not keep."""
    unit, parts, n_outputs = runs[0].forest.gain_unit, [], len(problem.baseline)
    for run, own in zip(runs, factors, strict=True):
        trees, ratio = run.forest.trees, unit / (run.forest.gain_unit or 1.0)
        if own.any():
            by_round = own * (np.arange(run.outcome.n_rounds)[:, None] < run.n_rounds)
            shape = len(by_round), problem.folds.size, n_outputs
            by_node = np.broadcast_to(by_round[:, None], shape).ravel().repeat(trees.sizes)
            gain = np.where(by_node > 0, trees.gain * ratio * ratio, 0.0)
            parts.append(trees._replace(value=trees.value * by_node, gain=gain))
    trees = Trees.join([Trees.none(), *parts])
    return Forest(trees if len(trees.sizes) else Trees.bare(n_outputs), problem.baseline, unit)
