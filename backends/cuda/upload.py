"""Copies a user's array to the current GPU."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.layout import Array

CHUNK_BYTES = 2**22
MAX_THREADS = 8
# Less than this does not repay allocating pinned memory.
MIN_STAGED_BYTES = 2**26


def upload(cupy: Any, array: NDArray[Any], n_threads: int) -> Array:
    """Keeps a column-major order. Large arrays go through pinned memory, on several threads.

    The driver copies pageable memory on one thread, at a fraction of what the bus can carry.
    """
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        return upload(cupy, array.T, n_threads).T
    target = cupy.empty(array.shape, array.dtype.newbyteorder("="))
    if array.nbytes < MIN_STAGED_BYTES:
        target.set(np.ascontiguousarray(array, target.dtype))
        return target

    row_size = array.size // len(array)
    chunk_rows = max(1, CHUNK_BYTES // (row_size * array.itemsize))
    n_threads = min(n_threads, MAX_THREADS)

    def copy_chunks(thread: int) -> None:
        with cupy.cuda.Device(target.device.id):
            memory = cupy.cuda.alloc_pinned_memory(chunk_rows * row_size * array.itemsize)
            staging = np.frombuffer(memory, target.dtype, chunk_rows * row_size)
            stream = cupy.cuda.Stream(non_blocking=True)
            for first in range(thread * chunk_rows, len(array), n_threads * chunk_rows):
                chunk = array[first : first + chunk_rows]
                staged = staging[: chunk.size].reshape(chunk.shape)
                staged[...] = chunk
                target[first : first + len(chunk)].set(staged, stream=stream)
                stream.synchronize()

    # The target may be memory that queued kernels are still reading.
    cupy.cuda.get_current_stream().synchronize()
    with ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(copy_chunks, range(n_threads)))
    return target
