"""The stand-in for array_api_compat.cupy: the array API standard, and nothing beyond it.

Names and signatures come from array_api_strict, and results from array_api_compat.numpy.
"""

import inspect
import types

import array_api_compat.numpy as host
import array_api_strict as standard
import numpy as np

from . import creation
from .arrays import DeviceArray, compute, flush_subnormals, poison, unwrap, wrap

CONSTANTS = ("e", "inf", "nan", "pi", "newaxis", "__array_api_version__")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = ("bool", *INTEGERS, "float32", "float64")

# Functions of types and shapes, which never reach the device.
METADATA = {"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}
# Functions that give a view of their first argument where they can.
VIEWS = {
    "broadcast_to",
    "expand_dims",
    "flip",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "real",
    "reshape",
    "squeeze",
    "unstack",
}
# Functions whose result's size depends on the data, and clip, which assigns through masks.
SYNCING = {"nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values", "clip"}
# Functions that move float32 values without arithmetic, and so keep subnormals.
MOVING = {"concat", "repeat", "roll", "sort", "stack", "take", "take_along_axis", "tile", "where"}
# Parameters that take arrays; the rest are shapes, axes and options.
OPERANDS = {"x", "x1", "x2", "condition", "indices", "min", "max", "repeats", "sorter"}
OPERANDS |= {"prepend", "append"}

FUNCTIONS = sorted(
    name
    for name in set(standard.__all__)
    if inspect.isfunction(getattr(standard, name)) and hasattr(host, name) and name[0] != "_"
)
SIGNATURES = {name: inspect.signature(getattr(standard, name)) for name in FUNCTIONS}


def make_namespace(machine):
    xp = types.ModuleType("stand_in.xp")
    vars(xp).update({name: getattr(host, name) for name in CONSTANTS + DTYPES})
    vars(xp).update({name: _standard_function(machine, name) for name in FUNCTIONS})
    return xp


def _standard_function(machine, name):
    implementation = SPECIAL.get(name, _view if name in VIEWS else _operation)
    if name in METADATA:
        implementation = _metadata

    def function(*arguments, **keywords):
        call = SIGNATURES[name].bind(*arguments, **keywords)
        device = call.arguments.pop("device", None)
        if device is not None:
            # array_api_compat mostly ignores this keyword, and allocates on the current device.
            machine.check_current(int(device), "the requested array")
        return implementation(machine, name, call)

    function.__name__ = name
    function.__signature__ = SIGNATURES[name]
    return function


def _operation(machine, name, call):
    def convert(operand):
        data = unwrap(machine, operand)
        return data if name in MOVING else flush_subnormals(data)

    operands = {
        parameter: value
        for parameter, value in call.arguments.items()
        if parameter in OPERANDS and value is not None
    }
    if operands and not any(isinstance(value, DeviceArray) for value in operands.values()):
        raise TypeError(f"{name} needs an array on the device")
    if name in SYNCING or isinstance(operands.get("repeats"), DeviceArray):
        machine.count_sync()
    call.arguments.update({parameter: convert(value) for parameter, value in operands.items()})
    if "arrays" in call.arguments:
        call.arguments["arrays"] = tuple(convert(array) for array in call.arguments["arrays"])
    return compute(machine, getattr(host, name), *call.args, **call.kwargs)


def _view(machine, name, call):
    array, *options = call.args
    result = getattr(host, name)(_device_array(array)._data, *options, **call.kwargs)
    if isinstance(result, tuple):
        return tuple(array._view_or_copy(np.asarray(each)) for each in result)
    return array._view_or_copy(np.asarray(result))


def _metadata(machine, name, call):
    arguments = [each.dtype if isinstance(each, DeviceArray) else each for each in call.args]
    return getattr(host, name)(*arguments, **call.kwargs)


def _asarray(machine, name, call):
    (source,), copy = call.args, call.kwargs.get("copy")
    result = creation.asarray(machine, source, call.kwargs.get("dtype"))
    if copy is False and result is not source:
        raise ValueError("Unable to avoid copy while creating an array as requested")
    return result.copy("K") if copy and result is source else result


def _astype(machine, name, call):
    array, dtype = call.args
    return _device_array(array).astype(dtype, **call.kwargs)


def _broadcast_arrays(machine, name, call):
    shape = np.broadcast_shapes(*(_device_array(array).shape for array in call.args))
    return tuple(array._view_or_copy(np.broadcast_to(array._data, shape)) for array in call.args)


def _empty(machine, name, call):
    if "x" in call.arguments:
        call.arguments["x"] = unwrap(machine, call.arguments["x"])
    return wrap(machine, poison(getattr(host, name)(*call.args, **call.kwargs)))


def _from_dlpack(machine, name, call):
    array = creation.from_dlpack(machine, *call.args)
    return array.copy("K") if call.kwargs.get("copy") else array


def _device_array(array):
    if not isinstance(array, DeviceArray):
        raise TypeError(f"Unsupported type {type(array)}: operands must be on the device")
    return array


SPECIAL = {
    "asarray": _asarray,
    "astype": _astype,
    "broadcast_arrays": _broadcast_arrays,
    "empty": _empty,
    "empty_like": _empty,
    "from_dlpack": _from_dlpack,
}
