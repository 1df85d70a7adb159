"""Carries a caller's settings into a task, and ends a task that is no longer wanted."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from distributed import get_worker

from gpuboost.config import Kernels, config_context, default_threads, kernel_setting
from gpuboost.progress import Progress, reporting_to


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


def until_cancelled[Result](job: Callable[[], Result]) -> Result | None:
    """Dask cannot stop a running task, so this gives up at the job's next step of progress.

    It does not raise, since the traceback would keep the task's arguments in memory.
    """
    with suppress(_CancelledError), reporting_to(_Cancellable()):
        return job()
    return None


class _CancelledError(Exception):
    pass


class _Cancellable(Progress):
    def __init__(self) -> None:
        super().__init__(is_shown=False)
        worker = get_worker()
        self._task = worker.state.tasks[worker.get_current_task()]

    def advance(self, n_more: int, describe: Callable[[], str] = str) -> None:
        if self._task.state == "cancelled":
            raise _CancelledError
