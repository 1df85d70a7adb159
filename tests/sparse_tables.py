"""Seeded sparse tables."""

import numpy as np
from scipy import sparse

from .support import awkward_floats


def make_sparse(n_rows, n_features, n_classes=0, *, per_row=6, dtype="float32", seed=0):
    """Columns run from full to empty, and hold counts, signed amounts or awkward floats."""
    random = np.random.default_rng([seed, n_rows, n_features])
    shares = 1 / np.arange(1, n_features + 1)
    sizes = random.binomial(n_rows, np.minimum(1, shares / shares.sum() * per_row))
    sizes[-1] = 0
    rows = np.concat([random.choice(n_rows, size, replace=False) for size in sizes])
    columns = np.arange(n_features).repeat(sizes)
    amounts = random.normal(size=len(rows))
    awkward = random.choice(awkward_floats(dtype), len(rows))
    gapped = np.where(random.random(len(rows)) < 0.2, np.nan, amounts)
    kinds = amounts, np.ceil(np.abs(amounts)), gapped, -np.abs(amounts), awkward
    values = np.choose(columns % len(kinds), kinds).astype(dtype)
    columns = random.permutation(n_features)[columns]
    X = sparse.csr_array((values, (rows, columns)), (n_rows, n_features))
    effects = np.clip(np.nan_to_num(values, nan=2), -3, 3) * random.normal(size=n_features)[columns]
    y = np.bincount(rows, effects, n_rows) + random.normal(size=n_rows) / 2
    return X, np.argsort(np.argsort(y)) * n_classes // n_rows if n_classes else y
