"""Checks the parameters that estimators share, and resolves those that depend on the table."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count
from sklearn.utils import check_random_state

from gpuboost.backends.selection import DEVICE_PATTERN
from gpuboost.formulas.hashing import KEY_RANGE


class Rule(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]


def _is_int(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_real(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _integer(low: int, high: float = math.inf) -> Rule:
    bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    return Rule(f"an integer {bounds}", lambda value: _is_int(value) and low <= value <= high)


def one_of(*options: str | None) -> Rule:
    return Rule(
        " or ".join(map(repr, options)),
        lambda value: isinstance(value, str | None) and value in options,
    )


def _either(*rules: Rule) -> Rule:
    return Rule(
        ", or ".join(rule.description for rule in rules),
        lambda value: any(rule.accepts(value) for rule in rules),
    )


_NONE = one_of(None)
_NOT_NEGATIVE = Rule("a finite number of at least 0", lambda value: _is_real(value) and value >= 0)
_SHARE = Rule("a number in (0, 1]", lambda value: _is_real(value) and 0 < value <= 1)
_FRACTION = Rule("a float in (0, 1]", lambda value: _SHARE.accepts(value) and not _is_int(value))
_GENERATOR = Rule("a RandomState", lambda value: isinstance(value, np.random.RandomState))

RULES = {
    "learning_rate": _NOT_NEGATIVE,
    "n_estimators": _integer(1),
    "subsample": _SHARE,
    "min_samples_split": _either(_integer(2), _FRACTION),
    "min_samples_leaf": _either(_integer(1), _FRACTION),
    "max_depth": _either(_integer(1), _NONE),
    "init": one_of(None, "zero"),
    "random_state": _either(_integer(0, KEY_RANGE - 1), _GENERATOR, _NONE),
    "max_features": _either(_integer(1), _FRACTION, one_of("sqrt", "log2", "auto", None)),
    "max_leaf_nodes": _either(_integer(2), _NONE),
    "l2_regularization": _NOT_NEGATIVE,
    "max_bins": _integer(2, 255),
    "update": one_of("gradient", "newton"),
    "n_jobs": _either(Rule("a non-zero integer", lambda n: _is_int(n) and n != 0), _NONE),
    "device": Rule(
        "'auto', 'cpu', 'cuda' or 'cuda:N'",
        lambda value: isinstance(value, str) and DEVICE_PATTERN.fullmatch(value) is not None,
    ),
}


def check_parameters(values: Mapping[str, Any], **own_rules: Rule) -> None:
    rules = RULES | own_rules
    for name, value in values.items():
        if name in rules and not rules[name].accepts(value):
            raise ValueError(f"{name} must be {rules[name].description}; got {value!r}.")


def resolve_rows(value: float, n_rows: int, at_least: int) -> int:
    """A number of rows, given as one or as a fraction of the table."""
    count = int(value) if _is_int(value) else math.ceil(value * n_rows)
    return max(at_least, min(count, n_rows + 1))


def resolve_max_features(value: float | str | None, n_features: int) -> int:
    if value is None or isinstance(value, str):
        named = {"sqrt": math.isqrt(n_features), "log2": n_features.bit_length() - 1}
        return max(1, named.get(value or "auto", n_features))
    return max(1, min(n_features, int(value if _is_int(value) else value * n_features)))


def resolve_seed(random_state: int | np.random.RandomState | None) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(KEY_RANGE, dtype=np.int64))


def resolve_threads(n_jobs: int | None) -> int:
    """As in joblib, -1 is every core and -2 all but one. More threads than cores only spin."""
    cores: int = cpu_count()
    if n_jobs is None:
        return cores
    return min(int(n_jobs), cores) if n_jobs > 0 else max(1, cores + 1 + int(n_jobs))
