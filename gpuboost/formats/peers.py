"""Other libraries' models in Treelite's form, with what its loaders leave out."""

import copy
import json
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import treelite
from sklearn import ensemble, tree
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from gpuboost.formats import FormatError
from gpuboost.formats.treelite_reader import Floats, Ints, Unround, from_float32

Levels = dict[int, Sequence[Any]]  # by column, in the order of their codes
LIGHTGBM_ZERO = float(np.float32(1e-35))  # it reads values up to this size as 0
_ASK_FOR_LEVELS = "Pass categories={column: levels}, for each categorical column of the frame"
_SINGLE_TREES = tree.DecisionTreeClassifier, tree.DecisionTreeRegressor
_FORESTS = (
    *(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
    *(ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor),
)
_BOOSTERS = ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor
_HISTOGRAMS = ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor
_SKLEARN = *_SINGLE_TREES, *_FORESTS, *_BOOSTERS, *_HISTOGRAMS


class Peer(NamedTuple):
    model: treelite.Model
    unround: Unround | None = None
    reads_unstored_as_zero: bool = True  # in a sparse table; or else as missing
    reads_codes: bool = True  # of a pandas categorical; or else its values
    names: Sequence[str] | None = None
    find_levels: Callable[[], Levels] = dict
    classes: Any = None
    columns: Ints | None = None  # of each of the model's features, if they have been moved


def peer_of(model: Any) -> Peer:
    if isinstance(model, treelite.Model):
        unround = from_float32 if model.input_type == "float32" else None
        return Peer(model, unround, reads_unstored_as_zero=False)
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    is_booster = type(model).__name__ == "Booster"
    try:
        if "xgboost" in libraries and (is_booster or hasattr(model, "get_booster")):
            return _of_xgboost(model)
        if "lightgbm" in libraries and (is_booster or hasattr(model, "booster_")):
            return _of_lightgbm(model)
        # Our own trees pass for scikit-learn's.
        if isinstance(model, _SKLEARN) and "gpuboost" not in libraries:
            return _of_sklearn(model)
    except (treelite.TreeliteError, NotImplementedError) as error:
        raise FormatError(f"Treelite refuses it: {str(error).strip().rstrip('.')}") from error
    raise TypeError(
        "from_treelite takes a treelite.Model, a model of XGBoost or LightGBM, or a tree, forest "
        f"or booster that scikit-learn fitted to a target; got {type(model).__name__}."
    )


def _own_names(names: list[str] | None) -> list[str] | None:
    """None where they only count the columns."""
    counts = all(name in (f"{at}", f"Column_{at}") for at, name in enumerate(names or ()))
    return None if counts else names


def _of_xgboost(model: Any) -> Peer:
    booster = model
    if isinstance(model, BaseEstimator):
        if model.missing is not None and not np.isnan(model.missing):
            raise FormatError(
                f"it takes {model.missing} for missing, where our trees take only NaN"
            )
        booster = model.get_booster()
        if hasattr(model, "best_iteration"):  # which a Booster's own predict does not heed
            booster = booster[: model.best_iteration + 1]
    document = json.loads(booster.save_raw("json"))
    inner = document["learner"]["gradient_booster"]
    # Treelite refuses a model that remembers its levels.
    encoders = inner.get("gbtree", inner)["model"].pop("cats", {}).get("enc", [])
    return Peer(
        treelite.frontend.from_xgboost_json(json.dumps(document)),
        from_float32,
        reads_unstored_as_zero=False,
        names=_own_names(booster.feature_names),
        find_levels=lambda: {
            at: levels for at, own in enumerate(encoders) if (levels := _xgboost_levels(at, own))
        },
    )


def _xgboost_levels(column: int, encoder: dict[str, Any]) -> Sequence[Any]:
    """XGBoost 3.4 keeps text in "values" too, and later releases keep it whole."""
    is_whole = "utf8_bytes" in encoder
    values: list[int] = encoder["utf8_bytes" if is_whole else "values"]
    if "offsets" not in encoder:
        return values
    if not is_whole and not all(0 <= value < 128 for value in values):
        raise FormatError(
            f"XGBoost garbles levels that are not ASCII, as in column {column}. {_ASK_FOR_LEVELS}"
        )
    return [bytes(values[start:stop]).decode() for start, stop in pairwise(encoder["offsets"])]


def _of_lightgbm(model: Any) -> Peer:
    booster = getattr(model, "booster_", model)
    text = booster.model_to_string()
    for option, line in ("linear_tree", "is_linear=1"), ("zero_as_missing", "[zero_as_missing: 1]"):
        if f"\n{line}\n" in text:
            raise FormatError(f"it was fitted with {option}")

    def find_levels() -> Levels:
        levels = booster.pandas_categorical or []
        marked = re.search(r"^\[categorical_feature: ([\d,]+)\]$", text, re.MULTILINE)
        columns = sorted(map(int, marked[1].split(","))) if marked and levels else []
        if len(columns) != len(levels):
            raise FormatError(f"it does not say which columns its levels are of. {_ASK_FOR_LEVELS}")
        return dict(zip(columns, levels, strict=True))

    return Peer(
        treelite.frontend.from_lightgbm(booster),
        _from_lightgbm_zero,
        names=_own_names(booster.feature_name()),
        find_levels=find_levels,
        classes=getattr(model, "classes_", None),
    )


def _from_lightgbm_zero(thresholds: Floats) -> Floats:
    edges = np.where(thresholds < 0, np.nextafter(-LIGHTGBM_ZERO, -1), LIGHTGBM_ZERO)
    return np.where(np.abs(thresholds) <= LIGHTGBM_ZERO, edges, thresholds)


def _of_sklearn(model: Any) -> Peer:
    known: dict[str, Any] = {
        "reads_codes": False,
        "names": getattr(model, "feature_names_in_", None),
        "classes": getattr(model, "classes_", None),
    }
    if isinstance(model, _HISTOGRAMS):
        return _of_histograms(model)._replace(**known)
    shown = copy.copy(model)
    if isinstance(model, _SINGLE_TREES):
        shown = _FORESTS[0]() if is_classifier(model) else _FORESTS[1]()
        vars(shown).update(vars(model), estimators_=[model])
    shown.n_estimators = len(shown.estimators_)  # Treelite overruns a fit that stopped early
    converted = treelite.sklearn.import_model(shown)
    if getattr(model, "loss", None) == "exponential":
        converted.get_header_accessor().set_field("sigmoid_alpha", np.array([2], np.float32))
    return Peer(converted, from_float32)._replace(**known)


def _of_histograms(model: Any) -> Peer:
    if model.is_categorical_ is None:
        return Peer(treelite.sklearn.import_model(model))
    # Treelite knows only levels that are integers, so it gets the trees as they read their codes.
    shown, encoder = copy.copy(model), model._preprocessor.named_transformers_["encoder"]
    shown._preprocessor, columns = None, np.argsort(~model.is_categorical_, stable=True)
    levels = [
        [each for each in own if each is not None and each == each] for own in encoder.categories_
    ]
    by_column: Levels = dict(zip(columns.tolist(), levels, strict=False))
    return Peer(treelite.sklearn.import_model(shown), find_levels=by_column.copy, columns=columns)
