"""GradientBoostingClassifier and GradientBoostingRegressor."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partialmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.data.table import encode_table
from gpuboost.ensemble.boosting import Booster, Settings
from gpuboost.ensemble.losses import LogLoss, Loss, SquaredError
from gpuboost.estimators import inputs, parameters
from gpuboost.estimators.base import Estimator, documented
from gpuboost.estimators.placement import fitting_backend, labels_of
from gpuboost.formulas.elementary import log

_SHARED_PARAMETERS = """learning_rate : float, default=0.1
        Shrinks each tree's values.
    n_estimators : int, default=100
        Rounds. With more than two classes, a round adds one tree for each.
    subsample : float, default=1.0
        Each row's chance of being used in a round.
    min_samples_split : int or float, default=2
        The fewest rows in a node that splits. A float is a fraction of the rows.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf. A float is a fraction of the rows.
    max_depth : int or None, default=3
        The most splits from a root to a leaf.
    init : None or "zero", default=None
        Start from the best constant, or from 0.
    random_state : int, RandomState or None, default=None
        Seeds the draws of rows and features, rounding, and ties between features.
    max_features : int, float, "sqrt", "log2", "auto" or None, default=None
        How many features each node chooses among. A float is a fraction; "auto" and None are all.
    max_leaf_nodes : int or None, default=None
        Grow best-first, up to this many leaves. ``max_depth`` still applies.
    l2_regularization : float, default=0.0
        Added to the sum of hessians, in gains and in leaf values.
    max_bins : int, default=255
        The most bins for a column's values, from 2 to 255. NaN has a bin of its own.
    update : "gradient" or "newton", default="gradient"
        Choose splits by least squares on the gradient, as scikit-learn does, or with hessians
        too, as XGBoost does. Either way each leaf takes one Newton step.
    n_jobs : int or None, default=None
        CPU threads. None and -1 are every core that the process may use.
    device : "auto", "cpu", "cuda" or "cuda:N", default="auto"
        "auto" takes a GPU if the data is on one or the job is big enough to gain.
        The model is the same on every device.

    Attributes
    ----------
    forest_ : Forest
        The trees, as NumPy arrays. Two compare equal if every bit does.
    device_ : str
        Where the fit ran: "cpu" or "cuda:N".
    n_estimators_, n_trees_per_iteration_, n_features_in_ : int
    feature_names_in_ : ndarray
        Only after fitting on a frame with string column names.
    feature_importances_ : ndarray
        Each feature's share of the total gain."""


class _GradientBoosting(Estimator):
    def __init__(
        self,
        *,
        loss: str,
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        max_depth: int | None = 3,
        init: str | None = None,
        random_state: int | np.random.RandomState | None = None,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        l2_regularization: float = 0.0,
        max_bins: int = 255,
        update: str = "gradient",
        n_jobs: int | None = None,
        device: str = "auto",
    ) -> None:
        parameters.store(**locals())

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        check_is_fitted(self)
        gains = self.forest_.gain_by_feature(self.n_features_in_)
        return gains / (math.fsum(gains) or 1.0)

    @abstractmethod
    def _prepare_targets(self, backend: Backend, y: Array) -> tuple[Loss, Array]: ...

    def _trees_per_round(self, y: Array) -> int:
        return 1

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        X = inputs.check_table(self, X, fitting=True)
        y = inputs.check_column(y, "y", X.shape[0])
        depth = min(self.max_depth or 16, int(self.max_leaf_nodes or 2**16).bit_length() + 2)
        with fitting_backend(
            self, X, self.n_estimators, self._trees_per_round(y), depth
        ) as backend:
            loss, y = self._prepare_targets(backend, y)
            weights, weight_exponent = inputs.check_weights(backend, sample_weight, X.shape[0])
            X = backend.receive(X)
            if weights is not None and not backend.xp.all(used := weights > 0):
                X, y, weights = X[used], y[used], weights[used]
            outliers = loss.outliers(backend, y, weights)
            table = encode_table(backend, X, weights, int(self.max_bins), outliers)
            del X  # frees an uploaded or converted copy
            settings = self._settings(table.n_rows, table.n_features, weight_exponent)
            self.forest_ = Booster(backend, table, y, weights, loss, settings).fit()
        self.device_ = backend.name
        self.n_estimators_, self.n_trees_per_iteration_ = settings.n_rounds, loss.n_outputs

    def _settings(self, n_rows: int, n_features: int, weight_exponent: int) -> Settings:
        return Settings(
            shape=parameters.resolve_shape(self, n_features),
            n_rounds=int(self.n_estimators),
            learning_rate=float(self.learning_rate),
            l2=float(np.ldexp(float(self.l2_regularization), -weight_exponent)),
            min_samples_leaf=parameters.resolve_rows(self.min_samples_leaf, n_rows, 1),
            min_samples_split=parameters.resolve_rows(self.min_samples_split, n_rows, 2),
            subsample=float(self.subsample),
            newton=self.update == "newton",
            start_from_zero=self.init == "zero",
            seed=parameters.resolve_seed(self.random_state),
        )

    def _predict(self, X: Any, finish: Callable[[Backend, Array], Array]) -> Array:
        """Apply ``finish`` to the raw scores [K, N], and return its result where ``X`` lies."""
        X = self._check_for_prediction(X)
        return self._on_device(
            X,
            int(self.forest_.trees.depths.sum()),
            self.n_trees_per_iteration_,
            lambda backend, X: finish(backend, self.forest_.raw_scores(backend, X)),
        )


@documented(shared=_SHARED_PARAMETERS)
class GradientBoostingRegressor(RegressorMixin, _GradientBoosting):  # type: ignore[misc]
    """Gradient-boosted trees for regression.

    Parameters
    ----------
    loss : "squared_error"
    {shared}

    Examples
    --------
    >>> import gpuboost as gb
    >>> model = gb.GradientBoostingRegressor().fit([[1], [2], [3], [4]], [5, 5, 9, 9])
    >>> model.predict([[0], [7]]).round(2)
    array([5., 9.])
    """

    _rules: ClassVar = {"loss": parameters.one_of("squared_error")}
    __init__ = partialmethod(_GradientBoosting.__init__, loss="squared_error")

    def predict(self, X: Any) -> Array:
        """One value for each row."""
        return self._predict(X, lambda backend, raw: raw[0, :])

    def _prepare_targets(self, backend: Backend, y: Array) -> tuple[Loss, Array]:
        return SquaredError(), inputs.finite_floats(backend, y, "y")


@documented(shared=_SHARED_PARAMETERS)
class GradientBoostingClassifier(ClassifierMixin, _GradientBoosting):  # type: ignore[misc]
    """Gradient-boosted trees for two or more classes.

    Parameters
    ----------
    loss : "log_loss"
        "deviance" is another name for it.
    {shared}
    classes_ : ndarray
        The labels, sorted.
    n_classes_ : int

    Examples
    --------
    >>> import gpuboost as gb
    >>> model = gb.GradientBoostingClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> model.predict([[0], [7]]).tolist()
    ['a', 'b']
    """

    _rules: ClassVar = {"loss": parameters.one_of("log_loss", "deviance")}
    __init__ = partialmethod(_GradientBoosting.__init__, loss="log_loss")

    def decision_function(self, X: Any) -> Array:
        """Raw scores: the log odds (rows,) for two classes, else (rows, classes)."""
        return self._predict(X, lambda backend, raw: raw[0, :] if raw.shape[0] == 1 else raw.T)

    def predict_proba(self, X: Any) -> Array:
        """Probabilities (rows, classes), in the order of ``classes_``."""
        return self._predict(X, lambda backend, raw: self._loss.probabilities(backend, raw))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of ``predict_proba``."""
        return self._predict(
            X, lambda backend, raw: backend.evaluate(log, self._loss.probabilities(backend, raw))
        )

    def predict(self, X: Any) -> Array:
        """The likeliest label for each row. Labels that are not numbers come as a NumPy array."""
        return labels_of(self._predict(X, _likeliest_class), self.classes_)

    @property
    def _loss(self) -> LogLoss:
        return LogLoss(self.n_classes_)

    def _trees_per_round(self, y: Array) -> int:
        n_classes = len(set(y[:: max(1, y.shape[0] // 1000)].tolist()))  # a guess is enough
        return n_classes if n_classes > 2 else 1

    def _prepare_targets(self, backend: Backend, y: Array) -> tuple[Loss, Array]:
        self.classes_, numbers = inputs.encode_labels(backend, y)
        self.n_classes_ = len(self.classes_)
        return self._loss, numbers


def _likeliest_class(backend: Backend, raw: Array) -> Array:
    xp = backend.xp
    return xp.astype(raw[0, :] > 0.0, xp.int64) if raw.shape[0] == 1 else xp.argmax(raw, axis=0)
