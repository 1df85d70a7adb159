"""A few random sums of many outputs' gradients, on which a tree with vector leaves finds splits.

Each output adds to one line of the sketch, with a random sign. On average the squares of the lines
then add up to those of the outputs, and so do the gains of any split.
"""

from functools import cache

from gpuboost.formulas.criteria import weight_steps
from gpuboost.formulas.elementary import maximum
from gpuboost.formulas.kinds import Floats, Formula, Ints, Namespace
from gpuboost.formulas.statistics import LEAST_HESSIAN

# A row's hessian counts as at least this much of the peak. A row's value is a quotient by it, and a
# huge one would take the precision of the others in its node.
LEAST_SHARE = 2.0**-26


@cache
def sketch_terms(hessian: Formula) -> Formula:
    """-> what an output adds to its line, and to the sum of all outputs' hessians."""

    def formula(
        xp: Namespace, gradient: Floats, factor: Floats, signed_unit: Floats, hessian_unit: Floats
    ) -> tuple[Floats, Floats]:
        return gradient * signed_unit, hessian(xp, gradient, factor) * hessian_unit

    return formula


def _mean_hessian(xp: Namespace, hessians: Floats, n_outputs: Floats) -> Floats:
    return maximum(xp, hessians / n_outputs, LEAST_SHARE)


def sketch_value(xp: Namespace, line: Floats, hessians: Floats, n_outputs: Floats) -> tuple[Floats]:
    """A row's value in the least-squares problem that the tree solves."""
    return (line / _mean_hessian(xp, hessians, n_outputs),)


def sketch_weight(
    xp: Namespace, weight: Floats, hessians: Floats, n_outputs: Floats
) -> tuple[Floats]:
    """A row's weight in that problem."""
    weighted = _mean_hessian(xp, hessians, n_outputs) * weight
    return (xp.where(weight > 0.0, maximum(xp, weighted, LEAST_HESSIAN), 0.0),)


def count_and_weight(xp: Namespace, weight: Floats, scale: Floats) -> tuple[Ints, Ints]:
    is_in_bag = weight > 0.0
    return xp.where(is_in_bag, 1, 0), xp.where(is_in_bag, weight_steps(xp, weight, scale), 0)
