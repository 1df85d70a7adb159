"""Orders the levels among a node's rows, so that its subsets are scanned like cuts."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Targets
from gpuboost.formulas.levels import level_mean
from gpuboost.formulas.splitting import MISSING_CODE
from gpuboost.ops.groups import Groups, running_sum
from gpuboost.ops.node_rows import NodeRows

CODE_RANGE = 2**32


class PresentLevels(NamedTuple):
    """The distinct pairs of group and code among some entries, in order."""

    entries: Groups  # by the number of their level
    groups: Groups  # the levels by their group
    code: Array

    @staticmethod
    def among(groups: Groups, code: Array) -> PresentLevels:
        """There must be an entry."""
        backend, xp, keys = groups.backend, groups.backend.xp, groups.owner * CODE_RANGE + code
        order = xp.argsort(keys, stable=False)
        keys = keys[order]
        changes = keys[1:] != keys[:-1]
        distinct, number = xp.concat([keys[:1], keys[1:][changes]]), xp.zeros_like(order)
        backend.put(number, order, running_sum(backend, xp.astype(changes, xp.int64)))
        return PresentLevels(
            Groups(backend, number, distinct.shape[0]),
            Groups(backend, distinct // CODE_RANGE, groups.n_groups),
            distinct % CODE_RANGE,
        )

    def places(self, amounts: Array, weights: Array) -> Array:
        """Each level's place in its group, by mean and then by code. Missing values have 0."""
        backend, xp = self.groups.backend, self.groups.backend.xp
        means = backend.evaluate(level_mean, self.entries.sum(amounts), self.entries.sum(weights))
        is_missing = self.code == MISSING_CODE
        return xp.where(is_missing, 0, self.groups.ranks(xp.where(is_missing, xp.inf, means)) + 1)


def orderings(backend: Backend, targets: Targets, rows: NodeRows) -> Iterator[tuple[Array, Array]]:
    """For each channel, the rows' amounts, and whether each node orders its levels by them.

    A class with no rows orders nothing, and the second of two only reverses the first.
    """
    xp, nodes = backend.xp, Groups(backend, rows.owner, rows.count.shape[0])
    if not targets.labelled:
        yield from ((amounts, xp.ones_like(rows.impure)) for amounts in rows.amounts)
        return
    spans = pairwise(backend.to_host(targets.channels).tolist())
    for amounts, (first, stop) in zip(rows.amounts, spans, strict=True):
        least, greatest = nodes.min(amounts), nodes.max(amounts)
        is_between = (amounts > least[rows.owner]) & (amounts < greatest[rows.owner])
        has_two = (nodes.sum(xp.astype(is_between, xp.int64)) == 0) & (len(rows.amounts) == 1)
        for channel in range(first, stop):
            own = xp.where(amounts == channel, rows.weight, 0)
            yield own, (nodes.max(own) > 0) & ~(has_two & (greatest == channel))
