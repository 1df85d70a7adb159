"""Each feature: its table, its metric, and how each library that has it is asked for it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from bench.contenders import library_of
from bench.features import metrics, real, synthetic
from bench.features.metrics import HUBER_DELTA, QUANTILE, QUANTILES, TWEEDIE_POWER, Metric
from bench.real import diamonds
from bench.synthetic import trend_weights
from bench.tables import Table

Changes = dict[str, Any]

PATIENCE = 10
TRUNCATION = 30  # LightGBM's default
# Columns 8 to 17 act through the trend alone, so these constraints are true of the table.
SIGNS = [
    int(np.sign(weight)) if 8 <= column < 18 else 0
    for column, weight in enumerate(trend_weights(synthetic.N_COLUMNS))
]
# Every true interaction is within the first.
GROUPS = [list(range(8)), list(range(8, 18)), list(range(18, synthetic.N_COLUMNS))]


@dataclass(frozen=True)
class Case:
    """A library's field has its changes to the shared settings, or None if it lacks the feature."""

    make_table: Callable[[int], Table]
    metric: Metric | None = None  # None is RMSE or log loss
    gpuboost: Changes = field(default_factory=dict)
    xgboost: Changes | None = None
    lightgbm: Changes | None = None
    catboost: Changes | None = None
    sklearn: Changes | None = None
    real_tables: tuple[Callable[[], Table], ...] = ()
    has_log_link: bool = False
    has_callback: bool = False
    # Further changes for one form of a library. Those with vector leaves run only if listed.
    forms: Mapping[str, Changes] = field(default_factory=dict)
    on_request: tuple[str, ...] = ()  # contenders that take too long for the default run

    def changes(self, contender: str) -> Changes | None:
        shared = getattr(self, library_of(contender))
        if shared is None or (contender.endswith("-vector") and contender not in self.forms):
            return None
        return shared | self.forms.get(contender, {})


_VECTOR: dict[str, Changes] = {"gpuboost-vector": {}, "xgboost-vector": {}}
_FROM_ZERO = {"boost_from_average": False}  # CatBoost offers nothing else for these losses

_ROBUST = {
    "absolute_error": Case(
        synthetic.heavy_tails,
        metrics.ABSOLUTE,
        gpuboost={"loss": "absolute_error"},
        xgboost={"objective": "reg:absoluteerror"},
        lightgbm={"objective": "l1"},
        catboost={"loss_function": "MAE"},
        sklearn={"loss": "absolute_error"},
        real_tables=(real.wages, real.delays),
    ),
    # Ours finds its delta each round. The peers are given the metric's own.
    "huber": Case(
        synthetic.heavy_tails,
        metrics.HUBER,
        gpuboost={"loss": "huber", "alpha": 0.9},
        xgboost={"objective": "reg:pseudohubererror", "huber_slope": HUBER_DELTA},
        lightgbm={"objective": "huber", "alpha": HUBER_DELTA},
        catboost={"loss_function": f"Huber:delta={HUBER_DELTA}", **_FROM_ZERO},
        real_tables=(real.wages, real.delays),
    ),
    "quantile": Case(
        synthetic.uneven_spread,
        metrics.PINBALL,
        gpuboost={"loss": "quantile", "alpha": QUANTILE},
        xgboost={"objective": "reg:quantileerror", "quantile_alpha": QUANTILE},
        lightgbm={"objective": "quantile", "alpha": QUANTILE},
        catboost={"loss_function": f"Quantile:alpha={QUANTILE}"},
        sklearn={"loss": "quantile", "quantile": QUANTILE},
        real_tables=(real.wages, real.delays),
    ),
    "quantile_list": Case(
        synthetic.uneven_spread,
        metrics.PINBALL,
        gpuboost={"loss": "quantile", "alpha": QUANTILES},
        xgboost={"objective": "reg:quantileerror", "quantile_alpha": QUANTILES},
        catboost={"loss_function": f"MultiQuantile:alpha={','.join(map(str, QUANTILES))}"},
    ),
}

# By default XGBoost and LightGBM double Poisson's hessians, which halves the learning rate.
_poisson = partial(
    Case,
    metric=metrics.POISSON,
    gpuboost={"loss": "poisson"},
    xgboost={"objective": "count:poisson", "max_delta_step": 0},
    lightgbm={"objective": "poisson", "poisson_max_delta_step": 1e-9},
    catboost={"loss_function": "Poisson", **_FROM_ZERO},
    has_log_link=True,
)
_SMOOTH = {
    "poisson": _poisson(
        synthetic.counts,
        sklearn={"loss": "poisson"},
        real_tables=(real.doctor_visits, real.pharmacy_visits),
    ),
    "offset": _poisson(synthetic.exposed_counts),
    "gamma": Case(
        synthetic.amounts,
        metrics.GAMMA,
        gpuboost={"loss": "gamma"},
        xgboost={"objective": "reg:gamma"},
        lightgbm={"objective": "gamma"},
        sklearn={"loss": "gamma"},
        real_tables=(real.wages, diamonds),
        has_log_link=True,
    ),
    "tweedie": Case(
        synthetic.claims,
        metrics.TWEEDIE,
        gpuboost={"loss": "tweedie", "power": TWEEDIE_POWER},
        xgboost={"objective": "reg:tweedie", "tweedie_variance_power": TWEEDIE_POWER},
        lightgbm={"objective": "tweedie", "tweedie_variance_power": TWEEDIE_POWER},
        catboost={"loss_function": f"Tweedie:variance_power={TWEEDIE_POWER}", **_FROM_ZERO},
        real_tables=(real.medical_costs, real.minutes_late),
        has_log_link=True,
    ),
    "cross_entropy": Case(
        synthetic.shares,
        metrics.DIVERGENCE,
        gpuboost={"loss": "cross_entropy"},
        xgboost={"objective": "reg:logistic"},
        lightgbm={"objective": "cross_entropy"},
        catboost={"kind": "Classifier", "loss_function": "CrossEntropy"},
        real_tables=(real.food_share,),
    ),
    "custom_loss": Case(
        synthetic.regression,
        metrics.LOPSIDED,
        gpuboost={"loss": metrics.lopsided_derivatives},
        xgboost={"objective": metrics.lopsided_derivatives},
        lightgbm={"objective": metrics.lopsided_derivatives},
        catboost={
            "loss_function": metrics.lopsided_derivatives,
            "eval_metric": "RMSE",
            **_FROM_ZERO,
        },
        on_request=("catboost",),
    ),
}

_MANY_OUTPUTS = {
    "multi_output": Case(
        synthetic.outputs, xgboost={}, catboost={"loss_function": "MultiRMSE"}, forms=_VECTOR
    ),
    "multilabel": Case(
        synthetic.labels,
        metrics.LABEL_LOG_LOSS,
        xgboost={},
        catboost={"loss_function": "MultiLogloss", **_FROM_ZERO},
        forms=_VECTOR,
    ),
    "many_classes": Case(
        synthetic.many_classes,
        xgboost={},
        lightgbm={},
        catboost={},
        sklearn={},
        forms=_VECTOR,
        on_request=(
            *("gpuboost-newton", "xgboost-vector", "xgboost-upload"),
            *("lightgbm", "lightgbm-quantized", "catboost", "sklearn"),
        ),
    ),
}

_ranking = partial(
    Case,
    metric=metrics.NDCG,
    gpuboost={"kind": "Ranker", "truncation": TRUNCATION},
    xgboost={
        "objective": "rank:ndcg",
        "lambdarank_pair_method": "topk",
        "lambdarank_num_pair_per_sample": TRUNCATION,
    },
    lightgbm={"kind": "Ranker", "lambdarank_truncation_level": TRUNCATION},
    catboost={
        "kind": "Ranker",
        "loss_function": f"LambdaMart:metric=NDCG;top={TRUNCATION}",
        "boost_from_average": None,
        "l2_leaf_reg": 1e-3,  # at the shared penalty it barely learns long queries
    },
)
_RANKING = {
    "short_queries": _ranking(partial(synthetic.queries, 20)),
    "long_queries": _ranking(partial(synthetic.queries, 500)),
}

_CONTROLS = {
    "monotonic_cst": Case(
        synthetic.binary,
        gpuboost={"monotonic_cst": SIGNS},
        xgboost={"monotone_constraints": tuple(SIGNS)},
        lightgbm={"monotone_constraints": SIGNS},
        catboost={"monotone_constraints": SIGNS},
        sklearn={"monotonic_cst": SIGNS},
    ),
    "interaction_cst": Case(
        synthetic.binary,
        gpuboost={"interaction_cst": GROUPS},
        xgboost={"interaction_constraints": json.dumps(GROUPS)},
        lightgbm={"interaction_constraints": GROUPS},
        sklearn={"interaction_cst": GROUPS},
    ),
    "l1_regularization": Case(
        synthetic.binary,
        gpuboost={"l1_regularization": 10.0},
        xgboost={"reg_alpha": 10.0},
        lightgbm={"reg_alpha": 10.0},
    ),
    "min_hessian_leaf": Case(
        synthetic.binary,
        gpuboost={"min_hessian_leaf": 20.0},
        xgboost={"min_child_weight": 20.0},
        lightgbm={"min_child_weight": 20.0},
    ),
    "max_step": Case(
        synthetic.binary,
        gpuboost={"max_step": 0.5},
        xgboost={"max_delta_step": 0.5},
        lightgbm={"max_delta_step": 0.5},
    ),
    "max_features_per_tree": Case(
        synthetic.binary,
        gpuboost={"max_features_per_tree": 0.5},
        xgboost={"colsample_bytree": 0.5},
        lightgbm={"colsample_bytree": 0.5},
        forms={"lightgbm-quantized": {"force_col_wise": True}},  # by rows, 4.7 fails a check
    ),
    "max_features": Case(
        synthetic.binary,
        gpuboost={"max_features": 0.5},
        xgboost={"colsample_bynode": 0.5},
        lightgbm={"feature_fraction_bynode": 0.5},
        catboost={"rsm": 0.5},  # for each level, which in a symmetric tree is one split
        sklearn={"max_features": 0.5},
    ),
    "class_weight": Case(
        synthetic.rare_class,
        metrics.WEIGHTED_LOG_LOSS,
        gpuboost={"class_weight": {0: 1.0, 1: metrics.POSITIVE_WEIGHT}},
        xgboost={"scale_pos_weight": metrics.POSITIVE_WEIGHT},
        lightgbm={"scale_pos_weight": metrics.POSITIVE_WEIGHT},
        catboost={"scale_pos_weight": metrics.POSITIVE_WEIGHT},
        sklearn={"class_weight": {0: 1.0, 1: metrics.POSITIVE_WEIGHT}},
    ),
}


def _stopping(metric: Metric | None, scoring: str, *, xgb: str, lgbm: str, cat: str) -> Case:
    """Each library names the score in its own way."""
    rule = {"scoring": scoring, "n_iter_no_change": PATIENCE, "tol": 0.0}
    return Case(
        synthetic.validated,
        metric,
        gpuboost=rule,
        xgboost={"eval_metric": xgb, "early_stopping_rounds": PATIENCE},
        lightgbm={"metric": lgbm, "early_stopping_round": PATIENCE},
        catboost={
            "loss_function": "Logloss:hints=skip_train~true",
            "eval_metric": f"{cat}:hints=skip_train~true",
            "early_stopping_rounds": PATIENCE,
            "metric_period": None,
        },
        sklearn=rule | {"early_stopping": True},
    )


_LONG_RUNS = {
    "stop_by_loss": _stopping(None, "loss", xgb="logloss", lgbm="binary_logloss", cat="Logloss"),
    "stop_by_auc": _stopping(metrics.AUC, "roc_auc", xgb="auc", lgbm="auc", cat="AUC"),
    "callback": Case(synthetic.binary, xgboost={}, lightgbm={}, catboost={}, has_callback=True),
}

CASES = {
    "squared_error": Case(synthetic.regression, xgboost={}, lightgbm={}, catboost={}, sklearn={}),
    **_ROBUST,
    **_SMOOTH,
    **_MANY_OUTPUTS,
    **_RANKING,
    **_CONTROLS,
    **_LONG_RUNS,
}
