"""GradientBoostingClassifier and GradientBoostingRegressor."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.ensemble.losses import (
    ClassLoss,
    Exponential,
    LogLoss,
    Loss,
    MulticlassLogLoss,
    SquaredError,
)
from gpuboost.ensemble.robust_losses import Huber, Quantile
from gpuboost.ensemble.scores import Rows, draw_held_out
from gpuboost.estimators import inputs, parameters
from gpuboost.estimators.base import documented
from gpuboost.estimators.boosted import OPEN_SHARE, GradientBoosting
from gpuboost.estimators.boosted_start import init_rule
from gpuboost.estimators.features import TABLE_ATTRIBUTES, TABLE_PARAMETERS
from gpuboost.estimators.labels import Classifier
from gpuboost.estimators.members import check_same_outputs
from gpuboost.estimators.placement import labels_of
from gpuboost.formulas.elementary import log

_SHARED_PARAMETERS = f"""learning_rate : float, default=0.1
        Shrinks each tree's values.
    n_estimators : int, default=100
        Rounds. With more than two classes, a round adds one tree for each.
    subsample : float, default=1.0
        Each row's chance of being used in a round.
    criterion : "deprecated", "squared_error" or "friedman_mse", default="deprecated"
        Has no effect. As in scikit-learn, setting it gives a FutureWarning.
    min_samples_split : int or float, default=2
        The fewest rows in a node that splits. A float is a fraction of the rows.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf. A float is a fraction of the rows.
    min_weight_fraction_leaf : float, default=0.0
        The least share of a round's weight in a leaf.
    min_impurity_decrease : float, default=0.0
        The least that a split must lower the gradient's variance, times its share of the weight.
    min_impurity_split : float or None, default=None
        A node in which the gradient's variance is below this is a leaf.
    ccp_alpha : float, default=0.0
        Prune each tree to the least variance plus this for each leaf.
    max_depth : int or None, default=3
        The most splits from a root to a leaf.
    init : None, "zero" or estimator, default=None
        Start from the best constant, from 0, or from the predictions of a fitted copy of this.
    random_state : int, RandomState or None, default=None
        Seeds the draws of rows and features, rounding, and ties between features.
    max_features : int, float, "sqrt", "log2", "auto" or None, default=None
        How many features each node chooses among. A float is a fraction; "auto" and None are all.
    max_leaf_nodes : int or None, default=None
        Grow best-first, up to this many leaves. ``max_depth`` still applies.
    verbose : int, default=0
        1 prints the loss ever less often; more prints it every round.
    warm_start : bool, default=False
        Keep the rounds of the last fit, and add more.
    n_iter_no_change : int or None, default=None
        Stop at a round whose held-out loss beats none of this many before it by over ``tol``.
    validation_fraction : float, default=0.1
        The share of the rows, or of each class, that ``n_iter_no_change`` holds out.
    tol : float, default=1e-4
        See ``n_iter_no_change``.
    l2_regularization : float, default=0.0
        Added to the sum of hessians, in gains and in leaf values.
    max_bins : int or None, default=255
        The most bins for a column's values, from 2 to 255. NaN has a bin of its own.
        None splits exactly.
    update : "gradient", "newton" or "line_search", default="gradient"
        Choose splits by least squares on the gradient, as scikit-learn does, or with hessians
        too, as XGBoost does. Either way each leaf takes a step of its own.
        "line_search" scales a tree of mean gradients by the one step of least loss.
    n_jobs : int or None, default=None
        CPU threads. None and -1 are every core that the process may use.
    device : "auto", "cpu", "cuda" or "cuda:N", default="auto"
        "auto" takes a GPU if the data is on one or the job is big enough to gain.
        The model is the same on every device.
    {TABLE_PARAMETERS}

    Attributes
    ----------
    forest_ : Forest
        The trees, as NumPy arrays. Two compare equal if every bit does.
    estimators_ : ndarray of DecisionTreeRegressor, (rounds, trees per round)
        Copies of the trees, before shrinking. They are made on first use.
    init_ : estimator or "zero"
        What gives the first scores.
    train_score_ : ndarray
        The loss after each round, on that round's rows.
    oob_scores_, oob_improvement_, oob_score_
        With ``subsample < 1``: the loss on the rows that each round left out, its fall from the
        round before, and its last value.
    device_ : str
        Where the fit ran: "cpu" or "cuda:N".
    n_estimators_, n_trees_per_iteration_, max_features_ : int
    {TABLE_ATTRIBUTES}
    feature_importances_ : ndarray
        Each feature's share of the total gain."""


@documented(shared=_SHARED_PARAMETERS)
class GradientBoostingRegressor(RegressorMixin, GradientBoosting):  # type: ignore[misc]
    """Gradient-boosted trees for regression.

    Parameters
    ----------
    loss : "squared_error" (default), "absolute_error", "huber" or "quantile"
    alpha : float, default=0.9
        The quantile to predict, or the share of the errors that Huber's loss squares.
    {shared}

    Examples
    --------
    >>> import gpuboost as gb
    >>> model = gb.GradientBoostingRegressor().fit([[1], [2], [3], [4]], [5, 5, 9, 9])
    >>> model.predict([[0], [7]]).round(2)
    array([5., 9.])
    """

    _rules = GradientBoosting._rules | {
        "loss": parameters.one_of("squared_error", "absolute_error", "huber", "quantile"),
        "alpha": OPEN_SHARE,
        "init": init_rule("predict"),
    }

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        alpha: float = 0.9,
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        criterion: str = "deprecated",
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        min_impurity_split: float | None = None,
        ccp_alpha: float = 0.0,
        max_depth: int | None = 3,
        init: Any = None,
        random_state: parameters.Seed = None,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.1,
        tol: float = 1e-4,
        l2_regularization: float = 0.0,
        max_bins: int | None = 255,
        update: str = "gradient",
        n_jobs: int | None = None,
        device: str = "auto",
        categorical_features: parameters.Marks = None,
        unknown_categories: str = "missing",
    ) -> None:
        parameters.store(**locals())

    def predict(self, X: Any) -> Array:
        """One value for each row."""
        return self._predict(X, _by_row)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """``predict`` after each round."""
        return self._staged(X, _by_row)

    def apply(self, X: Any) -> Array:
        """(rows, rounds): the node of each tree in ``estimators_`` that each row ends in."""
        return self._apply(X)[:, :, 0]

    def _prepare_targets(self, backend: Backend, y: Array, resumed: bool) -> tuple[Loss, Array]:
        losses = {
            "squared_error": SquaredError(),
            "absolute_error": Quantile(0.5, factor=2.0),
            "huber": Huber(float(self.alpha)),
            "quantile": Quantile(float(self.alpha)),
        }
        return losses[self.loss], inputs.finite_floats(backend, y, "y")

    def _set_aside(self, backend: Backend, rows: Rows, seed: int) -> NDArray[np.bool_]:
        held = draw_held_out(np.zeros(rows.y.shape[0], np.uint8), self.validation_fraction, seed)
        if held.all() or not held.any():
            raise ValueError(
                f"validation_fraction={self.validation_fraction} of {len(held)} sample(s) leaves "
                "none to train on, or none to stop early on."
            )
        return held


@documented(shared=_SHARED_PARAMETERS)
class GradientBoostingClassifier(Classifier, GradientBoosting):
    """Gradient-boosted trees for two or more classes.

    Parameters
    ----------
    loss : "log_loss" (default) or "exponential"
        "deviance" is log loss. Exponential loss, which is AdaBoost's, takes two classes.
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

    _loss: ClassLoss
    _rules = GradientBoosting._rules | {
        "loss": parameters.one_of("log_loss", "deviance", "exponential"),
        "init": init_rule("predict_proba"),
    }

    def __init__(
        self,
        *,
        loss: str = "log_loss",
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        criterion: str = "deprecated",
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        min_impurity_split: float | None = None,
        ccp_alpha: float = 0.0,
        max_depth: int | None = 3,
        init: Any = None,
        random_state: parameters.Seed = None,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.1,
        tol: float = 1e-4,
        l2_regularization: float = 0.0,
        max_bins: int | None = 255,
        update: str = "gradient",
        n_jobs: int | None = None,
        device: str = "auto",
        categorical_features: parameters.Marks = None,
        unknown_categories: str = "missing",
    ) -> None:
        parameters.store(**locals())

    def decision_function(self, X: Any) -> Array:
        """Raw scores (rows, classes); for two, the log odds (rows,), halved by exponential loss."""
        return self._predict(X, _by_row)

    def predict_proba(self, X: Any) -> Array:
        """Probabilities (rows, classes), in the order of ``classes_``."""
        return self._predict(X, self._probabilities)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of ``predict_proba``."""
        return self._predict(
            X, lambda backend, raw: backend.evaluate(log, self._probabilities(backend, raw))
        )

    def predict(self, X: Any) -> Array:
        """The likeliest label for each row. Labels that are not numbers come as a NumPy array."""
        return labels_of(self._predict(X, _likeliest_class), self.classes_)

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """Raw scores after each round: (rows, classes), or (rows, 1) for two classes."""
        return self._staged(X, lambda backend, raw: raw.T)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """``predict_proba`` after each round."""
        return self._staged(X, self._probabilities)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """``predict`` after each round."""
        return (labels_of(each, self.classes_) for each in self._staged(X, _likeliest_class))

    def apply(self, X: Any) -> Array:
        """(rows, rounds, trees per round): the node of ``estimators_`` that each row ends in."""
        return self._apply(X)

    def _probabilities(self, backend: Backend, raw: Array) -> Array:
        return self._loss.probabilities(backend, raw)

    def _trees_per_round(self, y: Array) -> int:
        sample = y[:: max(1, y.shape[0] // 1000)].tolist()  # a guess is enough
        n_classes = len(set(map(str, sample)))  # labels need not be hashable
        return n_classes if n_classes > 2 else 1

    def _prepare_targets(self, backend: Backend, y: Array, resumed: bool) -> tuple[Loss, Array]:
        classes, numbers = inputs.encode_labels(backend, y)
        if resumed:
            check_same_outputs(self, 1, [classes])
        self.classes_, self.n_classes_ = classes, len(classes)
        if self.loss != "exponential":
            loss: Loss = LogLoss() if len(classes) == 2 else MulticlassLogLoss(len(classes))
        elif len(classes) == 2:
            loss = Exponential()
        else:
            raise ValueError(
                "loss='exponential' is only suitable for a binary classification; "
                f"y has {len(classes)} classes."
            )
        if resumed and type(loss) is not type(self._loss):
            raise ValueError("warm_start cannot change a classifier's loss: the scores differ.")
        return loss, numbers

    def _check_weighted(self, backend: Backend, y: Array) -> None:
        if backend.xp.all(y == y[0]):
            raise ValueError(
                f"sample_weight is zero for all but one class, {self.classes_[int(y[0])]}; "
                "a classifier needs at least two."
            )

    def _set_aside(self, backend: Backend, rows: Rows, seed: int) -> NDArray[np.bool_]:
        y = backend.to_host(rows.y)
        held = draw_held_out(y, self.validation_fraction, seed)
        if len(lost := np.setdiff1d(y, y[~held])):
            raise ValueError(
                f"The training data after the early stopping split lacks {self.classes_[lost]}: "
                "lower validation_fraction."
            )
        if not held.any():
            raise ValueError("n_iter_no_change needs a class of two rows or more to hold one out.")
        return held


def _by_row(backend: Backend, raw: Array) -> Array:
    return raw[0, :] if raw.shape[0] == 1 else raw.T


def _likeliest_class(backend: Backend, raw: Array) -> Array:
    xp = backend.xp
    return xp.astype(raw[0, :] > 0.0, xp.int64) if raw.shape[0] == 1 else xp.argmax(raw, axis=0)
