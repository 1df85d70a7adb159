"""One timed fit, and its held-out loss."""

from time import perf_counter
from typing import NamedTuple

from numba.core.event import install_recorder
from threadpoolctl import threadpool_limits

import gpuboost
from bench.defaults.contenders import CONTENDERS, Setup
from bench.tables import Table


class Fit(NamedTuple):
    table: str
    n_rows: int  # of both parts
    n_columns: int
    contender: str
    seed: int
    loss: float
    seconds: float


def measure(name: str, table: Table, setup: Setup) -> Fit:
    """A fit that compiled or loaded a kernel counts as the warm-up, and is repeated.

    Which kernels a fit needs depends on its table, so a smaller rehearsal could miss some.
    """
    contender = CONTENDERS[name]
    X, X_held_out = contender.prepare(table.X), contender.prepare(table.X_held_out)
    for _ in ("warm-up", "repeat"):
        model = contender.build(X, setup)
        with (
            threadpool_limits(setup.n_threads, "openmp"),  # scikit-learn has no parameter for it
            # Left to choose, a new process runs short fits on array code rather than load kernels.
            gpuboost.config_context(kernels=True),
            install_recorder("numba:compiler_lock") as compilations,
        ):
            start = perf_counter()
            model.fit(X, table.y)
            seconds = perf_counter() - start
        if not compilations.buffer:
            break
    predict = model.predict_proba if table.n_classes else model.predict
    loss = table.held_out_loss(predict(X_held_out))
    return Fit(table.name, len(X) + len(X_held_out), X.shape[1], name, setup.seed, loss, seconds)
