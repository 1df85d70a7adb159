"""Checks the parameters that estimators share, and resolves those that depend on the table."""

import math
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count
from sklearn.utils import check_random_state

from gpuboost.backends.selection import DEVICE_PATTERN
from gpuboost.config import default_threads
from gpuboost.formulas.hashing import KEY_RANGE
from gpuboost.tree.orders import TreeShape

Seed = int | np.random.RandomState | None
Marks = Collection[Any] | None  # of categorical_features
# No table has this many rows, and a larger limit might not fit a kernel's integers.
_UNREACHABLE = 2**31

DEVICE_PARAMETERS = """n_jobs : int or None, default=None
    CPU threads. None and -1 are every core that the process may use.
device : "auto", "cpu", "cuda" or "cuda:N", default="auto"
    "auto" takes a GPU if the data is on one or the job is big enough to gain.
    The model is the same on every device."""


class Rule(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]


def _is_int(value: Any) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def _is_real(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _are_marks(value: Any) -> bool:
    is_listing = isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)
    if not is_listing or getattr(value, "ndim", 1) != 1:
        return False
    return all(map(BOOLEAN.accepts, value)) or all(
        isinstance(each, str) or (_is_int(each) and each >= 0) for each in value
    )


def integer(low: int, high: float = math.inf) -> Rule:
    bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    return Rule(f"an integer {bounds}", lambda value: _is_int(value) and low <= value <= high)


def one_of(*options: str | None) -> Rule:
    return Rule(
        " or ".join(map(repr, options)),
        lambda value: (value is None or isinstance(value, str)) and value in options,
    )


def either(*rules: Rule) -> Rule:
    return Rule(
        ", or ".join(rule.description for rule in rules),
        lambda value: any(rule.accepts(value) for rule in rules),
    )


NONE = one_of(None)
NOT_NEGATIVE = Rule("a finite number of at least 0", lambda value: _is_real(value) and value >= 0)
SHARE = Rule("a number in (0, 1]", lambda value: _is_real(value) and 0 < value <= 1)
FRACTION = Rule("a float in (0, 1]", lambda value: SHARE.accepts(value) and not _is_int(value))
_GENERATOR = Rule("a RandomState", lambda value: isinstance(value, np.random.RandomState))
BOOLEAN = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
POSITIVE_FLOAT = Rule(
    "a positive float", lambda value: _is_real(value) and not _is_int(value) and value > 0
)
BINS_OR_NONE = either(integer(2, 255), NONE)
CLASS_WEIGHTS = Rule(
    "a dict of finite weights of at least 0, or a list of those",
    lambda value: all(
        isinstance(each, dict) and all(map(NOT_NEGATIVE.accepts, each.values()))
        for each in (value if isinstance(value, list) else [value])
    ),
)

RULES = {
    "learning_rate": NOT_NEGATIVE,
    "n_estimators": integer(1),
    "subsample": SHARE,
    "min_samples_split": either(integer(2), FRACTION),
    "min_samples_leaf": either(integer(1), FRACTION),
    "max_depth": either(integer(1), NONE),
    "random_state": either(integer(0, KEY_RANGE - 1), _GENERATOR, NONE),
    "max_features": either(integer(1), FRACTION, one_of("sqrt", "log2", "auto", None)),
    "max_leaf_nodes": either(integer(2), NONE),
    "min_weight_fraction_leaf": Rule(
        "a number from 0 to 0.5", lambda value: _is_real(value) and 0 <= value <= 0.5
    ),
    "min_impurity_decrease": NOT_NEGATIVE,
    "ccp_alpha": NOT_NEGATIVE,
    "splitter": one_of("best", "random"),
    "class_weight": either(CLASS_WEIGHTS, one_of("balanced", None)),
    "bootstrap": BOOLEAN,
    "warm_start": BOOLEAN,
    "verbose": either(integer(0), BOOLEAN),
    "l2_regularization": NOT_NEGATIVE,
    "max_bins": integer(2, 255),
    "categorical_features": either(
        Rule("a list of column names or positions, or a boolean mask", _are_marks),
        one_of("from_dtype", None),
    ),
    "unknown_categories": one_of("missing", "error"),
    "n_jobs": Rule("a non-zero integer, or None", lambda n: n is None or (_is_int(n) and n != 0)),
    "device": Rule(
        "'auto', 'cpu', 'cuda' or 'cuda:N'",
        lambda value: isinstance(value, str) and DEVICE_PATTERN.fullmatch(value) is not None,
    ),
}


def check_parameters(values: Mapping[str, Any], **own_rules: Rule) -> None:
    for name, value in values.items():
        rule = own_rules.get(name) or RULES.get(name)
        if rule and not rule.accepts(value):
            raise ValueError(f"{name} must be {rule.description}; got {value!r}.")


def store(self: Any, **values: Any) -> None:
    """For ``store(**locals())`` in a constructor, which scikit-learn wants to do nothing else."""
    vars(self).update(values)


def resolve_shape(estimator: Any, n_features: int) -> TreeShape:
    return TreeShape(
        max_depth=estimator.max_depth and min(int(estimator.max_depth), _UNREACHABLE),
        max_leaves=estimator.max_leaf_nodes and min(int(estimator.max_leaf_nodes), _UNREACHABLE),
        n_drawn=resolve_max_features(estimator.max_features, n_features),
    )


def resolve_rows(value: float, n_rows: int, at_least: int) -> int:
    """A number of rows, given as one or as a fraction of the table."""
    count = int(value) if _is_int(value) else math.ceil(value * n_rows)
    return max(at_least, min(count, n_rows + 1))


def resolve_max_features(value: float | str | None, n_features: int) -> int:
    if value is None or isinstance(value, str):
        named = {"sqrt": math.isqrt(n_features), "log2": n_features.bit_length() - 1}
        return max(1, named.get(value or "auto", n_features))
    return max(1, min(n_features, int(value if _is_int(value) else value * n_features)))


def resolve_seed(random_state: Seed) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(KEY_RANGE, dtype=np.int64))


def resolve_threads(n_jobs: int | None) -> int:
    """As in joblib, -1 is every core and -2 all but one. More threads than cores only spin."""
    cores: int = cpu_count()
    if n_jobs is None:
        return default_threads.get() or cores
    return min(int(n_jobs), cores) if n_jobs > 0 else max(1, cores + 1 + int(n_jobs))
