"""``monotonic_cst`` and ``interaction_cst``: their checks, and what they mean for a table."""

from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.schema import Schema
from gpuboost.estimators import parameters
from gpuboost.estimators.base import Estimator
from gpuboost.tree.constraints import FeatureRules, Signs

Groups = tuple[tuple[int, ...], ...]

CONSTRAINT_PARAMETERS = """monotonic_cst : array-like of -1, 0 and 1, dict or None, default=None
    1 if predictions may never fall as a column rises, and -1 if they may never rise. A dict is
    by column name or position. Of two classes, it is the probability of the second.
interaction_cst : "pairwise", "no_interactions", list of groups or None, default=None
    The splits that lead to a leaf use at most two columns, or one, or only those of one group
    of names or positions. The columns that are in no group form one more."""

_MOST_FEATURES = {"no_interactions": 1, "pairwise": 2}


def _is_listing(value: Any) -> bool:
    is_collection = isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)
    return is_collection and getattr(value, "ndim", 1) > 0


def _is_column(value: Any) -> bool:
    return isinstance(value, str) or parameters.integer(0).accepts(value)


def _are_signs(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_column, value)) and _are_signs(list(value.values()))
    # A set has no order, and that of a Series with names need not be the table's.
    has_order = _is_listing(value) and not isinstance(value, set | frozenset)
    is_named = hasattr(value, "keys") and list(value.keys()) != list(range(len(value)))
    return (
        has_order
        and not is_named
        and all(isinstance(each, Real) and each in (-1, 0, 1) for each in value)
    )


def _are_groups(value: Any) -> bool:
    return _is_listing(value) and all(
        _is_listing(group) and all(map(_is_column, group)) for group in value
    )


CONSTRAINT_RULES = {
    "monotonic_cst": parameters.Rule(
        "None or an array-like of -1, 0 or 1, or a dict of those by column name or position",
        lambda value: value is None or _are_signs(value),
    ),
    "interaction_cst": parameters.either(
        parameters.Rule("a list of groups of column names or positions", _are_groups),
        parameters.one_of(*_MOST_FEATURES, None),
    ),
}


def resolve_signs(given: Any, schema: Schema) -> Signs | None:
    """None if no column is monotone."""
    signs = np.zeros(schema.n_columns, np.int64)
    if isinstance(given, Mapping):
        for column, sign in given.items():
            positions = _positions("monotonic_cst", column, schema)
            if (signs[positions] * sign < 0).any():
                raise ValueError(f"monotonic_cst gives column {column!r} both 1 and -1.")
            signs[positions] |= int(sign)
    elif given is not None:
        if len(given) != schema.n_columns:
            raise ValueError(
                f"monotonic_cst has shape {len(given)} but the input data X has "
                f"{schema.n_columns} features."
            )
        signs[:] = list(given)
    if unordered := np.flatnonzero((signs != 0) & schema.is_categorical).tolist():
        columns = [schema.names[at] for at in unordered] if schema.names else unordered
        raise ValueError(
            f"monotonic_cst constrains the categorical columns {columns}, whose levels have "
            "no order."
        )
    return signs if signs.any() else None


def refuse_multiclass(n_classes: int) -> None:
    if n_classes > 2:
        raise ValueError(
            "Monotonicity constraints are not supported with multiclass classification: "
            f"monotonic_cst needs two classes, and y has {n_classes}."
        )


def resolve_features(
    given: Any, schema: Schema, n_per_tree: int | None = None
) -> FeatureRules | None:
    """From ``interaction_cst``. None if every column is open to every node."""
    is_named = isinstance(given, str)
    groups = () if is_named or given is None else _resolve_groups(given, schema)
    rules = FeatureRules(
        schema.n_columns,
        groups if all(len(group) < schema.n_columns for group in groups) else (),
        _MOST_FEATURES[given] if is_named else 0,
        None if n_per_tree == schema.n_columns else n_per_tree,
    )
    return None if rules == FeatureRules(schema.n_columns) else rules


def for_columns(member: Any, schema: Schema | None, columns: NDArray[np.int64]) -> dict[str, Any]:
    """The constraints of our estimators in ``member``, restated for a table of these columns."""
    values, restated = member.get_params(), {}
    for path, given in values.items():
        owner, _, name = path.rpartition("__")
        is_ours = isinstance(values[owner] if owner else member, Estimator)
        if name not in CONSTRAINT_RULES or isinstance(given, str | None):
            continue
        if schema is None or not is_ours:
            raise ValueError(
                f"The member's {path} cannot be restated for the columns that it draws. Use a "
                "gpuboost estimator by itself as the member, or give it every column."
            )
        parameters.check_parameters({name: given}, **CONSTRAINT_RULES)
        if name == "monotonic_cst":
            signs = resolve_signs(given, schema)
            restated[path] = None if signs is None else signs[columns].tolist()
        else:
            groups = (np.isin(columns, group) for group in _resolve_groups(given, schema))
            restated[path] = [np.flatnonzero(group).tolist() for group in groups if group.any()]
    return restated


def _resolve_groups(given: Any, schema: Schema) -> Groups:
    groups = [
        {at for column in group for at in _positions("interaction_cst", column, schema)}
        for group in given
    ]
    groups.append(set(range(schema.n_columns)).difference(*groups))
    return tuple(tuple(sorted(group)) for group in groups if group)


def _positions(parameter: str, column: Any, schema: Schema) -> list[int]:
    """An integer is a position, whatever the names are. Several columns may share a name."""
    if isinstance(column, Integral):
        found = [int(column)] if int(column) < schema.n_columns else []
    else:
        found = [at for at, name in enumerate(schema.names or ()) if name == column]
    if not found:
        no_names = " and no names" if isinstance(column, str) and not schema.names else ""
        raise ValueError(
            f"{parameter} lists {column!r}, which X lacks: it has {schema.n_columns} "
            f"columns{no_names}."
        )
    return found
