"""Times lleaves for bench.predict, in an interpreter of its own: it needs an older llvmlite."""

import sys
from functools import partial
from pathlib import Path

import lleaves
import numpy as np

from bench.calls import seconds_per_call

folder, n_threads = Path(sys.argv[1]), int(sys.argv[2])
model = lleaves.Model(str(folder / "model.txt"))
model.compile()
for rows in (X := np.load(folder / "X.npy"), X[:1]):
    # It would start a pool of threads even for one row.
    predict = partial(model.predict, n_jobs=min(n_threads, len(rows)))
    print(seconds_per_call(predict, rows))
