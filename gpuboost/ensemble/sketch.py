"""Folds the gradients of many outputs into the few lines on which a tree finds its splits."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Targets
from gpuboost.ensemble.derivatives import OWN_GRADIENT, SPLIT_HESSIAN, Derivatives
from gpuboost.formulas.hashing import Purpose, derive
from gpuboost.formulas.sketch import sketch_terms, sketch_value, sketch_weight
from gpuboost.ops.elementwise import map_rows
from gpuboost.ops.vector_leaves import sum_outputs

# Each line costs as much search as the last, and gains less.
DEFAULT_SIZE = 8


class Sketch:
    """Least squares on the lines over the outputs' mean hessian, weighted by the latter.

    All outputs share one unit of gradient and one of hessian, so their gains can be added.
    """

    gradient_unit: float
    hessian_unit: float

    def __init__(self, derivatives: Derivatives, size: int | None, centred: bool) -> None:
        self.backend, self.derivatives = derivatives.backend, derivatives
        xp, (self.n_outputs, n_rows) = self.backend.xp, derivatives.gradients.shape
        self.size = min(size or DEFAULT_SIZE, self.n_outputs)
        self._sums = self.backend.empty((self.size + 1, n_rows), xp.float64)
        weights = self.backend.empty((1, n_rows), xp.float64)
        values = self.backend.empty((1, self.size, n_rows), xp.float64)
        self.targets = Targets(weights, values, xp.arange(self.size + 1), False, centred, self.size)

    def draw(self, key: int) -> None:
        """Overwrite ``targets`` from the derivatives' latest update."""
        backend, derivatives, targets = self.backend, self.derivatives, self.targets
        units = derivatives.scales.unit.min(axis=1).tolist()
        self.gradient_unit, self.hessian_unit = units[OWN_GRADIENT], units[SPLIT_HESSIAN]
        lines, signs = draw_lines(key, self.n_outputs, self.size)
        signed_units = backend.from_host(signs * self.gradient_unit)
        inputs = derivatives.gradients, derivatives.factors, signed_units, self.hessian_unit
        terms = sketch_terms(derivatives.split_hessian)
        sum_outputs(backend, terms, inputs, backend.from_host(lines), self._sums)
        hessians = self._sums[-1:, :], float(self.n_outputs)
        map_rows(backend, sketch_weight, (derivatives.weights, *hessians), (targets.weights,))
        map_rows(backend, sketch_value, (self._sums[:-1, :], *hessians), (targets.values[0, ...],))


def draw_lines(key: int, n_outputs: int, size: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each output's line and sign. The lines get equal shares of the outputs."""
    if size == n_outputs:
        return np.arange(size), np.ones(size, np.int64)
    draws = HOST.evaluate(derive, HOST.evaluate(derive, key, Purpose.SKETCH), np.arange(n_outputs))
    return draws.argsort().argsort() % size, 1 - 2 * (draws & 1)
