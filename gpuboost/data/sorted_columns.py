"""Several columns in order, which answer questions of rank together: a GPU waits once for all."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.ops.encode import count_below


class SortedColumns:
    """A rank is a weight: that of a key and all before it in its column.

    Questions and answers are host arrays with a line for each column. The key ``missing``, which
    is the largest, also fills lines that are shorter than others. It may overwrite ``keys``.
    """

    def __init__(self, backend: Backend, keys: Array, weights: Array | None, missing: int) -> None:
        xp, (n_columns, self.n_rows) = backend.xp, keys.shape
        self.backend, self.missing, self.running = backend, missing, None
        self.starts = self.n_rows * np.arange(n_columns)[:, None]
        if weights is None:
            self.keys = backend.sort_spare(keys)
        else:
            order = xp.reshape(backend.order_lines(keys), (-1,))
            # The sums run on from column to column, so that one search serves all.
            self.running = xp.cumulative_sum(weights[order], include_initial=True)
            places = xp.reshape(order, keys.shape) + backend.from_host(self.starts)
            self.keys = xp.reshape(keys, (-1,))[places]
            self._earlier = self._take(self.running, self.starts)
        dtype = np.int32 if keys.dtype == xp.int32 else np.int64
        self.totals = self.weight_below(np.full((n_columns, 1), missing, dtype))

    def keys_at(self, ranks: NDArray[np.int64]) -> NDArray[Any]:
        """``missing`` for a rank that no key has."""
        backend, is_held = self.backend, (ranks > 0) & (ranks <= self.totals)
        if self.running is None:
            ends = backend.from_host(np.where(is_held, ranks + self.starts, 1))
        else:
            wanted = backend.from_host(np.where(is_held, ranks + self._earlier, 1))
            ends = backend.xp.searchsorted(self.running, wanted)
        keys = backend.to_host(backend.xp.reshape(self.keys, (-1,))[ends - 1])
        return np.where(is_held, keys, self.missing)

    def weight_below(self, keys: NDArray[Any]) -> NDArray[np.int64]:
        backend = self.backend
        counts = backend.to_host(count_below(backend, self.keys, backend.from_host(keys)))
        if self.running is None:
            return counts
        return np.asarray(self._take(self.running, counts + self.starts) - self._earlier)

    def weight_up_to(self, keys: NDArray[Any]) -> NDArray[np.int64]:
        return self.weight_below(np.minimum(keys, self.missing - 1) + 1)

    def first_keys(self, is_asked: NDArray[np.bool_], n_keys: int) -> NDArray[Any]:
        """The lowest distinct keys of the columns asked for."""
        backend, xp = self.backend, self.backend.xp
        is_new = xp.ones(self.keys.shape, dtype=xp.bool)
        is_new[:, 1:] = self.keys[:, 1:] != self.keys[:, :-1]
        if not is_asked.all():
            is_new &= backend.from_host(is_asked[:, None])
        (places,) = xp.nonzero(xp.reshape(is_new, (-1,)))
        edges = backend.from_host(np.append(self.starts, self.starts[-1] + self.n_rows))
        bounds = backend.to_host(xp.searchsorted(places, edges))[:, None]
        numbers = bounds[:-1] + np.arange(n_keys)
        is_held = numbers < bounds[1:]
        keys = xp.reshape(self.keys, (-1,))[places[backend.from_host(numbers * is_held)]]
        return np.where(is_held, backend.to_host(keys), self.missing)

    def _take(self, values: Array, places: NDArray[np.int64]) -> NDArray[Any]:
        return self.backend.to_host(values[self.backend.from_host(places)])
