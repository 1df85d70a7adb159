"""The array code against loops over rows."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuboost.backends import layout
from gpuboost.formulas.splitting import MISSING_CODE, NO_GAIN
from gpuboost.ops import histogram, split, traverse

from ..support import assert_same_model, fit, make_table
from .watching import jobs_of, rows_of, statistics_by_row, watch_fit

CASES = {
    "regression": (0, {}),
    "narrow": (2, {"narrow": True, "update": "newton"}),
    "counted": (3, {"update": "newton", "min_samples_leaf": 4, "min_samples_split": 11}),
    "heavy leaves": (2, {"update": "newton", "min_weight_fraction_leaf": 0.15}),
    "penalised": (0, {"l2_regularization": 3.0, "subsample": 0.6, "max_bins": 8}),
}


@pytest.fixture(scope="module", params=CASES)
def calls(request):
    """The state after each call of one fit, by operation."""
    n_classes, parameters = CASES[request.param]
    found = {}
    watch_fit(
        lambda call: found.setdefault(call.name, []).append(call.after),
        *make_table(83, 3, n_classes, missing=0.15),
        max_depth=4,
        **parameters,
    )
    return found


def busy_nodes(calls):
    """Yield (the state after its split was sought, its line, codes [n, F], statistics [n, S])."""
    codes = calls["encode"][0].codes.by_feature.T.astype(int)
    for state in calls["split_histograms"]:
        for node in jobs_of(state.growth, state.work).reshape(-1, layout.N_FIELDS):
            if len(rows := rows_of(state.growth, node)):
                values = statistics_by_row(state.statistics, node[layout.TREE])
                yield state, node, codes[rows], values[rows]


def goes_left(codes, cut, missing_left):
    return np.where(codes == MISSING_CODE, bool(missing_left), codes <= cut)


def exact_gain(values, left, limits):
    """None if the split is not allowed."""
    l2, sums = Fraction(limits[layout.L2]), [values[rows].sum(axis=0) for rows in (left, ~left)]
    counts = [side[-1] for side in sums]
    if min(counts) < max(1, limits[layout.MIN_LEAF]) or sum(counts) < limits[layout.MIN_SPLIT]:
        return None
    if min(side[1] for side in sums) < limits[layout.MIN_WEIGHT]:
        return None
    scores = [int(side[0]) ** 2 / (int(side[1]) + l2) for side in (*sums, sum(sums))]
    gain = scores[0] + scores[1] - scores[2]
    return float(gain) if gain >= 0 else None


def test_built_and_subtracted_histograms_sum_their_rows(calls):
    for state, node, codes, values in busy_nodes(calls):
        expected = np.zeros_like(state.growth.histograms[0])
        for row_codes, row_values in zip(codes, values, strict=True):
            for feature, code in enumerate(row_codes):
                expected[state.bins.offsets[feature] + code] += row_values
        assert_array_equal(state.growth.histograms[node[layout.SLOT]], expected)


def test_no_allowed_split_beats_the_chosen_one(calls):
    for state, node, codes, values in busy_nodes(calls):
        limits = state.growth.limits[node[layout.TREE]]
        candidates = [
            exact_gain(values, goes_left(feature, cut, missing_left), limits)
            for feature in codes.T
            for cut in set(feature)
            for missing_left in (0, 1)
        ]
        gains = [gain for gain in candidates if gain is not None]
        targets = state.statistics.targets[node[layout.TREE], rows_of(state.growth, node)]
        if not gains or len(set(targets[values[:, 1] > 0])) == 1:
            assert node[layout.GAIN] == NO_GAIN
            continue
        feature, cut, missing_left = node[[layout.FEATURE, layout.CUT, layout.MISSING_LEFT]]
        achieved = exact_gain(values, goes_left(codes[:, feature], cut, missing_left), limits)
        assert achieved == pytest.approx(max(gains), rel=1e-9)
        assert achieved == pytest.approx(node[layout.GAIN].view(np.float64), rel=1e-9)


def test_children_hold_the_rows_that_the_threshold_sends_them(calls):
    X = calls["encode"][0].X
    for state in calls["partition"]:
        growth = state.growth
        for at, parent in enumerate(growth.nodes[state.parents]):
            rows = rows_of(growth, parent) if parent[layout.GAIN] != NO_GAIN else np.arange(0)
            values = X[rows, parent[layout.FEATURE]]
            below = values <= parent[layout.THRESHOLD].view(np.float64)
            left = np.where(np.isnan(values), bool(parent[layout.MISSING_LEFT]), below)
            for side, expected in enumerate([rows[left], rows[~left]]):
                child = growth.nodes[state.first_child + 2 * at + side]
                assert sorted(rows_of(growth, child)) == sorted(expected)


def test_prediction_repeats_the_scores_that_training_reached(calls):
    assert_array_equal(calls["traverse"][0].result, calls["add_leaves"][-1].raw)


def test_the_size_of_temporary_arrays_changes_nothing(monkeypatch):
    X, y = make_table(200, 5, 3)
    expected = fit(X, y)
    probabilities = expected.predict_proba(X)
    monkeypatch.setattr(histogram, "ENTRIES_AT_ONCE", 1300)
    monkeypatch.setattr(split, "BINS_AT_ONCE", 1500)
    monkeypatch.setattr(traverse, "PATHS_AT_ONCE", 70)
    assert_same_model(fit(X, y), expected)
    assert_array_equal(expected.predict_proba(X), probabilities)
