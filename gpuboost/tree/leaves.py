"""What a CART tree keeps about the rows in each of its leaves."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.layout import Array
from gpuboost.formulas import criteria
from gpuboost.formulas.impurities import ROW_LOSSES, degree_of
from gpuboost.ops.groups import Groups
from gpuboost.ops.medians import weighted_medians, weighted_quantiles
from gpuboost.ops.node_rows import quantise_weights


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
        n_outputs, n_rows = outputs.values.shape
        self.columns = [outputs.values[at, :][rows] for at in range(n_outputs)]
        self.steps, self.scale = quantise_weights(self.backend, groups, weights, n_rows)
        self.totals = self._floats(groups.sum(self.steps))

    def weights(self) -> NDArray[np.float64]:
        return self.backend.to_host(self.totals / self.scale)

    def counts(self) -> NDArray[np.int32]:
        return self.backend.to_host(self.groups.count()).astype(np.int32)

    def shares(self, n_channels: int) -> NDArray[np.float64]:
        xp, first = self.backend.xp, self.groups.owner * n_channels
        sums = xp.zeros(self.groups.n_groups * n_channels, dtype=xp.int64)
        for channel in self.columns:
            self.backend.scatter_add(sums, first + xp.astype(channel, xp.int64), self.steps)
        sums = self._floats(xp.reshape(sums, (-1, n_channels)))
        return self.backend.to_host(sums / self.totals[:, None])

    def values_and_spreads(self, criterion: str) -> tuple[Array, Array]:
        backend, xp, owner = self.backend, self.backend.xp, self.groups.owner
        values, impurity = [], xp.zeros_like(self.totals)
        for column in self.columns:
            if criterion == "absolute_error":
                values.append(weighted_medians(backend, self.groups, column, self.steps))
            else:
                # Uncentred, a rate cannot round to 0, which would make its deviance infinite.
                values.append(self._means(column, centred=criterion != "poisson"))
            if xp.any(column != (predicted := values[-1][owner])):
                impurity += self._means(backend.evaluate(ROW_LOSSES[criterion], column, predicted))
        spreads = backend.to_host(impurity) / len(values)
        spreads = np.sqrt(spreads) if degree_of(criterion) == 2 else spreads
        return self._in_units(values), np.ldexp(spreads, self.outputs.exponent)

    def quantiles(self, levels: Array) -> Array:
        """At a level for each group."""
        given = self.backend, self.groups
        return self._in_units(
            [weighted_quantiles(*given, column, self.steps, levels) for column in self.columns]
        )

    def _means(self, values: Array, centred: bool = True) -> Array:
        """Never outside a group's values, though very uneven weights could round it there."""
        xp, evaluate, owner = self.backend.xp, self.backend.evaluate, self.groups.owner
        least, greatest = self.groups.range(values)
        centre = evaluate(criteria.centre_of, least, greatest, xp.asarray(+centred))
        reach = evaluate(criteria.reach_of, least, greatest, centre)
        scale = evaluate(criteria.value_scale_of, reach)
        amounts = evaluate(criteria.value_steps, values, centre[owner], scale[owner], self.steps)
        means = centre + self._floats(self.groups.sum(amounts)) / self.totals / scale
        return xp.where(means < least, least, xp.where(means > greatest, greatest, means))

    def _floats(self, integers: Array) -> Array:
        return self.backend.xp.astype(integers, self.backend.xp.float64)

    def _in_units(self, columns: list[Array]) -> Any:
        stacked = self.backend.to_host(self.backend.xp.stack(columns, axis=1))
        return np.ldexp(stacked, self.outputs.exponent)
