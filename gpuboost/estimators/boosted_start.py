"""Where boosting starts: from a constant, or from the predictions of an ``init`` estimator."""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HostBackend
from gpuboost.backends.layout import Array
from gpuboost.ensemble.losses import ClassLoss, Loss
from gpuboost.ensemble.robust_losses import RobustLoss
from gpuboost.estimators import parameters
from gpuboost.model.forest import Forest


def init_rule(method: str) -> parameters.Rule:
    def accepts(value: Any) -> bool:
        return not isinstance(value, type) and all(hasattr(value, name) for name in ("fit", method))

    estimator = parameters.Rule(f"an estimator with fit and {method}", accepts)
    return parameters.either(parameters.one_of(None, "zero"), estimator)


def fit_init(init: Any, X: Any, y: NDArray[Any], weights: NDArray[Any] | None) -> Any:
    """A fitted copy. A classifier's ``y`` holds class numbers."""
    fitted = clone(init, safe=False)
    try:
        fitted.fit(X, y, **({} if weights is None else {"sample_weight": weights}))
    except (TypeError, ValueError) as error:
        if weights is None or "sample_weight" not in str(error):
            raise
        name = type(init).__name__
        raise ValueError(
            f"The initial estimator {name} does not support sample weights."
        ) from error
    return fitted


def init_scores(init: Any, loss: Loss, X: Any) -> NDArray[np.float64]:
    """A fitted estimator's predictions as raw scores [K, N]."""
    if isinstance(loss, ClassLoss):
        given, width = np.asarray(init.predict_proba(X), np.float64), loss.n_classes
        if given.ndim == 2 and given.shape[1] < width and hasattr(init, "classes_"):
            # It never saw a class whose rows have no weight.
            given, seen = np.zeros((len(given), width)), given
            given[:, np.asarray(init.classes_, np.intp)] = seen
    else:
        given, width = np.asarray(init.predict(X), np.float64), 1
        given = given[:, None] if given.ndim == 1 else given
    if given.shape != (X.shape[0], width):
        raise ValueError(
            f"init must predict an array of shape {X.shape[0], width}; got {given.shape}."
        )
    if not np.isfinite(given).all():
        raise ValueError("init predicted NaN or infinity.")
    by_output = np.array(given.T, order="C")
    return loss.scores_for(by_output) if isinstance(loss, ClassLoss) else by_output


def constant_init(loss: Loss, baseline: NDArray[np.float64], n_features: int) -> Any:
    """The fitted scikit-learn estimator that predicts this baseline."""
    if isinstance(loss, ClassLoss):
        with HostBackend() as host:
            shares = loss.probabilities(host, baseline[:, None])[0]
        X, y = np.zeros((len(shares), n_features)), np.arange(len(shares))
        return DummyClassifier().fit(X, y, sample_weight=shares)
    dummy = DummyRegressor()
    if isinstance(loss, RobustLoss):
        dummy.set_params(strategy="quantile", quantile=loss.level)
    return dummy.fit(np.zeros((1, n_features)), baseline)


def scores_so_far(
    backend: Backend, forest: Forest, init: Any, loss: Loss, X: Array, shown: Any
) -> Array:
    """The scores [K, N] that a fit on ``X`` has reached, to the bit.

    ``init`` may be None. ``shown`` is the same rows as it gets them.
    """
    raw = backend.empty((len(forest.baseline), X.shape[0]), backend.xp.float64)
    if init is not None:
        start = init_scores(init, loss, shown)
        stages = forest.stages(start, lambda part: backend.to_host(part.leaves(backend, X)))
        backend.assign(raw, (deque(stages, maxlen=1) or [start])[0])
    elif forest.n_rounds:
        raw[...] = forest.raw_scores(backend, X)
    else:
        raw[...] = backend.from_host(forest.baseline)[:, None]
    return raw
