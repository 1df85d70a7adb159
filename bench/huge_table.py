"""Fits and predicts on over 2**31 cells, with a target that only cells past that mark explain."""

import argparse
import tempfile
import time

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import gpuboost as gb

N_ROWS, N_COLUMNS, N_MARKED = 2**22 + 2**16, 512, 2**16


def sparse_file(file):
    """Zeros that take no disk, at addresses that span 8.7 GB."""
    X = np.memmap(file, np.float32, "w+", shape=(N_ROWS, N_COLUMNS))
    X[-N_MARKED:, -1] = 2
    return X


def overlapping_noise():
    """Columns that share memory but need a byte each for their codes, which zeros do not."""
    values = np.random.default_rng(0).random(N_ROWS + (N_COLUMNS - 1) * N_MARKED, np.float32)
    values[-N_MARKED:] = 2
    return sliding_window_view(values, N_ROWS)[::N_MARKED].T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    shared = {"max_depth": 2, "random_state": 0, "device": parser.parse_args().device}
    models = (
        gb.GradientBoostingRegressor(n_estimators=2, learning_rate=1.0, **shared),
        gb.DecisionTreeRegressor(max_bins=255, **shared),
    )
    y = (np.arange(N_ROWS) >= N_ROWS - N_MARKED).astype(float)
    with tempfile.TemporaryFile() as file:
        for name, X in (("noise", overlapping_noise()), ("zeros", sparse_file(file))):
            for model in models:
                started = time.perf_counter()
                np.testing.assert_allclose(model.fit(X, y).predict(X), y, atol=1e-6)
                seconds = time.perf_counter() - started
                print(f"{X.size:,} cells of {name}: {type(model).__name__} right, {seconds:.0f} s")


if __name__ == "__main__":
    main()
