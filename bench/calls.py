"""Times a call that is too short to time once."""

from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any

SECONDS = 0.4


def seconds_per_call(function: Callable[..., Any], *arguments: Any) -> float:
    """The median, after one call to warm up."""
    function(*arguments)
    times, end = list[float](), perf_counter() + SECONDS
    while len(times) < 3 or perf_counter() < end:
        start = perf_counter()
        function(*arguments)
        times.append(perf_counter() - start)
    return median(times)
