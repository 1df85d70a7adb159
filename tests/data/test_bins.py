import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuboost.backends.host import HOST
from gpuboost.data.bins import find_bins

from ..support import assert_same_bits, awkward_floats, column
from ..targets import against_numpy

N_ROWS = 5003


def columns():
    random = np.random.default_rng(0)
    normal, uniform = random.normal(size=N_ROWS), random.random(N_ROWS)
    return {
        "normal": normal,
        "skewed": np.exp(8 * normal),
        "mostly zero": np.where(uniform < 0.8, 0, normal),
        "common at both ends": np.clip(normal, -0.5, 0.5),
        "many common": np.where(uniform < 0.8, np.round(3 * normal), normal),
        "a long tail of rare values": np.floor(1 / uniform),
        "mostly missing": np.where(uniform < 0.8, np.nan, normal),
        "awkward": random.choice(awkward_floats("float64"), N_ROWS),
        "constant": np.ones(N_ROWS),
    }


COLUMNS = columns()


def bounds_of(values, max_bins, weights=None):
    bins = find_bins(HOST, column(values), weights, max_bins)
    return bins.lowest[0, 1 : bins.offsets[1]], bins.highest[0, 1 : bins.offsets[1]]


def count_in(values, lowest, highest):
    return ((lowest <= column(values)) & (column(values) <= highest)).sum(axis=0)


@pytest.mark.parametrize("max_bins", [2, 3, 16, 255])
@pytest.mark.parametrize("name", COLUMNS)
def test_bins_share_out_the_values_in_order(name, max_bins):
    values = COLUMNS[name][~np.isnan(COLUMNS[name])]
    lowest, highest = bounds_of(COLUMNS[name], max_bins)
    assert min(2, len(set(values))) <= len(lowest) <= max_bins
    assert set(lowest) | set(highest) <= set(values)
    assert (highest[:-1] < lowest[1:]).all()
    assert count_in(values, lowest, highest).sum() == len(values)


@pytest.mark.parametrize("max_bins", [2, 7, 255])
def test_distinct_values_are_cut_at_their_quantiles(max_bins):
    ordered = sorted(COLUMNS["skewed"])
    expected = [ordered[-(-part * N_ROWS // max_bins) - 1] for part in range(1, max_bins + 1)]
    assert_array_equal(bounds_of(COLUMNS["skewed"], max_bins)[1], expected)


def test_few_values_are_all_kept_however_rare():
    values = np.concatenate([np.zeros(100_000), np.arange(255.0)])
    assert_array_equal(bounds_of(values, 255), [np.arange(255)] * 2)


def test_a_common_value_has_a_bin_to_itself_and_wastes_no_others():
    lowest, highest = bounds_of(COLUMNS["mostly zero"], 32)
    assert ((lowest == 0) & (highest == 0)).any()
    assert len(lowest) >= 30


@pytest.mark.parametrize("at", [0, 0.5, 1])
def test_the_few_other_rows_of_a_sparse_column_get_all_the_bins(at):
    values = np.concatenate([np.full(1_000_000, at), np.random.default_rng(0).random(1000)])
    counts = count_in(values[-1000:], *bounds_of(values, 255))
    assert len(counts) >= 253
    assert counts.max() <= 4


def test_a_missing_column_has_no_bins():
    assert_array_equal(bounds_of(np.full(9, np.nan), 255), [[], []])


@pytest.mark.parametrize("name", COLUMNS)
def test_weights_equal_repeated_rows(name):
    repeats = np.random.default_rng(1).integers(1, 4, N_ROWS)
    expected = bounds_of(np.repeat(COLUMNS[name], repeats), 40)
    assert_array_equal(bounds_of(COLUMNS[name], 40, repeats / 2), expected)


@against_numpy
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("long_line", [N_ROWS, N_ROWS + 1])
def test_every_backend_finds_the_same_bins(backend, weighted, long_line, monkeypatch):
    monkeypatch.setattr("gpuboost.backends.cuda.backend.LONG_LINE", long_line)
    X = np.stack([*COLUMNS.values(), np.full(N_ROWS, np.nan)], axis=1)
    weights = np.random.default_rng(1).uniform(1e-9, 2, N_ROWS) if weighted else None
    placed = backend.from_host(X), backend.from_host(weights) if weighted else None
    for actual, expected in zip(
        find_bins(backend, *placed, 50), find_bins(HOST, X, weights, 50), strict=True
    ):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("max_bins", [2, 50, 255])
def test_a_column_gets_the_same_bins_among_others_as_alone(weighted, max_bins):
    X = np.stack([np.full(N_ROWS, np.nan), *COLUMNS.values(), np.ones(N_ROWS)], axis=1)
    weights = np.random.default_rng(1).uniform(1e-9, 2, N_ROWS) if weighted else None
    given = weights, max_bins, np.array([3, 77, 500])
    together = find_bins(HOST, X, *given)
    for at in range(X.shape[1]):
        alone = find_bins(HOST, X[:, at : at + 1], *given)
        assert_same_bits(together.lowest[at], alone.lowest[0])
        assert_same_bits(together.highest[at], alone.highest[0])
