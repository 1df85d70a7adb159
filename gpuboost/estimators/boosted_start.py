"""Where boosting starts: from a constant or an ``init`` estimator's predictions, plus offsets."""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor

from gpuboost.backends.base import Backend
from gpuboost.backends.chunks import Chunks
from gpuboost.backends.host import HostBackend
from gpuboost.backends.layout import Array
from gpuboost.ensemble.class_losses import ClassLoss
from gpuboost.ensemble.line_search import best_constants
from gpuboost.ensemble.losses import Loss, means_of
from gpuboost.ensemble.robust_losses import RobustLoss
from gpuboost.estimators import parameters
from gpuboost.estimators.boosted_rows import Rows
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


def find_baseline(backend: Backend, loss: Loss, rows: Rows) -> NDArray[np.float64]:
    """The constant scores of least loss, when added to the rows' offsets."""
    y, weights, offset = rows.y, rows.weights, rows.offset
    if offset is None:
        return loss.baseline(backend, y, weights)
    if loss.is_additive:
        return loss.baseline(backend, y - offset, weights)
    guess = loss.baseline(backend, y, weights) - means_of(backend, offset, weights)
    raw = backend.from_host(guess)[:, None] + offset
    return guess + best_constants(backend, loss, raw, y, weights)


def scores_of_values(init: Any, loss: Loss, X: Any) -> NDArray[np.float64]:
    """A fitted regressor's predictions as raw scores [1 or K, N]."""
    given = np.asarray(init.predict(X), np.float64)
    given = given[:, None] if given.ndim == 1 else given
    width = 1 if given.shape[1:] == (1,) else loss.n_outputs
    return loss.scores_of(_by_output(given, (X.shape[0], width)))


def scores_of_classes(init: Any, loss: ClassLoss, X: Any) -> NDArray[np.float64]:
    """A fitted classifier's probabilities as raw scores [K, N]."""
    given, width = np.asarray(init.predict_proba(X), np.float64), loss.n_classes
    if given.ndim == 2 and given.shape[1] < width and hasattr(init, "classes_"):
        # It never saw a class whose rows have no weight.
        given, seen = np.zeros((len(given), width)), given
        given[:, np.asarray(init.classes_, np.intp)] = seen
    return loss.scores_for(_by_output(given, (X.shape[0], width)))


def _by_output(given: NDArray[np.float64], shape: tuple[int, int]) -> NDArray[np.float64]:
    if given.shape != shape:
        raise ValueError(f"init must predict an array of shape {shape}; got {given.shape}.")
    if not np.isfinite(given).all():
        raise ValueError("init predicted NaN or infinity.")
    return np.array(given.T, order="C")


def constant_regressor(loss: Loss, baseline: NDArray[np.float64], n_features: int) -> Any:
    """The fitted scikit-learn estimator that predicts this baseline."""
    dummy = DummyRegressor()
    if isinstance(loss, RobustLoss) and len(loss.levels) == 1:
        dummy.set_params(strategy="quantile", quantile=loss.levels[0])
    with HostBackend() as host:
        values = loss.predictions(host, baseline[:, None].copy()).T
    return dummy.fit(np.zeros((1, n_features)), values if len(baseline) > 1 else values[0])


def constant_classifier(loss: ClassLoss, baseline: NDArray[np.float64], n_features: int) -> Any:
    with HostBackend() as host:
        shares = loss.probabilities(host, baseline[:, None])[0]
    X, y = np.zeros((loss.n_classes, n_features)), np.arange(loss.n_classes)
    if loss.is_joint or len(baseline) == 1:
        return DummyClassifier().fit(X, y, sample_weight=shares)
    dummy = DummyClassifier().fit(X, np.column_stack([y] * len(baseline)))
    dummy.class_prior_ = list(np.column_stack([1 - shares, shares]))
    return dummy


def first_scores(backend: Backend, forest: Forest, shifts: Array | None, n_rows: int) -> Array:
    """The scores [K, N] before any tree. ``shifts`` are the offsets and ``init``'s scores."""
    raw = backend.empty((len(forest.baseline), n_rows), backend.xp.float64)
    baseline = backend.from_host(forest.baseline)[:, None]
    raw[...] = baseline if shifts is None else baseline + shifts
    return raw


def scores_so_far(backend: Backend, forest: Forest, shifts: Array | None, X: Array) -> Array:
    """The scores [K, N] that a fit on ``X`` has reached, to the bit."""
    raw = first_scores(backend, forest, shifts, X.shape[0])
    if forest.n_rounds and isinstance(X, Chunks):  # in one pass, however many rounds there are
        for span, block in X.blocks():
            own = None if shifts is None else shifts[:, span]
            raw[:, span] = scores_so_far(backend, forest, own, block)
    elif forest.n_rounds and shifts is None:
        raw[...] = forest.raw_scores(backend, X)
    elif forest.n_rounds:
        start = backend.to_host(raw)
        stages = forest.stages(start, lambda part: backend.to_host(part.leaves(backend, X)))
        backend.assign(raw, deque(stages, maxlen=1)[0])
    return raw
