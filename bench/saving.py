"""Times saving and loading a deep forest, beside pickle and beside the file's bare bytes."""

import os
import pickle
import tempfile
import timeit
from pathlib import Path

import numpy as np

import gpuboost as gb


def write(path, data):
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def main():
    random = np.random.default_rng(0)
    X = random.normal(size=(100_000, 8))
    model = gb.RandomForestRegressor(100, max_features=2, random_state=0)
    model.fit(X, X[:, 0] + random.normal(size=len(X)))
    print(f"{sum(2 * tree.get_n_leaves() - 1 for tree in model):,} nodes")
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model"))
        data = path.read_bytes()
        ways = {
            "gpuboost": (lambda: model.save(path), lambda: gb.load(path)),
            "pickle": (
                lambda: write(path, pickle.dumps(model, 5)),
                lambda: pickle.loads(path.read_bytes()),
            ),
            "bytes": (lambda: write(path, data), path.read_bytes),
        }
        for name, steps in ways.items():
            saving, loading = (min(timeit.repeat(step, number=1, repeat=3)) for step in steps)
            size = path.stat().st_size / 1e6
            print(f"{name:8} {size:4.0f} MB, saved in {saving:.2f} s, loaded in {loading:.2f} s")


if __name__ == "__main__":
    main()
