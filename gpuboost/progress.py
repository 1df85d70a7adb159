"""A progress bar that appears by itself, once a fit has kept someone waiting."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

DELAY_SECONDS = 3.0

_is_inside_fit: ContextVar[bool] = ContextVar("inside a fit", default=False)


class Progress:
    def __init__(self, name: str, total: int, done: int, unit: str, is_shown: bool) -> None:
        self._options = {"desc": name, "total": total, "unit": unit}
        self._done, self._lock = done, threading.Lock()
        self._due = time.monotonic() + DELAY_SECONDS if is_shown else None
        self._bar: Any = None

    def advance(self, n_more: int = 1, describe: Callable[[], str] | None = None) -> None:
        """Any thread may call this. ``describe`` gives the scores, and runs only if they show."""
        if self._due is None:
            return
        with self._lock:
            if self._bar is None and time.monotonic() >= self._due:
                from tqdm import tqdm  # most fits never need it, or the thread that it starts

                self._bar = tqdm(initial=self._done, leave=False, **self._options)
            self._done += n_more
            if self._bar is not None:
                if describe is not None:
                    self._bar.set_postfix_str(describe(), refresh=False)
                self._bar.update(n_more)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextmanager
def progress_of(estimator: Any, total: int, done: int, unit: str) -> Iterator[Progress]:
    """Only the outermost fit of the main thread shows a bar, and not if it prints a report."""
    is_shown = not (_is_inside_fit.get() or getattr(estimator, "verbose", False)) and _is_watched()
    progress = Progress(type(estimator).__name__, total, done, unit, is_shown)
    token = _is_inside_fit.set(True)
    try:
        yield progress
    finally:
        _is_inside_fit.reset(token)
        progress.close()


def _is_watched() -> bool:
    """Workers would write over each other's bars."""
    if multiprocessing.parent_process() or threading.current_thread() != threading.main_thread():
        return False
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return is_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
