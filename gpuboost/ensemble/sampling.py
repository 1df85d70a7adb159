"""Rows and columns drawn for members, the same on every device."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import ROW_NUMBER, Array
from gpuboost.formulas.elementary import log
from gpuboost.formulas.hashing import KEY_RANGE, Purpose, derive, uniform_below
from gpuboost.formulas.kinds import Floats, Ints, Namespace
from gpuboost.ops.draws import rows_at_points
from gpuboost.ops.elementwise import map_rows
from gpuboost.ops.groups import running_sum

# A fraction of a large total weight can mean far more draws than rows.
DRAWS_AT_ONCE = 2**22


def member_seeds(seed: int, first: int, stop: int) -> Array:
    """The ``random_state`` of each of these members of an ensemble."""
    return HOST.evaluate(
        derive, HOST.evaluate(derive, seed, Purpose.MEMBER), np.arange(first, stop)
    )


def member_columns(seeds: Array, n_features: int, n_drawn: int, replace: bool) -> NDArray[np.int64]:
    """[members, n_drawn], each line in order."""
    keys = HOST.evaluate(derive, seeds, Purpose.FEATURES)[:, None]
    if replace:
        columns = HOST.evaluate(uniform_below, keys, np.arange(n_drawn), float(n_features))
    else:
        columns = HOST.evaluate(derive, keys, np.arange(n_features)).argsort()[:, :n_drawn]
    return np.asarray(np.sort(columns))


class Sampler(ABC):
    backend: Backend
    n_rows: int

    @abstractmethod
    def rows(self, seed: int) -> Array:
        """int64[n_draws]"""

    def counts(self, seed: int) -> Array:
        """float64[n_rows]: how often each row is among ``rows``."""
        xp = self.backend.xp
        counts = xp.zeros(self.n_rows, dtype=xp.int64)
        for rows in self._parts(seed):
            self.backend.scatter_add(counts, rows, xp.ones_like(rows))
        return xp.astype(counts, xp.float64)

    def _parts(self, seed: int) -> Iterator[Array]:
        """The same rows, a few at a time."""
        yield self.rows(seed)


class Bootstrap(Sampler):
    """Each draw takes a row with a chance in proportion to ``weights``, which are below 2."""

    def __init__(self, backend: Backend, n_rows: int, n_draws: int, weights: Array | None) -> None:
        self.backend, self.n_rows, self.n_draws = backend, n_rows, n_draws
        self._ends, self._total = None, float(n_rows)
        if weights is not None:
            self._ends = self._find_ends(weights)
            self._total = float(int(self._ends[-1]))

    def _find_ends(self, weights: Array) -> Array:
        backend, n_rows = self.backend, self.backend.shard.sum(self.n_rows)
        steps = backend.xp.ceil(weights * 2.0 ** (51 - n_rows.bit_length()))
        return running_sum(backend, backend.xp.astype(steps, backend.xp.int64))[1:]

    def rows(self, seed: int) -> Array:
        return self._draw(seed, 0, self.n_draws)

    def _parts(self, seed: int) -> Iterator[Array]:
        for first in range(0, self.n_draws, DRAWS_AT_ONCE):
            yield self._draw(seed, first, min(DRAWS_AT_ONCE, self.n_draws - first))

    def _draw(self, seed: int, first: int, size: int) -> Array:
        xp, key = self.backend.xp, int(HOST.evaluate(derive, seed, Purpose.BAG))
        drawn = self.backend.empty((1, size), xp.int64)
        map_rows(self.backend, _point, (key, first, ROW_NUMBER, self._total), (drawn,))
        points = drawn[0, :]
        return points if self._ends is None else rows_at_points(self.backend, self._ends, points)


class ShardedBootstrap(Bootstrap):
    """Every shard makes all the draws, and counts its own. It needs weights.

    One more row, before each of its parts and at the end, stands for the rows that others have.
    """

    def _find_ends(self, weights: Array) -> Array:
        backend, ends = self.backend, super()._find_ends(weights)
        bounds = backend.shard.part_bounds(self.n_rows)
        own = np.append(0, backend.to_host(ends[backend.from_host(bounds[1:] - 1)]))
        before = backend.shard.sums_before(np.diff(own))
        self._spans, pieces = list(pairwise(bounds.tolist())), list[Array]()
        for at, (first, stop) in enumerate(self._spans):
            shifted = ends[first:stop] + int(before[at] - own[at])
            pieces += backend.from_host(before[at : at + 1]), shifted
        self.n_rows += len(bounds)
        return backend.xp.concat([*pieces, backend.from_host(before[-1:])])

    def counts(self, seed: int) -> Array:
        counts, spans = super().counts(seed), enumerate(self._spans, start=1)
        return self.backend.xp.concat(
            [counts[first + at : stop + at] for at, (first, stop) in spans]
        )


def _point(xp: Namespace, key: Ints, first: Ints, draw: Ints, total: Floats) -> Ints:
    return uniform_below(xp, key, first + draw, total)


class Subsample(Sampler):
    """Like Bootstrap, but no row is drawn twice. The draws end when the rows with weight do."""

    def __init__(self, backend: Backend, n_rows: int, n_draws: int, weights: Array | None) -> None:
        self.backend, self.n_rows, self._weights = backend, n_rows, weights
        self.n_draws = min(n_draws, count_weighted(backend, n_rows, weights))

    def rows(self, seed: int) -> Array:
        backend, xp = self.backend, self.backend.xp
        key, rows = int(HOST.evaluate(derive, seed, Purpose.BAG)), xp.arange(self.n_rows)
        if self.n_draws == self.n_rows:
            return rows
        turns = backend.evaluate(derive, key, backend.evaluate(derive, key, rows))
        if self._weights is not None:
            # Each row waits an exponential time at the rate of its weight, and the first are taken.
            uniform = (xp.astype(turns, xp.float64) + 0.5) / float(KEY_RANGE)
            waits = backend.evaluate(log, -backend.evaluate(log, uniform))
            turns = waits - backend.evaluate(log, self._weights)
        return xp.sort(xp.argsort(turns, stable=True)[: self.n_draws], stable=False)


class Sampling(NamedTuple):
    """How members draw their rows, in a form that a fitted ensemble can keep."""

    n_rows: int
    n_draws: int
    weights: NDArray[np.float64] | None
    replace: bool

    def on(self, backend: Backend) -> Sampler:
        weights = None if self.weights is None else backend.from_host(self.weights)
        kind = Bootstrap if self.replace else Subsample
        return kind(backend, self.n_rows, self.n_draws, weights)


def count_weighted(backend: Backend, n_rows: int, weights: Array | None) -> int:
    """How many rows have a weight above 0."""
    own = n_rows if weights is None else int(backend.xp.count_nonzero(weights > 0.0))
    return int(backend.shard.sum(own))


def resampler(backend: Backend, shares: Array) -> Bootstrap:
    """Makes as many draws as there are rows with weight."""
    n_rows, weights = shares.shape[0], shares / backend.greatest_of(shares)
    kind = Bootstrap if backend.shard.is_whole else ShardedBootstrap
    return kind(backend, n_rows, count_weighted(backend, n_rows, weights), weights)
