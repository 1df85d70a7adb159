"""Warnings that point at the user's own line, however deep they arise."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# scikit-learn's mixins and contextlib stand between frames of ours.
_INSIDE = {"gpuboost", "sklearn", "contextlib"}


Notice = tuple[str, type[Warning]]
_withheld: ContextVar[list[Notice] | None] = ContextVar("withheld", default=None)


@contextmanager
def withheld() -> Iterator[list[Notice]]:
    """Lists this thread's warnings in place of showing them, for another process to show."""
    notices: list[Notice] = []
    token = _withheld.set(notices)
    try:
        yield notices
    finally:
        _withheld.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    if (notices := _withheld.get()) is not None:
        notices.append((message, category))
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _INSIDE:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
