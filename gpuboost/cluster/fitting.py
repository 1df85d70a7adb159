"""Hands a fit on Dask collections to the fitter of the estimator's family."""

from collections.abc import Callable
from typing import Any

from distributed import Client, get_client

from gpuboost.cluster.boosting import fit_adaboost, fit_booster
from gpuboost.cluster.forests import fit_forest
from gpuboost.cluster.parts import require_dask_table
from gpuboost.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost.estimators.boosted_classifier import GradientBoostingClassifier
from gpuboost.estimators.boosted_regressor import GradientBoostingRegressor
from gpuboost.estimators.independent import Independent

# Each is called as fitter(estimator, client, X, y, sample_weight, **options).
FITTERS: dict[type, Callable[..., None]] = {
    Independent: fit_forest,
    GradientBoostingClassifier: fit_booster,
    GradientBoostingRegressor: fit_booster,
    AdaBoostClassifier: fit_adaboost,
    AdaBoostRegressor: fit_adaboost,
}


def fit(estimator: Any, X: Any, y: Any, sample_weight: Any, **options: Any) -> None:
    """As ``Estimator._fit``, where at least one argument is a Dask collection."""
    fitter = next((FITTERS[kind] for kind in type(estimator).__mro__ if kind in FITTERS), None)
    if fitter is None:
        raise TypeError(
            f"{type(estimator).__name__} cannot be fitted on Dask collections. "
            "If the table fits in this process, call compute() on them first."
        )
    require_dask_table(X, {"y": y, "sample_weight": sample_weight, **options})
    fitter(estimator, _current_client(), X, y, sample_weight, **options)


def _current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise RuntimeError(
            "Fitting on Dask collections needs a distributed.Client, and none is open. "
            "Start one first, as in: client = distributed.Client()."
        ) from None
