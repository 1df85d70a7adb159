"""One timed fit and prediction."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from time import perf_counter

from bench import memory
from bench.contenders import CONTENDERS, Estimator, is_ours, predict
from bench.features.entries import enter
from bench.methods.cases import PEER
from bench.settings import Settings
from bench.tables import Table

WARM_UP_TREES = 2
GPU_WARM_UP_ROWS = 100_000
TINY_WARM_UP_ROWS = 1_000


@dataclass(frozen=True)
class Measurement:
    fit_seconds: float
    predict_seconds: float
    peak_mib: float | None
    loss: float
    accuracy: float | None
    model_bytes: int  # 0 where it is not measured
    n_rounds: int | None = None  # those that ran, where a fit may stop early


def _build(contender: str, table: Table, settings: Settings) -> Estimator:
    if settings.feature:
        return enter(contender, table, settings)
    return CONTENDERS[contender](settings)


def _clock(settings: Settings) -> float:
    """The time once all queued work has finished."""
    if settings.device == "cuda":
        import cupy

        cupy.cuda.runtime.deviceSynchronize()
    return perf_counter()


def rehearse(contender: str, table: Table, settings: Settings) -> None:
    """Get compilation, lazy imports and the start of threads out of the way."""
    if settings.device == "cuda":
        table = table.head(GPU_WARM_UP_ROWS)
    elif contender == PEER or (settings.feature and not is_ours(contender)):
        # They compile nothing, and a large round may take them seconds.
        table = table.head(TINY_WARM_UP_ROWS)
    model = _build(contender, table, replace(settings, n_trees=WARM_UP_TREES))
    with ExitStack() as stack:
        if is_ours(contender):
            import gpuboost

            # Left to choose, it might run so short a fit on array code and compile nothing.
            stack.enter_context(gpuboost.config_context(kernels=True))
        model.fit(table.X, table.y)
        predict(model, table.X_held_out, settings)


def measure(contender: str, table: Table, settings: Settings, *, warm_up: bool) -> Measurement:
    """Fit from raw features, binning included, and predict the held-out rows."""
    if warm_up:
        rehearse(contender, table, settings)
    model = _build(contender, table, settings)
    if settings.device == "cuda":
        import cupy

        # Every fit pays for its own allocations, rather than inherit those of the one before.
        cupy.get_default_memory_pool().free_all_blocks()
    level = memory.reset_peak() if settings.device == "cpu" else None

    start = _clock(settings)
    model.fit(table.X, table.y)
    fit_seconds = _clock(settings) - start
    peak_mib = None if level is None else memory.peak_mib() - level

    start = _clock(settings)
    predictions = predict(model, table.X_held_out, settings)
    predict_seconds = _clock(settings) - start
    quality = table.held_out_loss(predictions), table.held_out_accuracy(predictions)
    model_bytes = memory.pickled_bytes(model) if settings.method else 0
    n_rounds = model.n_rounds() if settings.feature else None
    return Measurement(fit_seconds, predict_seconds, peak_mib, *quality, model_bytes, n_rounds)
