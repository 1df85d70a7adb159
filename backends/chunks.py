"""A matrix that is read a block of rows at a time, so that it need never be in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.layout import Array

if TYPE_CHECKING:
    from gpuboost.backends.base import Backend

BLOCK_BYTES = 2**26


@dataclass(frozen=True, eq=False)
class Chunks:
    """``Backend.receive`` ties it to a device. Each use reads all of it, so uses should be few."""

    read: Callable[[], Iterator[NDArray[Any]]]  # host matrices, in the order of their rows
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    is_streamed: bool = False  # whether memory is short, and worth saving at a cost in speed
    is_kept: NDArray[np.bool_] | None = None  # of all the rows that ``read`` gives
    backend: Backend | None = None

    @staticmethod
    def streaming(matrix: NDArray[Any]) -> Chunks:
        return Chunks(lambda: iter([matrix]), (len(matrix), matrix.shape[1]), matrix.dtype, True)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def columns_at_once(self) -> int:
        """As many as take about the memory that all the codes will."""
        return -(-self.shape[1] // self.dtype.itemsize)

    def blocks(self, columns: slice | Sequence[int] = slice(None)) -> Iterator[tuple[slice, Array]]:
        """Each span of rows, and its values on the device."""
        assert self.backend is not None
        step, n_read, first = max(1, BLOCK_BYTES // (self.shape[1] * self.dtype.itemsize)), 0, 0
        for chunk in self.read():
            for start in range(0, len(chunk), step):
                block = chunk[start : start + step, columns]
                n_read += len(block)
                if self.is_kept is not None:
                    block = block[self.is_kept[n_read - len(block) : n_read]]
                if len(block):
                    span = slice(first, first := first + len(block))
                    yield span, self.backend.receive(block.astype(self.dtype, copy=False))

    def by_column(self, function: Callable[[Array], Array], columns: Any = slice(None)) -> Array:
        """The results [any, rows] of a function of each block, side by side."""
        assert self.backend is not None
        joined = None
        for span, block in self.blocks(columns):
            lines = function(block)
            if joined is None:
                joined = self.backend.empty((lines.shape[0], self.shape[0]), lines.dtype)
            joined[:, span] = lines
        return joined

    def where(self, is_chosen: NDArray[np.bool_]) -> Chunks:
        is_kept = is_chosen
        if self.is_kept is not None:
            is_kept = self.is_kept.copy()
            is_kept[self.is_kept] = is_chosen
        return replace(self, shape=(int(is_chosen.sum()), self.shape[1]), is_kept=is_kept)


def is_streamed(X: Array) -> bool:
    return isinstance(X, Chunks) and X.is_streamed


def by_column(X: Array, function: Callable[[Array], Array], columns: Any = slice(None)) -> Array:
    """``function(X[:, columns])``, which has a column for each row, for a matrix or Chunks."""
    if isinstance(X, Chunks):
        return X.by_column(function, columns)
    return function(X if columns == slice(None) else X[:, columns])
