"""Sums each node's statistics by feature and code."""

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import BEGIN, END, Array, Bins, Codes, Growth, Statistics, Work
from gpuboost.formulas.fixed_point import unpack
from gpuboost.formulas.levels import square_steps, square_unit
from gpuboost.ops.dispatch import operation
from gpuboost.ops.members import members_of

# Bounds the temporary arrays, which hold one entry for each row and feature.
ENTRIES_AT_ONCE = 2**22


@operation
def histogram(
    backend: Backend, codes: Codes, bins: Bins, statistics: Statistics, growth: Growth, work: Work
) -> None:
    """Overwrite each job's slot with its built node's histogram. An idle job's is undefined.

    So are the bins of a feature that is closed to the node.
    """
    xp = backend.xp
    n_features, n_rows = codes.by_feature.shape
    n_bins = growth.histograms.shape[1]
    built = xp.take(growth.nodes, built_nodes(backend, growth, work), axis=0)
    members = members_of(backend, growth, built, n_rows)
    values = statistics_of(backend, statistics, members.tree, members.row)
    sums = [xp.zeros(work.n_jobs * n_bins, dtype=xp.int64) for _ in values]

    step = max(1, ENTRIES_AT_ONCE // max(1, members.row.shape[0]))
    for first in range(0, n_features, step):
        features = slice(first, min(first + step, n_features))
        row_codes = xp.astype(xp.take(codes.by_feature[features, :], members.row, axis=1), xp.int64)
        cells = members.owner * n_bins + bins.offsets[features, None] + row_codes
        for total, value in zip(sums, values, strict=True):
            repeated = xp.broadcast_to(value, cells.shape)
            backend.scatter_add(total, xp.reshape(cells, (-1,)), xp.reshape(repeated, (-1,)))

    if codes.has_spread:
        unit = square_unit(statistics.packed, growth.n_all_rows or n_rows)
        spread = backend.evaluate(square_steps, values[0], unit), xp.astype(values[1] > 0, xp.int64)
        for total, value in zip(sums, spread, strict=False):
            backend.scatter_add(total, (members.owner + 1) * n_bins - 1, value)

    slots = slice(work.first_slot, work.first_slot + work.n_jobs)
    for at, total in enumerate(sums):
        growth.histograms[slots, :, at] = xp.reshape(total, (work.n_jobs, n_bins))


def built_nodes(backend: Backend, growth: Growth, work: Work) -> Array:
    """The node of each job whose rows are read."""
    xp = backend.xp
    ids = xp.arange(work.first_node, work.first_node + work.n_nodes)
    if not work.paired:
        return ids
    sizes = growth.nodes[:, END][ids] - growth.nodes[:, BEGIN][ids]
    return xp.where(sizes[1::2] < sizes[::2], ids[1::2], ids[::2])


def statistics_of(backend: Backend, statistics: Statistics, tree: Array, row: Array) -> list[Array]:
    """The gradients, hessians and any counts of these rows."""
    planes = [statistics.planes[:, at, :][tree, row] for at in range(statistics.planes.shape[1])]
    return [*backend.evaluate(unpack, planes[0]), *planes[1:]] if statistics.packed else planes
