"""``save`` and ``load``, and what the records of all estimators have in common."""

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.utils.validation import check_is_fitted

from gpuboost.estimators import adaboost, bagging, forests, parameters, trees
from gpuboost.estimators.automatic import GPUBoostClassifier, GPUBoostRegressor
from gpuboost.estimators.boosted_classifier import GradientBoostingClassifier
from gpuboost.estimators.boosted_regressor import GradientBoostingRegressor
from gpuboost.estimators.ranker import GradientBoostingRanker
from gpuboost.saving import automatic, boosted, cart, container, ensembles
from gpuboost.saving.columns import describe_columns, restore_columns
from gpuboost.saving.records import Fields, Reader, Record, Writer, count_estimators
from gpuboost.saving.values import NeedsPickleError, describe_value, read_value


class Family(NamedTuple):
    describe: Callable[[Any, Writer], Fields]
    restore: Callable[[Any, Record], None]


_TREE = Family(cart.describe_tree, cart.restore_tree)
_FOREST = Family(ensembles.describe_forest, ensembles.restore_forest)
_BAGGING = Family(ensembles.describe_bagging, ensembles.restore_bagging)
_ADABOOST = Family(ensembles.describe_adaboost, ensembles.restore_adaboost)
_BOOSTER = Family(boosted.describe_booster, boosted.restore_booster)
_AUTOMATIC = Family(automatic.describe_automatic, automatic.restore_automatic)

FAMILIES: dict[Any, Family] = {
    trees.DecisionTreeClassifier: _TREE,
    trees.DecisionTreeRegressor: _TREE,
    trees.ExtraTreeClassifier: _TREE,
    trees.ExtraTreeRegressor: _TREE,
    forests.RandomForestClassifier: _FOREST,
    forests.RandomForestRegressor: _FOREST,
    forests.ExtraTreesClassifier: _FOREST,
    forests.ExtraTreesRegressor: _FOREST,
    bagging.BaggingClassifier: _BAGGING,
    bagging.BaggingRegressor: _BAGGING,
    adaboost.AdaBoostClassifier: _ADABOOST,
    adaboost.AdaBoostRegressor: _ADABOOST,
    GradientBoostingClassifier: _BOOSTER,
    GradientBoostingRanker: _BOOSTER,
    GradientBoostingRegressor: _BOOSTER,
    GPUBoostClassifier: _AUTOMATIC,
    GPUBoostRegressor: _AUTOMATIC,
}
_CLASSES = {kind.__name__: kind for kind in FAMILIES}
_DEVICE = re.compile(r"cpu|cuda:[0-9]+")


def save(model: Any, path: str | os.PathLike[str]) -> None:
    check_is_fitted(model)
    writer = Writer(_describe_estimator)
    try:
        container.write(path, {"model": writer.estimator(model), "shared": writer.shared})
    except container.FileError as error:
        raise ValueError(f"This model needs pickle or joblib: {error}.") from error


def load(path: str | os.PathLike[str], *, max_bytes: int = container.MAX_BYTES) -> Any:
    """Read a model that ``save`` wrote. Nothing in the file is run, and all of it is checked.

    Parameters
    ----------
    path : str or path-like
    max_bytes : int, default=2**34
        A larger file is refused before it is read.

    Raises
    ------
    ValueError
        If the file is truncated, altered, malformed, too large, from a newer version, or not a
        model at all. The message says which.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import gpuboost as gb
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model.gpuboost")
    ...     gb.DecisionTreeClassifier().fit([[1], [2]], ["a", "b"]).save(path)
    ...     gb.load(path).predict([[0], [7]]).tolist()
    ['a', 'b']
    """
    path = os.fspath(path)
    try:
        return _read_model(container.read(path, max_bytes))
    except container.FileError as error:
        raise ValueError(f"Cannot load {path!r}: {error}.") from error


def _read_model(description: Any) -> Any:
    reader = Reader(_read_estimator)
    file = Record(description, "file", reader)
    reader.shared, record = file.records("shared"), file.record("model")
    record.require(record.has("fitted"), "it must be fitted")
    try:
        return record.estimator()
    except container.FileError:
        raise
    except (ArithmeticError, AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        # A constructor, of a label or a parameter, has refused what the file gave it.
        raise container.FileError(f"it is malformed: {str(error).rstrip('.')}") from error


def _describe_estimator(model: Any, writer: Writer) -> Fields:
    if type(model) not in FAMILIES:
        raise NeedsPickleError(model)
    count_estimators(writer, 1)
    given, fitted = model.get_params(deep=False), None
    described = {name: describe_value(value, writer) for name, value in given.items()}
    parameters.check_parameters(given, **model._rules)  # or the file would not load
    if hasattr(model, "n_features_in_"):
        fitted = describe_columns(model, writer) | {"device": getattr(model, "device_", None)}
        fitted |= FAMILIES[type(model)].describe(model, writer)
    return {"class": type(model).__name__, "parameters": described, "fitted": fitted}


def _read_estimator(record: Record, n_trees: int) -> Any:
    count_estimators(record.reader, 1)
    kind, described = _CLASSES[record.choice("class", _CLASSES)], record.record("parameters")
    model = kind(**{name: read_value(each, described) for name, each in described.fields.items()})
    parameters.check_parameters(vars(model), **model._rules)
    if record.has("fitted"):
        fitted = record.record("fitted")
        restore_columns(model, fitted)
        FAMILIES[kind].restore(model, fitted)
        if fitted.has("device"):
            model.device_ = fitted.get("device", str)
            fitted.require(_DEVICE.fullmatch(model.device_), "device is not known")
        if isinstance(model, trees.Tree):
            fitted.require(len(model.grove_.sizes) == n_trees, f"it must have {n_trees} tree(s)")
    return model
