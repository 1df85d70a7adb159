"""Loads CuPy and finds a usable GPU, or says what is wrong and how to cure it."""

import importlib
from functools import cache
from typing import Any

_OR_CPU = 'or use device="cpu".'


class GpuUnavailableError(RuntimeError):
    """A GPU was asked for and cannot be used."""


def load_cupy() -> tuple[Any, Any]:
    """CuPy, and its array-API namespace."""
    try:
        return importlib.import_module("cupy"), importlib.import_module("array_api_compat.cupy")
    except ImportError as error:
        raise GpuUnavailableError(
            f"CuPy cannot be imported ({error}). Install gpuboost's cuda12 or cuda13 extra, "
            f"whichever matches the CUDA version that nvidia-smi shows, {_OR_CPU}"
        ) from error


def usable_gpu(number: int | None) -> int:
    """Check GPU ``number``, by default CuPy's current one, and return its number."""
    runtime = load_cupy()[0].cuda.runtime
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
    return int(runtime.getDevice()) if number is None else number


@cache
def capacity(cupy: Any, number: int) -> tuple[int, int]:
    """A GPU's multiprocessors and bytes of memory."""
    device = cupy.cuda.Device(number)
    return device.attributes["MultiProcessorCount"], device.mem_info[1]
