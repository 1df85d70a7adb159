"""Do gpuboost's backends predict the same bits?"""

from dataclasses import replace

import numpy as np

from bench.contenders import CONTENDERS, predict
from bench.settings import Settings
from bench.tables import Array, Table, to_host

# Small enough for the array code to be quick.
N_ROWS = 50_000
N_COLUMNS = 40
N_TREES = 3


def check(contender: str, table: Table, settings: Settings) -> dict[str, bool]:
    """Whether each backend's predictions equal the array code's, on a corner of the table."""
    import gpuboost

    table = table.head(N_ROWS, N_COLUMNS)
    on_cpu = replace(settings, n_trees=N_TREES, device="cpu")
    backends = {f"cpu x{n}": replace(on_cpu, n_threads=n) for n in (1, settings.n_threads)}
    if settings.device == "cuda":
        backends["cuda"] = replace(on_cpu, device="cuda")

    def predictions(settings: Settings, *, kernels: bool) -> Array:
        with gpuboost.config_context(kernels=kernels):
            model = CONTENDERS[contender](settings)
            model.fit(table.X, table.y)
            return to_host(predict(model, table.X_held_out, settings))

    expected = predictions(on_cpu, kernels=False)
    return {
        name: np.array_equal(predictions(backend, kernels=True), expected)
        for name, backend in backends.items()
    }
