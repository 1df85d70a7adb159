"""Fits the members in turn, and blends them in one forest."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost import progress
from gpuboost.auto.blending import blend_weights, blended, share_beyond_chance
from gpuboost.auto.deriving import Deriver, Freedom
from gpuboost.auto.members import Outcome, Run, boosters_for, run_member, settings_for
from gpuboost.auto.plan import Plan
from gpuboost.auto.problem import Held, Problem, first_derivatives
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
    held, (gradients, hessian) = Held(problem), first_derivatives(problem)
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
                residuals = held.gradients(_blend(held, runs)[1])[outputs]
                deriver.add_screened(residuals, gains, plan.n_keys)
            derived, X = deriver.derived, deriver.matrix(seed)
        settings = settings_for(problem, derived, plan, member, hessian, seed)
        boosters = boosters_for(problem, X, settings)
        runs.append(run_member(boosters, member, held, plan.max_rounds, bar.advance))
        del boosters

    (weights, scores), n_boosters = _blend(held, runs), problem.folds.size
    pairs = zip(runs, weights.tolist(), strict=True)
    outcomes = tuple(run.outcome._replace(weight=own) for run, own in pairs)
    forest = _joined([run.forest for run in runs], weights / n_boosters, problem.baseline)
    if forest.trees.feature.max() < derived.n_sources + len(derived.parts):
        derived = derived._replace(lookups=())
    return Fitted(forest, derived, outcomes, n_boosters, held.loss_of(scores))


def _deriver(problem: Problem, gradients: list[Array]) -> tuple[Deriver | None, list[int]]:
    """Also returns the outputs that it keeps statistics of: those with the most to learn."""
    if not problem.derives:
        return None, []
    (backend, _, y, weights, _), signs = problem.training, problem.signs
    sizes = [-exact_sum(backend, abs(line), 1) for line in gradients]
    outputs = sorted(np.argsort(sizes, stable=True)[:MAX_TARGETS].tolist())
    targets = -np.stack([backend.to_host(gradients[at]) for at in outputs])
    by_row = np.ones(y.shape[1]) if weights is None else backend.to_host(weights)
    is_free = np.ones(problem.X.shape[1], bool) if signs is None else signs == 0
    freedom = Freedom(is_free, combines=problem.features is None)
    table = problem.X, problem.schema
    return Deriver(backend, *table, freedom, problem.folds, targets, by_row), outputs


def _blend(held: Held, runs: list[Run]) -> tuple[NDArray[np.float64], Array]:
    """The members' weights, and the held rows' scores under them."""
    moves = [run.move for run in runs]
    weights = blend_weights(held.start, moves, held.loss_of)
    if not isinstance(held.loss, CustomLoss):  # whose values need not be 0 at best
        before, after = map(held.loss_of, (held.start, blended(held.start, moves, weights)))
        weights *= share_beyond_chance(before, after, held.y.shape[1])
    return weights, blended(held.start, moves, weights)


def _joined(
    forests: list[Forest], factors: NDArray[np.float64], baseline: NDArray[np.float64]
) -> Forest:
    unit, parts = forests[0].gain_unit, []
    for forest, factor in zip(forests, factors.tolist(), strict=True):
        trees, ratio = forest.trees, unit / (forest.gain_unit or 1.0)
        if factor:
            parts.append(
                trees._replace(value=trees.value * factor, gain=trees.gain * ratio * ratio)
            )
    trees = Trees.join([Trees.none(), *parts])
    return Forest(trees if len(trees.sizes) else Trees.bare(len(baseline)), baseline, unit)
