"""Finds the rows that weighted draws fall on."""

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.ops.dispatch import operation


@operation
def rows_at_points(backend: Backend, ends: Array, points: Array) -> Array:
    """For each of ``points``, from 0 to below the last of ``ends``, the first end above it."""
    return backend.xp.searchsorted(ends, points, side="right")
