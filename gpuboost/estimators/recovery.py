"""Undoes a fit that fails, and moves a job that overfills a GPU to the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from gpuboost.backends.cuda import memory
from gpuboost.backends.cuda.arrays import gpu_of
from gpuboost.backends.selection import avoiding_gpus
from gpuboost.estimators.notices import warn


@contextmanager
def undone_on_failure(estimator: Any) -> Iterator[None]:
    """Put back the attributes of the estimator and of its members, and its own generator."""
    # A warm start makes the trees that it keeps views of a new grove.
    kept = vars(estimator).get("estimators_", ()) if getattr(estimator, "warm_start", 0) else ()
    owners = [estimator, *(each for each in kept if isinstance(each, BaseEstimator))]
    before, generator = [vars(each).copy() for each in owners], estimator.random_state
    state = generator.get_state(False) if isinstance(generator, np.random.RandomState) else None
    try:
        yield
    except BaseException:
        for owner, attributes in zip(owners, before, strict=True):
            owner.__dict__ = attributes
        if state is not None:
            generator.set_state(state)
        raise


class Fallback:
    """Run a job inside ``first_try``. If that ends early, run it again inside ``on_cpu``."""

    def __init__(self, estimator: Any, X: Any, draws_seed: bool = False) -> None:
        self.estimator, self.gpu, self.message = estimator, gpu_of(X), ""
        is_unseeded = draws_seed and estimator.random_state is None
        self.state = check_random_state(None).get_state(False) if is_unseeded else None

    @contextmanager
    def first_try(self) -> Iterator[None]:
        try:
            with memory.explaining_shortage(self.gpu):
                yield
        except memory.GpuMemoryError as error:
            # The error itself must go: its frames hold the job's arrays.
            self.message, self.gpu = str(error), error.gpu

    @contextmanager
    def on_cpu(self) -> Iterator[None]:
        """Raises GpuMemoryError if the estimator, or one inside it, asks for a GPU."""
        memory.release(self.gpu)
        if _asks_for_gpu(self.estimator):
            raise memory.GpuMemoryError(f'{self.message} Free some, or use device="auto" or "cpu".')
        warn(f"{self.message} Moving to the CPU, for the same result.")
        if self.state is not None:
            check_random_state(None).set_state(self.state)
        with avoiding_gpus(), memory.explaining_shortage(self.gpu):
            yield


def _asks_for_gpu(estimator: Any) -> bool:
    return any(
        name.split("__")[-1] == "device" and str(value).startswith("cuda")
        for name, value in estimator.get_params().items()
    )
