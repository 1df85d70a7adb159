"""`split_rows`: its array code against a search of every split, and each backend against that."""

from functools import cache

import numpy as np
import pytest
from scipy.special import xlogy

from gpuboost.backends import layout
from gpuboost.backends.host import HOST
from gpuboost.formulas.criteria import random_threshold
from gpuboost.formulas.hashing import feature_priority
from gpuboost.formulas.splitting import MISSING_CODE, NO_GAIN

from ..targets import against_numpy
from .levels import CRITERIA, call_of, make_level
from .watching import compare_on

SMALL = [0, 1, 2, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33]
RAGGED = [*SMALL, 63, 64, 65, 96, 97, 128, 129, 255, 257]
LARGE = [511, 513, 1025, 2048, 2049]
LIMITED = {"limits": {layout.MIN_WEIGHT: 2.5, layout.MIN_GAIN: 0.8}, "min_leaf": 2, "min_split": 7}
PENALISED = {"limits": {layout.L2: 2.0}, "own_values": True}
DRAWING_ON = {"n_features": 9, "n_constant": 6, "own_columns": True}

VARIANTS = {
    "exact": {},
    "two outputs, binned": {"n_classes": (4, 2), "max_bins": 12, "n_drawn": 4},
    "random": {"random_cuts": True, "missing": 0.3},
    "ties": {"weighted": False, "decimals": 0, "missing": 0, "n_drawn": 4},
}
# name: the sizes of nodes, the criterion, options
LEVELS = {
    **{
        f"{criterion}, {name}": (RAGGED, criterion, options)
        for criterion in CRITERIA
        for name, options in VARIANTS.items()
    },
    "limited": (RAGGED, "squared_error", LIMITED),
    "limited classes": (RAGGED, "entropy", LIMITED | {"max_bins": 255}),
    "penalised": (RAGGED, "squared_error", PENALISED),
    "drawing on": (RAGGED, "gini", DRAWING_ON),
    "drawing on at random": (RAGGED, "gini", DRAWING_ON | {"random_cuts": True, "max_bins": 5}),
    "nothing to split": (SMALL, "gini", {"n_constant": 4}),
    "mostly missing": (RAGGED, "squared_error", {"missing": 0.9}),
    "many nodes": ([2, 3, 6] * 200, "gini", {}),
    "140 features": ([*SMALL, 130], "gini", {"n_features": 140, "n_drawn": 11}),
    "all of 140 features": ([2, 3, 40], "squared_error", {"n_features": 140, "n_drawn": 140}),
    "40 classes": ([*SMALL, 300], "entropy", {"n_classes": (40,)}),
    "40 classes, binned": ([*SMALL, 2100], "error", {"n_classes": (40,), "max_bins": 255}),
    "200 classes at random": ([9, 200], "gini", {"n_classes": (200,), "random_cuts": True}),
    "9 outputs": ([*SMALL, 200], "squared_error", {"n_classes": (1,) * 9}),
    "large": (LARGE, "gini", {}),
    "large, tied": (LARGE, "squared_error", {"decimals": 2, "weighted": False}),
    "large, binned": (LARGE, "poisson", {"max_bins": 255, "n_drawn": 4}),
    "large, random": (LARGE, "squared_error", {"random_cuts": True}),
    **{
        f"random, {name}": (sizes, criterion, options | {"random_cuts": True})
        for name, (sizes, criterion, options) in {
            "none missing": (RAGGED, "poisson", {"missing": 0, "n_drawn": 4}),
            "mostly missing, tied": (RAGGED, "gini", {"missing": 0.8, "decimals": 0}),
            "limited": (RAGGED, "entropy", LIMITED | {"n_classes": (4, 2)}),
            "3 outputs": (RAGGED, "squared_error", {"n_classes": (1,) * 3}),
            "19 of 21 features": ([*SMALL, 3000], "gini", {"n_features": 21, "n_drawn": 19}),
            "drawing on": (SMALL, "gini", {"n_features": 20, "n_constant": 18, "n_drawn": 1}),
            "blocks of rows": ([4096, 4097, 9000], "squared_error", {"missing": 1e-4}),
            "blocks of bins": ([4096, 4097, 9000], "gini", {"max_bins": 9, "missing": 1e-4}),
        }.items()
    },
    "over 65,536 codes": ([20_000, 50_000], "squared_error", {"n_features": 3, "missing": 0.01}),
}


@cache
def expected_call(name):
    sizes, criterion, options = LEVELS[name]
    return call_of(make_level(sizes, criterion, **options))


@against_numpy
@pytest.mark.parametrize("name", LEVELS)
def test_levels(backend, name):
    call = expected_call(name)
    assert (call.after.growth.nodes[1:-1, layout.GAIN] == NO_GAIN).all() == ("nothing" in name)
    compare_on(backend, call)


def fall_in_impurity(criterion, targets, l2, values, weights, left):
    """The textbook gain for `values` [outputs, rows], or None if the split is not allowed."""
    if targets.labelled:
        values = (values[..., None] == np.arange(targets.channels[-1])).any(axis=0).T
    sides = np.array([left, ~left, left | ~left]) * weights
    sums, totals, signs = sides @ values.T, sides.sum(axis=1, keepdims=True), np.array([1, 1, -1])
    squares = signs @ (sums**2 / (totals + l2)).sum(axis=1)
    if criterion in ("squared_error", "gini"):
        return None if l2 and squares < 0 else squares
    if criterion == "error":
        majorities = np.maximum.reduceat(sums, targets.channels[:-1], axis=1).sum(axis=1)
        return max(signs @ majorities, 0.0)
    if criterion == "poisson" and not sums.all():
        return None
    gain, shares = signs @ xlogy(sums, sums / totals).sum(axis=1), totals[:2] / totals[2]
    return gain / -xlogy(shares, shares).sum() if criterion == "gain_ratio" else gain


def every_split(call, criterion, node, rows):
    """The gain of each split that the node may choose, by its feature and the rows on its left."""
    ranks, targets, rule, tree = call.ranks, call.targets, call.rule, node[layout.TREE]
    weights, limits = targets.weights[tree, rows], call.growth.limits[tree]
    values = targets.values[tree % len(targets.values)][:, rows]
    if len(rows) < rule.min_split or (values == values[:, :1]).all():
        return {}
    priorities = HOST.evaluate(
        feature_priority, node[layout.KEY], np.arange(rule.features.shape[1])
    )
    found = {}
    for turn, place in enumerate(priorities.argsort()):
        if found and turn >= rule.n_drawn:
            break
        feature = rule.features[tree, place]
        codes, start = ranks.by_feature[feature, rows].astype(int), ranks.offsets[feature]
        is_missing, lowest = codes == MISSING_CODE, ranks.lowest[start + codes]
        thresholds = np.unique(lowest[~is_missing])
        if rule.random and len(thresholds):
            bounds = ranks.highest[start + codes[~is_missing].min()], thresholds[-1]
            thresholds = HOST.evaluate(random_threshold, *bounds, priorities[[place]]).tolist()
            thresholds.append(np.inf)
        for threshold in thresholds:
            for left in (lowest <= threshold, (lowest <= threshold) | is_missing):
                is_big = min(left.sum(), (~left).sum()) >= rule.min_leaf
                if is_big and min(weights @ left, weights @ ~left) >= limits[layout.MIN_WEIGHT]:
                    given = criterion, targets, limits[layout.L2], values, weights, left
                    if (gain := fall_in_impurity(*given)) is not None:
                        found[feature, left.tobytes()] = gain
    return found


def check_threshold(call, node, rows, is_used):
    """It sends the rows as the cut does, from halfway between the sides. Returns who goes left."""
    ranks, (feature, cut, missing_left) = call.ranks, node[layout.FEATURE : layout.THRESHOLD]
    codes, threshold = ranks.by_feature[feature, rows], node.view(np.float64)[layout.THRESHOLD]
    lowest, highest = (each[ranks.offsets[feature] + codes.astype(int)] for each in ranks[2:4])
    is_missing = codes == MISSING_CODE
    below, above = ~is_missing & (codes <= cut), codes > cut
    assert (highest[below] <= threshold).all()
    assert (lowest[above] > threshold).all()
    if not (above & is_used).any():
        assert threshold == np.inf
    elif not call.rule.random:
        middle = highest[below & is_used].max() / 2 + lowest[above & is_used].min() / 2
        assert threshold == max(middle, highest[below].max())
    if not (is_missing & is_used).any():
        weights = call.targets.weights[node[layout.TREE], rows]
        assert missing_left == (weights @ below > weights @ above)
    return below | (is_missing & (missing_left == 1))


@pytest.mark.parametrize(
    ("criterion", "options"),
    [
        *(
            pytest.param(criterion, options, id=f"{criterion}, {name}")
            for criterion in CRITERIA
            for name, options in (VARIANTS | {"limited": LIMITED, "drawing on": DRAWING_ON}).items()
        ),
        pytest.param("squared_error", PENALISED, id="penalised"),
    ],
)
def test_no_split_is_better_than_the_one_found(criterion, options):
    call, n_splits = call_of(make_level(SMALL[:-2], criterion, **options)).after, 0
    for node in call.growth.nodes[1:-1]:
        tree, rows = node[layout.TREE], call.growth.rows[node[layout.BEGIN] : node[layout.END]]
        rows = np.arange(len(rows)) if tree == 0 else rows
        weights = call.targets.weights[tree, rows]
        gains = every_split(call, criterion, node, rows[weights > 0])
        least = call.growth.limits[tree, layout.MIN_GAIN] or -np.inf
        if not gains or max(gains.values()) < least:
            assert node[layout.GAIN :].tolist() == [NO_GAIN, 0, 0, 0, 0]
            continue
        left = check_threshold(call, node, rows, weights > 0)[weights > 0]
        best = pytest.approx(max(gains.values()), abs=1e-10 * weights.sum())
        assert node.view(np.float64)[layout.GAIN] == best
        assert gains[node[layout.FEATURE], left.tobytes()] == best
        n_splits += 1
    assert n_splits >= 4
