"""The CPU backend, and when a job is worth loading the kernels for."""

import importlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from gpuboost.backends.base import Item, Result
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
# A shorter job does not repay starting threads.
MIN_THREADED_ARRAY_SECONDS = 0.02


class CpuBackend(HostBackend):
    array_seconds_spent: ClassVar[float] = 0.0
    kernels_loaded: ClassVar[bool] = False
    team: "Team"

    def __init__(self, n_threads: int, array_seconds: float) -> None:
        self.n_threads = n_threads if array_seconds >= MIN_THREADED_ARRAY_SECONDS else 1
        self._spare = np.empty(0, np.uint8)
        wanted = kernel_setting.get()
        if wanted == "auto":
            CpuBackend.array_seconds_spent += array_seconds
            wanted = self.kernels_loaded or self._worth_loading()
        if wanted:
            self.kernels, CpuBackend.kernels_loaded = importlib.import_module(KERNELS), True

    def _worth_loading(self) -> bool:
        if self.array_seconds_spent < LOADING_SECONDS:
            return False
        return (
            self.array_seconds_spent > PATIENT_SECONDS
            or importlib.import_module(KERNELS).are_cached()
        )

    def __enter__(self) -> Self:
        super().__enter__()
        if self.kernels is not None:
            self.team = self._exits.enter_context(self.kernels.Team(self.n_threads))
        return self

    def spare_bytes(self, size: int) -> Array:
        """Memory for use inside one operation. Keeping it spares the page faults of new memory."""
        if len(self._spare) != size:
            self._spare = np.empty(size, np.uint8)
        return self._spare

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        if self.n_threads == 1 or self.kernels is None:
            return super().each(function, items)
        with ThreadPoolExecutor(self.n_threads) as pool:
            return list(pool.map(function, items))
