"""Synthetic tables with noise that suits each loss. Each maker takes a number of training rows."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from bench.features.tables import FullTable
from bench.synthetic import RECIPES, Recipe, generate, signal
from bench.tables import Features, Table, Targets

N_COLUMNS = 28
N_OUTPUTS = 5
MANY_CLASSES, N_CLASS_SIGNALS = 100, 10
# The share of rows below each of the grades 1 to 4, much as in web search.
GRADE_SHARES = 0.52, 0.84, 0.97, 0.99

Fill = Callable[[Features, Generator], Targets]


def _heavy_tails(X: Features, rng: Generator) -> Targets:
    return signal(X) + 0.5 * rng.standard_t(3, len(X))


def _uneven_spread(X: Features, rng: Generator) -> Targets:
    """Skewed noise whose scale is another function of the row, so quantiles are not parallel."""
    return signal(X) + np.exp(0.25 * signal(X, 1)) * 0.5 * rng.gumbel(size=len(X))


def _means(X: Features, rng: Generator) -> Targets:
    return np.exp(0.35 * signal(X))


def _counts(X: Features, rng: Generator) -> Targets:
    """Overdispersed, as real counts are."""
    return rng.poisson(_means(X, rng) * rng.gamma(4, 1 / 4, len(X)))


def _amounts(X: Features, rng: Generator) -> Targets:
    return 1000 * _means(X, rng) * rng.gamma(2, 1 / 2, len(X))


def _claims(X: Features, rng: Generator) -> Targets:
    """The sum of a Poisson number of gamma amounts. About three in four are 0."""
    root = np.sqrt(_means(X, rng))
    return 100 * root * rng.gamma(rng.poisson(0.3 * root))


def _shares(X: Features, rng: Generator) -> Targets:
    """Successes in 10 trials."""
    return rng.binomial(10, expit(0.7 * signal(X))) / 10


def _mixed_signals(X: Features, n_outputs: int, n_signals: int) -> Targets:
    """Outputs that are related, since each mixes the same few signals."""
    mixture = np.random.default_rng(0).standard_normal((n_signals, n_outputs))
    signals = np.stack([signal(X, variant) for variant in range(n_signals)], axis=1)
    return signals @ (mixture / np.linalg.norm(mixture, axis=0))


def _outputs(X: Features, rng: Generator) -> Targets:
    return rng.normal(_mixed_signals(X, N_OUTPUTS, N_OUTPUTS), 0.5)


def _labels(X: Features, rng: Generator) -> Targets:
    return rng.logistic(_mixed_signals(X, N_OUTPUTS, N_OUTPUTS) - 1) > 0


def _many_classes(X: Features, rng: Generator) -> Targets:
    return rng.gumbel(_mixed_signals(X, MANY_CLASSES, N_CLASS_SIGNALS)).argmax(axis=1)


def _table(name: str, fill: Fill, n_classes: int, n_rows: int) -> Table:
    return generate(name, Recipe(fill, n_classes, n_rows, N_COLUMNS), n_threads=1)


regression = partial(_table, "regression", RECIPES["narrow"].fill, 0)
binary = partial(_table, "binary", RECIPES["tall"].fill, 2)
rare_class = partial(_table, "rare_class", RECIPES["skewed"].fill, 2)
heavy_tails = partial(_table, "heavy_tails", _heavy_tails, 0)
uneven_spread = partial(_table, "uneven_spread", _uneven_spread, 0)
counts = partial(_table, "counts", _counts, 0)
amounts = partial(_table, "amounts", _amounts, 0)
claims = partial(_table, "claims", _claims, 0)
shares = partial(_table, "shares", _shares, 0)
outputs = partial(_table, "outputs", _outputs, 0)
labels = partial(_table, "labels", _labels, 2)
many_classes = partial(_table, "many_classes", _many_classes, MANY_CLASSES)


def exposed_counts(n_rows: int) -> Table:
    """Each row is watched for a time of its own, whose logarithm is the offset."""
    table, rng, parts = _table("exposed_counts", _means, 0, n_rows), np.random.default_rng(2), {}
    for suffix, rates in (("", table.y), ("_held_out", table.y_held_out)):
        times = rng.uniform(0.05, 1, len(rates))
        parts[f"y{suffix}"] = rng.poisson(rates * times).astype(np.float32)
        parts[f"offset{suffix}"] = np.log(times)
    return FullTable.of(table, **parts)


def queries(mean_size: int, n_rows: int) -> Table:
    """Queries of uneven sizes, some of which have more relevant rows than others."""
    table = _table("queries", RECIPES["narrow"].fill, 0, n_rows)
    rng, parts = np.random.default_rng(2), {}
    for suffix, merits in (("", table.y), ("_held_out", table.y_held_out)):
        sizes = 1 + rng.poisson(rng.gamma(4, (mean_size - 1) / 4, len(merits)))
        qid = np.searchsorted(sizes.cumsum(), np.arange(len(merits)), side="right")
        judged = rng.normal(merits + rng.standard_normal(qid[-1] + 1)[qid])
        grades = np.searchsorted(np.quantile(judged, GRADE_SHARES), judged)
        parts[f"y{suffix}"], parts[f"qid{suffix}"] = grades.astype(np.float32), qid
    return FullTable.of(table, **parts)


def validated(n_rows: int) -> Table:
    """With a quarter as many rows again to stop early on."""
    table = binary(n_rows + n_rows // 4)
    X, y = table.X, table.y
    return FullTable.of(table, X=X[:n_rows], y=y[:n_rows], X_val=X[n_rows:], y_val=y[n_rows:])
