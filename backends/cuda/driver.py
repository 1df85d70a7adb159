"""Loads CuPy and finds a usable GPU, or says what is wrong and how to cure it."""

import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

SHARED_BYTES = 64 * 1024  # what a block of histogram.cu takes
_OR_CPU = 'or use device="cpu".'


class GpuUnavailableError(RuntimeError):
    """A GPU was asked for and cannot be used."""


def load_cupy() -> tuple[Any, Any]:
    """CuPy, and its array-API namespace."""
    try:
        return _import_whole("cupy"), _import_whole("array_api_compat.cupy")
    except ImportError as error:
        raise GpuUnavailableError(
            f"CuPy cannot be imported ({error}). Install gpuboost's cuda12 or cuda13 extra, "
            f"whichever matches the CUDA version that nvidia-smi shows, {_OR_CPU}"
        ) from error


def _import_whole(name: str) -> Any:
    """In a thread that Ctrl-C cannot reach, since CuPy does not survive half an import."""
    if name in sys.modules:
        return importlib.import_module(name)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(importlib.import_module, name).result()


def usable_gpu(number: int | None) -> int:
    """Check GPU ``number``, by default CuPy's current one, and return its number."""
    cupy, _ = load_cupy()
    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise GpuUnavailableError(
            f"CUDA found no GPU ({error}). Check that nvidia-smi lists one, that its driver is "
            f"new enough for CuPy and that CUDA_VISIBLE_DEVICES does not hide it, {_OR_CPU} "
            'A process forked after CUDA started cannot use it: start workers with "spawn".'
        ) from error
    if (number or 0) >= count:
        raise GpuUnavailableError(
            f"There is no cuda:{number or 0}: CUDA sees {count} GPU(s), numbered from 0. "
            f"Pick one of those, check CUDA_VISIBLE_DEVICES, {_OR_CPU}"
        )
    number = int(runtime.getDevice()) if number is None else number
    _check_can_run_kernels(cupy, number)
    return number


@cache
def _check_can_run_kernels(cupy: Any, number: int) -> None:
    if cupy.cuda.Device(number).attributes["MaxSharedMemoryPerBlockOptin"] < SHARED_BYTES:
        raise GpuUnavailableError(
            f"cuda:{number} has under {SHARED_BYTES // 1024} KB of shared memory a block. "
            f"Pick a GPU of compute capability 7.0 or later, {_OR_CPU}"
        )
    try:
        cupy.cuda.nvrtc.getVersion()
    except (RuntimeError, OSError) as error:
        raise GpuUnavailableError(
            f"CuPy cannot load NVRTC, the CUDA compiler ({error}). Install gpuboost's cuda12 or "
            f"cuda13 extra, which brings it, {_OR_CPU}"
        ) from error


def free_bytes(number: int) -> int:
    """Memory that CuPy could allocate now, counting what its pool holds in reserve."""
    cupy, _ = load_cupy()
    with cupy.cuda.Device(number) as device:
        return int(device.mem_info[0] + cupy.get_default_memory_pool().free_bytes())


@cache
def capacity(cupy: Any, number: int) -> tuple[int, int]:
    """A GPU's multiprocessors and bytes of memory."""
    device = cupy.cuda.Device(number)
    return device.attributes["MultiProcessorCount"], device.mem_info[1]
