"""A contender entered in a case: how its library takes offsets, queries and validation rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.contenders import CONTENDERS, Estimator, after_each_round, library_of, predict
from bench.features.cases import CASES, Changes
from bench.features.tables import FullTable
from bench.settings import Settings
from bench.tables import Array, to_host


class Entry(ABC):
    """An estimator whose ``fit`` adds the rest of the table. It predicts with no offset."""

    model: Estimator

    def __init__(self, contender: str, table: FullTable, settings: Settings) -> None:
        self.table, self.settings, self.case = table, settings, CASES[settings.feature]
        self.start = 0.0  # the log of a factor that the model was given, and so does not hold
        changes = self.case.changes(contender) or {}
        self.options = self._options(changes)
        if self.case.has_callback:
            self.options["callbacks"] = after_each_round(contender, lambda: None)
        self.model = CONTENDERS[contender](settings, **changes)

    def fit(self, X: Array, y: Array) -> None:
        given = {name: value for name, value in self.options.items() if value is not None}
        self.model.fit(X, y, **given)

    def predict(self, X: Array) -> Array:
        return predict(self.model, X, self.settings) * math.exp(self.start)

    predict_proba = predict

    @abstractmethod
    def n_rounds(self) -> int:
        """Those that ran, kept or not."""

    @abstractmethod
    def _options(self, changes: Changes) -> dict[str, Any]:
        """The other arguments of ``fit``, or None for each. It may rewrite ``changes``."""

    def _offset_from_best_start(self) -> Array:
        """The peers fit no first score under an offset, so they are given the best one."""
        y, offset = to_host(self.table.y), self.table.offset
        offset = np.zeros(len(y)) if offset is None else offset
        self.start = math.log(y.sum(dtype=float) / np.exp(to_host(offset)).sum())
        return offset + self.start


class _Gpuboost(Entry):
    def _options(self, changes: Changes) -> dict[str, Any]:
        return {name: getattr(self.table, name) for name in ("offset", "qid", "X_val", "y_val")}

    def n_rounds(self) -> int:
        return len(self.model.train_score_)


class _XGBoost(Entry):
    def _options(self, changes: Changes) -> dict[str, Any]:
        table = self.table
        options = {
            "qid": table.qid,
            "early_stopping_rounds": changes.pop("early_stopping_rounds", None),
        }
        if table.offset is not None:
            options["base_margin"], changes["base_score"] = self._offset_from_best_start(), 1.0
        if table.X_val is not None:
            options["validation"] = table.X_val, table.y_val
        if callable(changes.get("objective")):
            function, y = changes.pop("objective"), to_host(table.y)
            options["obj"] = lambda raw, rows: function(y, raw)
        return options

    def n_rounds(self) -> int:
        return self.model.booster.num_boosted_rounds()


class _LightGBM(Entry):
    def _options(self, changes: Changes) -> dict[str, Any]:
        table = self.table
        return {
            "init_score": None if table.offset is None else self._offset_from_best_start(),
            "group": None if table.qid is None else np.bincount(table.qid),
            "eval_X": table.X_val,
            "eval_y": table.y_val,
        }

    def n_rounds(self) -> int:
        curves = self.model.evals_result_.get("valid_0")
        return len(next(iter(curves.values()))) if curves else self.model.n_iter_


class _CatBoost(Entry):
    def _options(self, changes: Changes) -> dict[str, Any]:
        table = self.table
        if callable(changes.get("loss_function")):
            changes["loss_function"] = _CatBoostObjective(changes["loss_function"])
        return {
            # Under a log link it would start from 0, with or without an offset.
            "baseline": self._offset_from_best_start() if self.case.has_log_link else None,
            "group_id": table.qid,
            "eval_set": None if table.X_val is None else (table.X_val, table.y_val),
        }

    def predict(self, X: Array) -> Array:
        if self.model.get_param("loss_function") == "CrossEntropy":
            return self.model.predict_proba(X, thread_count=self.settings.n_threads)
        return super().predict(X)

    def n_rounds(self) -> int:
        curves = self.model.evals_result_.get("validation")
        return max(map(len, curves.values())) if curves else self.model.tree_count_


class _CatBoostObjective:
    """It wants a pair for each row, of the derivatives of what it maximises."""

    def __init__(self, function: Callable[[Array, Array], tuple[Array, Array]]) -> None:
        self.function = function

    def calc_ders_range(self, raw: Array, y: Array, weights: None) -> Array:
        return -np.stack(self.function(np.asarray(y), np.asarray(raw)), axis=1)


class _Sklearn(Entry):
    def _options(self, changes: Changes) -> dict[str, Any]:
        return {"X_val": self.table.X_val, "y_val": self.table.y_val}

    def n_rounds(self) -> int:
        return self.model.n_iter_


_BY_LIBRARY = {
    "gpuboost": _Gpuboost,
    "xgboost": _XGBoost,
    "lightgbm": _LightGBM,
    "catboost": _CatBoost,
    "sklearn": _Sklearn,
}


def enter(contender: str, table: FullTable, settings: Settings) -> Entry:
    return _BY_LIBRARY[library_of(contender)](contender, table, settings)
