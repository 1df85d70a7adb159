"""Launches CUDA kernels on the CPU, with NumPy arrays as global memory."""

import ctypes
import functools

import numpy as np
from numpy.lib.array_utils import byte_bounds

from . import compiler

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_SHARED_BYTES = 227 * 1024
READ_ONLY, GLOBAL, STATIC_SHARED, DYNAMIC_SHARED = range(4)


class KernelError(RuntimeError):
    """A launch did something that fails, or is undefined, on a GPU."""


class _Parameter(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_char),
        ("is_pointer", ctypes.c_bool),
        ("is_const", ctypes.c_bool),
        ("size", ctypes.c_int),
    )


class _Kernel(ctypes.Structure):
    _fields_ = (
        ("run", ctypes.c_void_p),
        ("parameters", ctypes.POINTER(_Parameter)),
        ("n_parameters", ctypes.c_int),
        ("max_threads", ctypes.c_int),
    )


class _Region(ctypes.Structure):
    _fields_ = (("begin", ctypes.c_size_t), ("end", ctypes.c_size_t), ("kind", ctypes.c_uint64))


class _Report(ctypes.Structure):
    _fields_ = (
        ("problem", ctypes.c_char_p),
        ("static_shared_bytes", ctypes.c_uint64),
        ("code_offset", ctypes.c_uint64),
        ("line", ctypes.c_int),
        ("block", ctypes.c_uint * 3),
        ("thread", ctypes.c_uint),
    )


@functools.cache
def load(source, macros=(), ucontext=False):
    """Return the `Module` for `source`, building it if no process has yet."""
    return Module(source, compiler.build(source, macros, ucontext))


class Module:
    """The kernels of one source text."""

    def __init__(self, source, path):
        self.lines = source.split("\n")
        self.path = path
        # PyDLL keeps the GIL, and so keeps a second Python thread out of the runtime's globals.
        self.library = ctypes.PyDLL(path)
        self.library.emulator_shared_words.restype = ctypes.c_size_t
        self.library.emulator_launch.restype = None
        self._shared_arrays = compiler.shared_arrays(path)

    def kernel(self, name):
        try:
            description = _Kernel.in_dll(self.library, f"kernel_{name}")
        except ValueError:
            raise LookupError(f"the source has no kernel named {name}") from None
        return Kernel(self, name, description)

    def shared_regions(self, dynamic_bytes):
        origin = self.library.emulator_shared_words()  # differs between Python threads
        return [
            (origin, origin + dynamic_bytes, DYNAMIC_SHARED),
            *((origin + at, origin + at + size, STATIC_SHARED) for at, size in self._shared_arrays),
        ]


class Kernel:
    """One __global__ function."""

    def __init__(self, module, name, description):
        self.module = module
        self.name = name
        self._description = description
        self._parameters = description.parameters[: description.n_parameters]

    def __call__(self, grid, block, arguments, shared_bytes=0, seed=0):
        """Run the kernel, and return how many bytes of static shared memory it used.

        `seed` decides the order of blocks, warps and lanes.
        """
        shape = self._launch_shape(grid, block)
        if not 0 <= shared_bytes <= MAX_SHARED_BYTES:
            raise KernelError(f"{self.name}: no GPU has {shared_bytes} bytes of shared memory")
        if len(arguments) != len(self._parameters):
            raise TypeError(
                f"{self.name} takes {len(self._parameters)} arguments, not {len(arguments)}"
            )
        packed = [self._pack(index, argument) for index, argument in enumerate(arguments)]
        regions = self._global_regions(arguments) + self.module.shared_regions(shared_bytes)
        report = _Report()
        self.module.library.emulator_launch(
            ctypes.byref(self._description),
            (ctypes.c_uint64 * len(packed))(*packed),
            (ctypes.c_uint * 4)(*shape),
            (_Region * len(regions))(*regions),
            len(regions),
            ctypes.c_uint(seed),
            ctypes.byref(report),
        )
        if report.problem:
            raise KernelError(self._describe(report))
        return report.static_shared_bytes

    def _launch_shape(self, grid, block):
        if not (isinstance(grid, tuple) and isinstance(block, tuple)):
            raise TypeError(f"{self.name}: grid and block must be tuples")
        within_limits = all(0 < size <= limit for size, limit in zip(grid, MAX_GRID, strict=False))
        if not (1 <= len(grid) <= 3 and within_limits):
            raise KernelError(f"{self.name}: invalid grid {grid}")
        if block[1:] not in ((), (1,), (1, 1)):
            raise NotImplementedError("only one-dimensional blocks are emulated")
        limit = min(self._description.max_threads, 1024)
        if not 0 < block[0] <= limit:
            raise KernelError(f"{self.name}: invalid block {block}; the limit is {limit} threads")
        return (*(*grid, 1, 1)[:3], block[0])

    def _pack(self, index, argument):
        """Return the argument's eight bytes, as an integer, if its type is the parameter's."""
        parameter = self._parameters[index]
        if parameter.is_pointer:
            if argument is None:
                return 0
            if isinstance(argument, np.ndarray) and (
                parameter.kind == b"*" or _matches(parameter, argument.dtype)
            ):
                return argument.ctypes.data
        else:
            scalar = _as_scalar(argument)
            if scalar is not None and _matches(parameter, scalar.dtype):
                return int.from_bytes(scalar.tobytes(), "little")
        kind = {b"i": "integer", b"f": "float", b"*": "value"}[parameter.kind]
        expected = f"{8 * parameter.size}-bit {kind}" if parameter.size else kind
        given = f"{argument.dtype} array" if isinstance(argument, np.ndarray) else repr(argument)
        raise TypeError(
            f"{self.name}: argument {index} must be "
            f"{f'an array of {expected}s' if parameter.is_pointer else f'a {expected}'}, "
            f"not {given}"
        )

    def _global_regions(self, arguments):
        extents = [
            (*byte_bounds(argument), parameter.is_const)
            for argument, parameter in zip(arguments, self._parameters, strict=True)
            if isinstance(argument, np.ndarray) and argument.size
        ]
        writable = [(begin, end) for begin, end, is_const in extents if not is_const]

        # Memory that no argument can write cannot race, which spares shadowing the largest arrays.
        def kind(begin, end):
            overlaps = any(begin < stop and start < end for start, stop in writable)
            return GLOBAL if overlaps else READ_ONLY

        return [(begin, end, kind(begin, end)) for begin, end, _ in extents]

    def _describe(self, report):
        line = report.line or compiler.source_line(self.module.path, report.code_offset)
        message = (
            f"{self.name}: {report.problem.decode()} "
            f"(block {tuple(report.block)}, thread {report.thread})"
        )
        if 0 < line <= len(self.module.lines):
            message += f"\n  line {line}: {self.module.lines[line - 1].strip()}"
        return message


def _as_scalar(argument):
    """Convert as CuPy does: Python's int is a long long, and its float a double."""
    if isinstance(argument, np.generic):
        return argument
    for python_type, numpy_type in ((bool, np.bool_), (int, np.int64), (float, np.float64)):
        if isinstance(argument, python_type):
            return numpy_type(argument)
    return None


def _matches(parameter, dtype):
    # Signedness is ignored, since CUDA adds to int64 through unsigned long long.
    kinds = {b"i": "biu", b"f": "f", b"*": ""}[parameter.kind]
    return dtype.kind in kinds and dtype.itemsize == parameter.size
