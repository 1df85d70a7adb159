"""Finds the bound between the children of monotone splits, for searches that keep no sums."""

from typing import NamedTuple

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Growth, Statistics, Targets
from gpuboost.formulas import confining, criteria
from gpuboost.ops.constraints import bounds_of, constraints_of, signs_of, store_middles
from gpuboost.ops.groups import Groups, RowGroups
from gpuboost.ops.histogram import statistics_of
from gpuboost.ops.medians import weighted_medians
from gpuboost.ops.members import Members, members_of
from gpuboost.ops.node_rows import quantise_rows
from gpuboost.ops.partition import sides_of


class MonotoneSplits(NamedTuple):
    """Splits on monotone features, and their rows by side: ``2 * split + side`` owns each."""

    backend: Backend
    growth: Growth
    ids: Array
    members: Members

    @staticmethod
    def among(
        backend: Backend, by_feature: Array, growth: Growth, parents: Array
    ) -> MonotoneSplits | None:
        features = growth.nodes[:, constraints_of(growth).feature_field][parents]
        ids = parents[signs_of(growth, features) != 0]
        if not ids.shape[0]:
            return None
        nodes = backend.xp.take(growth.nodes, ids, axis=0)
        members = members_of(backend, growth, nodes, by_feature.shape[1])
        owner = 2 * members.owner + sides_of(backend, by_feature, growth, nodes, members)
        return MonotoneSplits(backend, growth, ids, members._replace(owner=owner))

    def part_statistics(self, statistics: Statistics) -> None:
        backend, members = self.backend, self.members
        groups = Groups(backend, members.owner, 2 * self.ids.shape[0])
        sums = map(groups.sum, statistics_of(backend, statistics, members.tree, members.row)[:2])
        self._part(backend.evaluate(confining.shrunk_mean, *sums, *self._penalties()))

    def part_targets(self, targets: Targets, by_medians: bool) -> None:
        """There is one output. Of two classes, the value is the share of the second."""
        backend, evaluate, members = self.backend, self.backend.evaluate, self.members
        used = targets.weights[members.tree, members.row] > 0.0
        groups = RowGroups(backend, members.owner[used], 2 * self.ids.shape[0])
        plain = targets._replace(labelled=False)
        rows = quantise_rows(backend, plain, groups, members.tree[used], members.row[used])
        if by_medians:
            return self._part(weighted_medians(backend, groups, rows.values[0], rows.weight))
        l2, l1 = self._penalties()
        l2 = evaluate(criteria.l2_steps, l2, rows.weight_scale)
        l1 = evaluate(confining.l1_steps, l1, rows.weight_scale, rows.value_scale)
        sums = groups.sum(rows.amounts[0]), groups.sum(rows.weight)
        self._part(rows.centre + evaluate(confining.shrunk_mean, *sums, l2, l1) / rows.value_scale)

    def _penalties(self) -> tuple[Array, Array]:
        limits, ids = (
            self.growth.limits,
            self.ids[self.backend.xp.arange(2 * self.ids.shape[0]) // 2],
        )
        tree = self.growth.nodes[:, layout.TREE][ids]
        return limits[:, layout.L2][tree], limits[:, layout.L1][tree]

    def _part(self, values: Array) -> None:
        backend, parents = self.backend, self.ids
        bounds = bounds_of(backend, self.growth, parents)
        middles = backend.evaluate(confining.middle_of, values[::2], values[1::2], *bounds)
        store_middles(backend, self.growth, parents, middles)
