"""Carries a caller's settings into a task."""

from collections.abc import Callable
from typing import Any

from gpuboost.config import Kernels, config_context, default_threads, kernel_setting


def as_task(function: Callable[..., Any]) -> Callable[..., Any]:
    """It runs under the caller's ``config_context``.

    Dask runs a task on each core, so inside one ``n_jobs=None`` means one thread.
    """
    kernels = kernel_setting.get()

    def task(*arguments: Any) -> Any:
        return _run(function, kernels, arguments)

    task.__name__ = function.__name__  # which Dask shows
    return task


def _run(function: Callable[..., Any], kernels: Kernels, arguments: tuple[Any, ...]) -> Any:
    token = default_threads.set(1)
    try:
        with config_context(kernels=kernels):
            return function(*arguments)
    finally:
        default_threads.reset(token)
