"""``from_treelite``. Treelite is imported only when it is called."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from gpuboost.data.cells import read_objects
from gpuboost.data.columns import Kind, TableError
from gpuboost.data.recoding import find_levels
from gpuboost.data.schema import KnownLevels, Schema
from gpuboost.estimators import features, parameters
from gpuboost.estimators.imported import Imported, ImportedClassifier, ImportedRegressor
from gpuboost.formats import FormatError

if TYPE_CHECKING:
    from gpuboost.formats.treelite_reader import Reading

Names = tuple[str, ...] | None
Levels = dict[int, tuple[Kind, KnownLevels]]  # by column


def from_treelite(
    model: Any,
    *,
    feature_names: Iterable[str] | None = None,
    categories: Mapping[str | int, Iterable[Any]] | None = None,
    device: str = "auto",
    n_jobs: int | None = None,
) -> Imported:
    """Another library's trees, as a fitted estimator that predicts and explains with our kernels.

    Parameters
    ----------
    model : a treelite.Model, or a fitted model of XGBoost, LightGBM or scikit-learn
        Prefer the library's own: a treelite.Model lacks its names, levels, labels and best round.
    feature_names : strings or None, default=None
        In place of the model's own.
    categories : dict or None, default=None
        In place of the model's own: by a column's name or position, its levels in the order of
        their codes. A categorical column with no known levels takes the codes.
    device, n_jobs
        As for every estimator.

    Raises
    ------
    ValueError
        If our trees could not give the model's outputs. The message says why.

    Examples
    --------
    >>> import gpuboost as gb
    >>> from sklearn.ensemble import ExtraTreesClassifier
    >>> theirs = ExtraTreesClassifier(3).fit([[0, 5], [1, 5]], ["ash", "oak"])
    >>> ours = gb.from_treelite(theirs)
    >>> ours.predict([[1, 5]]).tolist(), ours.importances()
    (['oak'], {0: 1.0, 1: 0.0})
    """
    from gpuboost.formats.peers import peer_of
    from gpuboost.formats.treelite_reader import read_treelite

    parameters.check_parameters({"device": device, "n_jobs": n_jobs})
    try:
        peer = peer_of(model)
        n_columns = peer.model.num_feature
        names = _check_names(peer.names if feature_names is None else feature_names, n_columns)
        given = peer.find_levels() if categories is None else categories
        levels = _check_levels(given, names, n_columns)
        columns = np.arange(n_columns) if peer.columns is None else peer.columns
        n_levels = {at: len(own.values) for at, (_, own) in levels.items()}
        reading = read_treelite(peer.model, columns, n_levels, peer.unround)
        classifies = is_classifier(model) if isinstance(model, BaseEstimator) else None
        if classifies and not reading.is_classifier:
            raise FormatError("its trees give no probabilities of two or more classes")
    except FormatError as error:
        raise FormatError(f"This {type(model).__name__} cannot be imported: {error}.") from error

    imported: Imported = ImportedRegressor(device=device, n_jobs=n_jobs)
    if reading.is_classifier and classifies is not False:
        imported = ImportedClassifier(device=device, n_jobs=n_jobs)
        imported.classes_ = _classes(reading) if peer.classes is None else peer.classes
    imported._trees, imported._listed = reading.trees, reading.listed
    imported._schema = _schema(reading, names, levels, n_columns)
    imported._takes_sparse = peer.reads_unstored_as_zero and not reading.listed
    imported._reads_codes = peer.reads_codes
    features.note_columns(imported, n_columns, None if names is None else list(names))
    return imported


def _check_names(names: Iterable[str] | None, n_columns: int) -> Names:
    if names is None:
        return None
    listed = [names] if isinstance(names, str) else list(names)
    if len(listed) != n_columns or not all(isinstance(name, str) for name in listed):
        raise ValueError(f"feature_names must be {n_columns} strings; got {listed!r}.")
    return tuple(map(str, listed))


def _check_levels(given: Any, names: Names, n_columns: int) -> Levels:
    if not isinstance(given, Mapping):
        raise ValueError(f"categories must be a dict of each column's levels; got {given!r}.")
    positions: dict[Any, int] = {name: at for at, name in enumerate(names or ())}
    positions |= {at: at for at in range(n_columns)}
    levels = {}
    for key, listed in given.items():
        if key not in positions:
            raise ValueError(f"categories lists {key!r}, which is no column's name or position.")
        cells = list(listed)
        try:
            column = read_objects(cells)
        except TableError as error:
            raise ValueError(f"categories[{key!r}] {error}.") from error
        if not cells:  # the column was blank
            levels[positions[key]] = Kind.BLANKS, KnownLevels(())
            continue
        known = find_levels(column._replace(is_ordered=True))
        if len(known.values) != len(cells):
            raise ValueError(f"categories[{key!r}] must be distinct, with none missing.")
        levels[positions[key]] = column.kind, known
    return dict(sorted(levels.items()))


def _schema(reading: Reading, names: Names, levels: Levels, n_columns: int) -> Schema:
    """Levels that are split by thresholds are ordered."""
    kinds, is_categorical = np.zeros(n_columns, np.uint8), np.zeros(n_columns, bool)
    branches = reading.trees.branches
    by_threshold = set(np.unique(branches.feature[~np.isnan(branches.threshold)]).tolist())
    for at, (kind, _) in levels.items():
        kinds[at], is_categorical[at] = kind, at not in by_threshold
    return Schema(
        names, kinds, is_categorical, (*levels,), tuple(own for _, own in levels.values())
    )


def _classes(reading: Reading) -> Any:
    """Numbered from 0, in the shapes that our own classifiers have."""
    classes = [np.arange(max(2, size)) for size in reading.n_scores]
    if len(classes) == 1:
        return classes[0]
    return np.stack(classes) if max(reading.n_scores) == 1 else classes
