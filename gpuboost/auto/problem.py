"""What a fit is given."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.auto.folds import Folds
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.data.schema import Schema
from gpuboost.ensemble.class_losses import ClassLoss
from gpuboost.ensemble.derivatives import Derivatives
from gpuboost.ensemble.losses import Loss
from gpuboost.ensemble.rounds import Training
from gpuboost.ops.sums import exact_sum
from gpuboost.tree.constraints import FeatureRules, Signs


class Problem(NamedTuple):
    """The training rows, and then any validation rows. ``training.loss`` is for no rows yet."""

    training: Training
    X: Array
    schema: Schema
    baseline: NDArray[np.float64]
    start: Array  # the scores [K, N] before any tree
    folds: Folds
    signs: Signs | None
    features: FeatureRules | None
    derives: bool
    seed: int


def ready_loss(backend: Backend, loss: Loss, raw: Array, y: Array, weights: Array | None) -> Loss:
    loss = loss.for_rows(backend, y, weights)
    loss.start_round(backend, raw, y, weights)
    return loss


def first_derivatives(problem: Problem) -> tuple[list[Array], float]:
    """Each output's gradients before any tree, and the weighted hessian of an ordinary row."""
    backend, loss, y, weights, *_ = problem.training
    xp, n_rows = backend.xp, problem.folds.n_training
    own_y, raw = (xp.asarray(each[:, :n_rows], copy=True) for each in (y, problem.start))
    own_weights = None if weights is None else weights[:n_rows]
    own = ready_loss(backend, loss, raw, own_y, own_weights)
    derivatives = Derivatives(backend, own, own_y, True, weights is not None)
    derivatives.update(raw, 1.0 if own_weights is None else own_weights[None, :])
    hessian = math.fsum(derivatives.split_hessian_totals()) / (n_rows * loss.n_outputs)
    if isinstance(loss, ClassLoss):  # a rare class needs no less of a penalty
        mean_weight = 1.0 if own_weights is None else exact_sum(backend, own_weights, n_rows)
        hessian = max(hessian, mean_weight / 4)
    unknown = xp.zeros(y.shape[1] - n_rows, dtype=xp.float64)
    return [xp.concat([line, unknown]) for line in xp.unstack(derivatives.gradients)], hessian
