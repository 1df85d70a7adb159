"""One GPU for the length of one call."""

import importlib
import math
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.cuda import driver
from gpuboost.backends.cuda.arrays import gpu_of
from gpuboost.backends.cuda.memory import explaining_shortage
from gpuboost.backends.cuda.upload import upload
from gpuboost.backends.layout import Array
from gpuboost.config import kernel_setting
from gpuboost.formulas.elementary import restore_subnormal

SIGN_BIT = -(2**63)
# A line this long is worth a sort of its own.
LONG_LINE = 2**19
SYNC_BYTES_PER_MULTIPROCESSOR = 2**20


class CudaBackend(Backend):
    def __init__(self, number: int, n_threads: int, estimated_bytes: int = 0) -> None:
        self.cupy, self.xp = driver.load_cupy()
        self.name, self.number, self.n_threads = f"cuda:{number}", number, n_threads
        self.estimated_bytes = estimated_bytes
        self.device = self.cupy.cuda.Device(number)
        if kernel_setting.get():
            self.kernels = importlib.import_module("gpuboost.backends.cuda.kernels")
        self._graphs: dict[Hashable, Any] = {}
        self._scratch: dict[int, Array] = {}

    def __enter__(self) -> Self:
        # This starts CUDA on the device, which takes memory and so may fail.
        with explaining_shortage(self.number, self.estimated_bytes), self.device:
            self.multiprocessors, memory = driver.capacity(self.cupy, self.number)
        super().__enter__()
        self._exits = ExitStack()
        self._exits.push(super().__exit__)
        self._exits.enter_context(self.device)
        self._exits.enter_context(explaining_shortage(self.number, self.estimated_bytes))
        self.batch_bytes, self.histogram_bytes = memory // 32, memory // 8
        self.sync_bytes = self.multiprocessors * SYNC_BYTES_PER_MULTIPROCESSOR
        return self

    def __exit__(self, *exception: Any) -> None:
        self._exits.__exit__(*exception)

    def scatter_add(self, target: Array, indices: Array, values: Array) -> None:
        self.cupy.add.at(target, indices, values)

    def scatter_max(self, target: Array, indices: Array, values: Array) -> None:
        # CuPy has this for unsigned words only. Flipping the sign bit keeps the order.
        flipped = (target ^ SIGN_BIT).view(np.uint64)
        self.cupy.maximum.at(flipped, indices, (values ^ SIGN_BIT).view(np.uint64))
        target[...] = flipped.view(np.int64) ^ SIGN_BIT

    def bitcast(self, array: Array, dtype: Any) -> Array:
        return array.view(dtype)

    def to_host(self, array: Array) -> NDArray[Any]:
        host: NDArray[Any] = array.get()
        return host

    copy_to_host = to_host

    def sort_spare(self, values: Array) -> Array:
        """CuPy sorts by radix only in one dimension, which is many times as fast."""
        if values.ndim == 1:
            return self.xp.sort(values)
        if values.shape[1] < LONG_LINE:
            return values.ravel()[self._order_together(values)]
        for line in range(values.shape[0]):
            values[line] = self.xp.sort(values[line])
        return values

    def order_lines(self, lines: Array) -> Array:
        if lines.shape[1] < LONG_LINE:
            return self._order_together(lines) % lines.shape[1]
        return self.xp.stack([self.xp.argsort(lines[line]) for line in range(lines.shape[0])])

    def _order_together(self, lines: Array) -> Array:
        xp, (n_lines, length) = self.xp, lines.shape
        order = xp.argsort(lines.ravel())
        if n_lines > 1:
            owners = xp.astype(order // length, np.min_scalar_type(n_lines - 1))
            order = order[xp.argsort(owners, stable=True)]
        return order.reshape(lines.shape)

    def from_host(self, array: NDArray[Any]) -> Array:
        target = self.cupy.empty(array.shape, array.dtype)
        self.assign(target, array)
        return target

    def assign(self, target: Array, source: NDArray[Any]) -> None:
        target.set(np.ascontiguousarray(source))

    def _receive_dense(self, array: Array) -> Array:
        if gpu_of(array) == self.number:
            return array
        return upload(self.cupy, array if gpu_of(array) is None else array.get(), self.n_threads)

    def to_float64(self, array: Array) -> Array:
        xp, converted = self.xp, super().to_float64(array)
        if array.dtype != xp.float32:
            return converted
        bits = xp.astype(self.bitcast(array, xp.int32), xp.int64)
        return self.evaluate(restore_subnormal, converted, bits)

    def scratch(self, *shape: int) -> Array:
        """An int64 array for use inside one operation. It stays allocated, as graphs require."""
        size = 1 << (math.prod(shape) - 1).bit_length()
        if size not in self._scratch:
            self._scratch[size] = self.cupy.empty(size, np.int64)
        return self._scratch[size]

    def repeat(self, key: Hashable, launches: Callable[[], None]) -> None:
        """Launch directly at first, which compiles and allocates; then as one CUDA graph."""
        if self.kernels is None or key not in self._graphs:
            self._graphs[key] = None
            launches()
            return
        if self._graphs[key] is None:
            with self.cupy.cuda.Stream(non_blocking=True) as stream:
                stream.begin_capture()
                try:
                    launches()
                finally:
                    self._graphs[key] = stream.end_capture()
        self._graphs[key].launch()
