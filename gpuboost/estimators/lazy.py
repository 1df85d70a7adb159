"""Keeps a method that takes a table from collecting a Dask one: it answers lazily, or refuses."""

import inspect
from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any

from gpuboost.data.sources import is_dask

# Each gives a line for each row, whatever the other rows are.
LAZY_METHODS = frozenset(
    {
        *("predict", "predict_proba", "predict_log_proba", "predict_quantiles"),
        *("decision_function", "apply", "shap_values", "shap_interaction_values"),
    }
)


def guard_methods(kind: type) -> None:
    """Applies ``minding_dask`` to each public method that starts with a table, except ``fit``."""
    for name in {name for base in kind.__mro__ for name in vars(base) if name[0] != "_"} - {"fit"}:
        method = next(vars(base)[name] for base in kind.__mro__ if name in vars(base))
        if (
            isinstance(method, FunctionType)
            and method.__code__.co_varnames[1:2] in (("X",), ("X_val",))
            and method.__module__.startswith(("gpuboost.", "sklearn."))  # not a user's subclass
        ):
            setattr(kind, name, minding_dask(method))


def minding_dask(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def guarded(self: Any, *arguments: Any, **options: Any) -> Any:
        if not any(map(is_dask, (*arguments, *options.values()) if options else arguments)):
            return method(self, *arguments, **options)
        if method.__name__ not in LAZY_METHODS:
            raise TypeError(
                f"{type(self).__name__}.{method.__name__} does not take Dask collections. "
                "Call compute() on them first, or work from predict, which stays lazy."
            )
        from gpuboost.cluster.prediction import answer_lazily  # which imports Dask

        given = inspect.signature(method).bind(self, *arguments, **options).arguments
        del given["self"]
        return answer_lazily(self, method.__name__, **given)

    return guarded
