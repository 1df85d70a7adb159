import itertools

import numpy as np
import pytest

from gpuboost.data.bundles import find_bundles

from ..support import assert_matches_numpy
from ..targets import against_numpy


@pytest.mark.parametrize("seed", range(5))
def test_every_feature_is_one_digit_of_a_byte(seed):
    n_codes = np.random.default_rng(seed).choice([1, 2, 3, 5, 16, 17, 128, 129, 256], 50)
    bundles, digits = find_bundles(n_codes)
    assert sorted(digits[:, 0]) == list(range(50))
    for first, last in itertools.pairwise(bundles):
        features, places = digits[first:last].T
        sizes = np.cumprod([1, *n_codes[features]])
        assert places.tolist() == sizes[:-1].tolist()
        assert sizes[-1] <= 256


def test_five_flags_share_a_byte():
    assert find_bundles(np.full(100, 3))[0].tolist() == list(range(0, 101, 5))


@against_numpy
@pytest.mark.parametrize(("n_rows", "n_features"), [(500, 200), (21_000, 12)])
@pytest.mark.parametrize("min_samples_leaf", [1, 3], ids=["uncounted", "counted"])
def test_few_valued_columns_give_the_same_model(target, n_rows, n_features, min_samples_leaf):
    random = np.random.default_rng(0)
    levels = random.choice([1, 2, 2, 4, 15, 63, 127], n_features)
    X = random.integers(levels, size=(n_rows, n_features)).astype(float)
    y = (X / levels).sum(axis=1) + random.normal(size=n_rows)
    X[random.random(X.shape) < 0.05] = X[:, 3] = np.nan
    labels = (y > np.median(y)).astype(int)
    assert_matches_numpy(target, X, labels, update="newton", min_samples_leaf=min_samples_leaf)
