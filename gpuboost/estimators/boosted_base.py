"""What every estimator with a loss does with its targets, however it grows its trees."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import gpu_of
from gpuboost.backends.layout import Array
from gpuboost.ensemble.custom_loss import CustomLoss
from gpuboost.ensemble.losses import Loss
from gpuboost.estimators import inputs
from gpuboost.estimators.base import Estimator
from gpuboost.estimators.boosted_rows import Given, Rows, read_offset
from gpuboost.estimators.features import Features
from gpuboost.model.forest import Forest

Finish = Callable[[Backend, Array], Array]


class Boosted(Features, Estimator):
    forest_: Forest
    _loss: Loss
    # Those that ``_make_loss`` needs, beside ``loss``.
    _loss_parameters: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def _predict(self, X: Any, finish: Finish, offset: Any = None) -> Array:
        """Apply ``finish`` to the raw scores [K, N], and return its result where ``X`` lies."""

    def _tree_origin(self) -> object:
        return getattr(self, "forest_", None)

    def _target_columns(self, given: Given, n_rows: int) -> list[Array]:
        """Each still on its own device."""
        return inputs.check_outputs(given.y, n_rows, f"y{given.suffix}", warns=not given.suffix)

    def _trees_per_round(self, columns: list[Array]) -> int:
        """A guess is enough."""
        return len(columns)

    @abstractmethod
    def _learn_targets(self, backend: Backend, columns: list[Array], resumed: bool) -> Array:
        """The engine's ``y``. It sets ``n_outputs_``, and any classes."""

    @abstractmethod
    def _read_targets(self, backend: Backend, columns: list[Array]) -> Array:
        """The engine's ``y`` for validation rows."""

    @abstractmethod
    def _make_loss(self, name: Any, **arguments: Any) -> Loss:
        """For the targets that were learned. ``name`` is a value of ``loss``."""

    def _new_loss(self, name: Any, arguments: dict[str, Any]) -> Loss:
        loss = self._make_loss(name, **arguments)
        loss.name, loss.arguments = name, copy.deepcopy(arguments)
        return loss

    def _weigh(self, backend: Backend, rows: Rows) -> Rows:
        """Apply the weights that parameters give."""
        return rows

    def _check_weighted(self, backend: Backend, y: Array) -> None:
        """Raise if the targets of the rows of positive weight will not do."""

    def _loss_for(self, X: Array) -> Loss:
        arguments = {name: getattr(self, name) for name in self._loss_parameters}
        loss = self._new_loss(getattr(self, "loss", None), arguments)
        if isinstance(loss, CustomLoss):
            # A function that was written for NumPy must not break on a host with a GPU.
            loss.on_host = self.device == "auto" and gpu_of(X) is None
        return loss

    def _read_rows(self, backend: Backend, given: Given, X: Array, y: Array) -> Rows:
        """All of them, whatever their weight."""
        suffix, shape = given.suffix, (self._loss.n_outputs, X.shape[0])
        self._loss.check_targets(backend, y, f"y{suffix}")
        return Rows(
            backend.receive(X),
            y,
            *inputs.check_weights(backend, given.sample_weight, shape[1], f"sample_weight{suffix}"),
            read_offset(backend, given.offset, shape, f"offset{suffix}"),
            None,
            None,
        )

    def _read_validation(
        self, backend: Backend, given: Given, training: Given
    ) -> tuple[Array, Array]:
        """The matrix and the engine's ``y``."""
        given.check_columns_of_y(training)
        try:
            X = inputs.check_table(self, given.X, fitting=False)
        except ValueError as error:
            raise ValueError(f"X_val cannot be used: {error}") from error
        return X, self._read_targets(backend, self._target_columns(given, X.shape[0]))


def by_row(backend: Backend, raw: Array) -> Array:
    return raw[0, :] if raw.shape[0] == 1 else raw.T


def check_width(columns: list[Array], width: int) -> None:
    if len(columns) != width:
        raise ValueError(f"y_val has {len(columns)} column(s), but y has {width}.")
