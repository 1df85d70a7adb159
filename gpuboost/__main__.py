"""Say which device gpuboost would use, and why."""

import argparse
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

import gpuboost
from gpuboost.backends.selection import Job, choose_device
from gpuboost.estimators.parameters import resolve_threads

JOBS = {"Small jobs": Job(0.0, 0.0), "Large jobs": Job(math.inf, math.inf)}
# Enough for the narrow statistics of large tables. A tenth of them get the wide ones.
CHECK_ROWS = 25_000
# Few levels, enough to be guarded against chance, and more than a byte holds.
CHECK_LEVELS = 5, 60, 900


def _tables() -> Iterator[tuple[Any, Any, list[int]]]:
    """X, y and the categorical columns: first none, since kernels have a build for each case."""
    random = np.random.default_rng(0)
    X = random.normal(size=(CHECK_ROWS, 10))
    y = X[:, 0] * X[:, 1] + X[:, 2] + random.normal(size=CHECK_ROWS)
    levels = random.integers(CHECK_LEVELS, size=(CHECK_ROWS, len(CHECK_LEVELS)))
    X = np.column_stack([levels, X])
    X[random.random(X.shape) < 0.1] = np.nan
    yield X[:, len(CHECK_LEVELS) :], y, []
    yield X[:, :6], y + np.sin(levels).sum(axis=1), list(range(len(CHECK_LEVELS)))


def _fitted(device: str, n_jobs: int, kernels: bool) -> list[Any]:
    shared = {"random_state": 0, "device": device, "n_jobs": n_jobs}
    with gpuboost.config_context(kernels=kernels):
        return [_fit(X, y, categorical_features=own, **shared) for X, y, own in _tables()]


def _fit(X: Any, y: Any, **shared: Any) -> list[Any]:
    """The trees and predictions of a boosted classifier, a boosted regressor and a forest."""
    options = {**shared, "n_estimators": 5, "max_depth": 5, "subsample": 0.8}
    classifier = gpuboost.GradientBoostingClassifier(update="newton", **options).fit(X, y > 0)
    regressor = gpuboost.GradientBoostingRegressor(**options).fit(X[::10], y[::10])
    forest = gpuboost.RandomForestClassifier(2, max_depth=8, **shared)
    forest.fit(X[::5], np.digitize(y[::5], [-1, 1]))
    predictions = classifier.predict_proba(X), regressor.predict(X), forest.predict_proba(X)
    trees = [classifier.forest_, regressor.forest_, *(tree.grove_ for tree in forest.estimators_)]
    return [*trees, *(each.tobytes() for each in predictions)]


def _backends() -> Iterator[tuple[str, str, int, bool]]:
    for n_threads in sorted({1, resolve_threads(None)}):
        yield f"cpu, kernels on {n_threads} thread(s)", "cpu", n_threads, True
    choice = choose_device("auto", JOBS["Large jobs"])
    if choice.gpu is not None:
        yield f"{choice.name}, array code", choice.name, -1, False
        yield f"{choice.name}, kernels", choice.name, -1, True


def _check() -> bool:
    expected, all_same = _fitted("cpu", 1, kernels=False), True
    print("cpu, array code: the reference", flush=True)
    for name, device, n_jobs, kernels in _backends():
        same = _fitted(device, n_jobs, kernels) == expected
        print(f"{name}: {'the same bits' if same else 'DIFFERENT'}", flush=True)
        all_same &= same
    return all_same


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m gpuboost", description=__doc__)
    check = "also train on every backend present, and exit with 1 unless the bits agree"
    parser.add_argument("--check", action="store_true", help=check)
    options = parser.parse_args(arguments)
    print(f'gpuboost {gpuboost.__version__}, {resolve_threads(None)} CPU core(s), device="auto"')
    for name, job in JOBS.items():
        choice = choose_device("auto", job)
        print(f"{name} run on {choice.name}: {choice.reason}")
    return int(options.check and not _check())


if __name__ == "__main__":
    sys.exit(main())
