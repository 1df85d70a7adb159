"""Nodes that try only a few random cuts of each feature."""

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends.host import HOST
from gpuboost.formulas.splitting import drawn_cut

from ..support import make_level_table
from ..targets import against_numpy
from .watching import compare_on, watched


@pytest.mark.parametrize(("n_draws", "n_cuts"), [(1, 1), (1, 254), (2, 3), (4, 50), (7, 8)])
def test_draws_are_distinct_and_every_cut_is_as_likely(n_draws, n_cuts):
    priorities = np.arange(2**16)[:, None]
    cuts = HOST.evaluate(drawn_cut, np.arange(n_draws), *np.int64([n_draws, n_cuts]), priorities)
    counts = np.bincount(cuts.ravel())
    assert (np.diff(cuts) > 0).all()
    assert len(counts) == n_cuts
    assert np.ptp(counts) <= 2


@against_numpy
def test_every_backend_takes_the_same_cuts(backend):
    calls, (X, y) = [], make_level_table(300, (5, 40))
    with watched(calls.append):
        gb.GPUBoostRegressor(categorical_features=[2], random_state=0, device="cpu").fit(X, y)
    splits = [call for call in calls if call.name == "split_histograms"]
    assert splits
    for call in splits[::11]:
        compare_on(backend, call)
