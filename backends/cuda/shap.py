"""Launches shap.cu."""

from functools import cache

import numpy as np

from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.launcher import count_blocks, kernel, striding_blocks
from gpuboost.backends.cuda.translate import declare, device_function, prelude, read_source
from gpuboost.backends.layout import Array
from gpuboost.backends.tours import MAX_POINTS, Tour
from gpuboost.formulas import shap
from gpuboost.formulas.kinds import Formula

THREADS, WARP = 128, 32
# Each build has registers for this many points.
ROOMS = 4, 8, MAX_POINTS

_FORMULAS: tuple[Formula, ...] = (
    shap.add_levered_term,
    shap.add_term,
    shap.agreement,
    shap.chance_of_right,
    shap.credit,
    shap.edge_lever,
    shap.left_reach,
    shap.presence_at,
    shap.pull_of,
    shap.right_reach,
    shap.slope_at,
    shap.split_mean,
    shap.split_term,
)


def credit_players(
    backend: CudaBackend, columns: Array, tour: Tour, rule: Array, pairs: bool
) -> Array:
    n_rows, n_points, n_trees = columns.shape[1], rule.shape[1], tour.first_outputs.shape[0]
    totals = backend.cupy.zeros((tour.n_outputs, tour.n_cells(pairs), n_rows), np.int64)
    frame_words = 3 + (3 if pairs else 2) * n_points
    n_warps = n_trees * tour.values.shape[0] * count_blocks(n_rows, WARP)
    fitting = backend.batch_bytes // (8 * tour.depth * frame_words * THREADS)
    n_blocks = max(1, min(striding_blocks(backend, n_warps, THREADS // WARP), fitting))
    stacks = backend.empty((n_blocks * THREADS * tour.depth * frame_words,), np.float64)
    trees = *tour[:-2], n_trees, *tour.values.shape
    work = stacks, tour.depth, frame_words, backend.cupy.zeros(1, np.int64)
    arguments = columns.copy(order="C"), n_rows, *trees, rule, n_points, pairs, *work, totals
    room = next(room for room in ROOMS if room >= n_points)
    kernel(backend, source_for(room), "credit_players")((n_blocks,), THREADS, *arguments)
    return totals


@cache
def source_for(room: int) -> str:
    files = map(read_source, ("sets.cuh", "shap.cu"))
    formulas = map(device_function, _FORMULAS)
    return "\n".join([prelude(True), *declare([("ROOM", room)]), *formulas, *files])
