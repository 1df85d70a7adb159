"""A sparse table's bins and codes are those of its dense copy."""

import numpy as np
import pytest
from scipy import sparse

from gpuboost.backends.host import HostBackend
from gpuboost.backends.sparse import SparseTable
from gpuboost.data.bins import find_bins
from gpuboost.data.sparse_bins import encode_entries

from ..sparse_tables import make_sparse
from ..support import assert_same_bits


def encode(X, weights=None, max_bins=255, outliers=None):
    with HostBackend() as host:
        none = np.zeros(X.shape[1], bool)
        return encode_entries(host, SparseTable.of(X), weights, max_bins, none, outliers)


def crowded_table(dtype):
    """Columns of every density, in which some values are far commoner than others."""
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 60))
    X[:, ::3] = random.zipf(1.3, (1500, 20))
    X[:, ::4] = np.where(random.random((1500, 15)) < 0.3, -0.5, X[:, ::4])
    X *= random.random(X.shape) < np.linspace(0.02, 1.2, 60)
    mixed = make_sparse(1500, 40, per_row=20, dtype=dtype)[0]
    return sparse.hstack([sparse.csr_array(X.astype(dtype)), mixed], "csr")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("max_bins", [2, 3, 16, 64, 255])
@pytest.mark.parametrize("n_outliers", [0, 1, 4, 40])
@pytest.mark.parametrize("weighted", [False, True])
def test_bins_and_codes(dtype, max_bins, n_outliers, weighted):
    X, random = crowded_table(dtype), np.random.default_rng(n_outliers)
    weights = random.uniform(0.1, 1.1, X.shape[0]) ** 7 if weighted else None
    outliers = random.choice(X.shape[0], n_outliers, replace=False) if n_outliers else None
    entries, dense = encode(X, weights, max_bins, outliers), X.toarray()
    with HostBackend() as host:
        bins = find_bins(host, dense, weights, max_bins, outliers)

    by_row, by_column = (np.tile(entries.zero_bins, (X.shape[0], 1)) for _ in range(2))
    rows = np.arange(X.shape[0]).repeat(np.diff(entries.row_starts))
    columns = np.arange(X.shape[1]).repeat(np.diff(entries.column_starts))
    by_row[rows, entries.row_features] = entries.row_bins
    by_column[entries.column_rows, columns] = entries.column_bins
    assert_same_bits(by_row, by_column)
    for feature, values in enumerate(dense.T):
        own = slice(*entries.offsets[feature : feature + 2])
        n_codes = min(own.stop - own.start, 256)
        assert n_codes >= bins.offsets[feature + 1] - bins.offsets[feature]
        assert_same_bits(entries.lowest[own][:n_codes], bins.lowest[feature, :n_codes])
        assert_same_bits(entries.highest[own][:n_codes], bins.highest[feature, :n_codes])
        codes = np.where(np.isnan(values), 0, 1 + bins.highest[feature, 1:].searchsorted(values))
        assert_same_bits(by_row[:, feature] - own.start, codes)


def test_more_bins_than_an_int32_can_number_are_refused(monkeypatch):
    monkeypatch.setattr("gpuboost.data.sparse_tables.MAX_BINS_IN_ALL", 14)
    with pytest.raises(ValueError, match="5 stored entries and 5 columns"):
        encode(sparse.eye_array(5))
