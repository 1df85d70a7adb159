"""Files that earlier versions wrote."""

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.saving.container import VERSION

from ..estimators.every import NAMES, assert_same, public_state
from ..targets import on
from .samples import RELEASED, VARIANTS, new_rows, predictions

FILES = sorted(RELEASED.glob("*/*.gpuboost"))


def test_this_version_has_a_file_of_each_estimator():
    found = {path.stem for path in FILES if path.parent.name == f"version-{VERSION}"}
    assert found == {*NAMES, *VARIANTS}


@on("numpy", "cpu-2")
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_they_open_and_predict_the_same_bits(target, path):
    model = gb.load(path)
    found = predictions(model)
    with np.load(path.with_suffix(".npz")) as expected:
        assert_same({name: found[name] for name in expected}, dict(expected))
    assert type(model).__name__ == path.stem.partition("-")[0]
    assert public_state(model)["feature_names_in_"].tolist() == list(new_rows())
