"""A user's function as a loss."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import gpu_of
from gpuboost.backends.layout import Array, key_limits
from gpuboost.ensemble.class_losses import ClassLoss
from gpuboost.ensemble.line_search import best_constants
from gpuboost.ensemble.losses import Loss
from gpuboost.ensemble.scores import Scorer
from gpuboost.formulas import losses
from gpuboost.formulas.fixed_point import magnitude
from gpuboost.ops.elementwise import map_rows
from gpuboost.ops.sums import exact_sum

_RESULTS = "gradient", "hessian", "loss"
# No leaf steps further than this times the largest gradient over the mean hessian.
STEP_ALLOWANCE = 2.0


class CustomLoss(Loss):
    """``function(y, raw)`` returns the gradient, the hessian, and perhaps each row's loss.

    Its arrays are (rows,), or (rows, outputs).
    """

    max_line_step = 2.0**64
    on_host = False  # whether the function gets NumPy arrays on any device
    _y: Array
    _has_values: bool | None

    def __init__(self, function: Callable[..., Any], n_outputs: int) -> None:
        self.function, self.n_outputs = function, n_outputs
        self.value = losses.value_as_given
        self._use_derivatives(losses.with_least_hessian)

    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        zeros = backend.xp.zeros((self.n_outputs, y.shape[1]), dtype=backend.xp.float64)
        return best_constants(backend, self.for_rows(backend, y, weights), zeros, y, weights)

    def for_rows(self, backend: Backend, y: Array, weights: Array | None) -> Self:
        own, xp = copy.copy(self), backend.xp
        own._y = y if y.dtype == xp.float64 else xp.astype(y, xp.int64)
        own._has_values = None
        return own

    def scorer(self, backend: Backend, y: Array, weights: Array | None) -> Scorer:
        return _Scorer(backend, self, y, weights)

    def has_values(self, backend: Backend, raw: Array) -> bool:
        if self._has_values is None:
            self._call(backend, raw)
        return bool(self._has_values)

    def value_inputs(self, backend: Backend, raw: Array, y: Array) -> tuple[Any, ...]:
        n_lines = 1 if self.is_joint else self.n_outputs
        values = self._take_back(backend, self._call(backend, raw), 2, n_lines)
        self._check_finite(backend, (values,), _RESULTS[2:])
        return (values,)

    def gradient_inputs(
        self, backend: Backend, raw: Array, y: Array, scratch: Array
    ) -> tuple[Any, ...]:
        xp, results = backend.xp, self._call(backend, raw)
        gradient, hessian = (self._take_back(backend, results, at, self.n_outputs) for at in (0, 1))
        peaks = self._check_finite(backend, (gradient, hessian), _RESULTS[:2])
        curvatures = [exact_sum(backend, line, y.shape[1]) for line in xp.unstack(xp.abs(hessian))]
        if not any(curvatures) and peaks[0].any():
            raise ValueError("A custom loss's hessian is 0 for every row: return 1 in its place.")
        # A leaf whose hessians all vanish, as outside Huber's delta, would step without bound.
        slopes = np.where(peaks[0] > 0, np.array(curvatures) / peaks[0] / STEP_ALLOWANCE, 0.0)
        return gradient, hessian, backend.from_host(slopes)

    def along(self, backend: Backend, raw: Array, y: Array, output: int) -> None:
        return None

    def _call(self, backend: Backend, raw: Array) -> tuple[Any, ...]:
        results = self.function(self._hand_over(backend, self._y), self._hand_over(backend, raw))
        if not isinstance(results, tuple | list) or len(results) not in (2, 3):
            raise ValueError(
                "A custom loss must return (gradient, hessian) or (gradient, hessian, loss); "
                f"got a {type(results).__name__}."
            )
        self._has_values = len(results) == 3
        return tuple(results)

    def _hand_over(self, backend: Backend, lines: Array) -> Array:
        """A copy, since the function may write to it."""
        by_row = backend.xp.asarray(lines, copy=True)
        by_row = backend.to_host(by_row) if self.on_host else by_row
        return by_row[0, :] if by_row.shape[0] == 1 else by_row.T

    def _take_back(self, backend: Backend, results: Any, at: int, n_lines: int) -> Array:
        xp, given, name, n_rows = backend.xp, results[at], _RESULTS[at], self._y.shape[1]
        array = xp.asarray(given) if gpu_of(given) is None else backend.receive(given)
        shape = (n_rows,) if n_lines == 1 else (n_rows, n_lines)
        is_constant = name == "hessian" and not array.ndim
        if not is_constant and array.shape not in (shape, (n_rows, n_lines)):
            raise ValueError(f"A custom loss's {name} must have shape {shape}; got {array.shape}.")
        lines = backend.empty((n_lines, n_rows), xp.float64)
        array = backend.to_float64(array)
        lines[...] = array.T if array.ndim == 2 else array
        return lines

    def _check_finite(self, backend: Backend, lines: Any, names: Any) -> list[NDArray[np.float64]]:
        """Returns the largest size in each line of each."""
        peaks = [backend.to_host(map_rows(backend, magnitude, (x,), (), "max"))[0] for x in lines]
        for name, own in zip(names, peaks, strict=True):
            if own.max() >= key_limits(8)[0]:
                raise ValueError(f"A custom loss's {name} holds NaN or infinity.")
        return [own.view(np.float64) for own in peaks]


class CustomClassLoss(CustomLoss, ClassLoss):
    """Its raw scores are log odds, or go through a softmax. ``y`` holds class numbers."""

    max_line_step = ClassLoss.max_line_step

    def __init__(self, function: Callable[..., Any], n_classes: int, n_labels: int) -> None:
        super().__init__(function, n_classes if n_classes > 2 else n_labels)
        self.n_classes, self.is_joint = n_classes, n_classes > 2

    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        return ClassLoss.baseline(self, backend, y, weights)


class _Scorer(Scorer):
    loss: CustomLoss

    def mean_losses(self, raw: Array, bag: Any = 1.0) -> tuple[float, float]:
        has_values = self.loss.has_values(self.backend, raw)
        return super().mean_losses(raw, bag) if has_values else (math.nan, math.nan)
