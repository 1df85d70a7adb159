"""What the gradient boosting estimators share: the fit, raw scores and fitted attributes."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.host import HostBackend
from gpuboost.backends.layout import Array, Entries, Ranks
from gpuboost.backends.sparse import SparseTable
from gpuboost.data.ranks import rank_table
from gpuboost.data.sparse_bins import encode_entries
from gpuboost.data.table import Table, encode_table
from gpuboost.ensemble.boosting import Booster, History, Settings
from gpuboost.ensemble.losses import Loss
from gpuboost.ensemble.round_trees import TreeSettings
from gpuboost.ensemble.scores import EarlyStopping, Rows
from gpuboost.estimators import handover, inputs, parameters
from gpuboost.estimators.base import Estimator
from gpuboost.estimators.boosted_members import Members, Stint, tree_parameters
from gpuboost.estimators.boosted_report import Report
from gpuboost.estimators.boosted_start import constant_init, fit_init, init_scores, scores_so_far
from gpuboost.estimators.features import Features
from gpuboost.estimators.notices import warn
from gpuboost.estimators.placement import fitting_backend, like, sorting_backend
from gpuboost.model.forest import Forest, Trees

Finish = Callable[[Backend, Array], Array]
Monitor = Callable[[int, Any, dict[str, Any]], Any]

OPEN_SHARE = parameters.Rule(
    "a number in (0, 1)", lambda value: parameters.SHARE.accepts(value) and value < 1
)


class GradientBoosting(Features, Estimator):
    forest_: Forest
    _rules: ClassVar[dict[str, parameters.Rule]] = {
        "criterion": parameters.one_of("deprecated", "squared_error", "friedman_mse"),
        "min_impurity_split": parameters.either(parameters.NOT_NEGATIVE, parameters.NONE),
        "validation_fraction": OPEN_SHARE,
        "n_iter_no_change": parameters.either(parameters.integer(1), parameters.NONE),
        "tol": parameters.NOT_NEGATIVE,
        "max_bins": parameters.BINS_OR_NONE,
        "update": parameters.one_of("gradient", "newton", "line_search"),
    }

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, monitor: Monitor | None = None
    ) -> Self:
        """Fit to ``X`` (rows, columns), in which NaN means missing. Rows of weight 0 are ignored.

        ``monitor(round, estimator, state)`` is called after each round, with the estimator fitted
        so far, and ends the fit by returning True. ``state`` holds the training rows' ``y`` and a
        copy of their ``raw_predictions``.

        A fit that fails or is interrupted leaves the estimator as it was.
        """
        return self._fit_or_restore(X, y, sample_weight, monitor)

    @property
    def estimators_(self) -> NDArray[Any]:
        check_is_fitted(self)
        return self._members.of(self.forest_, self._stints, self._schema)

    @property
    def init_(self) -> Any:
        check_is_fitted(self)
        if isinstance(self._init, Loss):
            return constant_init(self._init, self.forest_.baseline, self.n_features_in_)
        return self._init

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

    @abstractmethod
    def _prepare_targets(self, backend: Backend, y: Array, resumed: bool) -> tuple[Loss, Array]: ...

    @abstractmethod
    def _set_aside(self, backend: Backend, rows: Rows, seed: int) -> NDArray[np.bool_]:
        """Which rows early stopping holds out."""

    def _check_weighted(self, backend: Backend, y: Array) -> None:
        """Raise if the targets of the rows of positive weight will not do."""

    def _trees_per_round(self, y: Array) -> int:
        return 1

    def _fit(self, X: Any, y: Any, sample_weight: Any, monitor: Monitor | None = None) -> None:
        resumed = self._check_call(monitor)
        given, X = X, inputs.check_table(self, X, fitting=not resumed, sample_weight=sample_weight)
        shown = self._shown_to(self._init if resumed else self.init, given, X)
        y = inputs.check_column(y, "y", X.shape[0])
        with self._backend_for(X, self._trees_per_round(y)) as backend:
            make_booster = self._prepare(backend, X, shown, y, sample_weight, resumed)
            del X, shown  # frees an uploaded or converted copy before the booster takes memory
            booster = make_booster()
            n_to_add = self.n_estimators - len(booster.scores)
            report = Report(self.verbose, n_to_add, self.subsample < 1) if self.verbose else None
            for number in booster.rounds(int(self.n_estimators)):
                if report is not None:
                    report.add_round(number, booster.scores[-1])
                if monitor is not None:
                    self._adopt(booster)
                    raw = backend.xp.asarray(booster.raw.T, copy=True)
                    if monitor(number, self, {"y": booster.y, "raw_predictions": raw}):
                        break
            self._adopt(booster)

    def _check_call(self, monitor: Monitor | None) -> bool:
        """Returns whether this fit goes on from an earlier one."""
        if monitor is not None and not callable(monitor):
            raise ValueError(f"monitor must be a function or None; got {monitor!r}.")
        if self.criterion != "deprecated":
            message = "criterion is deprecated and has no effect: leave it out."
            warn(message, FutureWarning)
        resumed = bool(self.warm_start) and hasattr(self, "forest_")
        if resumed and self.n_estimators < self.n_estimators_:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be larger or equal to the "
                f"{self.n_estimators_} rounds that warm_start keeps."
            )
        return resumed

    def _backend_for(self, X: Array, n_outputs: int) -> Backend:
        shape = parameters.resolve_shape(self, X.shape[1])
        if self.max_bins is None:
            return sorting_backend(self, X, int(self.n_estimators) * n_outputs, shape)
        depth = min(shape.max_depth or 16, (shape.max_leaves or 2**16).bit_length() + 2)
        return fitting_backend(self, X, self.n_estimators, n_outputs, depth)

    def _prepare(
        self, backend: Backend, X: Array, shown: Any, y: Array, sample_weight: Any, resumed: bool
    ) -> Callable[[], Booster]:
        loss, y = self._prepare_targets(backend, y, resumed)
        weights, exponent = inputs.check_weights(backend, sample_weight, X.shape[0])
        rows, held, stopping = Rows(backend.receive(X), y, weights), None, None
        if weights is not None and not backend.xp.all(used := weights > 0):
            rows, shown = rows.where(backend, used), _where(backend, shown, used)
            self._check_weighted(backend, rows.y)
        keeps_seed = resumed and not isinstance(self.random_state, int | np.integer)
        seed = self._stints[-1].seed if keeps_seed else parameters.resolve_seed(self.random_state)
        if self.n_iter_no_change is not None:
            is_held = backend.from_host(self._set_aside(backend, rows, seed))
            rows, held = rows.where(backend, ~is_held), rows.where(backend, is_held)
            shown, held_shown = _where(backend, shown, ~is_held), _where(backend, shown, is_held)
        if not resumed:
            self._start(backend, loss, rows, shown, None if sample_weight is None else exponent)

        forest, init = self.forest_, self._init_estimator
        stint = Stint(
            forest.n_rounds, seed, float(self.learning_rate), exponent, tree_parameters(self)
        )
        self._stints: tuple[Stint, ...] = (*self._stints, stint)
        self._loss, self._members = copy.copy(loss), Members()
        if held is not None:
            raw = scores_so_far(backend, forest, init, loss, held.X, held_shown)
            patience = int(self.n_iter_no_change)
            stopping = EarlyStopping(backend, loss, held, raw, patience, float(self.tol))
        table = self._encode(backend, loss, rows)
        raw = scores_so_far(backend, forest, init, loss, rows.X, shown)
        settings = self._settings(rows.X.shape, exponent, seed)
        self.max_features_ = settings.trees.shape.n_drawn
        data = table, rows.y, rows.weights, raw
        return partial(Booster, backend, *data, loss, settings, forest, self._history, stopping)

    def _start(
        self, backend: Backend, loss: Loss, rows: Rows, shown: Any, weight_exponent: int | None
    ) -> None:
        """Have no rounds yet. ``_init`` is "zero", an estimator, or the baseline's loss."""
        baseline = np.zeros(loss.n_outputs)
        self._init: Any = self.init
        if self.init is None:
            self._init, baseline = copy.copy(loss), loss.baseline(backend, rows.y, rows.weights)
        elif not isinstance(self.init, str):
            y, weights = backend.to_host(rows.y), None
            if weight_exponent is not None:
                weights = np.ones(len(y)) if rows.weights is None else backend.to_host(rows.weights)
                weights = np.ldexp(weights, weight_exponent)
            self._init = fit_init(
                self.init, shown, y.astype(float if y.dtype == float else int), weights
            )
        self.forest_, self._history, self._stints = Forest(Trees.none(), baseline), History(), ()
        for name in ("oob_scores_", "oob_improvement_", "oob_score_"):
            self.__dict__.pop(name, None)

    @property
    def _init_estimator(self) -> Any:
        return None if isinstance(self._init, str | Loss) else self._init

    def _takes_matrix(self) -> bool:
        return isinstance(self.init, str | None) or handover.takes_matrix(self.init)

    def _shown_to(self, init: Any, given: Any, X: Array) -> Any:
        """The table as an ``init`` estimator gets it, or None if there is none."""
        if isinstance(init, str | Loss | None):
            return None
        return handover.to_host(handover.table_for(init, given, X, self._schema))

    def _encode(self, backend: Backend, loss: Loss, rows: Rows) -> Table | Ranks | Entries:
        X, weights, is_categorical = rows.X, rows.weights, self._schema.is_categorical
        max_bins = self.max_bins and int(self.max_bins)
        outliers = max_bins and loss.outliers(backend, rows.y, rows.weights)
        if isinstance(X, SparseTable):
            return encode_entries(backend, X, weights, max_bins, is_categorical, outliers)
        if max_bins is None:
            return rank_table(backend, X, weights, None, is_categorical)
        return encode_table(backend, X, weights, max_bins, outliers, is_categorical)

    def _settings(self, size: tuple[int, int], weight_exponent: int, seed: int) -> Settings:
        n_rows, n_features = size
        trees = TreeSettings(
            shape=parameters.resolve_shape(self, n_features),
            l2=float(np.ldexp(float(self.l2_regularization), -weight_exponent)),
            min_samples_leaf=parameters.resolve_rows(self.min_samples_leaf, n_rows, 1),
            min_samples_split=parameters.resolve_rows(self.min_samples_split, n_rows, 2),
            min_weight_fraction_leaf=float(self.min_weight_fraction_leaf),
            min_impurity_decrease=float(self.min_impurity_decrease),
            min_impurity_split=float(self.min_impurity_split or 0),
            ccp_alpha=float(self.ccp_alpha),
        )
        rates = float(self.learning_rate), float(self.subsample)
        return Settings(trees, *rates, self.update, isinstance(self._init, Loss), seed)

    def _adopt(self, booster: Booster) -> None:
        self.forest_, self._history = booster.so_far()
        self.train_score_, out_of_bag, improvement = np.array(self._history.scores).T.copy()
        if self.subsample < 1 or hasattr(self, "oob_scores_"):
            self.oob_scores_, self.oob_improvement_ = out_of_bag, improvement
            self.oob_score_ = out_of_bag[-1]
        self.n_estimators_: int = self.forest_.n_rounds
        self.n_trees_per_iteration_, self.device_ = booster.loss.n_outputs, booster.backend.name

    def _offsets(self, given: Any, X: Array) -> NDArray[np.float64] | None:
        shown = self._shown_to(self._init, given, X)
        return None if shown is None else init_scores(self._init, self._loss, shown)

    def _predict(self, X: Any, finish: Finish) -> Array:
        """Apply ``finish`` to the raw scores [K, N], and return its result where ``X`` lies."""
        given, X = X, self._check_for_prediction(X)
        forest, offsets = self.forest_, self._offsets(given, X)

        def job(backend: Backend, X: Array) -> Array:
            raw = forest.raw_scores(backend, X)
            return finish(backend, raw if offsets is None else raw + backend.from_host(offsets))

        return self._on_device(X, int(forest.trees.depths.sum()), len(forest.baseline), job)

    def _staged(self, X: Any, finish: Finish) -> Iterator[Array]:
        """``_predict`` after each round. No device is held from one to the next."""
        given, X = X, self._check_for_prediction(X)
        forest, offsets = self.forest_, self._offsets(given, X)
        start = np.broadcast_to(forest.baseline[:, None], (len(forest.baseline), X.shape[0]))
        for raw in forest.stages(start, lambda part: self._host_leaves(part, X)):
            with HostBackend() as host:
                result = finish(host, raw.copy() if offsets is None else raw + offsets)
            yield like(X, result)

    def _apply(self, X: Any) -> Array:
        """[N, rounds, K]"""
        X = self._check_for_prediction(X)
        members, leaves = self.estimators_, self._host_leaves(self.forest_, X)
        nodes = [tree.tree_.leaf_nodes[own] for tree, own in zip(members.flat, leaves, strict=True)]
        return like(X, np.stack(nodes, axis=1).reshape(-1, *members.shape))

    def _host_leaves(self, forest: Forest, X: Array) -> NDArray[Any]:
        depths = forest.trees.depths
        return np.asarray(
            on_host(self._on_device(X, int(depths.sum()), len(depths), forest.leaves))
        )


def _where(backend: Backend, shown: Any, is_kept: Array) -> Any:
    if shown is None:
        return None
    return handover.take_rows(shown, np.flatnonzero(backend.to_host(is_kept)))
