"""GPUBoost: its derived columns, and its members."""

import math
from typing import Any, get_type_hints

import numpy as np

from gpuboost.auto.fitting import Fitted
from gpuboost.auto.members import Outcome
from gpuboost.auto.plan import Member
from gpuboost.data.schema import Schema
from gpuboost.explain.derived_names import matrix_schema
from gpuboost.formulas.calendar import PARTS
from gpuboost.model.derived import MAX_CELLS, Derived, Key, Lookup, Part
from gpuboost.saving.boosted import EXPONENTS, describe_targets, restore_targets
from gpuboost.saving.forests import describe_forest, read_forest
from gpuboost.saving.records import Fields, Record, Writer
from gpuboost.saving.values import describe_value, read_float


def describe_automatic(model: Any, writer: Writer) -> Fields:
    fitted: Fitted = model._fitted
    return (
        describe_forest(fitted.forest)
        | describe_targets(model, writer)
        | {
            "parts": [part._asdict() for part in fitted.derived.parts],
            "lookups": [*map(_describe_lookup, fitted.derived.lookups)],
            "folds": fitted.n_boosters,
            "members": [*map(_describe_outcome, fitted.outcomes)],
            "oof_score": describe_value(fitted.loss, writer),
            "weight_exponent": model._weight_exponent,
        }
    )


def restore_automatic(model: Any, record: Record) -> None:
    restore_targets(model, record)
    derived, n_outputs = _read_derived(record, model._schema), model._loss.n_outputs
    forest = read_forest(record, matrix_schema(model._schema, derived), n_outputs)
    outcomes = tuple(map(_read_outcome, record.records("members")))
    fitted = Fitted(
        forest, derived, outcomes, record.integer("folds", 1), read_float(record, "oof_score")
    )
    n_trees = max(1, sum(fitted.rounds_by_member) * fitted.n_boosters) * n_outputs
    has_trees = forest.trees.width == 1 and len(forest.trees.sizes) == n_trees
    record.require(outcomes and has_trees, "the trees must be those of the members")
    model._adopt(fitted, record.integer("weight_exponent", *EXPONENTS))


def _describe_lookup(lookup: Lookup) -> Fields:
    keys = [{"column": key.column, "edges": key.edges} for key in lookup.keys]
    return {"keys": keys, "cells": lookup.cells, "values": lookup.values}


def _read_derived(record: Record, schema: Schema) -> Derived:
    parts = tuple(
        Part(each.integer("column", 0, schema.n_columns - 1), each.choice("name", PARTS))
        for each in record.records("parts")
    )
    width = schema.n_columns + len(parts)
    lookups = tuple(_read_lookup(each, width) for each in record.records("lookups"))
    return Derived(schema.n_columns, parts, lookups)


def _read_lookup(record: Record, n_columns: int) -> Lookup:
    keys = tuple(
        Key(each.integer("column", 0, n_columns - 1), each.array("edges", float, None))
        for each in record.records("keys")
    )
    n_cells = math.prod(key.n_codes for key in keys[:64])
    record.require(keys and n_cells < MAX_CELLS, "it must have keys, and not too many cells")
    cells = record.array("cells", np.int64, None, within=(0, n_cells - 1))
    for rising in (cells, *(key.edges for key in keys)):
        is_sound = (rising[1:] > rising[:-1]).all() and not np.isnan(rising).any()
        record.require(is_sound, "cells and edges must rise")
    values = record.array("values", float, len(cells), None)
    record.require(len(cells) and values.shape[1] > 1, "it must have cells, with means and rows")
    return Lookup(keys, cells, values)


def _describe_outcome(outcome: Outcome) -> Fields:
    own = {"rounds": outcome.n_rounds, "weight": outcome.weight, "curve": outcome.curve}
    return outcome.member._asdict() | own


def _read_outcome(record: Record) -> Outcome:
    kinds = get_type_hints(Member).items()
    member = Member._make(
        record.integer(name, 0) if kind is int else record.real(name) for name, kind in kinds
    )
    curve = record.array("curve", float, None)
    record.require(len(curve), "curve must have the first loss")
    return Outcome(member, record.integer("rounds", 0), record.real("weight"), curve)
