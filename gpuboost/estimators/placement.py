"""Opens the backend for a call, and returns results to where the user's data lies."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.chunks import BLOCK_BYTES, Chunks, is_streamed
from gpuboost.backends.cuda import driver
from gpuboost.backends.cuda.arrays import gpu_of, to_gpu
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.driver import GpuUnavailableError
from gpuboost.backends.layout import MAX_CODES, Array, padded_width
from gpuboost.backends.selection import Job, choose_device, open_backend
from gpuboost.backends.sparse import SparseTable
from gpuboost.data.bins import BINNING_BYTES, MAX_GROUP_VALUES
from gpuboost.estimators.parameters import resolve_threads
from gpuboost.tree.orders import TreeShape

# A memory map this large may not fit in memory.
STREAMED_BYTES = 2**30


def fitting_job(n_rows: int, n_features: int, n_trees: int, depth: int) -> Job:
    visits = n_rows * (n_features + 8) * (depth + 2)
    bins = min(2**depth, n_rows) * n_features * min(n_rows, MAX_CODES)
    return Job(
        core_seconds=n_trees * (visits * 0.15e-9 + bins * 2e-9),
        array_seconds=n_trees * (visits * 5e-9 + bins * 40e-9 + depth * 0.7e-3),
        route="histogram",
    )


def fitting_backend(estimator: Any, X: Array, n_rounds: int, n_outputs: int, depth: int) -> Backend:
    if isinstance(X, SparseTable):
        return _sparse_backend(estimator, X, int(n_rounds) * n_outputs * int(depth), "sparse bins")
    job = fitting_job(X.shape[0], X.shape[1], int(n_rounds) * n_outputs, int(depth))
    # The table and its codes; scores and statistics; room to sort columns; histograms.
    n_bytes = _table_bytes(X) + X.shape[0] * (60 + 50 * n_outputs)
    n_bytes += BINNING_BYTES * min(X.size, MAX_GROUP_VALUES)
    job = job._replace(n_bytes=n_bytes + min(2**depth, 512) * X.shape[1] * MAX_CODES * 12)
    choice = choose_device(estimator.device, job, gpu_of(X))
    return open_backend(choice, job, partial(resolve_threads, estimator.n_jobs))


def _table_bytes(X: Array) -> int:
    n_rows, n_features = X.shape
    if is_streamed(X):
        n_read = 3 * min(BLOCK_BYTES, X.size * X.dtype.itemsize)
        return int(n_rows * padded_width(n_features) + n_read)
    return int((0 if isinstance(X, Chunks) else X.nbytes) + 3 * X.size + 140 * n_rows)


def is_short_of_memory(backend: Backend, X: NDArray[Any], is_mapped: bool) -> bool:
    """Whether to stream a host matrix, on the ``fitting_backend`` that was chosen for streaming."""
    if not isinstance(backend, CudaBackend):
        return is_mapped and X.nbytes >= STREAMED_BYTES
    # Leaving rows out copies the others.
    n_bytes = backend.estimated_bytes + _table_bytes(X) + X.nbytes
    return n_bytes > driver.free_bytes(backend.number)


def sorting_backend(estimator: Any, X: Array, n_trees: int, shape: TreeShape) -> Backend:
    """For trees that grow by the sorted route."""
    n_rows = X.shape[0]
    depth = min(shape.max_depth or n_rows, int(shape.max_leaves or n_rows).bit_length() + 2)
    if isinstance(X, SparseTable):
        return _sparse_backend(estimator, X, n_trees * depth, "sparse rows")
    entries = n_trees * n_rows * shape.n_drawn * depth + 2 * X.size
    job = Job(
        core_seconds=entries * 6e-9,
        array_seconds=entries * 100e-9 + depth * 1.5e-3 * n_trees**0.5,
        n_bytes=X.nbytes + 20 * X.size + 400 * n_rows,
        route="sorted",
    )
    choice = choose_device(estimator.device, job, gpu_of(X))
    return open_backend(choice, job, partial(resolve_threads, estimator.n_jobs))


def _sparse_backend(estimator: Any, X: SparseTable, n_levels: int, route: str) -> Backend:
    """A GPU has only array code for this, so "auto" takes it only if the table lies there."""
    entries = n_levels * (X.nnz + sum(X.shape))
    job = Job(entries * 2e-9, entries * 400e-9 + n_levels * 3e-3, 100 * X.nnz + 2**28, route)
    is_free = estimator.device == "auto" and X.gpu is None
    choice = choose_device("cpu" if is_free else estimator.device, job, X.gpu)
    return open_backend(choice, job, partial(resolve_threads, estimator.n_jobs))


def host_loop_backend(n_nodes: int) -> Backend:
    """For a loop over a tree's nodes, which is compiled only if that pays."""
    return _one_thread(n_nodes * 10e-6)


def host_formula_backend(n_values: int) -> Backend:
    """For a formula over a host array, which is compiled only if that pays."""
    return _one_thread(n_values * 30e-9 + 0.1e-3)


def _one_thread(array_seconds: float) -> Backend:
    job = Job(0.0, array_seconds)
    return open_backend(choose_device("cpu", job), job, lambda: 1)


def predicting_backend(estimator: Any, X: Array, steps_per_row: int, n_outputs: int) -> Backend:
    """A model predicts on the CPU where its GPU is missing: the result is the same."""
    steps = X.shape[0] * steps_per_row
    job = Job(steps * 1e-9, steps * 30e-9 + 0.5e-3, X.nbytes + 32 * n_outputs * X.shape[0])
    try:
        choice = choose_device(estimator.device, job, gpu_of(X))
    except GpuUnavailableError:
        choice = choose_device("cpu", job)
    return open_backend(choice, job, partial(resolve_threads, estimator.n_jobs))


def streamed_if_large(backend: Backend, X: Array) -> Array:
    """A host matrix in blocks, if the ``predicting_backend`` is a GPU with no room for it."""
    is_large = isinstance(X, np.ndarray) and X.nbytes > BLOCK_BYTES
    if not (is_large and isinstance(backend, CudaBackend)):
        return X
    return Chunks.streaming(X) if backend.estimated_bytes > driver.free_bytes(backend.number) else X


def deliver(backend: Backend, result: Array, like: Array) -> Array:
    gpu = gpu_of(like)
    return backend.to_host(result) if gpu is None else to_gpu(result, gpu)


def like(X: Array, host: NDArray[Any]) -> Array:
    """A host array, moved to where ``X`` lies."""
    return host if (gpu := gpu_of(X)) is None else to_gpu(host, gpu)


def labels_of(numbers: Array, classes: NDArray[Any]) -> Array:
    gpu = gpu_of(numbers)
    if gpu is None:
        return classes[numbers]
    if classes.dtype.kind not in "biuf":
        return classes[numbers.get()]
    with numbers.device:
        return to_gpu(classes, gpu)[numbers]
