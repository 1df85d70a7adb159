"""A progress bar that appears by itself, once a fit has kept someone waiting."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

DELAY_SECONDS = 3.0
# Short enough for both scores to show in 80 columns.
LAYOUT = "{unit} {n_fmt}/{total_fmt} |{bar}| {remaining} left{postfix}"


class Progress:
    def __init__(self, is_shown: bool) -> None:
        self._options: dict[str, Any] = {"bar_format": LAYOUT, "leave": False}
        self._due = time.monotonic() + DELAY_SECONDS if is_shown else None
        self._done, self._lock = 0, threading.Lock()
        self._bar: Any = None

    def expect(self, total: int, unit: str, done: int = 0) -> Progress:
        self._options |= {"total": total, "unit": unit}
        self._done = done
        return self

    def advance(self, n_more: int, describe: Callable[[], str] = str) -> None:
        """Any thread may call this. ``describe`` gives the scores, and runs only if they show."""
        if self._due is None:
            return
        with self._lock:
            self._done += n_more
            if self._bar is not None:
                self._bar.set_postfix_str(describe(), refresh=False)
                self._bar.update(n_more)
            elif time.monotonic() >= self._due:
                from tqdm import tqdm  # most fits never need it, or the thread that it starts

                self._bar = tqdm(initial=self._done, postfix=describe(), **self._options)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


_current: ContextVar[Progress | None] = ContextVar("progress", default=None)


def expect(total: int, unit: str, done: int = 0) -> Progress:
    """The progress of the fit that this thread is in, which is about to take these steps."""
    return (_current.get() or Progress(is_shown=False)).expect(total, unit, done)


def write(line: str) -> None:
    """Print above the bar."""
    from tqdm import tqdm

    with tqdm.external_write_mode(nolock=True):
        print(line, flush=True)


def watching(estimator: Any) -> AbstractContextManager[None]:
    """Only the outermost fit shows a bar, and not if it prints a report of its own."""
    is_shown = _current.get() is None and not getattr(estimator, "verbose", False) and _is_seen()
    return reporting_to(Progress(is_shown))


@contextmanager
def reporting_to(progress: Progress) -> Iterator[None]:
    token = _current.set(progress)
    try:
        yield
    finally:
        _current.reset(token)
        progress.close()


def _is_seen() -> bool:
    """Workers would write over each other's bars."""
    if multiprocessing.parent_process() or threading.current_thread() != threading.main_thread():
        return False
    if type(sys.stderr).__module__.startswith("ipykernel"):
        return True
    try:
        return sys.stderr.isatty()
    except AttributeError, ValueError:  # there is none, or it is closed
        return False
