"""Device arrays: NumPy arrays behind a wall that only explicit, counted transfers cross."""

import operator

import numpy as np

from .machine import Device

SCALARS = (bool, int, float, complex, np.number, np.bool_)
POISON = 0x7F  # as any integer or float it is huge, so it shows in a sum and fails as an index


class Allocation:
    """Lives as long as any view of one piece of device memory."""

    _free = None  # until the pool has granted it

    def __init__(self, machine, n_bytes):
        machine.check_not_capturing("an allocation")
        self._free = machine.pool.allocate(n_bytes)
        self.machine = machine
        self.device_id = machine.device_id

    def __del__(self):
        if self._free:
            self._free()


def wrap(machine, result):
    """Put the arrays in a NumPy result, which nothing else may refer to, on the current device."""
    if isinstance(result, np.ndarray | np.generic):
        return DeviceArray(np.asarray(result), Allocation(machine, result.nbytes))
    if isinstance(result, tuple | list):
        items = [wrap(machine, item) for item in result]
        return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)
    return result


def unwrap(machine, operand):
    """Return what NumPy should see for an operand, refusing any that is not on the device."""
    if isinstance(operand, DeviceArray):
        if operand._machine is not machine:
            raise ValueError("the array belongs to another stand-in")
        machine.check_current(operand._allocation.device_id, "the array")
        return operand._data
    if isinstance(operand, SCALARS):
        return operand
    raise TypeError(f"Unsupported type {type(operand)}: operands must be on the device")


def compute(machine, function, *arguments, **keywords):
    """Count one operation, and return `function` of unwrapped arguments as device arrays."""
    machine.count_operation()
    with np.errstate(all="ignore"):  # a GPU never warns
        return wrap(machine, function(*arguments, **keywords))


def flush_subnormals(operand):
    """Return the operand as a GPU's arithmetic sees it: CuPy compiles with -ftz=true."""
    if not (isinstance(operand, np.ndarray) and operand.dtype == np.float32):
        return operand
    flushed = operand.copy(order="K")
    flushed[np.abs(operand) < np.finfo(np.float32).tiny] *= 0
    return flushed


def poison(data):
    """Overwrite a freshly allocated array, so that nothing can rely on its being zero."""
    data[...] = np.frombuffer(bytes([POISON]) * data.itemsize, data.dtype)[0]
    return data


def unwrap_index(machine, key):
    """Return NumPy's form of an index, and whether it holds arrays."""
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        is_basic = part is None or part is Ellipsis or isinstance(part, slice)
        parts.append(part if is_basic else unwrap(machine, part))
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if any(array.dtype == bool for array in arrays):
        machine.count_sync()  # the host has to learn how many elements the mask selects
    if not any(part is Ellipsis for part in parts):
        parts.append(Ellipsis)  # makes a single element a 0-d view, as in CuPy
    return tuple(parts), bool(arrays)


class DeviceArray:
    """Stands in for cupy.ndarray."""

    __array_ufunc__ = None  # sends `host + device` to __radd__, which refuses it
    __hash__ = None

    def __init__(self, data, allocation):
        self._data = data
        self._allocation = allocation
        self._machine = allocation.machine

    def __repr__(self):
        return f"DeviceArray({self._data!r}, device={self._allocation.device_id})"

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    @property
    def device(self):
        return Device(self._machine, self._allocation.device_id)

    def __dlpack_device__(self):
        return 2, self._allocation.device_id

    def __array_namespace__(self, api_version=None):
        # CuPy's arrays have no such method, but array_api_compat knows them by their class.
        return self._machine.xp

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed; use .get()")

    def __array_function__(self, function, types, args, kwargs):
        raise TypeError(f"numpy.{function.__name__} was given a device array")

    def _operand(self):
        return unwrap(self._machine, self)

    def _view_or_copy(self, result):
        """Wrap a rearrangement of this array, which is free if NumPy made it without copying."""
        if result.size == 0 or np.may_share_memory(result, self._data):
            return DeviceArray(result, self._allocation)
        self._operand()
        return compute(self._machine, lambda: result)

    # Views

    @property
    def T(self):
        return self._view_or_copy(self._data.T)

    @property
    def mT(self):
        return self._view_or_copy(self._data.mT)

    def view(self, dtype=None):
        return self._view_or_copy(self._data.view(self.dtype if dtype is None else dtype))

    def reshape(self, *shape, order="C"):
        return self._view_or_copy(self._data.reshape(*shape, order=order))

    def ravel(self, order="C"):
        return self._view_or_copy(self._data.ravel(order))

    def __getitem__(self, key):
        index, has_arrays = unwrap_index(self._machine, key)
        if has_arrays:
            return compute(self._machine, lambda data: data[index].copy(), self._operand())
        return self._view_or_copy(self._data[index])

    # Operations

    def __setitem__(self, key, value):
        index, _ = unwrap_index(self._machine, key)
        value = unwrap(self._machine, value)
        if self.dtype != np.float32:
            value = flush_subnormals(value)
        compute(self._machine, operator.setitem, self._operand(), index, value)

    def astype(self, dtype, order="K", copy=True):
        data = self._operand()
        if dtype != self.dtype:
            data = flush_subnormals(data)
        elif not copy and data.astype(dtype, order, copy=False) is data:
            return self
        return compute(self._machine, data.astype, dtype, order)

    def copy(self, order="C"):
        return compute(self._machine, self._operand().copy, order)

    def fill(self, value):
        if not isinstance(value, SCALARS):
            raise TypeError(f"fill takes a scalar, not {type(value)}")
        data = self._operand()
        if not self._machine.record(lambda: data.fill(value), [self._allocation]):
            compute(self._machine, data.fill, value)

    # Transfers

    def get(self, stream=None, order="C", out=None):
        data = self._data  # CuPy switches to the array's device for a download
        self._machine.count_download(data.nbytes)
        if out is None:
            return data.copy(order)
        self._check_transfer(out, stream)
        if not (out.flags.c_contiguous or out.flags.f_contiguous):
            raise RuntimeError("Cannot copy to a non-contiguous array")
        out[...] = data
        return out

    def set(self, arr, stream=None):
        data = self._operand()
        self._check_transfer(arr, stream)
        if not (data.flags.c_contiguous or data.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        self._machine.count_upload(data.nbytes)
        data[...] = arr

    def _check_transfer(self, host, stream):
        if not isinstance(host, np.ndarray) or host.dtype != self.dtype:
            raise TypeError(f"the host side of a transfer must be a NumPy array of {self.dtype}")
        if host.shape != self.shape:
            raise ValueError(
                f"Shape mismatch: {self.shape} on the device, {host.shape} on the host"
            )
        if stream is not None:
            self._machine.check_current(stream.device_id, "the stream")


def _attribute(name):
    return property(lambda self: getattr(self._data, name))


def _download(name):
    return lambda self: getattr(self.get(), name)()


def _reduction(name):
    def method(self, axis=None, *, keepdims=False):
        function = getattr(flush_subnormals(self._operand()), name)
        return compute(self._machine, function, axis, keepdims=keepdims)

    return method


def _operator(function, reflected=False):
    def method(self, *others):
        operands = [flush_subnormals(unwrap(self._machine, each)) for each in (self, *others)]
        return compute(self._machine, function, *(operands[::-1] if reflected else operands))

    return method


def _in_place_operator(function):
    def method(self, other):
        other = flush_subnormals(unwrap(self._machine, other))
        compute(self._machine, function, self._operand(), other)
        return self

    return method


ATTRIBUTES = ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags")
DOWNLOADS = ("__bool__", "__int__", "__float__", "item", "tolist")
REDUCTIONS = ("sum", "min", "max", "any", "all", "argmin", "argmax")
OPERATORS = ("neg", "pos", "abs", "invert", "lt", "le", "eq", "ne", "gt", "ge")
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
BITWISE = ("and", "or", "xor", "lshift", "rshift")


def _define_members():
    members = {name: _attribute(name) for name in ATTRIBUTES}
    members |= {name: _download(name) for name in DOWNLOADS}
    members |= {name: _reduction(name) for name in REDUCTIONS}
    for name in OPERATORS + ARITHMETIC + BITWISE:
        function = getattr(operator, f"__{name}__")
        members[f"__{name}__"] = _operator(function)
        if name not in OPERATORS:
            members[f"__r{name}__"] = _operator(function, reflected=True)
        if name not in (*OPERATORS, "matmul"):
            members[f"__i{name}__"] = _in_place_operator(getattr(operator, f"__i{name}__"))
    for name, member in members.items():
        setattr(DeviceArray, name, member)


_define_members()
