"""One call of a booster's ``fit``: from its arguments to the boosting loop, and back."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.metrics import check_scoring

from gpuboost import progress
from gpuboost.backends.base import Backend
from gpuboost.backends.chunks import Chunks
from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.layout import Array
from gpuboost.backends.shard import WHOLE, Shard, ShardLostError
from gpuboost.data.sources import native_frame
from gpuboost.ensemble.boosting import Booster, History
from gpuboost.ensemble.class_losses import Exponential, LogLoss
from gpuboost.ensemble.losses import Loss
from gpuboost.ensemble.metrics import BINARY_METRICS
from gpuboost.ensemble.robust_losses import Quantile
from gpuboost.ensemble.rounds import Rounds, Settings, Training
from gpuboost.ensemble.scalar_rounds import ScalarRounds
from gpuboost.ensemble.validation import Stopping, Validation
from gpuboost.ensemble.vector_rounds import VectorRounds
from gpuboost.estimators import handover, inputs, parameters
from gpuboost.estimators.boosted_members import Members, Stint, tree_parameters
from gpuboost.estimators.boosted_report import Report
from gpuboost.estimators.boosted_rows import Given, Rows
from gpuboost.estimators.boosted_start import find_baseline, first_scores, fit_init, scores_so_far
from gpuboost.estimators.boosted_trees import tree_settings
from gpuboost.estimators.callbacks import Round, call_all, check_callbacks, end_early
from gpuboost.estimators.notices import warn
from gpuboost.estimators.placement import fitting_backend, is_short_of_memory, sorting_backend
from gpuboost.model.forest import Forest, Trees

if TYPE_CHECKING:
    from gpuboost.estimators.boosted import GradientBoosting

Monitor = Callable[[int, Any, dict[str, Any]], Any]


class Fit:
    backend: Backend
    booster: Booster

    def __init__(
        self, model: GradientBoosting, monitor: Monitor | None, callbacks: Any, shard: Shard = WHOLE
    ) -> None:
        if monitor is not None and not callable(monitor):
            raise ValueError(f"monitor must be a function or None; got {monitor!r}.")
        self.model, self.monitor, self.callbacks = model, monitor, check_callbacks(callbacks)
        self.shard = shard
        if model.criterion != "deprecated":
            warn("criterion is deprecated and has no effect: leave it out.", FutureWarning)
        self.resumed = bool(model.warm_start) and hasattr(model, "forest_")
        if self.resumed and model.n_estimators < model.n_estimators_:
            raise ValueError(
                f"n_estimators={model.n_estimators} must be larger or equal to the "
                f"{model.n_estimators_} rounds that warm_start keeps."
            )

    def run(self, given: Given, given_val: Given | None) -> None:
        model = self.model
        X = inputs.check_table(model, given.X, not self.resumed, given.sample_weight)
        columns = model._target_columns(given, X.shape[0])
        n_outputs, may_stream = model._trees_per_round(columns), self._may_stream(X)
        with self._backend_for(Chunks.streaming(X) if may_stream else X, n_outputs) as self.backend:
            if may_stream and is_short_of_memory(self.backend, X, isinstance(given.X, np.memmap)):
                X = Chunks.streaming(X)
            model.device_, self.backend.shard = self.backend.name, self.shard
            y = model._learn_targets(self.backend, columns, self.resumed)
            self._choose_loss(X)
            make_booster = self._prepare(self._rows(given, X, y), given, given_val)
            del X, columns  # frees an uploaded or converted copy before the booster takes memory
            self.booster = make_booster()
            try:
                self._boost()
                self._fitted(model)
            except ShardLostError as error:
                error.model = self._finished_rounds()
                raise
            finally:
                del self.booster  # a scorer refers back to this fit, and would keep its memory

    def _may_stream(self, X: Array) -> bool:
        model = self.model
        if not isinstance(X, np.ndarray):
            return False
        is_binned = model.max_bins is not None and model.multi_strategy != "multi_output_tree"
        return is_binned and isinstance(
            model._init if self.resumed else model.init, str | Loss | None
        )

    def _backend_for(self, X: Array, n_outputs: int) -> Backend:
        model = self.model
        shape = parameters.resolve_shape(model, X.shape[1])
        if model.max_bins is None or (
            model.multi_strategy == "multi_output_tree" and n_outputs > 1
        ):
            return sorting_backend(model, X, int(model.n_estimators) * n_outputs, shape)
        depth = min(shape.max_depth or 16, (shape.max_leaves or 2**16).bit_length() + 2)
        return fitting_backend(model, X, model.n_estimators, n_outputs, depth)

    def _choose_loss(self, X: Array) -> None:
        model, loss = self.model, self.model._loss_for(X)
        if self.resumed and (loss.link, loss.n_outputs) != (
            model._loss.link,
            model._loss.n_outputs,
        ):
            raise ValueError("warm_start cannot change to a loss whose raw scores differ in kind.")
        model._loss = loss

    def _rows(self, given: Given, X: Array, y: Array) -> Rows:
        """Those of positive weight."""
        model, backend = self.model, self.backend
        rows = model._read_rows(backend, given, X, y)
        shown = model._shown_to(model._init if self.resumed else model.init, given.X, X)
        return rows._replace(shown=shown).of_positive_weight(backend)

    def _prepare(self, rows: Rows, given: Given, given_val: Given | None) -> Callable[[], Booster]:
        model, backend, held = self.model, self.backend, None
        keeps_seed = self.resumed and not isinstance(model.random_state, int | np.integer)
        seed = model._stints[-1].seed if keeps_seed else parameters.resolve_seed(model.random_state)
        if given_val is not None:
            held = self._rows(given_val, *model._read_validation(backend, given_val, given))
        elif model.n_iter_no_change is not None:
            is_held = backend.from_host(model._set_aside(backend, rows, seed))
            rows, held = rows.where(backend, ~is_held), rows.where(backend, is_held)
        rows = model._weigh(backend, rows).of_positive_weight(backend)
        if rows.positions is not None:
            model._check_weighted(backend, rows.y)

        loss = model._loss.for_rows(backend, rows.y, rows.weights)
        is_vector = model.multi_strategy == "multi_output_tree" and loss.n_outputs > 1
        kind: type[Rounds] = VectorRounds if is_vector else ScalarRounds
        if not self.resumed:
            self._start(loss, rows, given.sample_weight is not None)
        elif is_vector != (model.forest_.trees.width > 1):
            raise ValueError(
                "warm_start cannot change multi_strategy: a model has one kind of leaf."
            )
        forest, history = model.forest_, model._history
        rate = float(model.learning_rate)
        stint = Stint(forest.n_rounds, seed, rate, rows.exponent, tree_parameters(model))
        model._stints, model._members = (*model._stints, stint), Members()

        validation = None if held is None else self._validation(held, (given_val or given).X)
        settings, training = self._settings(rows, seed), Training(backend, loss, *rows[1:3])
        if not self.shard.is_whole:
            numbers = self.shard.row_numbers(rows.positions, rows.y.shape[1]).astype(np.int32)
            training = training._replace(row_numbers=backend.from_host(numbers[None, :]))
        model.max_features_ = settings.trees.shape.n_drawn
        raw = scores_so_far(
            backend, forest, model._shifts(backend, rows.shown, rows.offset), rows.X
        )
        table = kind.encode(training, rows.X, model._schema.is_categorical, settings)
        return lambda: Booster(
            kind(training, table, settings, forest), raw, forest, history, validation
        )

    def _start(self, loss: Loss, rows: Rows, is_weighted: bool) -> None:
        model, backend, baseline = self.model, self.backend, np.zeros(loss.n_outputs)
        model._init = model.init
        if model.init is None:
            model._init, baseline = model._loss, find_baseline(backend, loss, rows)
        elif not isinstance(model.init, str):
            y, weights = model._init_targets(backend.to_host(rows.y)), rows.host_weights(backend)
            weights = np.ones(len(y)) if weights is None and is_weighted else weights
            model._init = fit_init(model.init, rows.shown, y, weights)
        model.forest_, model._history, model._stints = Forest(Trees.none(), baseline), History(), ()
        for name in ("oob_scores_", "oob_improvement_", "oob_score_"):
            model.__dict__.pop(name, None)

    def _settings(self, rows: Rows, seed: int) -> Settings:
        model = self.model
        return Settings(
            trees=tree_settings(
                model, (self.shard.sum(rows.X.shape[0]), rows.X.shape[1]), rows.exponent
            ),
            learning_rate=float(model.learning_rate),
            subsample=float(model.subsample),
            update=model.update,
            centred=isinstance(model._init, Loss),
            seed=seed,
            max_bins=model.max_bins and int(model.max_bins),
            sketch_size=model.sketch_size and int(model.sketch_size),
        )

    def _validation(self, held: Rows, table: Any) -> Validation:
        """``table`` is the user's, of which ``held`` has some rows or all."""
        model, backend, forest = self.model, self.backend, self.model.forest_
        if isinstance(held.X, Chunks):  # every round reads them
            held = held._replace(X=held.X.by_column(lambda block: block.T).T)
        shifts = model._shifts(backend, held.shown, held.offset)
        is_loss = isinstance(model.scoring, str) and model.scoring == "loss"
        measure = self._loss_of(held, shifts) if is_loss else self._score_of(held, table)
        patience = model.n_iter_no_change and int(model.n_iter_no_change)
        rule = Stopping(patience, float(model.tol), higher_is_better=not is_loss)
        raw = scores_so_far(backend, forest, shifts, held.X)
        validation = Validation(backend, held.X, raw, measure, rule)
        validation.resume(forest.n_rounds, model._history.held_out)
        return validation

    def _loss_of(self, held: Rows, shifts: Array | None) -> Callable[[Array], float]:
        model, backend, y = self.model, self.backend, held.y
        weights = model._weigh(backend, held).weights
        loss = model._loss.for_rows(backend, y, weights)
        loss.start_round(
            backend, first_scores(backend, model.forest_, shifts, y.shape[1]), y, weights
        )
        scorer = loss.scorer(backend, y, weights)
        if isinstance(loss, Quantile):  # several are judged as they are predicted: sorted
            return lambda raw: scorer.mean_losses(loss.predictions(backend, raw))[0]
        return lambda raw: scorer.mean_losses(raw)[0]

    def _score_of(self, held: Rows, table: Any) -> Callable[[Array], float]:
        """The scorer gets a copy of the model that knows its predictions for these rows."""
        model, backend = self.model, self.backend
        is_binary = isinstance(model._loss, LogLoss | Exponential) and model._loss.n_outputs == 1
        if is_binary and isinstance(model.scoring, str) and model.scoring in BINARY_METRICS:
            return BINARY_METRICS[model.scoring](backend, held.y, held.weights)
        scorer, frame = check_scoring(model, model.scoring), native_frame(table)
        if held.positions is not None and frame is None and not model._schema.recoded:
            table = on_host(held.X)
        elif held.positions is not None:
            whole = np.array(on_host(table), object) if frame is None else frame
            table = handover.take_rows(whole, held.positions)
        y, keywords = model._scorer_arguments(backend.to_host(held.y))
        if held.weights is not None:
            keywords["sample_weight"] = held.host_weights(backend)

        def measure(raw: Array) -> float:
            own = copy.copy(model)
            if hasattr(self, "booster"):
                self._fitted(own, cuts=False)
            own._known_scores = table, backend.to_host(raw), held.offset is not None
            try:
                return float(scorer(own, table, y, **keywords))
            except TypeError as error:
                if "sample_weight" not in str(error):
                    raise
                message = "The validation rows have weights, so scoring must take sample_weight."
                raise ValueError(message) from error

        return measure

    def _boost(self) -> None:
        model, booster = self.model, self.booster
        total, done, validation = int(model.n_estimators), len(booster.scores), booster.validation
        report = Report(model.verbose, total - done, model.subsample < 1) if model.verbose else None
        bar = progress.expect(total, "round", done)
        for number in booster.rounds(total):
            scores = booster.scores[-1][0], validation.scores[-1] if validation else None
            is_last = number + 1 == total or (validation is not None and validation.has_stalled)
            state = Round(number + 1, scores, is_last, self._snapshot)
            bar.advance(1, state.describe_scores)
            if report is not None:
                report.add_round(number, booster.scores[-1])
            if call_all(self.callbacks, state) | bool(self._tell_monitor(number)):
                return end_early(self.callbacks, state)

    def _tell_monitor(self, number: int) -> Any:
        if self.monitor is None:
            return False
        booster, y = self.booster, self.booster.maker.y
        self._fitted(self.model, cuts=False)
        raw = self.backend.xp.asarray(booster.raw.T, copy=True)
        state = {"y": y[0, :] if y.shape[0] == 1 else y.T, "raw_predictions": raw}
        return self.monitor(number, self.model, state)

    def _finished_rounds(self) -> GradientBoosting | None:
        """The model to go on from, when a round has been broken off."""
        forest, history = self.booster.so_far()
        n_rounds = len(history.held_out if self.booster.validation else history.scores)
        if not n_rounds:
            return None
        history = History(history.scores[:n_rounds], history.held_out)
        self.model._adopt(forest.first_rounds(n_rounds), history, self.model.subsample < 1)
        return self.model

    def _snapshot(self) -> GradientBoosting:
        return self._fitted(copy.copy(self.model))

    def _fitted(self, model: GradientBoosting, cuts: bool = True) -> GradientBoosting:
        """Give it the rounds so far, or if it ``cuts`` those up to the best."""
        (forest, history), validation = self.booster.so_far(), self.booster.validation
        if cuts and validation is not None:
            forest, model._members = forest.first_rounds(validation.n_kept), Members()
        model._adopt(forest, history, model.subsample < 1)
        return model
