"""Members' rows and columns come up as often as they should."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuboost.backends.host import HostBackend
from gpuboost.ensemble import sampling
from gpuboost.ensemble.sampling import Sampling, member_columns, member_seeds

SEEDS = member_seeds(0, 0, 3000)
WEIGHTS = np.array([0.0, 0.25, 0.25, 0.5, 1.0])


@pytest.mark.parametrize(
    ("weights", "replace", "expected"),
    [
        (None, False, [0.4] * 5),
        (WEIGHTS, True, WEIGHTS),
        # First with chance p, or second: p * (1 + the sum over the others of q / (1 - q)).
        (WEIGHTS, False, [0, 13 / 42, 13 / 42, 4 / 7, 17 / 21]),
    ],
)
def test_rows(weights, replace, expected):
    with HostBackend() as host:
        sampler = Sampling(5, 2, weights, replace).on(host)
        counts = np.array([sampler.counts(seed) for seed in SEEDS.tolist()])
    assert (counts.sum(axis=1) == 2).all()
    assert counts.max() == 1 + replace
    assert_allclose(counts.mean(axis=0), expected, rtol=0.08)


@pytest.mark.parametrize(("replace", "repeats"), [(False, 0), (True, 1 / 4)])
def test_columns(replace, repeats):
    columns = member_columns(SEEDS, 4, 2, replace)
    assert_allclose(np.bincount(columns.ravel()) / len(SEEDS), [0.5] * 4, rtol=0.06)
    assert (columns[:, 0] == columns[:, 1]).mean() == pytest.approx(repeats, rel=0.1)


@pytest.mark.parametrize("weighted", [False, True])
def test_counts_made_a_few_draws_at_a_time_are_those_of_the_rows(backend, monkeypatch, weighted):
    monkeypatch.setattr(sampling, "DRAWS_AT_ONCE", 64)
    weights = backend.from_host(np.linspace(0, 1, 30)) if weighted else None
    bootstrap = sampling.Bootstrap(backend, 30, 1000, weights)
    expected = np.bincount(backend.to_host(bootstrap.rows(7)), minlength=30)
    assert backend.to_host(bootstrap.counts(7)).tolist() == expected.tolist()
