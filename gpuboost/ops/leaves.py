"""Sums and means over the rows of groups that all have some, each in units of its own."""

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.formulas import criteria
from gpuboost.ops.dispatch import operation_on_whole
from gpuboost.ops.groups import RowGroups
from gpuboost.ops.node_rows import quantise_weights


@operation_on_whole
def weigh_leaves(
    backend: Backend,
    owner: Array,
    weights: Array,
    classes: Array,
    shape: tuple[int, int],
    n_rows: int,
) -> tuple[Array, Array, Array]:
    """Each row's positive weight in steps, each group's steps per unit, and sums of this ``shape``.

    A group's sums are its rows, its steps, and the steps in each channel. ``classes`` holds the
    rows' channels as float64[any, rows]. ``n_rows`` is that of the whole table.
    """
    xp, first = backend.xp, owner * shape[1]
    steps, scale = quantise_weights(backend, RowGroups(backend, owner, shape[0]), weights, n_rows)
    sums = xp.zeros(shape[0] * shape[1], dtype=xp.int64)
    backend.scatter_add(sums, first, xp.ones_like(first))
    backend.scatter_add(sums, first + 1, steps)
    for at in range(classes.shape[0]):
        backend.scatter_add(sums, first + 2 + xp.astype(classes[at, :], xp.int64), steps)
    return steps, scale, xp.reshape(backend.across_shards(sums), shape)


@operation_on_whole
def leaf_means(
    backend: Backend, owner: Array, values: Array, steps: Array, totals: Array, centred: bool
) -> Array:
    """Weighted by ``steps``, which add up to ``totals``."""
    xp, evaluate, groups = backend.xp, backend.evaluate, RowGroups(backend, owner, totals.shape[0])
    least, greatest = groups.range(values)
    centre = evaluate(criteria.centre_of, least, greatest, xp.asarray(+centred))
    scale = evaluate(criteria.value_scale_of, evaluate(criteria.reach_of, least, greatest, centre))
    amounts = evaluate(criteria.value_steps, values, centre[owner], scale[owner], steps)
    return evaluate(criteria.mean_of, groups.sum(amounts), totals, centre, scale, least, greatest)
