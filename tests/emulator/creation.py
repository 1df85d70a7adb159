"""CuPy's functions that make arrays or move them. Each takes the machine first."""

import numpy as np

from .arrays import DeviceArray, compute, poison, unwrap, unwrap_index, wrap


def asarray(machine, a, dtype=None, order=None):
    if isinstance(a, DeviceArray):
        return a.astype(a.dtype if dtype is None else dtype, order or "K", copy=False)
    data = np.array(a, dtype, order=order or "K")
    if data.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {data.dtype}")
    machine.count_upload(data.nbytes)
    return wrap(machine, data.astype(data.dtype.newbyteorder("="), copy=False))


def asnumpy(machine, a, stream=None, order="C", out=None):
    return a.get(stream, order, out) if isinstance(a, DeviceArray) else np.asarray(a, order=order)


def ascontiguousarray(machine, a, dtype=None):
    if not isinstance(a, DeviceArray):
        raise TypeError(f"ascontiguousarray takes a device array, not {type(a)}")
    return asarray(machine, a.reshape(1) if a.ndim == 0 else a, dtype, "C")


def empty(machine, shape, dtype=float, order="C"):
    return wrap(machine, poison(np.empty(shape, dtype, order)))


def zeros(machine, shape, dtype=float, order="C"):
    return compute(machine, np.zeros, shape, dtype, order)


def from_dlpack(machine, array):
    """Tests imitate another library's tensor by any object with a `device_array`."""
    array = getattr(array, "device_array", array)
    if not isinstance(array, DeviceArray):
        raise TypeError(f"from_dlpack takes an array on the device, not {type(array)}")
    return array


def scatter_at(machine, ufunc, a, indices, b):
    target = unwrap(machine, a)
    if ufunc is np.maximum and target.dtype == np.int64:
        raise TypeError("maximum.at has no atomic for int64")
    if target.dtype.kind != "f" and target.dtype.itemsize < 4:
        raise TypeError(f"{ufunc.__name__}.at has no atomic for {target.dtype}")
    index, _ = unwrap_index(machine, indices)
    if index[-1] is Ellipsis:
        index = index[:-1]  # NumPy's fast path needs the bare index
    compute(machine, ufunc.at, target, index[0] if len(index) == 1 else index, unwrap(machine, b))


def alloc_pinned_memory(machine, size):
    machine.check_not_capturing("an allocation")
    # CuPy's pool rounds up to a power of two, so the buffer's length is not the size asked for.
    rounded = max(512, 1 << (size - 1).bit_length())
    return memoryview(poison(np.empty(rounded, np.uint8)))
