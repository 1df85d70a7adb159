"""The user's table, in a form that needs one compilation whatever its order and flags."""

from typing import Any

from gpuboost.backends.cpu.compiling import routine
from gpuboost.backends.cpu.memory import load_like
from gpuboost.backends.layout import Array

# Its address, the bytes from row to row and from column to column, and a number of its type.
Matrix = tuple[int, int, int, Any]


def matrix_of(X: Array) -> Matrix:
    """Valid while ``X`` lives."""
    return X.ctypes.data, X.strides[0], X.strides[1], X.dtype.type(0)


@routine
def item(matrix: Matrix, row: int, column: int) -> Any:
    address, row_stride, column_stride, example = matrix
    return load_like(address + row * row_stride + column * column_stride, example)
