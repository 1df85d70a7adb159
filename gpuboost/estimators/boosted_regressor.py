"""GradientBoostingRegressor."""

from collections.abc import Callable, Iterator
from typing import Any

from gpuboost.backends.layout import Array
from gpuboost.estimators import parameters
from gpuboost.estimators.base import documented
from gpuboost.estimators.boosted import GradientBoosting
from gpuboost.estimators.boosted_parameters import SHARED_PARAMETERS, SHARED_RULES
from gpuboost.estimators.boosted_start import init_rule
from gpuboost.estimators.boosted_values import LOSS_PARAMETERS, LOSS_RULES, BoostedRegressor


@documented(loss=LOSS_PARAMETERS, shared=SHARED_PARAMETERS)
class GradientBoostingRegressor(BoostedRegressor, GradientBoosting):
    """Gradient-boosted trees for regression.

    Parameters
    ----------
    {loss}
    {shared}

    Examples
    --------
    >>> import gpuboost as gb
    >>> model = gb.GradientBoostingRegressor().fit([[1], [2], [3], [4]], [5, 5, 9, 9])
    >>> model.predict([[0], [7]]).round(2)
    array([5., 9.])
    """

    _rules = SHARED_RULES | LOSS_RULES | {"init": init_rule("predict")}

    def __init__(
        self,
        *,
        loss: str | Callable[..., Any] = "squared_error",
        alpha: Any = 0.9,
        power: float = 1.5,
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

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Array]:
        """``predict`` after each round."""
        return self._staged(X, self._values, offset)

    def apply(self, X: Any) -> Array:
        """(rows, rounds), and then trees if a round has several: each row's node in each."""
        nodes = self._apply(X)
        return nodes[:, :, 0] if nodes.shape[2] == 1 else nodes
