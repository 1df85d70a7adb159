"""GPUBoost makes the same choices and the same model on every backend."""

from functools import cache

import numpy as np
import pytest

from gpuboost.auto import plan

from ..estimators.every import assert_same
from ..support import predictions
from ..targets import NUMPY, against_numpy
from .tables import NEW_X, NEW_Y, WEIGHTS, X, Y, boost, shops

# name: the target, and the arguments of `boost`
CASES = {
    "values": (Y, {}),
    "two classes": (shops(n_classes=2)[1], {"weights": WEIGHTS, "monotonic_cst": {"price": 1}}),
    "three classes": (shops(n_classes=3)[1], {"class_weight": "balanced", "effort": 2}),
    "groups": (Y, {"loss": "huber", "arguments": {"groups": np.arange(len(Y)) // 7}}),
    "quantiles": (Y, {"loss": "quantile", "alpha": [0.8, 0.2], "effort": 2}),
    "validated": (Y, {"arguments": {"X_val": NEW_X, "y_val": NEW_Y}, "effort": 5}),
    "outputs": (np.column_stack([Y, -(Y**2)]), {"loss": "huber"}),
    "rates": (1 / (1 + np.exp(Y / 9)), {"loss": "cross_entropy"}),
    "offsets": (np.exp(Y / 4), {"loss": "poisson", "arguments": {"offset": WEIGHTS / 9}}),
}


@cache
def expected_for(name):
    y, options = CASES[name]
    with NUMPY.active():
        model = boost(X, y, **options)
        return model, predictions(model, NEW_X)


@against_numpy
@pytest.mark.parametrize("name", CASES)
def test_every_backend_gives_the_same_bits(target, name, monkeypatch):
    monkeypatch.setattr(plan, "ROUNDS_PER_EFFORT", 1)
    y, options = CASES[name]
    found, (expected, wanted) = boost(X, y, device=target.device, **options), expected_for(name)
    assert found.device_.startswith(target.device)
    assert expected.forest_.trees.value.any()
    assert found.forest_ == expected.forest_
    assert_same((found.oof_score_, found.choices_), (expected.oof_score_, expected.choices_))
    assert_same(predictions(found, NEW_X), wanted)
