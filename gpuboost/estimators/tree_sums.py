"""Each family of estimators as a TreeSum."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from gpuboost.auto.fitting import Fitted
from gpuboost.backends.layout import Routes
from gpuboost.ensemble.class_losses import ClassLoss
from gpuboost.ensemble.losses import Loss
from gpuboost.ensemble.robust_losses import Quantile
from gpuboost.estimators.base import Estimator
from gpuboost.model.branches import Branches
from gpuboost.model.forest import Forest
from gpuboost.model.nodes import Nodes
from gpuboost.model.tree_sum import Gains, Link, NoTreeSumError, TreeSum


def of_cart(
    members: Sequence[Any], routes: Routes, votes: NDArray[np.float64] | None = None
) -> TreeSum:
    """The mean of CART trees, whose ``routes`` hold values times ``votes``."""
    members = list(members)
    votes = np.ones(len(members)) if votes is None else votes
    sizes, total = np.diff(routes.roots, append=len(routes.links)), float(votes.cumsum()[-1])
    set_sizes = np.diff(routes.set_roots)
    return TreeSum(
        branches=Branches.unpack(sizes, routes.depths, routes.links, set_sizes, routes.sets),
        terms=routes.values.reshape(-1, routes.width),
        baseline=routes.baseline,
        covers=np.concat([member.grove_.weights for member in members]),
        counts=np.concat([member.grove_.counts for member in members]),
        tree_weights=votes / total,
        find_gains=lambda: Gains.join([_cart_gains(member._nodes()) for member in members]),
        divisor=total,
        term_factors=votes,
    )


def of_booster(booster: Any) -> TreeSum:
    forest = booster.forest_
    # Each call of ``fit`` has its own unit of weight.
    firsts = [stint.first_round * forest.trees_per_round for stint in booster._stints]
    exponents = np.array([stint.weight_exponent for stint in booster._stints])
    exponents = exponents.repeat(np.diff(firsts, append=len(forest.trees.sizes)))
    whole = _of_forest(forest, exponents, booster._loss)
    if isinstance(booster._init, str | Loss):
        return whole
    name = type(booster._init).__name__
    return replace(whole, obstacle=f"it adds the predictions of its init estimator, {name}")


def of_blend(fitted: Fitted, weight_exponent: int, loss: Loss) -> TreeSum:
    exponents = np.full(len(fitted.forest.trees.sizes), weight_exponent)
    whole = _of_forest(fitted.forest, exponents, loss)
    shares = np.array([each.weight / fitted.n_boosters for each in fitted.outcomes])
    shares = shares.repeat(np.array(fitted.rounds_by_member) * fitted.n_boosters * loss.n_outputs)
    return replace(whole, tree_weights=shares, term_factors=shares) if len(shares) else whole


def _of_forest(forest: Forest, exponents: NDArray[np.int64], loss: Loss) -> TreeSum:
    """``exponents`` are those of each tree's unit of weight."""
    trees, (fraction, exponent) = forest.trees, math.frexp(forest.gain_unit or 1.0)

    def find_gains() -> Gains:
        amounts = np.ldexp(trees.gain, (exponents - exponents.max()).repeat(trees.sizes))
        return Gains(amounts / fraction**2, int(exponents.max()) - 2 * exponent)

    return TreeSum(
        branches=trees.branches,
        terms=trees.leaf_values.reshape(-1, trees.width),
        baseline=forest.baseline,
        covers=np.ldexp(trees.weight, exponents.repeat((trees.sizes + 1) // 2)),
        counts=trees.n_rows,
        tree_weights=np.ones(len(trees.sizes)),
        find_gains=find_gains,
        link=_link_of(loss),
    )


def of_bagging(bagging: Any) -> TreeSum:
    members = bagging.estimators_
    if bagging._joined is not None:
        return of_cart(members, bagging._routes(bagging._joined))
    pairs = zip(_parts_of(bagging), bagging.estimators_features_, strict=False)
    parts = [part.over_columns(columns) for part, columns in pairs]
    decides = [hasattr(member, "decision_function") for member in members]
    obstacle = None
    if any(is_classifier(member) != is_classifier(bagging) for member in members):
        obstacle = "it averages the labels that its members predict"
    elif any(decides):
        if not all(decides) or any(each.n_classes_ != bagging.n_classes_ for each in members):
            obstacle = "its members do not all have a decision_function for every class"
    elif is_classifier(bagging):
        pairs = zip(parts, members, strict=True)
        parts = [part.over_outputs(own.classes_, bagging.n_classes_) for part, own in pairs]
    elif links := {part.link.name for part in parts if part.link} - {"identity"}:
        obstacle = f"it averages its members' predictions after their link, {min(links)}"
    whole = TreeSum.mean(parts, np.ones(len(parts)))
    # With a decision_function, it averages the members' probabilities and not their scores.
    link = None if any(decides) else Link()
    return replace(whole, link=link, obstacle=whole.obstacle or obstacle)


def of_adaboost_classifier(adaboost: Any) -> TreeSum:
    if adaboost._joined is None:
        name = type(adaboost.estimator_).__name__
        obstacle = f"the vote of each {name} depends on all that member's trees together"
        return _unweighted(adaboost, obstacle)
    whole = of_cart(adaboost.estimators_, adaboost._vote_routes(slice(None)), adaboost._votes)
    if adaboost.n_classes_ == 2:
        return replace(whole, terms=2 * whole.terms, link=Link("sigmoid"))
    return replace(whole, link=Link("softmax", 1 / max(1, adaboost.n_classes_ - 1)))


def of_adaboost_regressor(adaboost: Any) -> TreeSum:
    return _unweighted(adaboost, "AdaBoost.R2 predicts the weighted median of its members")


def _unweighted(adaboost: Any, obstacle: str) -> TreeSum:
    """The members' trees with their own values."""
    parts = _parts_of(adaboost)
    weights = adaboost._votes / math.fsum(adaboost._votes)
    by_tree = [part.tree_weights * weight for part, weight in zip(parts, weights, strict=True)]
    whole = TreeSum.mean(parts, np.ones(len(parts)))
    return replace(
        whole, tree_weights=np.concat(by_tree), divisor=1.0, link=None, obstacle=obstacle
    )


def _parts_of(ensemble: Any) -> list[TreeSum]:
    name = type(ensemble).__name__
    for member in ensemble.estimators_:
        if not isinstance(member, Estimator):
            raise NoTreeSumError(
                f"This {name} is not made of gpuboost's trees: it holds {type(member).__name__}."
            )
    parts = [member._own_trees() for member in ensemble.estimators_]
    if not hasattr(ensemble, "_schema"):
        raise NoTreeSumError(
            f"This {name} is not made of gpuboost's trees alone: its members have another "
            "library's estimator as init."
        )
    return parts


def _cart_gains(nodes: Nodes) -> Gains:
    risk, amounts = nodes.risk, np.zeros(len(nodes.is_leaf))
    fraction, exponent = math.frexp(nodes.weight[0])
    amounts[nodes.splits] = np.maximum(risk[nodes.splits] - (risk[1::2] + risk[2::2]), 0.0)
    return Gains(amounts * fraction, exponent + nodes.impurity_exponent)


def _link_of(loss: Loss) -> Link:
    if isinstance(loss, ClassLoss):
        return Link("softmax") if loss.is_joint else Link("sigmoid", loss.log_odds_per_score)
    if isinstance(loss, Quantile) and len(loss.levels) > 1:
        return Link("sort", order=tuple(np.argsort(loss.levels, stable=True).tolist()))
    return Link("exp") if loss.link == "log" else Link()
