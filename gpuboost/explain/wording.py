"""Names, levels and thresholds as their user would write them."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuboost.data.columns import Kind
from gpuboost.data.schema import Schema, as_given

_SECONDS_A_DAY = 86_400


def column_keys(schema: Schema) -> list[str | int]:
    """Each column's name, or else its position. A name that repeats gets the position too."""
    names = schema.names or range(schema.n_columns)
    times = Counter(names)
    return [name if times[name] == 1 else f"{name} (column {at})" for at, name in enumerate(names)]


def column_text(key: str | int) -> str:
    if not isinstance(key, str):
        return f"column {key}"
    return key if _is_plain(key) else repr(key)


def level_text(level: Any) -> str:
    """In quotes only where it could be misread in a list."""
    if not isinstance(level, str):
        return str(level)
    return level if _is_plain(level) and not set(level) & set(",{}'\"…") else repr(str(level))


def number_text(number: float, digits: int) -> str:
    """With that many significant digits, or more where they would not reach past the point."""
    if 1 <= abs(number) < 1e15:
        digits = max(digits, len(str(int(abs(number)))) + 1)
    return f"{number + 0.0:.{digits}g}"


def amount_text(number: float) -> str:
    """Short, for a reader who compares sizes."""
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e12 else f"{number + 0.0:.4g}"


def digits_to_tell_apart(numbers: Iterable[float], least: int) -> int:
    distinct = set(numbers)
    enough = (
        digits
        for digits in range(least, 17)
        if len({number_text(each, digits) for each in distinct}) == len(distinct)
    )
    return next(enough, 17)


def time_text(kind: Kind, seconds: float) -> str:
    """A date, a time of day or a duration, without the units at its end that are 0."""
    if kind == Kind.DURATIONS:
        return _duration_text(seconds)
    if not math.isfinite(seconds):
        return str(seconds)
    day, clock = str(as_given(Kind.DATES, [seconds])[0]).split("T")
    clock = clock.rstrip("0").removesuffix(".").removesuffix(":00")
    return clock if kind == Kind.TIMES else f"{day} {clock}".removesuffix(" 00:00")


def _duration_text(seconds: float) -> str:
    if not 60 <= abs(seconds) < math.inf:
        return f"{seconds:.9g} s"
    days, rest = divmod(round(abs(seconds), 6), _SECONDS_A_DAY)
    amounts = days, rest // 3600, rest % 3600 // 60, np.round(rest % 60, 6)
    pairs = zip(amounts, ("d", "h", "min", "s"), strict=True)
    text = " ".join(f"{amount:.9g} {unit}" for amount, unit in pairs if amount)
    return f"-{text}" if seconds < 0 else text


def _is_plain(text: str) -> bool:
    return bool(text) and text.isprintable() and text == text.strip()
