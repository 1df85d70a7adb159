"""The parameters that constrain and regularise a booster's trees."""

from typing import Any

import numpy as np

from gpuboost.ensemble.class_losses import ClassLoss
from gpuboost.ensemble.round_trees import TreeSettings
from gpuboost.estimators import constraints, parameters
from gpuboost.tree.orders import TreeShape

TREE_PARAMETERS = f"""l2_regularization : float, default=0.0
    Added to the sum of hessians, in gains and in leaf values.
l1_regularization : float, default=0.0
    Taken off the size of the sum of gradients, in gains and in leaf values.
min_hessian_leaf : float, default=0.0
    The least sum of weighted hessians in a leaf. Above 0, splits are chosen with the hessians
    whatever ``update`` is.
max_step : float or None, default=None
    The largest size of a leaf's value, before ``learning_rate`` shrinks it.
max_features_per_tree : int, float, "sqrt", "log2" or None, default=None
    How many features each tree draws. ``max_features`` then counts among those.
{constraints.CONSTRAINT_PARAMETERS}"""

_POSITIVE = parameters.Rule(
    "a finite number above 0", lambda value: parameters.NOT_NEGATIVE.accepts(value) and value > 0
)
TREE_RULES: dict[str, parameters.Rule] = constraints.CONSTRAINT_RULES | {
    "min_impurity_split": parameters.either(parameters.NOT_NEGATIVE, parameters.NONE),
    "l1_regularization": parameters.NOT_NEGATIVE,
    "min_hessian_leaf": parameters.NOT_NEGATIVE,
    "max_step": parameters.either(_POSITIVE, parameters.NONE),
    "max_features_per_tree": parameters.either(
        parameters.integer(1), parameters.FRACTION, parameters.one_of("sqrt", "log2", None)
    ),
}


def tree_settings(booster: Any, size: tuple[int, int], weight_exponent: int) -> TreeSettings:
    """For a table of this size, whose ``_schema`` and ``_loss`` the booster has."""
    n_rows, loss = size[0], booster._loss
    n_classes = loss.n_classes if isinstance(loss, ClassLoss) else 0
    signs = constraints.resolve_signs(booster.monotonic_cst, booster._schema)
    if signs is not None:
        constraints.refuse_multiclass(n_classes)
    # The hessians of more than two classes carry Friedman's factor, which the limit is not to see.
    factor = n_classes / (n_classes - 1) if n_classes > 2 else 1.0
    penalties = booster.l2_regularization, booster.l1_regularization, booster.min_hessian_leaf
    with np.errstate(over="ignore"):
        l2, l1, min_hessian = np.ldexp(np.array(penalties, float), -weight_exponent).tolist()
    return TreeSettings(
        shape=_shape(booster, size[1]),
        l2=l2,
        min_samples_leaf=parameters.resolve_rows(booster.min_samples_leaf, n_rows, 1),
        min_samples_split=parameters.resolve_rows(booster.min_samples_split, n_rows, 2),
        min_weight_fraction_leaf=float(booster.min_weight_fraction_leaf),
        min_impurity_decrease=float(booster.min_impurity_decrease),
        min_impurity_split=float(booster.min_impurity_split or 0),
        ccp_alpha=float(booster.ccp_alpha),
        l1=l1,
        min_hessian=min_hessian * factor,
        max_step=float(booster.max_step or np.inf),
        signs=signs,
    )


def _shape(booster: Any, n_features: int) -> TreeShape:
    n_per_tree = parameters.resolve_max_features(booster.max_features_per_tree, n_features)
    features = constraints.resolve_features(booster.interaction_cst, booster._schema, n_per_tree)
    return parameters.resolve_shape(booster, n_per_tree)._replace(features=features)
