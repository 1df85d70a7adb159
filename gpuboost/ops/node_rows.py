"""The rows of nodes as integer statistics, each node in units of its own."""

from typing import NamedTuple

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Targets
from gpuboost.formulas import criteria
from gpuboost.formulas.fixed_point import scale_for, wide_bits
from gpuboost.ops.groups import Groups


class NodeRows(NamedTuple):
    """The first five have an entry for each row of positive weight; the others, for each node."""

    owner: Array
    row: Array
    weight: Array
    values: list[Array]  # by output, as given
    amounts: list[Array]  # by output: the value in steps, or the number of its class's channel
    count: Array
    impure: Array
    weight_scale: Array
    value_scale: Array
    centre: Array  # what was taken off the last output's values


class Cells(NamedTuple):
    """For NodeRows that are pooled: each sums a node's rows of one class that share a code."""

    feature: Array
    code: Array
    size: Array


def quantise_rows(
    backend: Backend, targets: Targets, nodes: Groups, tree: Array, row: Array
) -> NodeRows:
    """``nodes``, ``tree`` and ``row`` list rows of positive weight."""
    xp, evaluate, owner = backend.xp, backend.evaluate, nodes.owner
    n_lines, n_outputs, n_rows = targets.values.shape
    n_rows = backend.shard.sum(n_rows)
    steps, weight_scale = quantise_weights(backend, nodes, targets.weights[tree, row], n_rows)

    values = [
        targets.values[:, at, :][tree, row] if n_lines > 1 else targets.values[0, at, :][row]
        for at in range(n_outputs)
    ]
    count = nodes.count()
    impure, reach, centres = xp.zeros_like(count, dtype=xp.bool), xp.zeros_like(count), []
    for own in values:
        least, greatest = nodes.range(own)
        impure |= least < greatest
        centres.append(evaluate(criteria.centre_of, least, greatest, xp.asarray(+targets.centred)))
        reach = xp.maximum(reach, evaluate(criteria.reach_of, least, greatest, centres[-1]))
    if targets.labelled:
        scale, centres = xp.ones_like(weight_scale), [xp.zeros_like(weight_scale)]
        amounts = [xp.astype(own, xp.int64) for own in values]
    else:
        scale = evaluate(criteria.value_scale_of, reach)
        amounts = [
            evaluate(criteria.value_steps, own, centre[owner], scale[owner], steps)
            for own, centre in zip(values, centres, strict=True)
        ]
    by_node = count, impure, weight_scale, scale, centres[-1]
    return NodeRows(owner, row, steps, values, amounts, *by_node)


def quantise_weights(
    backend: Backend, groups: Groups, weights: Array, n_rows: int
) -> tuple[Array, Array]:
    """Positive weights in integer steps, and each group's steps per unit."""
    peak = groups.max(backend.bitcast(weights, backend.xp.int64), 0)
    scale = backend.evaluate(scale_for, peak, wide_bits(n_rows))
    return backend.evaluate(criteria.weight_steps, weights, scale[groups.owner]), scale
