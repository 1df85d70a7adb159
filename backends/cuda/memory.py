"""What happens when a GPU's memory runs out."""

import gc
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpuboost.backends.cuda import driver

# Both cudaErrorMemoryAllocation and CUDA_ERROR_OUT_OF_MEMORY.
OUT_OF_MEMORY_STATUS = 2


class GpuMemoryError(MemoryError):
    """A GPU's memory ran out. The message says how much was needed."""

    gpu: int | None = None


@contextmanager
def explaining_shortage(gpu: int | None, estimate: int = 0) -> Iterator[None]:
    """Turn CuPy's ways of running out into a GpuMemoryError. ``estimate`` is the job's bytes."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # By name, since importing CuPy for its classes would slow every job on the CPU.
        name = type(error).__name__
        if name == "OutOfMemoryError" and hasattr(error, "_size"):
            needed = error._size + max(0, getattr(error, "_total", 0))
            amount = f"At least {needed:,} bytes were needed"
            amount += f", and perhaps {estimate:,} in all." if estimate > needed else "."
        elif _is_from_thrust(error) or (
            name.startswith("CUDA") and getattr(error, "status", 0) == OUT_OF_MEMORY_STATUS
        ):
            amount = f"About {estimate:,} bytes were needed." if estimate else "It is full."
        else:
            raise
        where = "The GPU" if gpu is None else f"cuda:{gpu}"
        shortage = GpuMemoryError(f"{where} ran out of memory. {amount} CuPy says: {error}")
        shortage.gpu = gpu
        raise shortage from error


def _is_from_thrust(error: BaseException) -> bool:
    """CuPy's sorts raise the plain MemoryError that the host's libraries raise too."""
    origin = traceback.extract_tb(error.__traceback__)[-1].filename
    return isinstance(error, MemoryError) and origin.endswith("thrust.pyx")


def release(gpu: int | None) -> None:
    """Give back what a failed job held, so that other processes and libraries can have it."""
    cupy, _ = driver.load_cupy()
    gc.collect()
    # A GPU that is too full to start on has nothing of ours.
    with suppress(cupy.cuda.runtime.CUDARuntimeError), cupy.cuda.Device(gpu):
        cupy.get_default_memory_pool().free_all_blocks()
