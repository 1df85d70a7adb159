"""Reads a shard's parts anew for each pass, for a table that the workers cannot hold."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed
from dask.optimization import cull
from distributed import Future, get_client, get_worker
from numpy.typing import NDArray

from gpuboost.cluster import waiting
from gpuboost.cluster.parts import Part


@dataclass(frozen=True)
class Streamed:
    """Dask does not look inside this.

    A shard runs its parts' tasks itself if it can. A worker whose codes fill most of its memory is
    paused, and would start none.
    """

    parts: Sequence[Delayed]

    def __iter__(self) -> Iterator[Part]:
        for at, part in enumerate(self.parts):
            yield dask.get(self._graphs[at], part.key) if self._graphs else _scheduled(part)

    @cached_property
    def _graphs(self) -> list[dict[Any, Any]] | None:
        """Each part's tasks, or None if the parts share work, as in a shuffle, or are persisted."""
        graphs, seen = [], set[Any]()
        for part in self.parts:
            graph, needs = cull(part.dask, [part.key])
            derived = {key for key in graph if needs[key]}
            if derived & seen or any(isinstance(task, Future) for task in graph.values()):
                return None
            graphs.append(graph)
            seen |= derived
        return graphs if len(graphs) > 1 else None  # one alone would not show what it shares


def _scheduled(part: Delayed) -> Part:
    client, here = get_client(), get_worker().address
    with waiting.releasing() as futures:
        futures.append(client.compute(part, workers=[here], allow_other_workers=True))
        # The long-running tasks are the shards, which are waiting too.
        found: Part = waiting.result(client, futures[0], busy_states=["executing"])
        return found


def fingerprint(matrix: NDArray[Any]) -> int:
    """Of one cell in each row."""
    rows = np.arange(len(matrix))
    return zlib.crc32(matrix[rows, rows % matrix.shape[1]].tobytes())


def unchanged(matrix: NDArray[Any], first_seen: int) -> NDArray[Any]:
    """Rows that have moved would be matched with the targets of others."""
    if fingerprint(matrix) != first_seen:
        raise ValueError(
            "X is too large to keep, so it is read several times, but a partition came back with "
            "other rows, or in another order, as after a shuffle. Write it to Parquet first."
        )
    return matrix
