"""What a CART tree keeps about the rows in each of its leaves."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.layout import Array
from gpuboost.formulas.impurities import ROW_LOSSES, degree_of
from gpuboost.ops.groups import Groups
from gpuboost.ops.leaves import leaf_means, weigh_leaves
from gpuboost.ops.medians import weighted_medians, weighted_quantiles


class Outputs(NamedTuple):
    """A table's targets, on the device."""

    # float64[O, N]: values over ``2**exponent``, below 2 in size; or each class's channel.
    values: Array
    n_classes: tuple[int, ...] | None
    exponent: int = 0


class LeafRows:
    """Rows of positive weight, in groups that all have some. Its results are host arrays."""

    def __init__(self, outputs: Outputs, groups: Groups, rows: Array, weights: Array) -> None:
        self.backend, self.outputs, self.groups = groups.backend, outputs, groups
        self.columns = self.backend.xp.take(outputs.values, rows, axis=1)
        classes = self.columns if outputs.n_classes else self.columns[:0, :]
        shape = groups.n_groups, 2 + sum(outputs.n_classes or ())
        n_rows = self.backend.shard.sum(outputs.values.shape[1])
        self.steps, self.scale, self.sums = weigh_leaves(
            self.backend, groups.owner, weights, classes, shape, n_rows
        )
        self.totals = self._floats(self.sums[:, 1])

    def weights(self) -> NDArray[np.float64]:
        return self.backend.to_host(self.totals / self.scale)

    def counts(self) -> NDArray[np.int32]:
        return self.backend.to_host(self.backend.xp.astype(self.sums[:, 0], self.backend.xp.int32))

    def shares(self) -> NDArray[np.float64]:
        return self.backend.to_host(self._floats(self.sums[:, 2:]) / self.totals[:, None])

    def values_and_spreads(self, criterion: str) -> tuple[Array, Array]:
        backend, xp, owner = self.backend, self.backend.xp, self.groups.owner
        values, impurity = [], xp.zeros_like(self.totals)
        for column in xp.unstack(self.columns):
            if criterion == "absolute_error":
                values.append(weighted_medians(backend, self.groups, column, self.steps))
            else:
                # Uncentred, a rate cannot round to 0, which would make its deviance infinite.
                values.append(self._means(column, centred=criterion != "poisson"))
            if backend.shard.any(xp.any(column != (predicted := values[-1][owner]))):
                impurity += self._means(backend.evaluate(ROW_LOSSES[criterion], column, predicted))
        spreads = backend.to_host(impurity) / len(values)
        spreads = np.sqrt(spreads) if degree_of(criterion) == 2 else spreads
        return self._in_units(values), np.ldexp(spreads, self.outputs.exponent)

    def quantiles(self, levels: Array) -> Array:
        """At a level for each group."""
        given, columns = (self.backend, self.groups), self.backend.xp.unstack(self.columns)
        draws = [weighted_quantiles(*given, column, self.steps, levels) for column in columns]
        # One kind of zero, as in the values that stand in for a batch of pure trees' draws.
        return self._in_units(draws) + 0.0

    def _means(self, values: Array, centred: bool = True) -> Array:
        owner, totals = self.groups.owner, self.sums[:, 1]
        return leaf_means(self.backend, owner, values, self.steps, totals, centred)

    def _floats(self, integers: Array) -> Array:
        return self.backend.xp.astype(integers, self.backend.xp.float64)

    def _in_units(self, columns: list[Array]) -> Any:
        stacked = self.backend.to_host(self.backend.xp.stack(columns, axis=1))
        return np.ldexp(stacked, self.outputs.exponent)
