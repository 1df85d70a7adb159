"""The rows that a booster trains or validates on, from the user's arguments to the device."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.chunks import Chunks
from gpuboost.backends.layout import Array
from gpuboost.backends.sparse import SparseTable
from gpuboost.data.sources import series_of
from gpuboost.estimators import handover, inputs


class Given(NamedTuple):
    """Arguments of ``fit``, whose names end in ``suffix``."""

    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None
    qid: Any = None
    suffix: str = ""

    @staticmethod
    def for_validation(options: dict[str, Any]) -> Given | None:
        given = Given._make([*(options.get(f"{name}_val") for name in Given._fields[:-1]), "_val"])
        if all(each is None for each in given[:-1]):
            return None
        if given.X is None or given.y is None:
            raise ValueError("Validation rows need both X_val and y_val.")
        if (given.offset is None) != (options.get("offset") is None):
            raise ValueError("Validation rows need offset_val if, and only if, offset is given.")
        return given

    def check_columns_of_y(self, training: Given) -> None:
        """They are matched by position, so two frames must not disagree."""
        own, known = (
            [each.name for each in series_of(y) if hasattr(each, "name")]
            for y in (self.y, training.y)
        )
        if own != known and set(own) == set(known):
            raise ValueError(f"y_val has the columns {own}, but y has them in the order {known}.")


class Rows(NamedTuple):
    """On the device, but for the last two."""

    X: Array
    y: Array  # [any, N]
    weights: Array | None  # over ``2**exponent`` and below 2, or None if all are 1
    exponent: int
    offset: Array | None  # [1 or K, N]
    positions: NDArray[np.intp] | None  # in the user's table; None if these are all its rows
    shown: Any  # the table as an ``init`` estimator gets it, or None

    def where(self, backend: Backend, chosen: Array) -> Rows:
        xp = backend.xp
        (picks,) = xp.nonzero(chosen)
        host = backend.to_host(picks)
        backend.shard.require_rows(len(host))
        if isinstance(self.X, Chunks):
            X = self.X.where(backend.to_host(chosen))
        else:
            X = self.X[backend.to_host(chosen) if isinstance(self.X, SparseTable) else chosen]
        return Rows(
            X,
            xp.take(self.y, picks, axis=1),
            None if self.weights is None else self.weights[picks],
            self.exponent,
            None if self.offset is None else xp.take(self.offset, picks, axis=1),
            host if self.positions is None else self.positions[host],
            None if self.shown is None else handover.take_rows(self.shown, host),
        )

    def of_positive_weight(self, backend: Backend) -> Rows:
        if self.weights is None or backend.range_of(self.weights)[0] > 0:
            return self
        return self.where(backend, self.weights > 0)

    def times(self, backend: Backend, factors: Array, name: str) -> Rows:
        """With each weight multiplied by its factor."""
        product = factors if self.weights is None else factors / 2 * self.weights
        weights, exponent = inputs.normalise_weights(backend, product, name)
        exponent += self.exponent + (self.weights is not None)
        return self._replace(weights=weights, exponent=exponent)

    def host_weights(self, backend: Backend) -> NDArray[np.float64] | None:
        """In the user's unit."""
        if self.weights is None and not self.exponent:
            return None
        own = np.ones(self.y.shape[1]) if self.weights is None else backend.to_host(self.weights)
        return np.ldexp(own, self.exponent)


def read_offset(backend: Backend, offset: Any, shape: tuple[int, int], name: str) -> Array | None:
    """Lines to add to raw scores of this ``shape``: one for each output, or one for all."""
    if offset is None:
        return None
    n_outputs, n_rows = shape
    offset = np.full(n_rows, offset) if np.isscalar(offset) else offset
    columns = inputs.check_outputs(offset, n_rows, name)
    if len(columns) not in (1, n_outputs):
        raise ValueError(f"{name} has {len(columns)} columns, for {n_outputs} raw score(s) a row.")
    return inputs.finite_lines(backend, columns, name)
