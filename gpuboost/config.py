"""Settings that change how a result is computed, never the result."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

Kernels = bool | Literal["auto"]

kernel_setting: ContextVar[Kernels] = ContextVar("kernels", default="auto")
# What ``n_jobs=None`` means, where it is not every core.
default_threads: ContextVar[int | None] = ContextVar("threads", default=None)


@contextmanager
def config_context(*, kernels: Kernels) -> Iterator[None]:
    """Choose between compiled kernels and array code, in this thread.

    Parameters
    ----------
    kernels : bool or "auto"
        False runs the array-API code alone, and True always runs the kernels. The default,
        "auto", runs the kernels except for small CPU jobs that would mostly wait for them to load.

    Examples
    --------
    >>> import gpuboost as gb
    >>> with gb.config_context(kernels=False):
    ...     model = gb.GradientBoostingRegressor(n_estimators=2).fit([[0], [1]], [0, 1])
    """
    if not isinstance(kernels, bool) and kernels != "auto":
        raise ValueError(f"kernels must be True, False or 'auto', not {kernels!r}.")
    token = kernel_setting.set(kernels)
    try:
        yield
    finally:
        kernel_setting.reset(token)
