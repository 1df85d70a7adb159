"""One of several shards that combine their values by sending each other messages."""

import threading
from collections.abc import Callable, Hashable, Sequence
from itertools import count
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.shard import Shard, ShardLostError

_POLL_SECONDS = 0.2


class Mailbox:
    def __init__(self) -> None:
        self._messages: dict[Hashable, Any] = {}
        self._changed, self._is_closed = threading.Condition(), False

    def post(self, label: Hashable, value: Any) -> None:
        with self._changed:
            self._messages[label] = value
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def check(self, is_wanted: Callable[[], bool]) -> None:
        if self._is_closed or not is_wanted():
            raise ShardLostError

    def take(self, label: Hashable, is_wanted: Callable[[], bool]) -> Any:
        with self._changed:
            while label not in self._messages:
                self.check(is_wanted)
                self._changed.wait(_POLL_SECONDS)
            return self._messages.pop(label)


class Peer(Shard):
    """``parts`` lists each shard's parts of the table in rising order, and ``sizes`` their rows.

    ``send(rank, label, value)`` must post to that shard's mailbox, and need not wait.
    """

    is_whole = False

    def __init__(
        self,
        rank: int,
        parts: Sequence[Sequence[int]],
        sizes: Sequence[int],
        mailbox: Mailbox,
        send: Callable[[int, Hashable, Any], None],
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        self.rank, self.n_shards = rank, len(parts)
        self._parts, self._sizes = np.array(parts[rank]), np.array(sizes)
        self._mailbox, self._send, self._is_wanted = mailbox, send, is_wanted
        self._calls = count()

    def merge[Value](self, own: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Pairs swap values, then pairs of pairs. Those past a power of two go through a host."""
        self._mailbox.check(self._is_wanted)
        call, rank, n_hosts = next(self._calls), self.rank, 1 << self.n_shards.bit_length() - 1

        def send(to: int) -> None:
            self._send(to, (call, rank), own)

        def take(sender: int) -> Value:
            return self._mailbox.take((call, sender), self._is_wanted)  # type: ignore[no-any-return]

        if rank >= n_hosts:
            send(rank - n_hosts)
            return take(rank - n_hosts)
        if has_guest := rank + n_hosts < self.n_shards:
            own = combine(own, take(rank + n_hosts))
        for bit in range(n_hosts.bit_length() - 1):
            send(partner := rank ^ 1 << bit)
            own = combine(own, take(partner))
        if has_guest:
            send(rank + n_hosts)
        return own

    def sum(self, own: Any) -> Any:
        """Into each array that arrives, which spares the page faults of a new one."""

        def add(mine: Any, arrived: Any) -> Any:
            arrived += mine
            return arrived

        return self.merge(own, add)

    def gather[Value](self, own: Value) -> list[Value]:
        by_rank = self.merge({self.rank: own}, or_)
        return [by_rank[rank] for rank in range(self.n_shards)]

    def row_numbers(self, positions: NDArray[np.intp] | None, n_rows: int) -> NDArray[Any]:
        bounds = self.part_bounds(n_rows)
        bounds = bounds if positions is None else positions.searchsorted(bounds)
        firsts = self.sums_before(np.diff(bounds))[:-1]
        return np.asarray(np.arange(n_rows) + (firsts - bounds[:-1]).repeat(np.diff(bounds)))

    def part_bounds(self, n_rows: int) -> NDArray[Any]:
        return np.cumulative_sum(self._sizes[self._parts], include_initial=True)

    def sums_before(self, by_part: NDArray[np.int64]) -> NDArray[np.int64]:
        sums = np.zeros(len(self._sizes), np.int64)
        sums[self._parts] = by_part
        return np.cumulative_sum(self.sum(sums), include_initial=True)[[*self._parts, -1]]
