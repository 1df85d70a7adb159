"""The operations of ops/vector_leaves.py, as launches."""

import re
from functools import cache
from typing import Any

import numpy as np

from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.launcher import (
    DEFAULT_SHARED_BYTES,
    describe_operands,
    kernel,
    striding_blocks,
)
from gpuboost.backends.cuda.translate import Operand, elementwise_source, prelude, read_source
from gpuboost.backends.layout import Array
from gpuboost.formulas.kinds import Formula

THREADS, SUMMING_THREADS = 256, 1024


def sum_outputs(
    backend: CudaBackend, formula: Formula, inputs: tuple[Any, ...], lines: Array, sums: Array
) -> None:
    operands, arguments = describe_operands(inputs)
    n_rows, source = sums.shape[1], _source(_as_bits(formula), operands)[0]
    arguments += [n_rows, lines, lines.shape[0], sums.shape[0] - 1, sums]
    kernel(backend, source, "sum_outputs")((-(-n_rows // THREADS),), THREADS, *arguments)


def sum_by_shared_leaf(
    backend: CudaBackend, formula: Formula, inputs: tuple[Any, ...], leaves: Array, n_leaves: int
) -> Array:
    (n_outputs, n_rows), (operands, arguments) = (
        inputs[0].shape,
        describe_operands(inputs),
    )
    source, n_results = _source(formula, operands)
    sums = backend.cupy.zeros((n_outputs, n_leaves, n_results), np.int64)
    n_staged = min(n_leaves * n_results, DEFAULT_SHARED_BYTES // 8)
    grid = (
        striding_blocks(backend, n_rows, 4 * SUMMING_THREADS, 4 * n_outputs),
        n_outputs,
    )
    arguments += [n_rows, leaves, leaves.itemsize, n_leaves, n_staged, sums]
    launch = kernel(backend, source, "sum_by_shared_leaf")
    launch(grid, SUMMING_THREADS, *arguments, shared=8 * n_staged)
    return sums


def add_vector_leaves(backend: CudaBackend, raw: Array, leaves: Array, values: Array) -> None:
    n_outputs, n_rows = raw.shape
    grid = striding_blocks(backend, n_rows, THREADS, n_outputs), n_outputs
    arguments = raw, n_rows, leaves, leaves.itemsize, values, values.shape[1]
    kernel(backend, _adding_source(), "add_vector_leaves")(grid, THREADS, *arguments)


@cache
def _as_bits(formula: Formula) -> Formula:
    return lambda xp, *inputs: tuple(map(xp.bits_of, formula(xp, *inputs)))


@cache
def _source(formula: Formula, inputs: tuple[Operand, ...]) -> tuple[str, int]:
    """vector_leaves.cu around ``formula``, and the number of its results."""
    source, n_results = elementwise_source(formula, inputs, (), False)
    # The launcher reads a kernel's parameters from its text.
    (parameters,) = re.findall("#define PARAMETERS (.*)", source)
    loops = read_source("vector_leaves.cu").replace("PARAMETERS,", f"{parameters},")
    return f"{source}\n{loops}", n_results


@cache
def _adding_source() -> str:
    return f"{prelude(False)}\n{read_source('add_vector_leaves.cu')}"
