"""One thread passes over the rows twice: for each group's units, and then for its sums."""

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.node_rows import (
    centre_of,
    reach_of,
    scale_for,
    value_scale_of,
    value_steps,
    weight_steps,
)
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import Array
from gpuboost.formulas import criteria
from gpuboost.formulas.fixed_point import wide_bits

# What leaf_means keeps for a group. The last is an integer.
LEAST, GREATEST, CENTRE, SCALE, AMOUNT = range(5)

mean_of = inline(criteria.mean_of)


def weigh_leaves(
    backend: CpuBackend,
    owner: Array,
    weights: Array,
    classes: Array,
    shape: tuple[int, int],
    n_rows: int,
) -> tuple[Array, Array, Array]:
    results = np.empty(len(owner), np.int64), np.zeros(shape[0]), np.zeros(shape, np.int64)
    _weigh_leaves(
        *map(np.ascontiguousarray, (owner, weights, classes)), wide_bits(n_rows), *results
    )
    return results


def leaf_means(
    backend: CpuBackend, owner: Array, values: Array, steps: Array, totals: Array, centred: bool
) -> Array:
    means, given = np.empty(len(totals)), map(np.ascontiguousarray, (owner, values, steps, totals))
    _leaf_means(*given, centred, np.zeros((len(totals), AMOUNT + 1)), means)
    return means


@kernel
def _weigh_leaves(
    owner: Array, weights: Array, classes: Array, bits: int, steps: Array, scale: Array, sums: Array
) -> None:
    scales = pointer(scale, 0)
    for row in range(len(owner)):
        if weights[row] > scales[owner[row]]:
            scales[owner[row]] = weights[row]
    for group in range(len(scale)):
        scales[group] = scale_for(recast(scales, np.int64)[group], bits)
    for row in range(len(owner)):
        steps[row] = own = weight_steps(weights[row], scales[owner[row]])
        totals = pointer(sums, owner[row] * sums.shape[1])
        totals[0], totals[1] = totals[0] + 1, totals[1] + own
    for output in range(len(classes)):
        channels, totals = pointer(classes, output * len(owner)), pointer(sums, 2)
        for row in range(len(owner)):
            totals[owner[row] * sums.shape[1] + np.int64(channels[row])] += steps[row]


@kernel
def _leaf_means(
    owner: Array,
    values: Array,
    steps: Array,
    totals: Array,
    centred: bool,
    state: Array,
    means: Array,
) -> None:
    for group in range(len(means)):
        state[group, LEAST], state[group, GREATEST] = np.inf, -np.inf
    for row in range(len(owner)):
        own, value = pointer(state, owner[row] * state.shape[1]), values[row] + 0.0  # one zero
        own[LEAST], own[GREATEST] = min(own[LEAST], value), max(own[GREATEST], value)
    for group in range(len(means)):
        own = pointer(state, group * state.shape[1])
        own[CENTRE] = centre_of(own[LEAST], own[GREATEST], centred)
        own[SCALE] = value_scale_of(reach_of(own[LEAST], own[GREATEST], own[CENTRE]))
    for row in range(len(owner)):
        own = pointer(state, owner[row] * state.shape[1])
        recast(own, np.int64)[AMOUNT] += value_steps(
            values[row], own[CENTRE], own[SCALE], steps[row]
        )
    for group in range(len(means)):
        own = pointer(state, group * state.shape[1])
        units = own[CENTRE], own[SCALE], own[LEAST], own[GREATEST]
        means[group] = mean_of(recast(own, np.int64)[AMOUNT], totals[group], *units)
