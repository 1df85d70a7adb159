"""The rows that this process has of a table, and how it agrees with those that have the others."""

from collections.abc import Callable
from operator import add, or_
from typing import Any

import numpy as np
from numpy.typing import NDArray


class EmptyShardError(Exception):
    """Its one argument lists the shards that have no row left, whose parts must go to others."""


class ShardLostError(Exception):
    """The shards can no longer work together."""

    model: Any = None  # with the rounds that were finished, if any were; or AdaBoost's trees


class Shard:
    """All the rows. In a subclass each call waits for the same call in every other shard.

    So whatever decides on such a call must be the same in all of them.
    """

    is_whole = True

    def merge[Value](self, own: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """All the shards' values, combined in any order and grouping."""
        return own

    def gather[Value](self, own: Value) -> list[Value]:
        return [own]

    def row_numbers(self, positions: NDArray[np.intp] | None, n_rows: int) -> NDArray[Any]:
        """For each of this shard's rows at ``positions``, how many such rows come before it."""
        return np.arange(n_rows)

    def part_bounds(self, n_rows: int) -> NDArray[Any]:
        """Where each of this shard's parts of the table starts among its rows, and the end."""
        return np.array([0, n_rows])

    def sums_before(self, by_part: NDArray[np.int64]) -> NDArray[np.int64]:
        """For each of this shard's parts, the sum over the table's earlier ones; then over all."""
        return np.cumulative_sum(by_part, include_initial=True)

    def require_rows(self, n_rows: int) -> None:
        if not all(sizes := self.gather(n_rows)) and any(sizes):
            raise EmptyShardError([at for at, size in enumerate(sizes) if not size])

    def sum(self, own: Any) -> Any:
        return self.merge(own, add)

    def any(self, own: Any) -> bool:
        return self.merge(bool(own), or_)

    def range(self, least: Any, greatest: Any) -> tuple[Any, Any]:
        return self.merge((least, greatest), lambda a, b: (min(a[0], b[0]), max(a[1], b[1])))


WHOLE = Shard()
