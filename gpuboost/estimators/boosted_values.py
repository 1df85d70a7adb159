"""Numbers as the targets of boosting: their losses, and from raw scores to predictions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score

from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.layout import Array
from gpuboost.ensemble.class_losses import CrossEntropy
from gpuboost.ensemble.custom_loss import CustomLoss
from gpuboost.ensemble.losses import Loss, SquaredError
from gpuboost.ensemble.robust_losses import Huber, Quantile
from gpuboost.ensemble.tweedie import Tweedie
from gpuboost.estimators import inputs, parameters
from gpuboost.estimators.boosted_base import Boosted, by_row, check_width
from gpuboost.estimators.boosted_parameters import FUNCTION, OPEN_SHARE
from gpuboost.estimators.members import check_same_outputs

LOSS_PARAMETERS = """loss : str or callable, default="squared_error"
    Or "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie", or for targets
    from 0 to 1 "cross_entropy". A function ``loss(y, raw)`` returns each row's gradient and
    hessian, and perhaps its loss.
alpha : float or list of floats, default=0.9
    The quantile or quantiles to predict, or the share of the errors that Huber's loss squares.
power : float, default=1.5
    Tweedie's, from 1 (Poisson) to 2 (gamma)."""
_LEVELS = parameters.Rule(
    "a list of distinct such numbers",
    lambda value: (
        (isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1)
        and all(map(OPEN_SHARE.accepts, value))
        and 0 < len(value) == len(set(value))
    ),
)
_POWER = parameters.Rule(
    "a number from 1 to 2", lambda value: parameters.NOT_NEGATIVE.accepts(value) and 1 <= value <= 2
)
LOSS_RULES = {
    "loss": parameters.either(
        parameters.one_of("squared_error", "absolute_error", "huber", "quantile"),
        parameters.one_of("poisson", "gamma", "tweedie", "cross_entropy"),
        FUNCTION,
    ),
    "alpha": parameters.either(OPEN_SHARE, _LEVELS),
    "power": _POWER,
}


class BoostedRegressor(RegressorMixin, Boosted):  # type: ignore[misc]
    _loss_parameters = "alpha", "power"

    def predict(self, X: Any, offset: Any = None) -> Array:
        """(rows,), or (rows, outputs or quantiles). ``offset`` is as in ``fit``, and None is 0."""
        return self._predict(X, self._values, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R², or for a list of quantiles the mean share of the pinball loss that is explained."""
        predicted, y = on_host(self.predict(X, offset)), on_host(y)
        weights = {"sample_weight": on_host(sample_weight)}
        if not self._lists_quantiles:
            return float(r2_score(y, predicted, **weights))
        pairs = zip(predicted.T, self._loss.arguments["alpha"], strict=True)
        return float(np.mean([d2_pinball_score(y, own, alpha=at, **weights) for own, at in pairs]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma", "tweedie")
        return tags

    @property
    def _lists_quantiles(self) -> bool:
        return isinstance(self._loss, Quantile) and not np.isscalar(self._loss.arguments["alpha"])

    def _values(self, backend: Backend, raw: Array) -> Array:
        lines = self._loss.predictions(backend, raw)
        return lines.T if self._lists_quantiles else by_row(backend, lines)

    def _trees_per_round(self, columns: list[Array]) -> int:
        return len(columns) * np.size(self.alpha)

    def _learn_targets(self, backend: Backend, columns: list[Array], resumed: bool) -> Array:
        if resumed:
            check_same_outputs(self, len(columns), None)
        self.n_outputs_ = len(columns)
        return inputs.finite_lines(backend, columns, "y")

    def _read_targets(self, backend: Backend, columns: list[Array]) -> Array:
        check_width(columns, self.n_outputs_)
        return inputs.finite_lines(backend, columns, "y_val")

    def _make_loss(self, name: Any, **arguments: Any) -> Loss:
        alpha, width = arguments["alpha"], self.n_outputs_
        if not np.isscalar(alpha):
            if name != "quantile" or width > 1:
                raise ValueError("A list for alpha needs loss='quantile', and one column of y.")
            return Quantile(tuple(map(float, alpha)), 1.0, len(alpha))
        if callable(name):
            return CustomLoss(name, width)
        share = float(arguments["alpha"])
        makers: dict[str, Callable[[], Loss]] = {
            "squared_error": lambda: SquaredError(width),
            "absolute_error": lambda: Quantile((0.5,), 2.0, width),
            "huber": lambda: Huber(share, width),
            "quantile": lambda: Quantile((share,), 1.0, width),
            "poisson": lambda: Tweedie(1.0, width),
            "gamma": lambda: Tweedie(2.0, width),
            "tweedie": lambda: Tweedie(float(arguments["power"]), width),
            "cross_entropy": lambda: CrossEntropy(width),
        }
        return makers[name]()
