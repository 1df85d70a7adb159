"""NumPy alone: the array code on the CPU, with no compiler."""

import ctypes
import math
from typing import Any

import array_api_compat.numpy
import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array

CACHE_LINE = 64


class HostBackend(Backend):
    name = "cpu"
    xp = array_api_compat.numpy
    is_host = True

    def scatter_add(self, target: Array, indices: Array, values: Array) -> None:
        np.add.at(target, indices, values)

    def scatter_max(self, target: Array, indices: Array, values: Array) -> None:
        np.maximum.at(target, indices, values)

    def put(self, target: Array, indices: Array, values: Array) -> None:
        target[indices] = values

    def sort_spare(self, values: Array) -> Array:
        values.sort()
        return values

    def bitcast(self, array: Array, dtype: Any) -> Array:
        return array.view(dtype)

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def from_host(self, array: NDArray[Any]) -> Array:
        return array

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Starts on a cache line, so that no row of codes straddles two.

        Kernels that load whole words may read a few bytes past its end.
        """
        n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.empty(n_bytes + 2 * CACHE_LINE, np.uint8)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))  # quicker than NumPy's own
        return np.ndarray(shape, dtype, memory, -address % CACHE_LINE)


# For formulas on small host arrays, whatever device a job runs on.
HOST = HostBackend()
