"""The CPU backend, and when a job is worth loading the kernels for."""

import importlib
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy as copy_of
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HostBackend
from gpuboost.backends.layout import Array
from gpuboost.config import kernel_setting

if TYPE_CHECKING:
    from gpuboost.backends.cpu.team import Team

KERNELS = "gpuboost.backends.cpu.kernels"
# A process runs array code until its jobs add up to about what loading the kernels costs. If they
# have never been compiled, it waits longer.
LOADING_SECONDS = 0.5
PATIENT_SECONDS = 4.0
# A job this long goes without them only once, or a script would be slow on every run.
SLOW_SECONDS = 1.0
# More Python threads than this would mostly wait for the GIL.
MAX_WORKERS = 8


class CpuBackend(HostBackend):
    array_seconds_spent: ClassVar[float] = 0.0
    routes_loaded: ClassVar[set[str | None]] = set()
    team: Team
    _spare: Array = np.empty(0, np.int64)

    def __init__(self, n_threads: int, array_seconds: float, route: str | None = None) -> None:
        self.n_threads = n_threads
        self.presorted: dict[int, Any] | None = {}  # see split_rows.py; too large for each worker
        wanted = kernel_setting.get()
        if wanted == "auto":
            wanted = route in self.routes_loaded or self._worth_loading(route, array_seconds)
        if wanted:
            self.kernels = _load_kernels()
            self.routes_loaded.update((route, None))

    def _worth_loading(self, route: str | None, array_seconds: float) -> bool:
        CpuBackend.array_seconds_spent += array_seconds
        if self.array_seconds_spent < LOADING_SECONDS:
            return False
        return self.array_seconds_spent > PATIENT_SECONDS or _load_kernels().are_due(
            route, array_seconds >= SLOW_SECONDS
        )

    def __enter__(self) -> Self:
        if self.kernels is not None:
            self.team = self.kernels.Team.hire(self.n_threads)
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        try:
            if self.kernels is not None:
                vars(self).pop("team").dismiss()  # another call may hire it at once
        finally:
            super().__exit__(*exception)

    def spare_words(self, size: int) -> Array:
        """At least so many int64, for use inside one operation.

        Keeping them spares the page faults of new memory, and a small step the time to allocate.
        """
        if len(self._spare) < size:
            self._spare = self.empty((size,), np.int64)
        return self._spare

    def transposed(self, matrix: Array) -> Array:
        if self.kernels is None:
            return matrix.T
        copy, step = self.empty(matrix.shape[::-1], matrix.dtype), 2048  # a block stays in cache
        for first in range(0, len(copy), step):
            copy[first : first + step] = matrix[:, first : first + step].T
        return copy

    @property
    def n_side_by_side(self) -> int:
        return 1 if self.kernels is None else self.n_threads

    def each[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        if self.n_side_by_side == 1:
            return super().each(function, items)
        with ThreadPoolExecutor(self.n_threads) as pool:
            return list(pool.map(function, items))

    def each_apart[Item, Result](
        self, start: Callable[[Backend], Callable[[Item], Result]], items: Sequence[Item]
    ) -> list[Result]:
        """Workers share the threads out. Each keeps its trees in its own cache and never waits."""
        n_workers = min(self.n_threads, len(items), MAX_WORKERS)
        if n_workers == 1 or self.kernels is None:
            return super().each_apart(start, items)
        results: dict[int, Result] = {}
        waiting = deque(enumerate(items))

        def work(number: int) -> None:
            worker = copy_of(self)
            worker.n_threads = (self.n_threads + number) // n_workers
            worker._spare, worker.presorted = np.empty(0, np.int64), None
            try:
                with worker:
                    function = start(worker)
                    while item := _take(waiting):
                        results[item[0]] = function(item[1])
            finally:
                waiting.clear()  # after an error or Ctrl-C, the others stop too

        with ThreadPoolExecutor(n_workers - 1) as pool:
            others = pool.map(work, range(1, n_workers))
            work(0)
            list(others)
        return [results[at] for at in range(len(items))]


@cache
def _load_kernels() -> ModuleType:
    return importlib.import_module(KERNELS)


def _take[Item](waiting: deque[Item]) -> Item | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None
