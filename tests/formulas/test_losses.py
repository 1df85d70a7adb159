"""Each loss's value and derivatives against its definition and finite differences of that."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from gpuboost.backends.host import HOST
from gpuboost.ensemble.class_losses import (
    CrossEntropy,
    Exponential,
    LogLoss,
    MulticlassCrossEntropy,
    MulticlassLogLoss,
)
from gpuboost.ensemble.losses import SquaredError
from gpuboost.ensemble.robust_losses import Huber, Quantile, RobustLoss
from gpuboost.ensemble.tweedie import Tweedie
from gpuboost.formulas import losses

STEP = 1e-4
DELTA = 1.5


@pytest.fixture(autouse=True)
def _as_in_a_fit():
    with np.errstate(all="ignore"):
        yield


def log_loss(scores, y):
    return special.logsumexp(scores, axis=0) - scores[y, np.arange(len(y))]


def huber():
    loss = Huber(0.9)
    loss.constants = (DELTA,)
    return loss


def half_deviance(power):
    def definition(raw, y):
        mean = np.exp(raw[0])
        if power == 1:
            return special.xlogy(y, y / mean) - y + mean
        if power == 2:
            return np.log(mean / y) + y / mean - 1
        a, b = 1 - power, 2 - power
        return y**b / (a * b) - y * mean**a / a + mean**b / b

    return definition


# name: the loss, its definition, and how many times that is reported
CASES = {
    "squared": (SquaredError(), lambda raw, y: (raw[0] - y) ** 2 / 2, 2),
    "absolute": (Quantile((0.5,), 2.0), lambda raw, y: abs(raw[0] - y), 1),
    "quantile": (
        Quantile((0.8,)),
        lambda raw, y: np.maximum(0.8 * (y - raw[0]), 0.2 * (raw[0] - y)),
        1,
    ),
    "huber": (huber(), lambda raw, y: special.huber(DELTA, raw[0] - y), 1),
    "binary": (LogLoss(), lambda raw, y: log_loss(np.stack([0 * y, raw[0]]), y), 2),
    "multiclass": (MulticlassLogLoss(5), log_loss, 1),
    "exponential": (Exponential(), lambda raw, y: np.exp((1 - 2 * y) * raw[0]), 1),
    "poisson": (Tweedie(1.0), half_deviance(1.0), 2),
    "tweedie": (Tweedie(1.3), half_deviance(1.3), 2),
    "gamma": (Tweedie(2.0), half_deviance(2.0), 2),
    "probability": (CrossEntropy(), lambda raw, y: np.logaddexp(0, raw[0]) - y * raw[0], 1),
    "distribution": (
        MulticlassCrossEntropy(4),
        lambda raw, y: -(y * special.log_softmax(raw, axis=0)).sum(axis=0),
        1,
    ),
}


def make_rows(loss):
    """The loss for these rows, their scores, their targets as [lines, N], and their weights."""
    random, n_classes = np.random.default_rng(0), getattr(loss, "n_classes", 0)
    y = random.integers(n_classes, size=200) if n_classes else random.normal(size=200)
    if isinstance(loss, Tweedie):
        y = np.exp(y) * ((y > -0.5) | (loss.power == 2))
    if isinstance(loss, CrossEntropy):
        y = random.dirichlet(np.ones(n_classes), 200).T[-loss.n_outputs :]
    y, weights = np.atleast_2d(y), random.uniform(0.1, 2, 200)
    raw = 2 * random.normal(size=(loss.n_outputs, 200))
    own = loss if isinstance(loss, Huber) else loss.for_rows(HOST, y, weights)
    return own, raw, y, weights


def case(name):
    loss, definition, factor = CASES[name]
    return *make_rows(loss), lambda raw, y: definition(raw, np.squeeze(y)), factor


def evaluate(formula, inputs):
    return HOST.evaluate(formula, *(x[:, None] if np.ndim(x) == 1 else x for x in inputs))


def derivatives_of(loss, raw, y):
    """Gradients, and the factors of their hessians."""
    inputs = loss.gradient_inputs(HOST, raw, y, np.empty_like(raw))
    if loss.derivatives is None:
        return evaluate(loss.gradient, inputs), np.full(raw.shape, loss.hessian_factor)
    return evaluate(loss.derivatives, inputs)


@pytest.mark.parametrize("name", CASES)
def test_gradients_and_hessians(name):
    loss, raw, y, _, definition, _ = case(name)
    damping = loss.n_outputs / (loss.n_outputs - 1) if loss.is_joint else 1  # Friedman's
    for output, (gradient, factor) in enumerate(zip(*derivatives_of(loss, raw, y), strict=True)):
        step = STEP * np.eye(loss.n_outputs)[:, output, None]
        below, at, above = (definition(raw + side * step, y) for side in (-1, 0, 1))
        assert_allclose(gradient, (above - below) / (2 * STEP), atol=1e-7)
        assert_allclose(evaluate(*loss.along(HOST, raw, y, output))[0], gradient, atol=1e-14)
        if not isinstance(loss, RobustLoss):
            hessian = HOST.evaluate(loss.hessian, gradient, factor) / damping
            assert_allclose(hessian, (above - 2 * at + below) / STEP**2, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_values_from_scores_and_from_gradients(name):
    loss, raw, y, _, definition, factor = case(name)
    expected = factor * definition(raw, y)
    assert_allclose(evaluate(loss.value, loss.value_inputs(HOST, raw, y))[0], expected, 1e-10)
    if loss.value_of_gradient is not None:
        values = HOST.evaluate(loss.value_of_gradient, 0.25, derivatives_of(loss, raw, y)[0])
        assert_allclose(values.sum(axis=0), expected * 0.25**loss.degree, 1e-10)


@pytest.mark.parametrize("name", [name for name in CASES if name != "huber"])
def test_the_baseline_is_the_constant_of_least_loss(name):
    loss, _, y, weights, definition, _ = case(name)
    raw = np.repeat(loss.baseline(HOST, y, weights)[:, None], len(weights), axis=1)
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
