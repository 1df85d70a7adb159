"""Parts of a timestamp, from seconds since 1970 began. NaN stays NaN."""

from gpuboost.formulas.kinds import Floats, Formula, Namespace

DAY = 86_400.0
# Counting from the 1st of March of year 0 puts each leap day at the end of a year, and of a cycle.
DAYS_BEFORE_1970, CYCLE_DAYS = 719_468.0, 146_097.0


def hour(xp: Namespace, seconds: Floats) -> Floats:
    """With its fraction."""
    return _remainder(xp, seconds, DAY) / 3600.0


def weekday(xp: Namespace, seconds: Floats) -> Floats:
    """0 is Monday."""
    return _remainder(xp, xp.floor(seconds / DAY) + 3.0, 7.0)


def day(xp: Namespace, seconds: Floats) -> Floats:
    months, days = _since_march(xp, seconds)
    return days - xp.floor((months * 153.0 + 2.0) / 5.0) + 1.0


def month(xp: Namespace, seconds: Floats) -> Floats:
    return _remainder(xp, _since_march(xp, seconds)[0] + 2.0, 12.0) + 1.0


PARTS: dict[str, Formula] = {"hour": hour, "weekday": weekday, "day": day, "month": month}


def _since_march(xp: Namespace, seconds: Floats) -> tuple[Floats, Floats]:
    """Whole months, and days, since the last 1st of March. Five months from then have 153 days."""
    days = _remainder(xp, xp.floor(seconds / DAY) + DAYS_BEFORE_1970, CYCLE_DAYS)
    leaps = xp.floor(days / 1460.0) - xp.floor(days / 36_524.0) + xp.floor(days / 146_096.0)
    years = xp.floor((days - leaps) / 365.0)
    days = days - (years * 365.0 + xp.floor(years / 4.0) - xp.floor(years / 100.0))
    return xp.floor((days * 5.0 + 2.0) / 153.0), days


def _remainder(xp: Namespace, value: Floats, period: float) -> Floats:
    return value - xp.floor(value / period) * period
