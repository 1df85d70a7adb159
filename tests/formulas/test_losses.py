"""Each loss's value and derivatives against its definition and finite differences of that."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from gpuboost.backends.host import HOST
from gpuboost.ensemble.losses import Exponential, LogLoss, MulticlassLogLoss, SquaredError
from gpuboost.ensemble.robust_losses import Huber, Quantile, RobustLoss
from gpuboost.formulas import losses

STEP = 1e-4
DELTA = 1.5


def log_loss(scores, y):
    return special.logsumexp(scores, axis=0) - scores[y, np.arange(len(y))]


def huber():
    loss = Huber(0.9)
    loss.constants = (DELTA,)
    return loss


# name: the loss, its definition, and how many times that is reported
CASES = {
    "squared": (SquaredError(), lambda raw, y: (raw[0] - y) ** 2 / 2, 2),
    "absolute": (Quantile(0.5, 2.0), lambda raw, y: abs(raw[0] - y), 1),
    "quantile": (
        Quantile(0.8),
        lambda raw, y: np.maximum(0.8 * (y - raw[0]), 0.2 * (raw[0] - y)),
        1,
    ),
    "huber": (huber(), lambda raw, y: special.huber(DELTA, raw[0] - y), 1),
    "binary": (LogLoss(), lambda raw, y: log_loss(np.stack([0 * y, raw[0]]), y), 2),
    "multiclass": (MulticlassLogLoss(5), log_loss, 1),
    "exponential": (Exponential(), lambda raw, y: np.exp((1 - 2 * y) * raw[0]), 1),
}


def make_rows(loss):
    random, n_classes = np.random.default_rng(0), getattr(loss, "n_classes", 0)
    y = random.integers(n_classes, size=200) if n_classes else random.normal(size=200)
    return 2 * random.normal(size=(loss.n_outputs, len(y))), y, random.uniform(0.1, 2, len(y))


def gradients_of(loss, raw, y):
    inputs = loss.gradient_inputs(HOST, raw, y, np.empty_like(raw))
    by_row = [each[:, None] if np.ndim(each) == 1 else each for each in inputs]
    return HOST.evaluate(loss.gradient, *by_row)


@pytest.mark.parametrize("name", CASES)
def test_gradients_and_hessians(name):
    loss, definition, _ = CASES[name]
    raw, y, _ = make_rows(loss)
    for output, gradient in enumerate(gradients_of(loss, raw, y)):
        step = STEP * np.eye(loss.n_outputs)[:, output, None]
        below, at, above = (definition(raw + side * step, y) for side in (-1, 0, 1))
        assert_allclose(gradient, (above - below) / (2 * STEP), atol=1e-7)
        along, inputs = loss.along(HOST, raw, y, output)
        assert_allclose(HOST.evaluate(along, *inputs)[0], gradient, atol=1e-14)
        if not isinstance(loss, RobustLoss):
            hessian = HOST.evaluate(loss.hessian, gradient, 1.0)
            assert_allclose(hessian, (above - 2 * at + below) / STEP**2, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_values_from_scores_and_from_gradients(name):
    loss, definition, factor = CASES[name]
    raw, y, _ = make_rows(loss)
    expected = factor * definition(raw, y)
    assert_allclose(HOST.evaluate(loss.value, *loss.value_inputs(HOST, raw, y))[0], expected, 1e-10)
    if loss.value_of_gradient is not None:
        values = HOST.evaluate(loss.value_of_gradient, 0.25, gradients_of(loss, raw, y))
        assert_allclose(values.sum(axis=0), expected * 0.25**loss.degree, 1e-10)


@pytest.mark.parametrize("name", [name for name in CASES if name != "huber"])
def test_the_baseline_is_the_constant_of_least_loss(name):
    loss, definition, _ = CASES[name]
    _, y, weights = make_rows(loss)
    raw = np.repeat(loss.baseline(HOST, y, weights)[:, None], len(y), axis=1)
    least = weights @ definition(raw, y)
    for step in STEP * np.concatenate([np.eye(loss.n_outputs), -np.eye(loss.n_outputs)]):
        assert weights @ definition(raw + step[:, None], y) > least


def test_a_confident_row_keeps_a_precise_gradient():
    gradient = HOST.evaluate(losses.binary_gradient, np.array([60.0, -60.0]), np.array([1, 0]))
    assert_allclose(gradient, [-np.exp(-60), np.exp(-60)], rtol=1e-14)


def test_the_guard_only_raises_hessians_that_would_step_too_far():
    gradient = np.linspace(-1, 1, 200)
    plain = HOST.evaluate(losses.log_loss_hessian, gradient, 1.0)
    guarded = HOST.evaluate(losses.guarded_log_loss_hessian, gradient, 1.0)
    assert np.abs(gradient / guarded).max() == losses.MAX_NEWTON_STEP
    assert ((guarded == plain) == (np.abs(gradient) <= losses.MAX_NEWTON_STEP * plain)).all()
