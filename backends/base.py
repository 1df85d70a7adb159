"""What every backend offers beyond the array API."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.chunks import Chunks
from gpuboost.backends.layout import Array
from gpuboost.backends.shard import WHOLE, Shard
from gpuboost.backends.sparse import SparseTable
from gpuboost.formulas.kinds import Formula


class Backend(ABC):
    """One device for the length of one call. Enter it with ``with`` before use."""

    name: str
    xp: Any
    is_host = False  # whether its arrays are NumPy's
    n_threads = 1
    # Holds functions named like those of gpuboost.ops. None runs the array code.
    kernels: ModuleType | None = None
    # How many bytes of working memory trees that grow together should use, and the most that
    # histograms may. Neither affects a result.
    batch_bytes = 2**23
    histogram_bytes = 2**30
    # How many bytes the device could work through while the host reads a result and acts on it.
    sync_bytes = 0
    # Reductions over rows take in those of the other shards, if there are any.
    shard: Shard = WHOLE

    def __enter__(self) -> Self:
        # Formulas compute both sides of a `where`, so the unused one may overflow.
        self._errors = np.errstate(all="ignore")
        self._errors.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._errors.__exit__(None, None, None)

    @abstractmethod
    def scatter_add(self, target: Array, indices: Array, values: Array) -> None:
        """``target[indices] += values`` on integers, counting repeated indices each time."""

    @abstractmethod
    def scatter_max(self, target: Array, indices: Array, values: Array) -> None:
        """Raise ``target[indices]`` to ``values``, on int64."""

    @abstractmethod
    def bitcast(self, array: Array, dtype: Any) -> Array:
        """The same bits as another dtype of the same size."""

    @abstractmethod
    def to_host(self, array: Array) -> NDArray[Any]:
        """A NumPy array of the same values, which may share memory with ``array``."""

    def put(self, target: Array, indices: Array, values: Array) -> None:
        """``target[indices] = values`` on integers, for distinct indices."""
        self.scatter_add(target, indices, -self.xp.take(target, indices, axis=0))
        self.scatter_add(target, indices, values)

    def sort_spare(self, values: Array) -> Array:
        """``values``, or each of their lines, in order. It may overwrite them."""
        return self.xp.sort(values, stable=False)

    def order_lines(self, lines: Array) -> Array:
        """For each line, the places that put it in order. Ties may come in any order."""
        return self.xp.argsort(lines, axis=1, stable=False)

    def copy_to_host(self, array: Array) -> NDArray[Any]:
        return self.to_host(array).copy()

    def from_host(self, array: NDArray[Any]) -> Array:
        return self.xp.asarray(array)

    def receive(self, array: Array) -> Array:
        """A user's NumPy or CuPy array on this device, in place if it is there already."""
        if isinstance(array, Chunks):
            return replace(array, backend=self)
        return array if isinstance(array, SparseTable) else self._receive_dense(array)

    def _receive_dense(self, array: Array) -> Array:
        return self.from_host(array if isinstance(array, np.ndarray) else array.get())

    def across_shards(self, own: Array, combine: Callable[[Any, Any], Any] = np.add) -> Array:
        """Integers on this device, combined with those of the other shards."""
        if self.shard.is_whole or not own.size:
            return own
        return self.from_host(self.shard.merge(self.to_host(own), combine))

    def range_of(self, by_row: Array) -> tuple[float, float]:
        """The least and greatest value in any shard."""
        return self.shard.range(float(self.xp.min(by_row)), float(self.xp.max(by_row)))

    def greatest_of(self, by_row: Array) -> float:
        return self.shard.merge(float(self.xp.max(by_row)), max)

    def assign(self, target: Array, source: NDArray[Any]) -> None:
        """Overwrite a contiguous array with host values."""
        target[...] = self.from_host(source)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.xp.empty(shape, dtype=dtype)

    def transposed(self, matrix: Array) -> Array:
        """A view, or a copy if kernels read its rows."""
        return matrix.T

    def to_float64(self, array: Array) -> Array:
        return self.xp.astype(array, self.xp.float64, copy=False)

    @property
    def n_side_by_side(self) -> int:
        """How many items ``each`` works on at a time."""
        return 1

    def each[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Call ``function`` on every item, side by side where that helps."""
        return [function(item) for item in items]

    def each_apart[Item, Result](
        self, start: Callable[[Backend], Callable[[Item], Result]], items: Sequence[Item]
    ) -> list[Result]:
        """Like ``each``, for work that runs operations. ``start`` makes one worker's function."""
        return list(map(start(self), items))

    def repeat(self, key: Hashable, launches: Callable[[], None]) -> None:
        """Run ``launches``, which never syncs and uses the same arrays for the same ``key``."""
        launches()

    def compiled[Result](self, loop: Callable[..., Result]) -> Callable[..., Result]:
        """A Python loop over NumPy arrays, which calls no other, compiled if kernels are on."""
        if self.kernels is None:
            return loop
        return importlib.import_module("gpuboost.backends.cpu.compiling").host_loop(loop)  # type: ignore[no-any-return]

    def evaluate(self, formula: Formula, *inputs: Any) -> Any:
        """Run a formula as array code."""
        return formula(_ArrayNamespace(self), *inputs)


class _ArrayNamespace:
    """The ``xp`` that formulas get when they run on arrays."""

    def __init__(self, backend: Backend) -> None:
        self.xp, self.bitcast = backend.xp, backend.bitcast
        self.abs, self.floor = self.xp.abs, self.xp.floor

    def where(self, condition: Array, chosen: Any, otherwise: Any) -> Array:
        if type(chosen) in (int, float):  # the standard takes one scalar at most
            chosen = self.xp.asarray(chosen)
        return self.xp.where(condition, chosen, otherwise)

    def to_float(self, x: Array) -> Array:
        return self.xp.astype(x, self.xp.float64)

    def to_int(self, x: Array) -> Array:
        return self.xp.astype(x, self.xp.int64)

    def bits_of(self, x: Array) -> Array:
        return self.bitcast(x, self.xp.int64)

    def from_bits(self, x: Array) -> Array:
        return self.bitcast(x, self.xp.float64)
