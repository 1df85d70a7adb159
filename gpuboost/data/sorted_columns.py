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

    def keys_above(self, keys: NDArray[Any]) -> NDArray[Any]:
        """The next key in its column after each, in any shard."""
        backend, bounds = self.backend, np.minimum(keys, self.missing - 1) + 1
        counts = backend.to_host(count_below(backend, self.keys, backend.from_host(bounds)))
        places = self.starts + np.minimum(counts, self.n_rows - 1)
        found = self._take(backend.xp.reshape(self.keys, (-1,)), places)
        return backend.shard.merge(np.where(counts < self.n_rows, found, self.missing), np.minimum)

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


class ShardedColumns(SortedColumns):
    """Of the rows of all shards, each of which has sorted its own. Only counts travel."""

    def weight_below(self, keys: NDArray[Any]) -> NDArray[np.int64]:
        return np.asarray(self.backend.shard.sum(super().weight_below(keys)))

    def keys_at(self, ranks: NDArray[np.int64]) -> NDArray[Any]:
        """Settles a bit at a time the greatest key that has less than its rank below it."""
        dtype = np.min_scalar_type(-self.missing)
        keys = np.full(ranks.shape, np.iinfo(dtype).min, dtype)
        for bit in reversed(range(8 * dtype.itemsize)):
            trials = keys ^ (dtype.type(1) << bit)
            keys = np.where(self.weight_below(trials) < ranks, trials, keys)
        return np.where((ranks > 0) & (ranks <= self.totals), keys, self.missing)

    def first_keys(self, is_asked: NDArray[np.bool_], n_keys: int) -> NDArray[Any]:
        own = super().first_keys(is_asked, n_keys)
        return lowest_keys(self.backend, own, n_keys, self.missing)


def sorted_columns(
    backend: Backend, keys: Array, weights: Array | None, missing: int
) -> SortedColumns:
    kind = SortedColumns if backend.shard.is_whole else ShardedColumns
    return kind(backend, keys, weights, missing)


def lowest_keys(backend: Backend, keys: NDArray[Any], n_keys: int, missing: int) -> NDArray[Any]:
    """The first ``n_keys`` distinct ones in each line, of any shard."""

    def lowest(*parts: NDArray[Any]) -> NDArray[Any]:
        found = union(missing, *parts)[:, :n_keys]
        return np.pad(found, ((0, 0), (0, n_keys - found.shape[1])), constant_values=missing)

    return backend.shard.merge(lowest(keys), lowest)


def distinct(keys: NDArray[Any], missing: int) -> NDArray[Any]:
    """For lines whose keys, but for ``missing``, are in order."""
    is_new = keys != missing
    is_new[:, 1:] &= keys[:, 1:] != keys[:, :-1]
    counts = np.count_nonzero(is_new, axis=1, keepdims=True)
    found = np.full((len(keys), counts.max()), missing, keys.dtype)
    found[np.arange(found.shape[1]) < counts] = keys[is_new]
    return found


def union(missing: int, *keys: NDArray[Any]) -> NDArray[Any]:
    return distinct(np.sort(np.hstack(keys)), missing)
