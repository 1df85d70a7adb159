"""Decides which device runs a job."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from gpuboost.backends.base import Backend
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cuda import driver
from gpuboost.backends.cuda.backend import CudaBackend

DEVICE_PATTERN = re.compile(r"auto|cpu|cuda(:[0-9]+)?")
# Starting CUDA takes about a second, which a job must be able to win back.
MIN_GPU_CORE_SECONDS = 4.0
# A shorter job does not repay starting threads.
MIN_THREADED_CORE_SECONDS = 0.003

_avoids_gpus = ContextVar("avoids_gpus", default=False)


class Job(NamedTuple):
    """Rough costs, which choose where a job runs and so never change its result."""

    core_seconds: float  # with the CPU kernels, on one core
    array_seconds: float  # with the array code on NumPy
    n_bytes: int = 0  # of memory on a GPU
    route: str | None = None  # a fit's: "histogram" or "sorted", each with kernels to compile


class Choice(NamedTuple):
    gpu: int | None
    reason: str

    @property
    def name(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"


_ASKED_FOR_CPU = Choice(None, 'device="cpu" asks for it')
_TOO_SMALL = Choice(None, "the job is too small to gain from a GPU")


@contextmanager
def avoiding_gpus() -> Iterator[None]:
    """Inside, and in this thread, "auto" means the CPU."""
    token = _avoids_gpus.set(True)
    try:
        yield
    finally:
        _avoids_gpus.reset(token)


def choose_device(device: str, job: Job, data_gpu: int | None = None) -> Choice:
    """Raises GpuUnavailableError if ``device`` demands a GPU that cannot be used."""
    if device == "cpu":
        return _ASKED_FOR_CPU
    if device != "auto":
        number = int(device.removeprefix("cuda:")) if ":" in device else data_gpu
        return Choice(driver.usable_gpu(number), f'device="{device}" asks for it')
    if _avoids_gpus.get():
        return Choice(None, "the GPU ran out of memory")
    if data_gpu is not None:
        return Choice(driver.usable_gpu(data_gpu), "the data is there already")
    if job.core_seconds < MIN_GPU_CORE_SECONDS:
        return _TOO_SMALL
    try:
        gpu = driver.usable_gpu(None)
    except driver.GpuUnavailableError as error:
        return Choice(None, str(error))
    if job.n_bytes > driver.free_bytes(gpu):
        return Choice(None, "the job would not fit in the GPU's free memory")
    return Choice(gpu, "the job is big enough to gain from a GPU")


def open_backend(choice: Choice, job: Job, count_threads: Callable[[], int]) -> Backend:
    # Even counting the cores shows in a small job.
    n_threads = count_threads() if job.core_seconds >= MIN_THREADED_CORE_SECONDS else 1
    if choice.gpu is None:
        return CpuBackend(n_threads, job.array_seconds, job.route)
    return CudaBackend(choice.gpu, n_threads, job.n_bytes)
