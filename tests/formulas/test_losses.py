"""Each loss's derivatives against finite differences of the loss itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from gpuboost.backends.host import HOST
from gpuboost.ensemble.losses import LogLoss, SquaredError
from gpuboost.formulas import losses

STEP = 1e-3


def loss_of(n_classes, raw, y):
    if n_classes == 0:
        return (raw[0] - y) ** 2 / 2
    scores = np.stack([0 * y, raw[0]]) if n_classes == 2 else raw
    return logsumexp(scores, axis=0) - scores[y, np.arange(len(y))]


def make_case(n_classes):
    random = np.random.default_rng(n_classes)
    y = random.integers(n_classes, size=200) if n_classes else random.normal(size=200)
    return (LogLoss(n_classes) if n_classes else SquaredError()), y, random


@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_gradients_and_hessians(n_classes):
    loss, y, random = make_case(n_classes)
    raw = 3 * random.normal(size=(loss.n_outputs, len(y)))
    inputs = loss.gradient_inputs(HOST, raw, y, np.empty_like(raw))
    by_row = [each[:, None] if each.ndim == 1 else each for each in inputs]
    for output, gradient in enumerate(HOST.evaluate(loss.gradient, *by_row)):
        step = STEP * np.eye(loss.n_outputs)[:, output, None]
        below, at, above = (loss_of(n_classes, raw + side * step, y) for side in (-1, 0, 1))
        assert_allclose(gradient, (above - below) / (2 * STEP), atol=1e-7)
        hessian = HOST.evaluate(loss.hessian, gradient, 1.0)
        assert_allclose(hessian, (above - 2 * at + below) / STEP**2, atol=1e-6)


@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_the_baseline_is_the_constant_of_least_loss(n_classes):
    loss, y, random = make_case(n_classes)
    weights = random.uniform(0.1, 2, len(y))
    raw = np.repeat(loss.baseline(HOST, y, weights)[:, None], len(y), axis=1)
    least = weights @ loss_of(n_classes, raw, y)
    for step in STEP * np.concatenate([np.eye(loss.n_outputs), -np.eye(loss.n_outputs)]):
        assert weights @ loss_of(n_classes, raw + step[:, None], y) > least


def test_a_confident_row_keeps_a_precise_gradient():
    gradient = HOST.evaluate(losses.binary_gradient, np.array([60.0, -60.0]), np.array([1, 0]))
    assert_allclose(gradient, [-np.exp(-60), np.exp(-60)], rtol=1e-14)


def test_the_guard_only_raises_hessians_that_would_step_too_far():
    gradient = np.linspace(-1, 1, 200)
    plain = HOST.evaluate(losses.log_loss_hessian, gradient, 1.0)
    guarded = HOST.evaluate(losses.guarded_log_loss_hessian, gradient, 1.0)
    assert np.abs(gradient / guarded).max() == losses.MAX_NEWTON_STEP
    assert ((guarded == plain) == (np.abs(gradient) <= losses.MAX_NEWTON_STEP * plain)).all()
