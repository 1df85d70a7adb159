"""Learns from a table's parts what ``inputs.check_table`` would learn from the whole."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed, delayed
from distributed import Client
from numpy.typing import NDArray
from sklearn.base import is_classifier

from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array
from gpuboost.cluster import waiting
from gpuboost.cluster.parts import Part
from gpuboost.data.cells import read_objects
from gpuboost.data.columns import Kind, TableError
from gpuboost.data.recoding import find_levels, learn_table, level_dtype, read_table
from gpuboost.data.schema import KnownLevels, Schema
from gpuboost.data.series import common_order
from gpuboost.data.sources import open_table
from gpuboost.estimators import features, inputs
from gpuboost.estimators.outputs import Classes
from gpuboost.estimators.parameters import Marks


class Survey(NamedTuple):
    n_rows: tuple[int, ...]  # of each part
    dtype: np.dtype[Any]  # of the whole matrix
    schema: Schema

    def matrix(self, X: Any) -> Array:
        """A part's rows of the whole matrix. Unlike ``check_table`` it takes an empty part, and
        never refuses a level: one that only rows of weight 0 hold is in no schema."""
        if not len(X):
            return np.empty((0, self.schema.n_columns), self.dtype)
        matrix = read_table(open_table(X), self.schema, refuses_unknown=False)
        return matrix.astype(self.dtype, copy=False)


class _Reading(NamedTuple):
    """What a worker needs of the estimator."""

    marks: Marks
    kept: Schema | None
    refuses_unknown: bool
    has_classes: bool


class _Sketch(NamedTuple):
    """Of one part that has rows."""

    n_rows: int
    dtype: np.dtype[Any]
    classes: Classes  # for each column of y, if it holds labels
    schema: Schema
    labels: list[Any] | None
    heaviest: float


def learn_schema(
    estimator: Any, client: Client, parts: Sequence[Delayed], resumed: bool = False
) -> Survey:
    """Sets ``_schema``, ``n_features_in_`` and ``feature_names_in_``, in one pass over the parts.

    A ``resumed`` fit keeps them, and checks the table against them. Bad weights are refused.
    """
    marks, unknown = estimator._reading()
    kept = estimator._schema if resumed else None
    has_classes = is_classifier(estimator) and getattr(estimator, "loss", None) != "cross_entropy"
    reading = delayed(_Reading(marks, kept, unknown == "error", has_classes), traverse=False)
    found = waiting.compute(client, [delayed(_sketch)(part, reading) for part in parts])
    sketches = [sketch for sketch in found if sketch is not None]
    if not sketches:
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    heaviest = np.array([sketch.heaviest for sketch in sketches])
    inputs.normalise_weights(HOST, heaviest, "sample_weight")  # refuses all zeros
    schemas = [sketch.schema for sketch in sketches]
    names, n_columns = schemas[0].names, schemas[0].n_columns
    if any((each.names, each.n_columns) != (names, n_columns) for each in schemas):
        raise TableError("The partitions of X differ in their columns, or in the order of those.")
    if kept is None:
        estimator._schema = _merge_schemas(schemas)
        features.note_columns(estimator, n_columns, sketches[0].labels)
    else:
        features.check_columns(estimator, kept.names, n_columns, names)
    schema = estimator._schema
    dtype = np.result_type(*{sketch.dtype for sketch in sketches}, *map(level_dtype, schema.levels))
    for classes in zip(*(sketch.classes for sketch in sketches), strict=True):
        _refuse_mixed_classes(classes)
    return Survey(tuple(each.n_rows if each else 0 for each in found), dtype, schema)


def _sketch(part: Part, reading: _Reading) -> _Sketch | None:
    if not len(part["X"]):
        return None
    source, weights = open_table(part["X"]), _weights(part)
    n_rows, n_columns = source.shape
    if reading.kept is None:
        is_marked = features.marked_columns(reading.marks, n_columns, source.names)
        matrix, schema = learn_table(
            source, is_marked, lambda: None if weights.all() else weights > 0
        )
        dtype = matrix.dtype
    else:  # only the names are learnt, and the client reports those that are wrong
        schema = Schema(source.names, np.zeros(n_columns, np.uint8), np.zeros(n_columns, bool))
        dtype, known = np.dtype(np.float64), reading.kept.names
        if n_columns == reading.kept.n_columns and (
            known == source.names or None in (known, source.names)
        ):
            dtype = read_table(source, reading.kept, reading.refuses_unknown).dtype
    classes = []
    if reading.has_classes:
        columns = inputs.check_outputs(part["y"], n_rows)
        classes = [inputs.encode_labels(HOST, on_host(each), at_least=1)[0] for each in columns]
    return _Sketch(n_rows, dtype, classes, schema, source.labels, float(weights.max()))


def _weights(part: Part) -> NDArray[np.float64]:
    """Checked, except that they may all be 0."""
    given, name = part.get("sample_weight"), "sample_weight"
    if given is None:
        return np.ones(1)
    given = np.full(len(part["X"]), given) if np.isscalar(given) else given
    column = on_host(inputs.check_column(given, name, len(part["X"])))
    weights: NDArray[np.float64] = inputs.finite_floats(HOST, column, name)
    if weights.any():
        inputs.normalise_weights(HOST, weights, name)  # refuses negative ones
    return weights


def _merge_schemas(schemas: list[Schema]) -> Schema:
    """A part in which a column is blank has no say in it."""
    first, by_part = schemas[0], [each.levels_by_column() for each in schemas]
    kinds, is_categorical, levels = first.kinds.copy(), first.is_categorical.copy(), {}
    all_kinds = np.stack([each.kinds for each in schemas])
    is_plain = (all_kinds == Kind.NUMBERS).all(axis=0)
    is_plain[list(set().union(*by_part))] = False
    for at in np.flatnonzero(~is_plain).tolist():
        holders = np.flatnonzero(all_kinds[:, at] != Kind.BLANKS).tolist() or [0]
        kinds[at] = all_kinds[holders[0], at]
        is_categorical[at] = schemas[holders[0]].is_categorical[at]
        try:
            if len(held := {_describe(schemas[part], at) for part in holders}) > 1:
                raise TableError(f"mixes {' and '.join(sorted(held))} in different partitions")
            if at in by_part[holders[0]]:
                own = [by_part[part][at] for part in holders]
                levels[at] = _merge_levels(own, is_ordered=not is_categorical[at])
        except TableError as error:
            name = at if first.names is None else first.names[at]
            raise TableError(f"Column {name!r} of X {error}.") from None
    return Schema(first.names, kinds, is_categorical, (*levels,), (*levels.values(),))


def _describe(schema: Schema, at: int) -> str:
    kind = Kind(schema.kinds[at]).name.lower()
    if schema.is_categorical[at]:
        return kind if schema.kinds[at] == Kind.TEXT else f"categories of {kind}"
    return f"ordered categories of {kind}" if at in schema.recoded else kind


def _merge_levels(parts: list[KnownLevels], is_ordered: bool) -> KnownLevels:
    lists = [list(levels.places()) for levels in parts]
    values = common_order(lists) if is_ordered else list(set().union(*lists))
    if not values:
        return parts[0]
    merged = find_levels(read_objects(values)._replace(is_ordered=is_ordered))
    if merged.places().keys() != set(values):
        raise TableError("holds levels that 64 bits cannot keep apart; give them as text")
    return merged


def _refuse_mixed_classes(parts: tuple[NDArray[Any], ...]) -> None:
    kinds = {each.dtype.kind for each in parts}
    is_alike = len(kinds) == 1 or kinds <= set("biuf")  # NumPy would make text of numbers
    labels = np.concatenate(parts, dtype=None if is_alike else object)
    inputs.encode_labels(HOST, labels, at_least=1)
