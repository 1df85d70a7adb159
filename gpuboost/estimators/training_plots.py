"""Plots that belong to one way of training. Each takes an Axes, or makes one, and returns it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gpuboost.backends.cuda.arrays import on_host
from gpuboost.estimators import parameters
from gpuboost.estimators.placement import host_loop_backend
from gpuboost.explain.subtrees import subtrees_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LOSS_NAMES = {
    "squared_error": "mean squared error",
    "absolute_error": "mean absolute error",
    "poisson": "half the mean Poisson deviance",
}


class BoosterCurves:
    def plot_learning_curves(self: Any, *, ax: Axes | None = None) -> Axes:
        """``train_score_`` by round, with any ``validation_score_`` and its best round."""
        from gpuboost.explain.plots.charts import Curve, plot_learning_curves

        check_is_fitted(self)
        held_out, scoring = None, self.scoring
        if len(self.validation_score_):
            measure = scoring if isinstance(scoring, str) else "score"
            held_out = Curve("validation", self.validation_score_, measure, measure != "loss")
        training = Curve("training", self.train_score_, "loss")
        return plot_learning_curves(training, held_out, self.n_estimators_, ax)


class AdaBoostCurves:
    def plot_learning_curves(
        self: Any, X: Any, y: Any, X_val: Any = None, y_val: Any = None, *, ax: Axes | None = None
    ) -> Axes:
        """``staged_score`` on the training rows, and on any validation rows with its best round."""
        from gpuboost.explain.plots.charts import Curve, plot_learning_curves

        _check_pair(X_val, y_val)

        def curve(name: str, *rows: Any) -> Curve:
            scores = np.fromiter(self.staged_score(*rows), float)
            return Curve(name, scores, "accuracy" if is_classifier(self) else "R²", True)

        held_out = None if X_val is None else curve("validation", X_val, y_val)
        return plot_learning_curves(curve("training", X, y), held_out, len(self), ax)


class MarginPlot:
    def plot_margins(
        self: Any, X: Any, y: Any, *, rounds: Iterable[int] | None = None, ax: Axes | None = None
    ) -> Axes:
        """The cumulative distribution of ``margins`` after each of ``rounds``, counted from 1.

        The default is the last round, and the one a tenth of the way to it.
        """
        from gpuboost.explain.plots.charts import plot_margins

        check_is_fitted(self)
        rule, given = parameters.integer(1, len(self)), rounds
        if rounds is None:
            rounds = [max(1, len(self) // 10), len(self)]
        wanted = list(rounds) if isinstance(rounds, Iterable) else []
        if not wanted or not all(map(rule.accepts, wanted)):
            raise ValueError(f"rounds must be a list, each {rule.description}; got {given!r}.")
        stages = zip(range(1, max(wanted) + 1), self.staged_margins(X, y), strict=False)
        return plot_margins({at: on_host(own) for at, own in stages if at in wanted}, ax)


class PruningPlot:
    def plot_pruning_path(
        self: Any,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight: Any = None,
        *,
        ax: Axes | None = None,
    ) -> Axes:
        """The training loss of each subtree that a ``ccp_alpha`` selects, by its size.

        Validation rows add their loss, and mark the subtree that ``prune`` returns for them.
        """
        from gpuboost.explain.plots.charts import plot_pruning_path

        _check_pair(X_val, y_val)
        nodes = self._nodes()
        losses = None if X_val is None else self._losses_on(nodes, X_val, y_val, sample_weight)
        subtrees = subtrees_of(host_loop_backend(len(nodes.parent)), nodes, losses)
        subtrees.alphas[0] = self.ccp_alpha
        return plot_pruning_path(subtrees, _LOSS_NAMES.get(nodes.criterion, "error rate"), ax)


def _check_pair(X_val: Any, y_val: Any) -> None:
    if (X_val is None) != (y_val is None):
        raise ValueError("X_val and y_val go together; got only one of them.")
