"""Times lleaves for bench.predict, in an interpreter of its own: it needs an older llvmlite."""

import sys
from pathlib import Path

import lleaves
import numpy as np

from bench.calls import seconds_per_call

folder, n_threads = Path(sys.argv[1]), int(sys.argv[2])
model = lleaves.Model(str(folder / "model.txt"))
model.compile()
for rows in (X := np.load(folder / "X.npy"), X[:1]):
    print(seconds_per_call(lambda X: model.predict(X, n_jobs=n_threads), rows))
