"""The operations of gpuboost.ops, as launches of the .cu files of the same names."""

from typing import Any

import numpy as np

from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.constraints import extend_paths, rules_of
from gpuboost.backends.cuda.driver import SHARED_BYTES
from gpuboost.backends.cuda.launcher import (
    DEFAULT_SHARED_BYTES,
    MAX_GRID,
    Kernel,
    count_blocks,
    describe_operands,
    kernel,
    striding_blocks,
)
from gpuboost.backends.cuda.quantiles import residual_quantiles as residual_quantiles
from gpuboost.backends.cuda.ranking import discounted_gains as discounted_gains
from gpuboost.backends.cuda.ranking import lambdas as lambdas
from gpuboost.backends.cuda.ranking import rank_rows as rank_rows
from gpuboost.backends.cuda.shap import credit_players as credit_players
from gpuboost.backends.cuda.split_rows import most_codes
from gpuboost.backends.cuda.split_rows import split_rows as split_rows
from gpuboost.backends.cuda.translate import elementwise_source, fixed_source
from gpuboost.backends.cuda.vector_leaves import add_vector_leaves as add_vector_leaves
from gpuboost.backends.cuda.vector_leaves import sum_by_shared_leaf as sum_by_shared_leaf
from gpuboost.backends.cuda.vector_leaves import sum_outputs as sum_outputs
from gpuboost.backends.layout import (
    MAX_CODES,
    Array,
    Bins,
    Codes,
    Growth,
    Reduction,
    Routes,
    Statistics,
    Work,
    key_limits,
)
from gpuboost.formulas.kinds import Formula
from gpuboost.formulas.levels import square_unit

THREADS = 256
HISTOGRAM_THREADS = 1024
SPLIT_WARPS = 4
MANY_LEVELS_THREADS = 512
SCANNING_THREADS_PER_MULTIPROCESSOR = 512  # all that fit, at 128 registers each
PARTITION_TILE_ROWS = 2048
MAX_PROBES_PER_NODE = 256
JOBS_PER_SLICE = 1024
MAX_SHARING_SLICES = 32  # so that a slice with one large node still gets several blocks


def map_rows(
    backend: CudaBackend,
    formula: Formula,
    inputs: tuple[Any, ...],
    outputs: tuple[Array, ...],
    reduction: Reduction = "sum",
) -> Array:
    n_trees, n_rows = (outputs or inputs)[0].shape
    operands, arguments = describe_operands(inputs + outputs)
    source, n_others = elementwise_source(
        formula, operands[: len(inputs)], operands[len(inputs) :], reduction == "max"
    )
    reduced = backend.cupy.zeros((n_others, n_trees), np.int64)
    grid = striding_blocks(backend, n_rows, THREADS, n_trees), n_trees
    kernel(backend, source, "map_rows")(grid, THREADS, *arguments, n_rows, reduced)
    return reduced


def sum_by_leaf(
    backend: CudaBackend, formula: Formula, inputs: tuple[Any, ...], leaves: Array, n_leaves: int
) -> Array:
    n_trees, n_rows = leaves.shape
    operands, arguments = describe_operands(inputs)
    source, n_results = elementwise_source(formula, operands, (), False)
    sums = backend.cupy.zeros((n_leaves, n_results), np.int64)
    n_copies = min(32, 1 << (DEFAULT_SHARED_BYTES // sums.nbytes).bit_length() >> 1)
    grid = striding_blocks(backend, n_rows, 4 * 1024, 4 * n_trees), n_trees
    arguments += [n_rows, leaves, leaves.itemsize, n_leaves, n_copies, sums]
    kernel(backend, source, "sum_by_leaf")(grid, 1024, *arguments, shared=n_copies * sums.nbytes)
    return sums


def add_leaves(backend: CudaBackend, raw: Array, leaves: Array, values: Array) -> None:
    grid = (striding_blocks(backend, raw.size, THREADS),)
    _fixed(backend, "add_leaves")(grid, THREADS, raw, leaves, leaves.itemsize, values, raw.size)


def column_keys(backend: CudaBackend, X: Array) -> Array:
    keys = backend.empty(X.shape[::-1], np.int32 if X.itemsize == 4 else np.int64)
    arguments = *_matrix(X), X.shape[1], *key_limits(X.itemsize), keys
    _fixed(backend, "column_keys")((count_blocks(X.shape[0], THREADS),), THREADS, *arguments)
    return keys


def count_below(backend: CudaBackend, lines: Array, keys: Array) -> Array:
    counts, (n_lines, n_keys) = backend.empty(keys.shape, np.int64), keys.shape
    if n_keys:
        arguments = lines, lines.shape[1], keys, n_keys, keys.itemsize, counts
        _fixed(backend, "count_below")(
            (count_blocks(n_keys, THREADS), n_lines), THREADS, *arguments
        )
    return counts


def encode(backend: CudaBackend, X: Array, bins: Bins, codes: Codes) -> None:
    n_rows, width = codes.by_row.shape
    arguments = *_matrix(X), *_bundling(codes), bins.highest, codes.by_row, width, codes.by_feature
    _fixed(backend, "encode")(
        (count_blocks(n_rows, THREADS), count_blocks(width, 32)), THREADS, *arguments
    )


def histogram(
    backend: CudaBackend,
    codes: Codes,
    bins: Bins,
    statistics: Statistics,
    growth: Growth,
    work: Work,
) -> None:
    n_rows, width = codes.by_row.shape
    n_bins, n_planes = growth.histograms.shape[1], statistics.planes.shape[1]
    slots = growth.histograms[work.first_slot : work.first_slot + work.n_jobs]
    slots.fill(0)
    state = statistics.planes, statistics.packed, growth.nodes, growth.rows
    jobs = *state, work.first_node, work.n_jobs, work.paired, slots

    def launch_tiles(launch: Kernel, n_tiles: int, *table: Any) -> None:
        grid = max(1, backend.multiprocessors // (n_tiles * n_planes)), n_tiles, n_planes
        launch(grid, HISTOGRAM_THREADS, *table, n_bins, bins.offsets, *jobs, shared=SHARED_BYTES)

    if codes.digits.shape[0]:
        bundled = codes.by_row, width, n_rows, *_bundling(codes)
        name = "histogram_open" if growth.closes else "histogram"
        rules = (*rules_of(growth)[:3], codes.by_feature.shape[0]) if growth.closes else ()
        launch_tiles(
            _fixed(backend, name, False, growth.closes), count_blocks(width, 32), *rules, *bundled
        )
    if n_unbundled := codes.unbundled.shape[0]:
        unbundled = codes.by_feature, n_rows, codes.unbundled, SHARED_BYTES // 8
        launch_tiles(_fixed(backend, "histogram_unbundled", True), n_unbundled, *unbundled)
    if codes.has_spread:
        grid = (striding_blocks(backend, n_rows * statistics.planes.shape[0], 4 * THREADS),)
        sizes = (
            n_rows,
            n_planes,
            square_unit(statistics.packed, growth.n_all_rows or n_rows),
            n_bins,
        )
        _fixed(backend, "sum_spread", True)(grid, THREADS, *sizes, *jobs)


def split_histograms(
    backend: CudaBackend,
    bins: Bins,
    statistics: Statistics,
    growth: Growth,
    work: Work,
    n_drawn: int,
) -> None:
    def launch_warps(name: str, n_warps: int, *arguments: Any) -> None:
        grid = (count_blocks(n_warps, SPLIT_WARPS),)
        _fixed(backend, name, *build)(grid, 32 * SPLIT_WARPS, *arguments)

    planes, packed, targets = statistics
    n_nodes, n_features, n_rows = work.n_nodes, bins.offsets.shape[0] - 1, planes.shape[2]
    has_levels, n_all_rows = growth.set_words > 0, growth.n_all_rows or n_rows
    units = n_all_rows, square_unit(packed, n_all_rows)
    build = has_levels, growth.constraints is not None
    n_parts = max(1, min(MAX_PROBES_PER_NODE, 16 * backend.multiprocessors // n_nodes))
    scratch = backend.scratch(n_nodes, n_features + 2 * n_parts)
    gains, ranges = scratch, scratch[n_nodes * n_features :]
    histograms = growth.histograms, *growth.histograms.shape[1:], bins.offsets, bins.categorical
    nodes = growth.nodes, growth.limits, *rules_of(growth), work.first_node
    pairs = *histograms, n_features, *nodes, n_nodes, work.paired, work.first_slot
    found, rows = (gains, ranges, n_parts), (targets, planes, packed, n_rows, growth.rows)
    launch_warps("scan_features", n_nodes * (n_features + n_parts), *pairs, *found, *rows)

    # A warp places the levels that a byte holds, and a large block any more.
    widths = (32, MANY_LEVELS_THREADS) if most_codes(growth) > MAX_CODES else (32,)
    for threads in widths if has_levels else ():
        filling = backend.multiprocessors * SCANNING_THREADS_PER_MULTIPROCESSOR // threads
        grid = (min(filling, n_nodes * n_features),)
        _fixed(backend, "scan_levels", *build)(grid, threads, *pairs, *units, gains)

    launch_warps("choose_splits", n_nodes, *pairs, *found, n_drawn, bins.lowest, bins.highest)
    if has_levels:
        sets = *units, growth.sets, growth.set_words
        _fixed(backend, "store_subsets", *build)((n_nodes,), widths[-1], *histograms, *nodes, *sets)


def partition(
    backend: CudaBackend, by_feature: Array, growth: Growth, parents: Array, first_child: int
) -> None:
    family, half = (parents, parents.shape[0], first_child), growth.rows.shape[0] // 2
    grid = (count_blocks(2 * parents.shape[0], THREADS),)
    _fixed(backend, "open_children")(grid, THREADS, growth.nodes, *family, half)
    _over_rows(backend, "partition", parents.shape[0], by_feature, growth, *family)
    extend_paths(backend, growth, parents, first_child)


def assign_leaves(
    backend: CudaBackend, by_feature: Array, growth: Growth, n_nodes: int, leaves: Array
) -> None:
    labels = leaves, leaves.itemsize
    _over_rows(backend, "assign_leaves", n_nodes, by_feature, growth, n_nodes, *labels)


def traverse(backend: CudaBackend, X: Array, routes: Routes) -> Array:
    raw = backend.empty((routes.baseline.shape[0], X.shape[0]), np.float64)
    sums = routes.values, routes.width, routes.baseline, raw
    grid = count_blocks(X.shape[0], THREADS), raw.shape[0] // routes.width
    _walk(backend, "traverse", grid, X, routes, *sums)
    return raw


def find_leaves(backend: CudaBackend, X: Array, routes: Routes) -> Array:
    leaves = backend.empty((routes.roots.shape[0], X.shape[0]), np.int32)
    _walk(backend, "find_leaves", (count_blocks(leaves.size, THREADS),), X, routes, leaves)
    return leaves


def _fixed(
    backend: CudaBackend, name: str, has_levels: bool = False, has_constraints: bool = False
) -> Kernel:
    return kernel(backend, fixed_source(has_levels, has_constraints), name)


def _walk(
    backend: CudaBackend, name: str, grid: tuple[int, ...], X: Array, routes: Routes, *others: Any
) -> None:
    trees = routes.links, routes.roots, routes.sets, routes.set_roots, routes.roots.shape[0]
    _fixed(backend, name, routes.sets.shape[0] > 0)(grid, THREADS, *_matrix(X), *trees, *others)


def _over_rows(
    backend: CudaBackend, name: str, n_jobs: int, by_feature: Array, growth: Growth, *others: Any
) -> None:
    n_slices = min(count_blocks(n_jobs, JOBS_PER_SLICE), MAX_GRID[1])
    n_positions = growth.rows.shape[0] // 2 + n_jobs * PARTITION_TILE_ROWS // 2
    n_sharing = 2 * min(n_slices, MAX_SHARING_SLICES)
    grid = striding_blocks(backend, n_positions, PARTITION_TILE_ROWS // 4, n_sharing), n_slices
    table = *_matrix(by_feature)[:-1], by_feature.shape[1], growth.nodes, growth.rows
    _fixed(backend, name, growth.set_words > 0)(grid, THREADS, *table, growth.sets, *others)


def _bundling(codes: Codes) -> tuple[Any, ...]:
    return codes.bundles.shape[0] - 1, codes.bundles, codes.digits


def _matrix(X: Array) -> tuple[Any, ...]:
    return X, X.itemsize, X.strides[0] // X.itemsize, X.strides[1] // X.itemsize, X.shape[0]
