"""A booster's trees as DecisionTreeRegressors, made only when they are asked for."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.schema import Schema
from gpuboost.estimators.trees import DecisionTreeRegressor
from gpuboost.model.forest import Forest, Trees, grove_of_means
from gpuboost.model.grove import Grove
from gpuboost.model.nodes import Nodes

_NOT_SHARED = {"criterion", "splitter", "monotonic_cst", "interaction_cst", "random_state"}


class Stint(NamedTuple):
    """How one call of ``fit`` grew its trees. A warm start may change the parameters."""

    first_round: int
    seed: int
    learning_rate: float
    weight_exponent: int
    parameters: dict[str, Any]


def tree_parameters(booster: Any) -> dict[str, Any]:
    names = DecisionTreeRegressor._get_param_names()
    return {name: getattr(booster, name) for name in names if name not in _NOT_SHARED}


class Members:
    """Keeps the members of a forest that only ever gains rounds, but not in a pickle or a copy."""

    _made: NDArray[np.object_] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Members, ()

    def of(self, forest: Forest, stints: tuple[Stint, ...], schema: Schema) -> NDArray[np.object_]:
        n_trees = forest.trees_per_round
        made = np.empty((0, n_trees), object) if self._made is None else self._made
        if len(made) == forest.n_rounds:
            return made
        members = np.empty((forest.n_rounds, n_trees), object)
        members[: len(made)] = made
        for number in range(len(made), forest.n_rounds):
            stint = [each for each in stints if each.first_round <= number][-1]
            template = DecisionTreeRegressor(**stint.parameters)
            for output, at in enumerate(range(number * n_trees, (number + 1) * n_trees)):
                tree = _as_grove(forest.trees.between(at, at + 1), stint)
                members[number, output] = template.member(stint.seed, tree, schema, None)
        self._made = members
        return members


def _as_grove(tree: Trees, stint: Stint) -> Grove:
    """A leaf holds its step before shrinking, and a split the mean of the negative gradient."""
    weights = np.ldexp(tree.weight, stint.weight_exponent)
    means = grove_of_means(tree.branches, tree.residual, weights, tree.n_rows)
    nodes = Nodes(means, "squared_error", None)
    spreads = np.ldexp(np.sqrt(nodes.impurity), nodes.exponent)
    return replace(
        means,
        values=tree.leaf_values.reshape(means.values.shape) / (stint.learning_rate or 1.0),
        inner=np.column_stack([nodes.value, spreads])[nodes.splits],
    )
