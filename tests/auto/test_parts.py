"""Folds, target statistics, screening, blending and the calendar, each by itself."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuboost.auto.blending import blend_weights
from gpuboost.auto.folds import NEVER_HELD, deal_folds, validated
from gpuboost.auto.screening import screen
from gpuboost.auto.target_statistics import PRIOR_ROWS, CellTargets
from gpuboost.backends.host import HOST
from gpuboost.formulas.calendar import PARTS
from gpuboost.model.derived import Key

RANDOM = np.random.default_rng


def test_folds_share_each_class_out_evenly():
    strata = RANDOM(0).choice(4, 503, p=[0.7, 0.2, 0.08, 0.02])
    folds = deal_folds(np.arange(503), strata, 10, 10, seed=1)
    counts = pd.crosstab(strata, folds.of_row).to_numpy()
    assert np.ptp(counts, axis=1).max() == np.ptp(counts.sum(axis=0)) == 1


def test_a_group_has_one_fold_and_one_turn():
    units = np.unique(RANDOM(0).integers(60, size=400), return_inverse=True)[1]
    folds = deal_folds(units, np.zeros(400, int), 10, 4, seed=1)
    by_unit = pd.DataFrame({"fold": folds.of_row, "turn": folds.turns(3)}).groupby(units)
    assert (by_unit.nunique() == 1).all(axis=None)
    assert set(folds.of_row) == {NEVER_HELD, 0, 1, 2, 3}


def test_validation_rows_come_last_together():
    folds = validated(np.arange(5), 3)
    assert folds.held_rows.tolist() == [5, 6, 7]
    assert folds.turns(0)[:5].max() < folds.turns(0)[5:].min()


def test_a_rows_mean_is_that_of_its_cell_in_earlier_turns():
    random = RANDOM(0)
    y, weights = random.normal(size=80) + 100, random.uniform(0.1, 2, 80)
    cells, turns = random.integers(5, size=80), random.integers(30, size=80)
    found = CellTargets(y[None], weights, turns).means_before(cells, turns)[:, 0]
    for row in np.flatnonzero(turns > turns.min()):
        seen = turns < turns[row]
        own, mean = seen & (cells == cells[row]), np.average(y[seen], weights=weights[seen])
        excess = weights[own] @ (y[own] - mean) / (weights[own].sum() + PRIOR_ROWS * weights.mean())
        assert found[row] == pytest.approx(excess, abs=1e-12)


def test_no_row_sees_its_own_label():
    random = RANDOM(0)
    y, cells, turns = np.arange(60) % 2.0, random.integers(20, size=60), random.permutation(60)

    def means(labels):
        return CellTargets(labels[None], np.ones(60), turns).means_before(cells, turns)

    for row in range(60):
        assert means(np.where(np.arange(60) == row, 1 - y, y))[row] == means(y)[row]


def test_sizes_leave_out_the_rows_own_group():
    targets = CellTargets(np.arange(5.0)[None], np.ones(5), np.array([0, 0, 1, 2, 2]))
    assert targets.other_sizes(np.array([0, 0, 0, 0, 1]))[:, 0].tolist() == [2, 2, 3, 3, 0]


@pytest.mark.parametrize("has_effect", [False, True])
def test_screening_finds_a_pair_and_nothing_in_noise(has_effect):
    random = RANDOM(0)
    codes = {Key(at, np.arange(10.0)): random.integers(1, 12, size=3000) for at in range(5)}
    columns, residuals = list(codes.values()), random.normal(size=(1, 3000))
    residuals += has_effect * random.normal(size=(12, 12))[columns[1], columns[3]]
    found = screen(codes, residuals, 1, range(5), combines=True)
    assert [{key.column for key in keys} for keys in found] == [{1, 3}] * has_effect


def test_blending_finds_the_weights_and_makes_none_negative():
    moves = list(RANDOM(0).normal(size=(3, 1, 5000)))
    y = 0.3 * moves[0] + 1.1 * moves[1] - 0.5 * moves[2]

    def loss_of(raw):
        return np.mean((raw - y) ** 2)

    weights = blend_weights(np.zeros_like(y), moves, loss_of, loss_of)
    assert_allclose(weights, [0.3, 1.1, 0], atol=0.02)
    assert weights[2] == 0


def test_the_calendar_is_pandas():
    seconds = np.append(RANDOM(0).integers(-(2**33), 2**33, 5000), [-1, 0, 951_782_400])
    times = pd.DatetimeIndex(seconds.astype("M8[s]"))
    for name, part in PARTS.items():
        assert_array_equal(
            np.floor(HOST.evaluate(part, seconds * 1.0)),
            getattr(times, name.replace("weekday", "day_of_week")),
            name,
        )
        assert np.isnan(HOST.evaluate(part, np.array([np.nan])))
