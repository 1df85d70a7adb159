"""Names for the columns that a model derives."""

import numpy as np

from gpuboost.data.columns import Kind
from gpuboost.data.schema import Schema
from gpuboost.explain.wording import column_keys, column_text
from gpuboost.model.derived import Derived


def matrix_schema(schema: Schema, derived: Derived) -> Schema:
    """The user's columns, and then the derived ones."""
    if not derived.parts and not derived.lookups:
        return schema
    keys = column_keys(schema)
    names = [key if isinstance(key, str) else column_text(key) for key in keys]
    names += [f"{part.name} of {names[part.column]}" for part in derived.parts]
    for lookup in derived.lookups:
        cell, n_means = " & ".join(names[key.column] for key in lookup.keys), lookup.n_means
        numbers = [""] if n_means == 1 else [f" {at}" for at in range(n_means)]
        names += [*(f"target{number} by {cell}" for number in numbers), f"rows by {cell}"]
    n_more = len(names) - len(keys)
    return Schema(
        (*keys, *names[len(keys) :]),
        np.pad(schema.kinds, (0, n_more), constant_values=Kind.NUMBERS),
        np.pad(schema.is_categorical, (0, n_more)),
        schema.recoded,
        schema.levels,
    )
