import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

from gpuboost.backends.host import HostBackend
from gpuboost.ops.probabilities import sigmoids, softmax

from ..support import assert_same_bits


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (3, 17), (100, 1), (5, 2051)])
def test_softmax_has_the_same_bits_everywhere(backend, shape):
    random = np.random.default_rng(shape)
    raw = random.normal(size=shape) * random.choice([1e-3, 1.0, 900.0], shape[1])
    with HostBackend() as host:
        expected = softmax(host, raw)
    assert_allclose(expected, scipy.special.softmax(raw, axis=0), rtol=1e-13, atol=1e-300)
    assert_same_bits(backend.to_host(softmax(backend, backend.from_host(raw))), expected)


@pytest.mark.parametrize("n_rows", [1, 8200])
def test_sigmoids_have_the_same_bits_everywhere(backend, n_rows):
    raw = np.random.default_rng(n_rows).normal(0, 30, (1, n_rows))
    with HostBackend() as host:
        expected = sigmoids(host, raw, 2.0)
    assert_allclose(expected, scipy.special.expit(raw * [[-2], [2]]), rtol=1e-13)
    assert_same_bits(backend.to_host(sigmoids(backend, backend.from_host(raw), 2.0)), expected)
