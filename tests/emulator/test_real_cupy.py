"""Every name and keyword the stand-in accepts exists in CuPy, which imports without a driver."""

import inspect
import re
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

from . import StandIn, arrays, machine, pool, raw

cupy = pytest.importorskip("cupy")
xp = pytest.importorskip("array_api_compat.cupy")

CLASSES = {
    arrays.DeviceArray: cupy.ndarray,
    machine.Device: cupy.cuda.Device,
    machine.Graph: cupy.cuda.Graph,
    machine.Stream: cupy.cuda.Stream,
    pool.MemoryPool: cupy.cuda.MemoryPool,
    raw.RawKernel: cupy.RawKernel,
    raw.RawModule: cupy.RawModule,
}
NOT_FROM_CUPY = {"allocate", "__array_namespace__", "__weakref__", "__dict__"}
PYTHON_INTERNALS = {"__firstlineno__", "__static_attributes__", "__module__"}


def members(imitation, real, path):
    """Yield (path, the stand-in's member, the real owner, name) for all that is offered."""
    for name, member in vars(imitation).items():
        is_private = name.startswith("_") and not name.endswith("__")
        if is_private or name in NOT_FROM_CUPY | PYTHON_INTERNALS:
            continue
        yield f"{path}.{name}", member, real, name
        if isinstance(member, SimpleNamespace | ModuleType) and hasattr(real, name):
            yield from members(member, getattr(real, name), f"{path}.{name}")


def all_members():
    gpu = StandIn()
    yield from members(gpu.cupy, cupy, "cupy")
    yield from members(gpu.xp, xp, "xp")
    for imitation, real in CLASSES.items():
        yield from members(imitation, real, real.__name__)


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return {parameter.name for parameter in parameters if parameter.kind in kinds} - {"self"}


def real_keywords(function):
    try:
        found = keywords(function)
    except ValueError:
        found = set()
    # Compiled functions give their signature only at the head of the docstring.
    for signature in re.findall(r"^[\w.]+\((.*)\)", inspect.getdoc(function) or "", re.MULTILINE):
        found |= set(re.findall(r"\w+", signature))
    return found


def test_every_name_exists():
    assert [path for path, _, real, name in all_members() if not hasattr(real, name)] == []


def test_every_keyword_exists():
    unknown = {
        path: keywords(member) - real_keywords(getattr(real, name))
        for path, member, real, name in all_members()
        if callable(member)
        and not inspect.isclass(member)
        and (name == "__call__" or not name.startswith("__"))
    }
    assert {path: names for path, names in unknown.items() if names} == {}


def test_every_device_attribute_and_property_exists():
    # These are dictionaries that only a driver can fill, but their keys are in the binaries.
    runtime = Path(inspect.getfile(inspect.getmodule(cupy.cuda.runtime.CUDARuntimeError)))
    cuda = StandIn().cupy.cuda
    for name in cuda.Device(0).attributes:
        assert hasattr(cupy.cuda.runtime, f"cudaDevAttr{name}")
    for name in cuda.runtime.getDeviceProperties(0):
        assert name.encode() in runtime.read_bytes()


def test_running_out_of_memory_looks_the_same():
    imitation, real = pool.OutOfMemoryError(5000, 70, 999), cupy.cuda.memory.OutOfMemoryError
    assert (type(imitation).__name__, type(imitation).__bases__) == (real.__name__, real.__bases__)
    assert vars(imitation) == vars(real(5000, 70, 999))
