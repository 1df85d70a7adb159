"""Made-up arguments for `split_rows`, with nodes of chosen sizes."""

import numpy as np

from gpuboost.backends import layout
from gpuboost.backends.layout import Growth, Rule, Targets, Work
from gpuboost.data.ranks import rank_table
from gpuboost.formulas import criteria
from gpuboost.ops.split_rows import split_rows

from ..support import make_table
from .watching import Watcher

# name: the criterion, and whether it fits labels
CRITERIA = {
    "squared_error": (criteria.SQUARES, False),
    "poisson": (criteria.POISSON, False),
    "gini": (criteria.SQUARES, True),
    "entropy": (criteria.ENTROPY, True),
    "gain_ratio": (criteria.GAIN_RATIO, True),
    "error": (criteria.ERROR, True),
}
N_TREES = 3


def make_level(
    sizes,
    criterion="squared_error",
    *,
    n_features=4,
    n_drawn=2,
    n_classes=(3,),
    max_bins=None,
    missing=0.1,
    decimals=8,
    weighted=True,
    n_constant=0,
    own_columns=False,
    own_values=False,
    limits=None,
    random_cuts=False,
    min_leaf=1,
    min_split=2,
):
    """Tree 0 is a root of all the rows, tree 1 a bagged root, and tree 2 has nodes of these sizes.

    There is an output for each of `n_classes`, whatever the criterion. `limits` maps columns of
    Growth.limits to values. Fewer `decimals` make more ties.
    """
    n_rows, (formulas, labelled) = sum(sizes) + 1, CRITERIA[criterion]
    random = np.random.default_rng([n_rows, n_features])
    X, y = make_table(n_rows, n_features, missing=missing)
    X[:, random.choice(n_features, n_constant, replace=False)] = 1
    with Watcher(lambda call: None) as backend:
        ranks = rank_table(backend, X.round(decimals), None, max_bins)

    values = y + random.normal(size=(N_TREES if own_values else 1, len(n_classes), n_rows))
    channels = np.cumsum([0, *(n_classes if labelled else [1] * len(n_classes))])
    if labelled:
        shares = values.argsort().argsort() / n_rows
        values = np.floor(shares * np.array(n_classes)[:, None]) + channels[:-1, None]
    elif criterion == "poisson":
        values = values.round().clip(0)
    weights = np.ones((N_TREES, n_rows))
    if weighted:
        weights = random.uniform(-0.3, 3, weights.shape).clip(0) * [[1], [1e-30], [1e6]]
    limits = limits or {}
    centred = criterion != "poisson" and layout.L2 not in limits
    targets = Targets(
        weights, values.round(decimals), channels, labelled, centred, int(channels[-1])
    )

    growth = _growth(random, sizes, weights)
    for column, limit in limits.items():
        growth.limits[:, column] = limit * weights.mean(axis=1)
    features = np.tile(np.arange(n_features), (N_TREES, 1))
    if own_columns:
        features = random.permuted(features, axis=1)[:, 1:].copy()
    rule = Rule(features, n_drawn, random_cuts, min_leaf, max(min_split, 2 * min_leaf))
    return ranks, targets, growth, Work(1, len(sizes) + 2, False, 0), rule, formulas


def _growth(random, sizes, weights):
    """A node on either side of the work must be left alone."""
    n_rows = weights.shape[1]
    rows, bag = np.zeros(2 * weights.size, np.int32), np.flatnonzero(weights[1])
    rows[n_rows : n_rows + len(bag)] = bag
    rows[-n_rows:] = random.permutation(n_rows)
    ends = len(rows) - n_rows + np.cumsum(sizes)
    nodes = random.integers(2**32, size=(len(sizes) + 4, layout.N_FIELDS))
    work = nodes[1:-1]
    work[:, layout.TREE], work[:, layout.DEPTH] = (
        [0, 1] + [2] * len(sizes),
        [0, 0] + [1] * len(sizes),
    )
    work[:, layout.BEGIN] = 0, n_rows, *(ends - sizes)
    work[:, layout.END] = n_rows, n_rows + len(bag), *ends
    work[:, layout.CHILD] = 0
    return Growth(
        nodes,
        rows,
        np.empty((0, 0, 0), np.int64),
        np.zeros((N_TREES, layout.N_LIMITS)),
        np.zeros(0, np.int64),
        0,
    )


def call_of(level):
    """The array code's call on these arguments."""
    calls = []
    with Watcher(calls.append) as backend:
        split_rows(backend, *level)
    return calls[-1]
