"""Warnings that point at the user's own line, however deep they arise."""

import inspect
import warnings

# scikit-learn's mixins and contextlib stand between frames of ours.
_INSIDE = {"gpuboost", "sklearn", "contextlib"}


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _INSIDE:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
