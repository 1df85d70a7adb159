"""What a model knows of its table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.columns import Kind
from gpuboost.data.schema import KnownLevels, Schema
from gpuboost.estimators.inputs import MAX_COLUMNS
from gpuboost.saving.records import Fields, Record, Writer


def describe_columns(model: Any, writer: Writer) -> Fields:
    return {
        "columns": writer.share(model._schema, _describe_schema),
        "has_feature_names": hasattr(model, "feature_names_in_"),
    }


def restore_columns(model: Any, record: Record) -> None:
    schema = model._schema = record.shared(record.get("columns", int), _read_schema)
    model.n_features_in_ = schema.n_columns
    if record.get("has_feature_names", bool):
        model.feature_names_in_ = record.shared(record.get("columns", int), _read_names)


def _read_names(record: Record) -> NDArray[np.object_]:
    return np.array(record.get("names", list), object)


def _describe_schema(schema: Schema, writer: Writer) -> Fields:
    return {
        "names": None if schema.names is None else list(schema.names),
        "kinds": schema.kinds,
        "is_categorical": schema.is_categorical,
        "with_levels": np.array(schema.recoded, np.int64),
        "levels": [writer.share(levels, _describe_levels) for levels in schema.levels],
    }


def _read_schema(record: Record) -> Schema:
    kinds = record.array("kinds", np.uint8, None, within=(0, max(Kind)))
    record.require(0 < len(kinds) <= MAX_COLUMNS, f"the limit is 1 to {MAX_COLUMNS:,} columns")
    names = tuple(record.get("names", list)) if record.has("names") else None
    is_named = names is None or (len(names) == len(kinds) and {*map(type, names)} <= {str, int})
    record.require(is_named, "names must have a text or an integer for each column")
    is_categorical = record.array("is_categorical", bool, len(kinds))
    levels = tuple(record.shared(place, _read_levels) for place in record.get("levels", list))
    recoded = record.array("with_levels", np.int64, len(levels), within=(0, len(kinds) - 1))
    record.require((np.diff(recoded) > 0).all(), "with_levels must rise")
    needs_levels = is_categorical | (kinds == Kind.TEXT)
    record.require(needs_levels[recoded].sum() == needs_levels.sum(), "a column lacks its levels")
    for kind, own in zip(kinds[recoded].tolist(), levels, strict=True):
        is_text = kind in (Kind.TEXT, Kind.BLANKS)
        record.require(isinstance(own.values, tuple) == is_text, "levels must fit their column")
    return Schema(names, kinds, is_categorical, tuple(recoded.tolist()), levels)


def _describe_levels(levels: KnownLevels, writer: Writer) -> Fields:
    values = levels.values
    return {"texts": list(values)} if isinstance(values, tuple) else {"numbers": values}


def _read_levels(record: Record) -> KnownLevels:
    if record.has("texts"):
        texts = record.get("texts", list)
        record.require({*map(type, texts)} <= {str}, "texts must be text")
        levels = KnownLevels(tuple(texts))
    else:
        numbers = record.get("numbers", np.ndarray)
        is_wide = numbers.dtype in (np.int64, np.uint64, np.float64)
        record.require(is_wide and numbers.ndim == 1, "numbers must be a list of 64-bit numbers")
        levels = KnownLevels(numbers)
    record.require(len(levels.places()) == len(levels.values), "levels must be distinct")
    return levels
