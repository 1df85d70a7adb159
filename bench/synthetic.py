"""Synthetic tables of any size.

A recipe is given a block of standard normal features, reshapes them in place, and returns the
block's targets.
"""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bench.tables import MAX_HELD_OUT_ROWS, Features, Table, Targets

VALUES_PER_BLOCK = 1 << 21
N_CLASSES = 5


def trend_weights(n_columns: int, variant: int = 0) -> Targets:
    weights = np.random.default_rng(variant).standard_normal(size=(n_columns,))
    # Later columns matter less, or a wide table would be nothing but noise to 100 trees.
    weights /= 1 + np.arange(n_columns) / 20
    weights *= 1.3 / np.linalg.norm(weights)
    return weights.astype(np.float32)


def signal(X: Features, variant: int = 0) -> Targets:
    """A linear trend in every column plus interactions among a few, of mean near zero."""
    n_columns = X.shape[1]
    trend = np.einsum("ij,j->i", X, trend_weights(n_columns, variant))
    a, b, c, d, e, f, g = (X[:, (3 * variant + k) % n_columns] for k in range(1, 8))
    return np.asarray(trend + np.sin(2 * a) * b + 0.7 * c * d + np.abs(e) - (f > 0.3) * g - 0.8)


def _labels(log_odds: Targets, rng: Generator) -> Targets:
    return log_odds > rng.logistic(size=len(log_odds))


def _higgs_like(X: Features, rng: Generator) -> Targets:
    y = _labels(signal(X), rng)
    X[:, ::4] = np.exp(0.5 * X[:, ::4])  # log-normal, as momenta and masses roughly are
    return y


def _regression(X: Features, rng: Generator) -> Targets:
    return signal(X) + 0.5 * rng.standard_normal(len(X))


def _skewed(X: Features, rng: Generator) -> Targets:
    """Columns are in turn heavy-tailed, 95% zeros, few-valued and rare flags. 3% are positive."""
    y = _labels(1.5 * signal(X) - 6, rng)
    X[:, 0::4] = np.exp(3 * X[:, 0::4])
    X[:, 1::4] = np.maximum(X[:, 1::4] - 1.645, 0)
    X[:, 2::4] = np.floor(np.clip(1.5 * X[:, 2::4], 0, 4))
    X[:, 3::4] = X[:, 3::4] > 1.28
    return y


def _missing(X: Features, rng: Generator) -> Targets:
    y = _higgs_like(X, rng)
    X[rng.random(X.shape, dtype=np.float32) < 0.3] = np.nan
    return y


def _multiclass(X: Features, rng: Generator) -> Targets:
    scores = np.stack([signal(X, variant) for variant in range(N_CLASSES)], axis=1)
    # The largest score after Gumbel noise is a draw from the scores' softmax.
    return np.asarray(np.argmax(scores + rng.gumbel(size=scores.shape), axis=1))


class Recipe(NamedTuple):
    fill: Callable[[Features, Generator], Targets]
    n_classes: int
    n_rows: int
    n_columns: int


RECIPES = {
    "tall": Recipe(_higgs_like, 2, 1_000_000, 28),
    "medium": Recipe(_higgs_like, 2, 100_000, 28),
    "narrow": Recipe(_regression, 0, 1_000_000, 6),
    "skewed": Recipe(_skewed, 2, 300_000, 40),
    "missing": Recipe(_missing, 2, 300_000, 28),
    "multiclass": Recipe(_multiclass, N_CLASSES, 100_000, 20),
    "wide": Recipe(_higgs_like, 2, 100_000, 300),
}


def parse(name: str) -> Recipe | None:
    """The recipe for ``tall``, ``tall:ROWS`` or ``tall:ROWSxCOLUMNS``, if there is one."""
    match = re.fullmatch(r"(\w+)(?::([1-9]\d*)(?:x([1-9]\d*))?)?", name)
    if match is None or match[1] not in RECIPES:
        return None
    recipe = RECIPES[match[1]]
    return recipe._replace(
        n_rows=int(match[2] or recipe.n_rows), n_columns=int(match[3] or recipe.n_columns)
    )


def generate(name: str, recipe: Recipe, n_threads: int) -> Table:
    """Make the training rows and a quarter as many held out, the same at any thread count."""
    n_rows = recipe.n_rows + min(recipe.n_rows // 4 + 1, MAX_HELD_OUT_ROWS)
    X = np.empty((n_rows, recipe.n_columns), dtype=np.float32)
    rows_per_block = VALUES_PER_BLOCK // recipe.n_columns + 1

    def fill(start: int) -> Targets:
        rng = np.random.default_rng([1, start])
        block = X[start : start + rows_per_block]
        rng.standard_normal(dtype=np.float32, out=block)
        return recipe.fill(block, rng)

    with ThreadPoolExecutor(n_threads) as pool:
        y = np.concatenate(list(pool.map(fill, range(0, n_rows, rows_per_block))))
    return Table.split(name, recipe.n_classes, X, y, recipe.n_rows)
