"""What every contender is given: rows to train on and rows held out."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = Any  # NumPy's or CuPy's
Features = NDArray[np.float32]
Targets = NDArray[Any]

MAX_HELD_OUT_ROWS = 200_000


def to_host(array: Array) -> NDArray[Any]:
    """The array as NumPy's, wherever it is now."""
    return np.asarray(array.get() if hasattr(array, "__cuda_array_interface__") else array)


@dataclass(frozen=True)
class Table:
    """Row-major float32 features or a frame, with labels ``0..n_classes-1`` or real targets."""

    name: str
    n_classes: int  # 0 for regression
    X: Array
    y: Array
    X_held_out: Array
    y_held_out: Targets

    @classmethod
    def split(cls, name: str, n_classes: int, X: Features, y: Targets, n_rows: int) -> Self:
        """Train on the first ``n_rows`` and hold out the rest."""
        y = y.astype(np.int32 if n_classes else np.float32)
        return cls(name, n_classes, X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])

    @property
    def loss_name(self) -> str:
        return "log loss" if self.n_classes else "RMSE"

    def head(self, n_rows: int, n_columns: int | None = None) -> Self:
        """The top left corner of both parts."""
        return replace(
            self,
            X=getattr(self.X, "iloc", self.X)[:n_rows, :n_columns].copy(),
            y=self.y[:n_rows],
            X_held_out=getattr(self.X_held_out, "iloc", self.X_held_out)[
                :n_rows, :n_columns
            ].copy(),
            y_held_out=self.y_held_out[:n_rows],
        )

    def on_gpu(self) -> Self:
        """A copy in which all that a contender reads is on the GPU."""
        import cupy

        arrays = {name: cupy.asarray(getattr(self, name)) for name in ("X", "y", "X_held_out")}
        return replace(self, **arrays)

    def held_out_accuracy(self, predictions: Array) -> float | None:
        """From probabilities, as in ``held_out_loss``."""
        if not self.n_classes:
            return None
        predictions = to_host(predictions)
        labels = predictions > 0.5 if predictions.ndim == 1 else predictions.argmax(axis=1)
        return float(np.mean(labels == self.y_held_out))

    def held_out_loss(self, predictions: Array) -> float:
        """RMSE of values, or log loss of probabilities: of each class, or of class 1 alone."""
        predictions = to_host(predictions).astype(np.float64)
        if not self.n_classes:
            return float(np.sqrt(np.mean((predictions - self.y_held_out) ** 2)))
        if predictions.ndim == 1:
            predictions = np.stack([1 - predictions, predictions], axis=1)
        likelihoods = predictions[np.arange(len(predictions)), self.y_held_out]
        return float(-np.mean(np.log(np.maximum(likelihoods, 1e-15))))
