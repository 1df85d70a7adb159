"""Launches ranking.cu. Nothing here syncs."""

from functools import cache
from typing import Any

import numpy as np

from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.launcher import kernel
from gpuboost.backends.cuda.translate import device_function, prelude, read_source
from gpuboost.backends.layout import Array
from gpuboost.backends.queries import Queries, Ranking
from gpuboost.formulas import ranking as formulas
from gpuboost.formulas.kinds import Formula

THREADS = 256
# Runs of this many rows are sorted by comparing all pairs, and then merged.
RUN_ROWS = 128

_FORMULAS: tuple[Formula, ...] = (
    formulas.falling_key,
    formulas.in_units,
    formulas.odds,
    formulas.pair_terms,
    formulas.query_unit,
    formulas.score_of_key,
    formulas.tied_gain,
)


def rank_rows(backend: CudaBackend, queries: Queries, raw: Array, ranking: Ranking) -> None:
    n_merges = ((queries.longest - 1) // RUN_ROWS).bit_length()
    spare = Ranking(backend.empty(raw.shape, np.int32), backend.empty(raw.shape, np.float64))
    # Each merge writes to the other one, and the last must write to ``ranking``.
    current, other = (spare, ranking) if n_merges % 2 else (ranking, spare)
    _launch(backend, "gather_scores", queries, queries.rows, raw, other.scores)
    _launch(backend, "sort_runs", queries, RUN_ROWS, queries.rows, other.scores, *current)
    for done in range(n_merges):
        _launch(backend, "merge_runs", queries, RUN_ROWS << done, *current, *other)
        current, other = other, current


def discounted_gains(
    backend: CudaBackend, queries: Queries, ranking: Ranking, discounts: Array
) -> Array:
    shared = backend.cupy.zeros(queries.rows.shape, np.int64)
    totals, n_top = backend.cupy.zeros(queries.starts.shape[0] - 1, np.int64), discounts.shape[0]
    _launch(backend, "share_gains", queries, *ranking, queries.gains, n_top, shared)
    _launch(backend, "discount_gains", queries, ranking.scores, discounts, n_top, shared, totals)
    return totals


def lambdas(
    backend: CudaBackend,
    queries: Queries,
    ranking: Ranking,
    discounts: Array,
    ideal: Array,
    gradients: Array,
    hessians: Array,
) -> None:
    n_top, by_row = discounts.shape[0], gradients.shape
    prepared = [backend.empty(by_row, np.float64) for _ in range(2)]
    sums = [backend.cupy.zeros(shape, np.int64) for shape in (by_row, by_row, ideal.shape)]
    _launch(backend, "prepare_pairs", queries, *ranking, queries.gains, n_top, *prepared)
    _launch(backend, "sum_pairs", queries, ranking.scores, *prepared, discounts, n_top, *sums)
    _launch(backend, "finish_lambdas", queries, ranking.rows, *sums, ideal, gradients, hessians)


@cache
def ranking_source() -> str:
    return "\n".join([prelude(False), *map(device_function, _FORMULAS), read_source("ranking.cu")])


def _launch(backend: CudaBackend, name: str, queries: Queries, *arguments: Any) -> None:
    n_rows = queries.rows.shape[0]
    launch, grid = kernel(backend, ranking_source(), name), (-(-n_rows // THREADS),)
    launch(grid, THREADS, queries.starts, queries.owners, n_rows, *arguments)
