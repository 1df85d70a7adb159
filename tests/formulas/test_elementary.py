from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuboost.backends.host import HOST
from gpuboost.formulas import elementary, fixed_point, hashing, losses, splitting
from gpuboost.formulas.trace import trace
from gpuboost.ops.elementwise import map_rows

from ..support import assert_same_bits, awkward_floats
from ..targets import against_numpy

RANDOM = np.random.default_rng(0)
EXPONENTS = np.concatenate([np.linspace(-745, 709.78, 3001), RANDOM.normal(size=1000) ** 5 / 100])
POSITIVES = np.concatenate(
    [
        RANDOM.integers(1, 0x7FF << 52, 2000).view(np.float64),
        RANDOM.integers(1, 1 << 52, 200).view(np.float64),
        RANDOM.uniform(0.5, 2, 2000),
        1 + np.arange(-50, 50) * 2.0**-52,
    ]
)


def evaluate(formula, *inputs):
    with np.errstate(all="ignore"):
        return HOST.evaluate(formula, *map(np.asarray, inputs))


@pytest.mark.parametrize(
    ("formula", "exact", "values"),
    [(elementary.exp, Decimal.exp, EXPONENTS), (elementary.log, Decimal.ln, POSITIVES)],
    ids=["exp", "log"],
)
def test_within_two_units_in_the_last_place(formula, exact, values):
    with localcontext(prec=40):
        expected = np.array([float(exact(Decimal(value))) for value in values])
    assert (np.abs(evaluate(formula, values) - expected) <= 2 * np.spacing(np.abs(expected))).all()


def test_exp_at_and_past_its_limits():
    x = [0.0, -0.0, 5e-324, 709.79, 1e308, np.inf, -745.1, -745.2, -1e308, -np.inf, np.nan]
    expected = [1, 1, 1, np.inf, np.inf, np.inf, 5e-324, 0, 0, 0, np.nan]
    assert_array_equal(evaluate(elementary.exp, x), expected)


def test_log_at_and_past_its_limits():
    x = [1.0, 0.0, -0.0, np.inf, -5e-324, -1.0, -np.inf, np.nan]
    assert_array_equal(evaluate(elementary.log, x), [0, -np.inf, -np.inf, np.inf, *[np.nan] * 4])


def test_a_midpoint_separates_any_two_values():
    ordered = np.unique(awkward_floats("float64"))[:-1]
    below, above = (ordered[at] for at in np.triu_indices(len(ordered), 1))
    middle = evaluate(splitting.midpoint, below, above)
    assert ((below <= middle) & (middle < above)).all()
    assert evaluate(splitting.midpoint, 1e308, 1.5e308) == 1.25e308


def float_formulas(xp, x, y):
    bits = xp.bits_of(x)
    return (
        elementary.exp(xp, x),
        elementary.log(xp, x),
        elementary.minimum(xp, x, y),
        elementary.maximum(xp, x, y),
        splitting.midpoint(xp, x, y),
        losses.binary_gradient(xp, x, bits & 1),
        fixed_point.scale_for(xp, fixed_point.magnitude(xp, x), 15),
        xp.to_float(hashing.derive(xp, bits & 0xFFFFFFFF, bits >> 32)),
        xp.to_float(splitting.value_side(xp, x, y, bits & 1)),
        xp.to_float(bits),
        xp.floor(x),
        -x,
        x / y,
        x * y + x,  # differs if it is fused
    )


@against_numpy
def test_every_backend_gives_the_same_bits(backend):
    awkward = awkward_floats("float64")
    ordinary = np.concatenate([EXPONENTS, POSITIVES])
    x = np.concatenate([np.repeat(awkward, len(awkward)), ordinary])[None, :]
    y = np.concatenate([np.tile(awkward, len(awkward)), np.roll(ordinary, 1)])[None, :]
    expected = evaluate(float_formulas, x, y)
    outputs = tuple(backend.empty(x.shape, backend.xp.float64) for _ in expected)
    map_rows(backend, float_formulas, (backend.from_host(x), backend.from_host(y)), outputs)
    for at, pair in enumerate(zip(map(backend.to_host, outputs), expected, strict=True)):
        # IEEE 754 leaves the sign and payload of a computed NaN to the processor.
        assert_same_bits(*(np.where(np.isnan(each), np.nan, each) for each in pair), f"result {at}")


@pytest.mark.parametrize(
    ("formula", "message"),
    [(lambda xp, x: x if x > 0.0 else -x, "cannot branch"), (lambda xp, x: x + 1, "mixes kinds")],
)
def test_tracing_refuses_what_backends_would_disagree_on(formula, message):
    with pytest.raises(TypeError, match=message):
        trace(formula, ("float",))
