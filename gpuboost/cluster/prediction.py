"""Predictions for a Dask table, as Dask arrays that nothing has computed yet."""

import copy
import math
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed
from sklearn.utils.validation import check_is_fitted

from gpuboost.backends.cuda.arrays import on_host
from gpuboost.cluster.parts import Part, known_lengths, parts_of, require_dask_table
from gpuboost.cluster.tasks import as_task
from gpuboost.data.sources import is_dask, plain_names
from gpuboost.estimators import features
from gpuboost.estimators.handover import ReadTable, take_rows


def answer_lazily(estimator: Any, method: str, X: Any, **options: Any) -> Any:
    """What the estimator's ``method`` gives, with a chunk for each partition of ``X``.

    Where the method gives a list of arrays, so does this.
    """
    check_is_fitted(estimator)
    require_dask_table(X, options)
    if metadata := options.pop("params", None):
        raise TypeError(f"Metadata is not routed with Dask collections; got {sorted(metadata)}.")
    columns = {"offset": options.pop("offset")} if "offset" in options else {}
    if lazy := [name for name, value in options.items() if is_dask(value)]:
        raise TypeError(f"{lazy[0]} must not be a Dask collection.")
    parts = parts_of(X, **columns)
    sample = _own(estimator, method)(estimator, _sample_row(estimator, X, parts), **options)
    # One key holds the model, so that it travels once. A later fit does not change the copy.
    call = delayed((copy.copy(estimator), method, options, _no_rows(sample)), traverse=False)
    task = delayed(as_task(_answer))
    answers = [task(call, part) for part in parts]
    lengths = known_lengths(X) or (math.nan,) * len(parts)
    if not isinstance(sample, list):
        return _array_of(answers, lengths, sample)
    return [
        _array_of([answer[at] for answer in answers], lengths, own) for at, own in enumerate(sample)
    ]


def _own(estimator: Any, method: str) -> Any:
    """Not a user's override, which has run already and has called this."""
    kind = next(each for each in type(estimator).__mro__ if each.__module__.startswith("gpuboost."))
    return getattr(kind, method)


def _sample_row(estimator: Any, X: Any, parts: list[Delayed]) -> Any:
    """Its answer tells the shape and dtype of all. Other libraries' members need a real row."""
    if estimator._takes_matrix():
        schema, names = estimator._schema, plain_names(getattr(X, "columns", None))
        n_columns = X.shape[1] if names is None else len(names)
        if not math.isnan(n_columns):
            features.check_columns(estimator, schema.names, n_columns, names)
        return ReadTable(np.full((1, schema.n_columns), np.nan), schema)
    for part in parts:
        if len(row := delayed(_first_row)(part).compute()):
            return row
    raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")


def _first_row(part: Part) -> Any:
    return on_host(take_rows(part["X"], np.arange(min(len(part["X"]), 1))))


def _no_rows(answer: Any) -> Any:
    return list(map(_no_rows, answer)) if isinstance(answer, list) else answer[:0]


def _answer(call: tuple[Any, str, dict[str, Any], Any], part: Part) -> Any:
    model, method, options, empty = call
    if not len(part["X"]):
        return empty
    answer = _own(model, method)(model, **part, **options)
    return list(map(on_host, answer)) if isinstance(answer, list) else on_host(answer)


def _array_of(answers: list[Delayed], lengths: tuple[float, ...], sample: Any) -> Any:
    blocks = [
        da.from_delayed(answer, (length, *sample.shape[1:]), meta=sample[:0])
        for answer, length in zip(answers, lengths, strict=True)
    ]
    return da.concatenate(blocks)
