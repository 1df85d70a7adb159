"""Reductions over rows that belong to numbered groups. No order of rows changes their results."""

import numpy as np

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, key_limits
from gpuboost.formulas.elementary import sort_key, value_of_key

LEAST_INT = -(2**63) + 1


class Groups:
    def __init__(self, backend: Backend, owner: Array, n_groups: int) -> None:
        self.backend, self.owner, self.n_groups = backend, owner, n_groups

    def sum(self, integers: Array) -> Array:
        totals = self.backend.xp.zeros(self.n_groups, dtype=self.backend.xp.int64)
        self.backend.scatter_add(totals, self.owner, integers)
        return totals

    def count(self) -> Array:
        return self.sum(self.backend.xp.ones_like(self.owner))

    def max(self, integers: Array, default: int = LEAST_INT) -> Array:
        """Each group's greatest, and no less than ``default``."""
        greatest = self.backend.xp.full(self.n_groups, default, dtype=self.backend.xp.int64)
        self.backend.scatter_max(greatest, self.owner, integers)
        return greatest

    def min(self, integers: Array, default: int = -LEAST_INT) -> Array:
        return -self.max(-integers, -default)

    def range(self, floats: Array) -> tuple[Array, Array]:
        """Each group's least and greatest; infinity and its negative for an empty one."""
        backend, (infinity, largest) = self.backend, key_limits(8)
        bits = backend.bitcast(floats, backend.xp.int64)
        keys = backend.evaluate(sort_key, bits, infinity, largest)
        least, greatest = self.min(keys, infinity), self.max(keys, -infinity)
        return backend.evaluate(value_of_key, least), backend.evaluate(value_of_key, greatest)

    def order(self, values: Array) -> Array:
        """The order that sorts by group, then by value, then by position."""
        order = self.backend.xp.argsort(values, stable=True)
        return order[self.backend.xp.argsort(self.owner[order], stable=True)]

    def ranks(self, values: Array) -> Array:
        """Each one's place in its group in that order, from 0."""
        starts = running_sum(self.backend, self.count())
        return self.backend.xp.argsort(self.order(values)) - starts[self.owner]


class RowGroups(Groups):
    """Of a table's rows, in all its shards."""

    def sum(self, integers: Array) -> Array:
        return self.backend.across_shards(super().sum(integers))

    def max(self, integers: Array, default: int = LEAST_INT) -> Array:
        return self.backend.across_shards(super().max(integers, default), np.maximum)


def running_sum(backend: Backend, integers: Array) -> Array:
    """The sums before each position and the end. They may wrap; their differences are right."""
    return backend.xp.cumulative_sum(integers, include_initial=True)
