"""The columns that an estimator knows: their names, and which are categories."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.schema import Schema
from gpuboost.data.sources import Names
from gpuboost.estimators.notices import warn
from gpuboost.estimators.parameters import Marks

TABLE_PARAMETERS = """categorical_features : names, positions, a mask or None, default=None
    Columns to treat as unordered categories, beyond those that are text or categories by type.
    "from_dtype" is None.
unknown_categories : "missing" or "error", default="missing"
    What to make of a level that ``fit`` never saw."""
TABLE_ATTRIBUTES = """n_features_in_ : int
    The number of columns.
feature_names_in_ : ndarray
    Only after fitting on a frame with string column names.
is_categorical_ : ndarray of bool
    Which columns are unordered categories.
categories_ : list
    The levels of each column that has any, in the order of their numbers; else None."""


class Features:
    """Reports what ``inputs.check_table`` has learnt."""

    categorical_features: Marks
    unknown_categories: str
    _schema: Schema

    @property
    def is_categorical_(self) -> NDArray[np.bool_]:
        return self._schema.is_categorical.copy()

    @property
    def categories_(self) -> list[NDArray[Any] | None]:
        return self._schema.categories()

    def _reading(self) -> tuple[Marks, str]:
        """The ``categorical_features`` and ``unknown_categories`` that apply."""
        return self.categorical_features, self.unknown_categories

    def _takes_matrix(self) -> bool:
        """False if it must hand the table to another library's estimator, as it came."""
        return True


def note_columns(estimator: Any, n_columns: int, labels: list[Any] | None) -> None:
    estimator.n_features_in_ = n_columns
    vars(estimator).pop("feature_names_in_", None)
    if labels is not None and all(isinstance(label, str) for label in labels):
        estimator.feature_names_in_ = np.array(labels, object)


def marked_columns(marks: Marks, n_columns: int, names: Names | None) -> NDArray[np.bool_]:
    """``categorical_features`` as a mask. An integer is a position, whatever the names are."""
    mask, given = np.zeros(n_columns, bool), [] if isinstance(marks, str | None) else list(marks)
    if given and isinstance(given[0], bool | np.bool_):
        if len(given) != n_columns:
            raise ValueError(
                f"categorical_features is a mask of {len(given)}, but X has {n_columns} columns."
            )
        return np.array(given)
    positions = [int(each) for each in given if isinstance(each, Integral)]
    wanted = {str(each) for each in given if isinstance(each, str)}
    if absent := [at for at in positions if at >= n_columns] + sorted(wanted - set(names or ())):
        known = f"{n_columns} columns" + (" and no names" if wanted and not names else "")
        raise ValueError(f"categorical_features lists {absent}, which X lacks: it has {known}.")
    mask[positions] = True
    return mask | [name in wanted for name in names] if names else mask


def check_columns(estimator: Any, known: Names | None, n_columns: int, names: Names | None) -> None:
    """Compare a table's columns with those of the fit, in scikit-learn's words where it has any."""
    kind = type(estimator).__name__
    if names != known:
        # Integers may be no more than positions, so they are compared only with each other.
        was_named, is_named = (any(isinstance(at, str) for at in of or ()) for of in (known, names))
        if known and names and was_named == is_named:
            raise ValueError(_differences(known, names))
        if is_named:
            message = f"X has feature names, but {kind} was fitted without feature names"
            warn(message)
        elif hasattr(estimator, "feature_names_in_"):  # which an ensemble's members lack
            message = (
                f"X does not have valid feature names, but {kind} was fitted with feature names"
            )
            warn(message)
    if n_columns != estimator.n_features_in_:
        raise ValueError(
            f"X has {n_columns} features, but {kind} is expecting "
            f"{estimator.n_features_in_} features as input."
        )


def _differences(known: Names, names: Names) -> str:
    lists: dict[str, list[Any]] = {
        "Feature names unseen at fit time:": sorted({*names} - {*known}, key=str),
        "Feature names seen at fit time, yet now missing:": sorted({*known} - {*names}, key=str),
    }
    if not any(lists.values()) and len(names) != len(known):
        lists["Feature names that appear another number of times than in fit:"] = [
            name for name in dict.fromkeys(known) if known.count(name) != names.count(name)
        ]
    elif not any(lists.values()):
        lists["Feature names must be in the same order as they were in fit."] = [
            f"{name} is where {old} was"
            for name, old in zip(names, known, strict=True)
            if name != old
        ]
    lines = ["The feature names should match those that were passed during fit."]
    for title, items in lists.items():
        if items:
            lines += [title, *(f"- {item}" for item in items[:10]), *["- ..."][: len(items) > 10]]
    return "\n".join(lines) + "\n"
