"""The one place where a kernel stands in for array code."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate

from gpuboost.backends.base import Backend


def operation[**Parameters, Result](
    definition: Callable[Concatenate[Backend, Parameters], Result],
) -> Callable[Concatenate[Backend, Parameters], Result]:
    """Run the backend's kernel of the same name if it has one, and ``definition`` if not."""

    @wraps(definition)
    def dispatch(
        backend: Backend, /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result:
        return getattr(backend.kernels, definition.__name__, definition)(backend, *args, **kwargs)

    return dispatch


def operation_on_whole[**Parameters, Result](
    definition: Callable[Concatenate[Backend, Parameters], Result],
) -> Callable[Concatenate[Backend, Parameters], Result]:
    """An operation that hears from the other shards midway, which its kernels cannot."""
    dispatch = operation(definition)

    @wraps(dispatch)
    def choose(backend: Backend, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return (dispatch if backend.shard.is_whole else definition)(backend, *args, **kwargs)

    return choose
