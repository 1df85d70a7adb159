"""Users' arrays that lie on a GPU."""

from typing import Any

import numpy as np

from gpuboost.backends.cuda import driver
from gpuboost.backends.layout import Array
from gpuboost.backends.sparse import SparseTable

# DLPack's device types for CUDA memory and CUDA managed memory.
CUDA_DEVICE_TYPES = (2, 13)
# Their tables are never on a GPU, and asking them is slow or raises.
HOST_LIBRARIES = ("pyarrow", "pandas", "polars")


def is_sparse_on_gpu(data: Any) -> bool:
    return type(data).__module__.startswith("cupyx.scipy.sparse")


def gpu_of(data: Any) -> int | None:
    """The number of the GPU that holds ``data``, or None. It does not import CuPy."""
    if type(data) is np.ndarray:  # asking it would show in a small prediction
        return None
    if isinstance(data, SparseTable):
        return data.gpu
    if is_sparse_on_gpu(data):
        return gpu_of(data.data)
    if not type(data).__module__.startswith(HOST_LIBRARIES) and hasattr(data, "__dlpack_device__"):
        kind, number = data.__dlpack_device__()
        if kind in CUDA_DEVICE_TYPES:
            return int(number)
    return None


def as_gpu_array(data: Any, name: str) -> Array:
    """A CuPy view of any DLPack array on a GPU."""
    cupy, _ = driver.load_cupy()
    with cupy.cuda.Device(gpu_of(data)):
        if getattr(data, "requires_grad", False):  # torch will not export these
            data = data.detach()
        array = data if isinstance(data, cupy.ndarray) else cupy.from_dlpack(data)
        if array.dtype.kind == "c":
            raise ValueError(f"Complex data not supported in {name}.")
        return array


def on_host(data: Any) -> Any:
    """A NumPy or SciPy copy of an array on a GPU, and anything else as it is."""
    if isinstance(data, SparseTable) or is_sparse_on_gpu(data):
        return data.get()
    # Any other order would be made on the GPU first.
    return data if gpu_of(data) is None else as_gpu_array(data, "input").get(order="A")


def to_gpu(array: Array, number: int) -> Array:
    """A NumPy or CuPy array on GPU ``number``."""
    if gpu_of(array) == number:
        return array
    cupy, _ = driver.load_cupy()
    with cupy.cuda.Device(number):
        return cupy.asarray(array if gpu_of(array) is None else array.get())
