"""GradientBoostingClassifier."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.ensemble.validation import draw_held_out
from gpuboost.estimators import parameters
from gpuboost.estimators.base import documented
from gpuboost.estimators.boosted import GradientBoosting
from gpuboost.estimators.boosted_classes import (
    LOSS_PARAMETERS,
    LOSS_RULES,
    BoostedClassifier,
    likeliest_of,
)
from gpuboost.estimators.boosted_parameters import SHARED_PARAMETERS, SHARED_RULES
from gpuboost.estimators.boosted_rows import Rows
from gpuboost.estimators.boosted_start import constant_classifier, init_rule, scores_of_classes
from gpuboost.estimators.placement import labels_of


@documented(loss=LOSS_PARAMETERS, shared=SHARED_PARAMETERS)
class GradientBoostingClassifier(BoostedClassifier, GradientBoosting):
    """Gradient-boosted trees for two or more classes, or for several labels of two classes each.

    Parameters
    ----------
    {loss}
    {shared}
    classes_ : ndarray (classes,), or (labels, 2)
        The classes, sorted.
    n_classes_ : int
        The number of classes.

    Examples
    --------
    >>> import gpuboost as gb
    >>> model = gb.GradientBoostingClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> model.predict([[0], [7]]).tolist()
    ['a', 'b']
    """

    _rules = SHARED_RULES | LOSS_RULES | {"init": init_rule("predict_proba")}

    def __init__(
        self,
        *,
        loss: str | Callable[..., Any] = "log_loss",
        class_weight: Any = None,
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
        scoring: Any = "loss",
        l2_regularization: float = 0.0,
        l1_regularization: float = 0.0,
        min_hessian_leaf: float = 0.0,
        max_step: float | None = None,
        max_features_per_tree: float | None = None,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        multi_strategy: str = "one_output_per_tree",
        sketch_size: int | None = None,
        max_bins: int | None = 255,
        update: str = "gradient",
        n_jobs: int | None = None,
        device: str = "auto",
        categorical_features: parameters.Marks = None,
        unknown_categories: str = "missing",
    ) -> None:
        parameters.store(**locals())

    def staged_decision_function(self, X: Any, offset: Any = None) -> Iterator[Array]:
        """Raw scores after each round: (rows, classes or labels), or (rows, 1) for two classes."""
        return self._staged(X, lambda backend, raw: raw.T, offset)

    def staged_predict_proba(self, X: Any, offset: Any = None) -> Iterator[Array]:
        """``predict_proba`` after each round."""
        return self._staged(X, self._probabilities, offset)

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Array]:
        """``predict`` after each round."""
        return (labels_of(each, self._classes) for each in self._staged(X, self._likeliest, offset))

    def apply(self, X: Any) -> Array:
        """(rows, rounds, trees per round): the node of ``estimators_`` that each row ends in."""
        return self._apply(X)

    def _set_aside(self, backend: Backend, rows: Rows, seed: int) -> NDArray[np.bool_]:
        if not self._has_one_label:
            return super()._set_aside(backend, rows, seed)
        y, shard = backend.to_host(rows.y)[0], backend.shard
        held = draw_held_out(y, self.validation_fraction, seed, shard, rows.positions)
        counts = np.bincount(2 * y.astype(np.intp) + held, minlength=2 * self.n_classes_)
        n_kept, n_held = shard.sum(counts).reshape(-1, 2).T
        if len(lost := np.flatnonzero((n_kept == 0) & (n_held > 0))):
            raise ValueError(
                f"The training data after the early stopping split lacks {self.classes_[lost]}: "
                "lower validation_fraction."
            )
        if not n_held.any():
            raise ValueError("n_iter_no_change needs a class of two rows or more to hold one out.")
        return held

    def _scorer_arguments(self, y: NDArray[Any]) -> tuple[Any, dict[str, Any]]:
        if self.loss == "cross_entropy":
            return likeliest_of(y), {}
        return super()._scorer_arguments(self._classes[y])

    def _init_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        if not self._has_one_label:
            raise ValueError("An init estimator needs one column of classes: use offset instead.")
        return y[0].astype(int)  # type: ignore[no-any-return]

    def _init_scores(self, shown: Any) -> NDArray[np.float64]:
        return scores_of_classes(self._init, self._loss, shown)

    def _constant_init(self) -> Any:
        return constant_classifier(self._init, self.forest_.baseline, self.n_features_in_)
