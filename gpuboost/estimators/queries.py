"""A ranker's ``qid``: labels of any kind, turned into numbers, and held out a query at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda.arrays import on_host
from gpuboost.data.cells import number_distinct
from gpuboost.ensemble.validation import draw_held_out
from gpuboost.estimators import inputs


def number_queries(qid: Any, name: str, n_rows: int) -> NDArray[np.intp]:
    """Each row's query, from 0."""
    if qid is None:
        hint = (
            " scikit-learn's searches and cross-validation pass it on after "
            "sklearn.set_config(enable_metadata_routing=True)."
        )
        raise ValueError(f"A ranker needs {name}, the query of each row.{hint * (name == 'qid')}")
    return number_labels(qid, name, n_rows)


def number_labels(given: Any, name: str, n_rows: int) -> NDArray[np.intp]:
    labels, *others = map(on_host, inputs.check_outputs(given, n_rows, name))
    if others:
        raise ValueError(f"{name} should be a 1d array; got {1 + len(others)} columns.")
    if labels.dtype == object:
        try:
            distinct, numbers = number_distinct(labels.tolist())
        except TypeError as error:
            raise ValueError(f"{name} must hold one hashable label a row: {error}") from error
        has_missing = any(map(_is_missing, distinct))
    else:
        values, numbers = np.unique(labels, return_inverse=True)
        has_missing = bool((values != values).any())
    if has_missing:
        raise ValueError(f"{name} has missing values; every row needs a label.")
    return numbers


def has_grades(relevance: NDArray[Any], numbers: NDArray[np.intp]) -> NDArray[np.bool_]:
    """For each query, whether its rows differ in relevance. No other can teach or test a ranker."""
    one_each = np.empty(numbers.max() + 1)
    one_each[numbers] = relevance
    return np.bincount(numbers, relevance != one_each[numbers]) > 0


def draw_held_queries(y: NDArray[np.float64], share: float, seed: int) -> NDArray[np.bool_]:
    """The rows of that share of the queries with grades, and of the others."""
    _, firsts, numbers = np.unique(y[1], return_index=True, return_inverse=True)
    numbers = firsts.argsort().argsort()[numbers]  # so that their labels do not matter
    is_graded = has_grades(y[0], numbers)
    held = draw_held_out(is_graded.astype(np.uint8), share, seed)
    if held[is_graded].all() or not held[is_graded].any():
        raise ValueError(
            f"validation_fraction={share} of {is_graded.sum()} queries whose rows differ in "
            "relevance leaves none to train on, or none to stop early on."
        )
    return held[numbers]


def _is_missing(label: Any) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas' NA is neither true nor false
        return True
