"""The parameters that constrain and regularise a booster's trees."""

from typing import Any

import numpy as np

from gpuboost.ensemble.round_trees import TreeSettings
from gpuboost.estimators import parameters

TREE_PARAMETERS = """l2_regularization : float, default=0.0
        Added to the sum of hessians, in gains and in leaf values."""

TREE_RULES: dict[str, parameters.Rule] = {
    "min_impurity_split": parameters.either(parameters.NOT_NEGATIVE, parameters.NONE),
}


def tree_settings(booster: Any, size: tuple[int, int], weight_exponent: int) -> TreeSettings:
    """For a table of this size, whose ``_schema`` and ``_loss`` the booster has."""
    n_rows, n_features = size
    return TreeSettings(
        shape=parameters.resolve_shape(booster, n_features),
        l2=float(np.ldexp(float(booster.l2_regularization), -weight_exponent)),
        min_samples_leaf=parameters.resolve_rows(booster.min_samples_leaf, n_rows, 1),
        min_samples_split=parameters.resolve_rows(booster.min_samples_split, n_rows, 2),
        min_weight_fraction_leaf=float(booster.min_weight_fraction_leaf),
        min_impurity_decrease=float(booster.min_impurity_decrease),
        min_impurity_split=float(booster.min_impurity_split or 0),
        ccp_alpha=float(booster.ccp_alpha),
    )
