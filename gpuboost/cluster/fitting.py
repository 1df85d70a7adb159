"""Hands a fit on Dask collections to the fitter of the estimator's family."""

from collections.abc import Callable
from typing import Any

from distributed import Client, get_client

from gpuboost.data.sources import is_dask

# Each is called as fitter(estimator, client, X, y, sample_weight, **options).
FITTERS: dict[type, Callable[..., None]] = {}


def fit(estimator: Any, X: Any, y: Any, sample_weight: Any, **options: Any) -> None:
    """As ``Estimator._fit``, where at least one argument is a Dask collection."""
    fitter = next((FITTERS[kind] for kind in type(estimator).__mro__ if kind in FITTERS), None)
    if fitter is None:
        raise TypeError(
            f"{type(estimator).__name__} cannot be fitted on Dask collections. "
            "If the table fits in this process, call compute() on them first."
        )
    if not is_dask(X):
        given = {"y": y, "sample_weight": sample_weight, **options}
        name = next(name for name, value in given.items() if is_dask(value))
        raise TypeError(
            f"{name} is a Dask collection, but X is not. Make X one, or call {name}.compute()."
        )
    fitter(estimator, _current_client(), X, y, sample_weight, **options)


def _current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise RuntimeError(
            "Fitting on Dask collections needs a distributed.Client, and none is open. "
            "Start one first, as in: client = distributed.Client()."
        ) from None
