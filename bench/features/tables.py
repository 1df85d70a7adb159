"""A table with all else that a case's ``fit`` takes, and the metric that judges it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bench.features.metrics import Metric
from bench.tables import Array, Table, Targets, to_host


@dataclass(frozen=True)
class FullTable(Table):
    metric: Metric | None = None  # None is RMSE or log loss
    offset: Array = None  # under a log link
    offset_held_out: Targets | None = None
    qid: Array = None  # sorted
    qid_held_out: Targets | None = None
    X_val: Array = None  # for early stopping; not the held-out rows
    y_val: Array = None

    @classmethod
    def of(cls, table: Table, **changes: Any) -> Self:
        return cls(**vars(table) | changes)

    @property
    def loss_name(self) -> str:
        return super().loss_name if self.metric is None else self.metric.name

    def head(self, n_rows: int, n_columns: int | None = None) -> Self:
        arrays = self._present("offset", "offset_held_out", "qid", "qid_held_out", "X_val", "y_val")
        heads = {name: array[:n_rows].copy() for name, array in arrays.items()}
        return replace(super().head(n_rows, n_columns), **heads)

    def on_gpu(self) -> Self:
        import cupy

        arrays = self._present("offset", "qid", "X_val", "y_val")
        return replace(super().on_gpu(), **{name: cupy.asarray(arrays[name]) for name in arrays})

    def held_out_accuracy(self, predictions: Array) -> None:
        return None

    def held_out_loss(self, predictions: Array) -> float:
        """From predictions that were made with no offset."""
        if self.metric is None:
            return super().held_out_loss(predictions)
        y, predictions = self.y_held_out.astype(float), to_host(predictions).astype(float)
        if self.offset_held_out is not None:
            predictions *= np.exp(self.offset_held_out)
        queries = () if self.qid_held_out is None else (self.qid_held_out,)
        return float(np.mean(self.metric.losses(y, predictions, *queries)))

    def _present(self, *names: str) -> dict[str, Array]:
        return {name: array for name in names if (array := getattr(self, name)) is not None}
