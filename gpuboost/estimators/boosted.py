"""What the gradient boosting estimators share: raw scores, fitted attributes, and ``fit``."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from gpuboost.backends import chunks
from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.host import HostBackend
from gpuboost.backends.layout import Array
from gpuboost.ensemble.boosting import History
from gpuboost.ensemble.losses import Loss
from gpuboost.ensemble.validation import draw_held_out
from gpuboost.estimators import handover, parameters, tree_sums
from gpuboost.estimators.boosted_base import Boosted, Finish
from gpuboost.estimators.boosted_fit import Fit, Monitor
from gpuboost.estimators.boosted_members import Members, Stint
from gpuboost.estimators.boosted_parameters import SHARED_RULES
from gpuboost.estimators.boosted_rows import Given, Rows, read_offset
from gpuboost.estimators.boosted_start import constant_regressor, scores_of_values
from gpuboost.estimators.callbacks import Callback
from gpuboost.estimators.placement import host_formula_backend, like
from gpuboost.estimators.training_plots import BoosterCurves
from gpuboost.model.forest import Forest
from gpuboost.model.tree_sum import TreeSum

_NO_ESTIMATOR = Loss | str | None


class GradientBoosting(BoosterCurves, Boosted):
    n_estimators_: int
    _init: Any  # "zero", a fitted estimator, or the loss whose baseline the forest has
    _stints: tuple[Stint, ...]
    _members: Members
    _rules: ClassVar[dict[str, parameters.Rule]] = SHARED_RULES
    # In a copy for a scorer: its table, that table's raw scores, and whether those hold offsets.
    _known_scores: tuple[Any, NDArray[np.float64], bool] | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        monitor: Monitor | None = None,
        *,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        callbacks: Sequence[Callback] | None = None,
    ) -> Self:
        """Fit to ``X`` (rows, columns), a table as it comes. Rows of weight 0 are ignored.

        A fit that fails or is interrupted leaves the estimator as it was.

        Parameters
        ----------
        X, y, sample_weight
            ``y`` may have a column for each output.
        monitor : callable or None
            As in scikit-learn, ``monitor(round, estimator, state)`` runs after each round, and ends
            the fit by returning True. ``state`` holds the training rows' ``y`` and a copy of their
            ``raw_predictions``.
        offset : array (rows,) or (rows, raw scores), or None
            Added to the raw scores. Under a log link, pass the logarithm of the exposure.
        X_val, y_val, sample_weight_val, offset_val
            Validation rows, for ``validation_score_`` and for ``n_iter_no_change``.
        callbacks : list of callables, or None
            Each runs after each round, gets a ``Round``, and ends the fit by returning True.
        """
        return self._fit_or_restore(
            X,
            y,
            sample_weight,
            monitor=monitor,
            callbacks=callbacks,
            offset=offset,
            X_val=X_val,
            y_val=y_val,
            sample_weight_val=sample_weight_val,
            offset_val=offset_val,
        )

    @property
    def estimators_(self) -> NDArray[Any]:
        check_is_fitted(self)
        return self._members.of(self.forest_, self._stints, self._schema)

    @property
    def init_(self) -> Any:
        check_is_fitted(self)
        return self._constant_init() if isinstance(self._init, Loss) else self._init

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        check_is_fitted(self)
        gains = self.forest_.gain_by_feature(self.n_features_in_)
        return gains / (math.fsum(gains) or 1.0)

    def __len__(self) -> int:
        check_is_fitted(self)
        return self.n_estimators_

    def __bool__(self) -> bool:
        """True even when unfitted, so that ``estimator or default`` works."""
        return True

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def _fit(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> None:
        """``options`` are the other arguments of ``fit``, a ranker's ``qid`` among them."""
        given = Given(X, y, sample_weight, options.get("offset"), options.get("qid"))
        fit = Fit(self, options.get("monitor"), options.get("callbacks"))
        fit.run(given, Given.for_validation(options))

    # What a fit asks of each kind of booster.

    def _set_aside(self, backend: Backend, rows: Rows, seed: int) -> NDArray[np.bool_]:
        """Which rows early stopping holds out."""
        strata, shard = np.zeros(rows.y.shape[1], np.uint8), backend.shard
        held = draw_held_out(strata, self.validation_fraction, seed, shard, rows.positions)
        n_held, n_rows = shard.sum(np.array([held.sum(), len(held)]))
        if n_held in (0, n_rows):
            raise ValueError(
                f"validation_fraction={self.validation_fraction} of {n_rows} sample(s) leaves "
                "none to train on, or none to stop early on."
            )
        return held

    def _scorer_arguments(self, y: NDArray[Any]) -> tuple[Any, dict[str, Any]]:
        """From the engine's ``y`` to a scorer's, and any keywords that it needs."""
        return y[0] if len(y) == 1 else y.T, {}

    def _init_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        """From the engine's ``y`` to that of an ``init`` estimator."""
        return y[0] if len(y) == 1 else y.T

    def _init_scores(self, shown: Any) -> NDArray[np.float64]:
        return scores_of_values(self._init, self._loss, shown)

    def _constant_init(self) -> Any:
        return constant_regressor(self._init, self.forest_.baseline, self.n_features_in_)

    def _adopt(self, forest: Forest, history: History, is_sampled: bool) -> None:
        """Set the attributes that follow from these."""
        self.forest_, self._history = forest, history
        self._stints = tuple(each for each in self._stints if each.first_round <= forest.n_rounds)
        self.train_score_, out_of_bag, improvement = np.array(history.scores).T.copy()
        self.validation_score_ = np.array(history.held_out, np.float64)
        if is_sampled or hasattr(self, "oob_scores_"):
            kept = slice(forest.n_rounds)
            self.oob_scores_, self.oob_improvement_ = out_of_bag[kept], improvement[kept]
            self.oob_score_ = self.oob_scores_[-1]
        self.n_estimators_ = forest.n_rounds
        self.n_trees_per_iteration_ = len(forest.trees.sizes) // forest.n_rounds

    def _gather_trees(self) -> TreeSum:
        return tree_sums.of_booster(self)

    def _explained_trees(self) -> TreeSum:
        """An ``init`` estimator's scores count as an offset."""
        return self._own_trees()

    def _takes_matrix(self) -> bool:
        return isinstance(self.init, str | None) or handover.takes_matrix(self.init)

    def _shown_to(self, init: Any, given: Any, X: Array) -> Any:
        """The table as an ``init`` estimator gets it, or None if there is none."""
        if isinstance(init, _NO_ESTIMATOR):
            return None
        return handover.to_host(handover.table_for(init, given, X, self._schema))

    def _shifts(self, backend: Backend, shown: Any, offset: Array | None) -> Array | None:
        """What rows add to the forest's scores: their ``init`` scores and offsets."""
        if shown is None:
            return offset
        scores = backend.from_host(self._init_scores(shown))
        return scores if offset is None else scores + offset

    def _host_shifts(self, given: Any, X: Array, offset: Any) -> NDArray[np.float64] | None:
        shown = self._shown_to(self._init, given, X)
        if shown is None and offset is None:
            return None
        with HostBackend() as host:
            shape = len(self.forest_.baseline), X.shape[0]
            return self._shifts(host, shown, read_offset(host, on_host(offset), shape, "offset"))

    def _predict(self, X: Any, finish: Finish, offset: Any = None) -> Array:
        if self._known_scores is not None and offset is None:
            table, raw, has_offsets = self._known_scores
            if X is table:
                with HostBackend() as host:
                    return finish(host, raw.copy())
            if has_offsets:
                raise ValueError("With offsets, a scorer must predict on the very X that it gets.")
        given, X = X, self._check_for_prediction(X)
        forest, shifts = self.forest_, self._host_shifts(given, X, offset)

        def job(backend: Backend, X: Array) -> Array:
            raw = chunks.by_column(X, partial(forest.raw_scores, backend))
            return finish(backend, raw if shifts is None else raw + backend.from_host(shifts))

        return self._on_device(
            X, forest.steps_per_row, len(forest.baseline), job, takes_chunks=True
        )

    def _staged(self, X: Any, finish: Finish, offset: Any = None) -> Iterator[Array]:
        """``_predict`` after each round. No device is held from one to the next."""
        given, X = X, self._check_for_prediction(X)
        forest, shifts = self.forest_, self._host_shifts(given, X, offset)
        start = np.broadcast_to(forest.baseline[:, None], (len(forest.baseline), X.shape[0]))
        for raw in forest.stages(start, lambda part: self._host_leaves(part, X)):
            with host_formula_backend(raw.size) as host:
                scores = host.from_host(raw.copy() if shifts is None else raw + shifts)
                result = host.to_host(finish(host, scores))
            yield like(X, result)

    def _apply(self, X: Any) -> Array:
        """[N, rounds, K]"""
        X, forest = self._check_for_prediction(X), self.forest_
        nodes = forest.numbering().nodes_of(self._host_leaves(forest, X))
        return like(X, nodes.T.reshape(X.shape[0], forest.n_rounds, forest.trees_per_round))

    def _host_leaves(self, forest: Forest, X: Array) -> NDArray[Any]:
        depths = forest.trees.depths
        return np.asarray(
            on_host(self._on_device(X, int(depths.sum()), len(depths), forest.leaves))
        )
