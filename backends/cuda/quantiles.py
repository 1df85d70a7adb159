"""Selection in four launches, with no sync."""

from functools import cache

import numpy as np

from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.launcher import kernel
from gpuboost.backends.cuda.translate import declare, device_function, prelude, read_source
from gpuboost.backends.layout import Array
from gpuboost.formulas import quantiles
from gpuboost.formulas.kinds import Formula

ROW_THREADS = 1024
GROUP_THREADS = 256
ROWS_PER_THREAD = 4
ROWS_PER_BIN = 8
# Three words for each of these cells fill the shared memory that every block may have.
SHARED_CELLS = 4096
# With fewer bins than this, a group would leave too many candidates: sum in global memory.
MIN_SHARED_BINS = 32
GROUP_WORDS = 4

_FORMULAS: tuple[Formula, ...] = (
    quantiles.coarse_bin,
    quantiles.exponent_of,
    quantiles.key_of,
    quantiles.rank_at,
    quantiles.residual_of,
    quantiles.steps_in_bag,
)


@cache
def quantile_source() -> str:
    constants = declare([("SAMPLED_ROWS", quantiles.SAMPLED_ROWS)])
    files = read_source("block.cuh"), read_source("quantiles.cu")
    return "\n".join([prelude(False), *constants, *map(device_function, _FORMULAS), *files])


def residual_quantiles(
    backend: CudaBackend,
    y: Array,
    raw: Array,
    weights: Array | None,
    leaves: Array,
    group_of: Array,
    levels: Array,
    absolute: bool,
) -> Array:
    source, (n_lines, n_rows), n_groups = quantile_source(), raw.shape, levels.shape[0]
    fits = n_groups * MIN_SHARED_BINS <= SHARED_CELLS
    n_bins = min(raw.size // (ROWS_PER_BIN * n_groups), SHARED_CELLS // (n_groups if fits else 1))
    bits = (n_bins | 2).bit_length() - 1
    n_cells = n_groups << bits
    n_shared = n_cells if n_cells <= SHARED_CELLS else 0

    sums = backend.cupy.zeros(2 * n_cells + 1, np.int64)  # the last counts all candidates
    groups = backend.empty((n_groups, GROUP_WORDS), np.int64)
    placed, found = backend.empty((raw.size, 2), np.int64), backend.empty((n_groups,), np.float64)
    weighing = (raw, 0.0) if weights is None else (weights, quantiles.weight_scale_for(n_rows))
    lines = y, n_rows * (y.shape[0] > 1), raw, *weighing, absolute, n_rows
    rows = *lines, leaves, leaves.itemsize, group_of, bits
    filling = -(-2 * backend.multiprocessors // n_lines)
    grid = min(filling, -(-n_rows // (ROWS_PER_THREAD * ROW_THREADS))), n_lines
    by_group = (n_groups,), GROUP_THREADS if raw.size >= n_groups * GROUP_THREADS else 32

    sum_by_bin = kernel(backend, source, "sum_by_bin")
    sum_by_bin(grid, ROW_THREADS, *rows, n_shared, sums, shared=12 * n_shared)
    kernel(backend, source, "choose_bins")(*by_group, sums, bits, levels, sums[-1:], groups)
    kernel(backend, source, "place_candidates")(grid, ROW_THREADS, *rows, groups, placed)
    kernel(backend, source, "select_candidates")(*by_group, groups, placed, found)
    return found
