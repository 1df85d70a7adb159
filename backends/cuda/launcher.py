"""The one place that launches kernels. It checks arguments, since CuPy does not."""

import re
from functools import cache
from operator import gt
from typing import Any

import numpy as np

from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.translate import C_TYPES, Operand
from gpuboost.backends.layout import ROW_NUMBER

# A fused multiply-add rounds once where the CPU rounds twice.
OPTIONS = ("--std=c++17", "--fmad=false")
DEFAULT_SHARED_BYTES = 48 * 1024
MAX_GRID = 2**31 - 1, 65_535, 65_535
BLOCKS_PER_MULTIPROCESSOR = 8

_BY_TREE, _BY_ROW = (
    {np.dtype(name): Operand(axis, name) for name in ("float64", "int64", "int32", "uint8")}
    for axis in ("tree", "row")
)
_FLOAT, _INTEGER = Operand("nothing", "float64"), Operand("nothing", "int64")
_DTYPES = {c_type: np.dtype(name) for name, c_type in C_TYPES.items()}
_SCALARS = {"long long": int, "double": float}


def declared_kernels(source: str) -> dict[str, str]:
    """The text of each kernel's parameters, by its name."""
    declaration = r"__global__ void (?:__launch_bounds__\(.*\)\s+)?(\w+)\(([^)]*)\)"
    return dict(re.findall(declaration, source))


class Kernel:
    def __init__(self, module: Any, source: str, name: str) -> None:
        self.name, self.function = name, module.get_function(name)
        self.shared_limit = DEFAULT_SHARED_BYTES
        bare = re.sub(r"\b(const|__restrict__) ", "", declared_kernels(source)[name])
        self.parameters = [parameter.strip().rsplit(" ", 1) for parameter in bare.split(",")]
        # Arrays whose strides the kernel is told.
        strided = {"X"} | {
            name.removesuffix("_stride") for _, name in self.parameters if name.endswith("_stride")
        }
        # Small fits wait for Python, so a launch does no more than it must.
        self._scalars, self._arrays = [], []
        for at, (c_type, parameter) in enumerate(self.parameters):
            if c_type in _SCALARS:
                self._scalars.append((at, _SCALARS[c_type]))
            else:
                self._arrays.append((at, _DTYPES.get(c_type[:-1]), parameter in strided))

    def __call__(self, grid: tuple[int, ...], threads: int, *values: Any, shared: int = 0) -> None:
        if any(map(gt, grid, MAX_GRID, strict=False)):
            raise ValueError(
                f"There are too many classes, columns or trees for a GPU: {self.name} needs a grid "
                f'of {grid} blocks, and the limit is {MAX_GRID}. Use device="cpu".'
            )
        if shared > self.shared_limit:
            self.function.max_dynamic_shared_size_bytes = self.shared_limit = shared
        if len(values) != len(self.parameters):
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments.")
        for at, dtype, is_strided in self._arrays:
            array = values[at]
            if dtype is not None and array.dtype != dtype:
                c_type, name = self.parameters[at]
                raise TypeError(f"{self.name}: {name} is {array.dtype}, not {c_type}.")
            if not (is_strided or array.flags.c_contiguous):
                raise TypeError(f"{self.name}: {self.parameters[at][1]} is not contiguous.")
        arguments = list(values)
        for at, convert in self._scalars:
            arguments[at] = convert(values[at])
        self.function(grid, (threads,), tuple(arguments), shared_mem=shared)


def count_blocks(n_items: int, per_block: int) -> int:
    return -(-n_items // per_block)


def striding_blocks(backend: CudaBackend, n_items: int, per_block: int, n_sharing: int = 1) -> int:
    """Enough blocks to fill ``1 / n_sharing`` of the GPU, or fewer if the items run out."""
    filling = count_blocks(backend.multiprocessors * BLOCKS_PER_MULTIPROCESSOR, n_sharing)
    return min(filling, count_blocks(n_items, per_block))


def describe_operands(values: tuple[Any, ...]) -> tuple[tuple[Operand, ...], list[Any]]:
    """The operands of an elementwise kernel, and the arguments that pass them."""
    operands, arguments = [], []
    for value in values:
        if value is ROW_NUMBER:
            operands.append(Operand("row number", "int64"))
        elif isinstance(value, (int, float)):
            operands.append(_FLOAT if isinstance(value, float) else _INTEGER)
            arguments.append(value)
        elif len(shape := value.shape) == 1:
            operands.append(_BY_TREE[value.dtype])
            arguments.append(value)
        else:
            (tree_stride, row_stride), itemsize = value.strides, value.itemsize
            if shape[1] > 1 and row_stride != itemsize:
                raise TypeError("The rows of an elementwise operand must be contiguous.")
            operands.append(_BY_ROW[value.dtype])
            arguments += value, tree_stride // itemsize if shape[0] > 1 else 0
    return tuple(operands), arguments


def kernel(backend: CudaBackend, source: str, name: str) -> Kernel:
    return _kernel(backend.cupy, backend.number, source, name)


@cache
def _kernel(cupy: Any, gpu: int, source: str, name: str) -> Kernel:
    return Kernel(_module(cupy, gpu, source), source, name)


@cache
def _module(cupy: Any, gpu: int, source: str) -> Any:
    return cupy.RawModule(code=source, options=OPTIONS)
