"""Gradient boosting: its loss, its start, and what a warm start goes on from."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuboost.ensemble.boosting import History
from gpuboost.ensemble.losses import Loss
from gpuboost.estimators import parameters
from gpuboost.estimators.boosted_members import Members, Stint, tree_parameters
from gpuboost.estimators.trees import DecisionTreeRegressor
from gpuboost.formulas.hashing import KEY_RANGE
from gpuboost.saving.forests import describe_forest, read_forest
from gpuboost.saving.labels import describe_classes, restore_single_output
from gpuboost.saving.records import Fields, Record, Writer
from gpuboost.saving.values import describe_value, read_value

EXPONENTS = -2 * 1074, 2 * 1024  # of a product of two float64


def describe_booster(model: Any, writer: Writer) -> Fields:
    train, out_of_bag, improvement = np.array(model._history.scores).T
    fields = describe_forest(model.forest_) | describe_targets(model, writer)
    return fields | {
        "max_features": model.max_features_,
        "start": _describe_start(model._init, writer),
        "train_scores": train,
        "oob_scores": out_of_bag,
        "oob_improvements": improvement,
        "has_oob_scores": hasattr(model, "oob_scores_"),
        "validation_scores": model.validation_score_,
        "fits": [_describe_stint(stint, writer) for stint in model._stints],
    }


def describe_targets(model: Any, writer: Writer) -> Fields:
    return {
        "classes": describe_classes(model, writer),
        "outputs": model.n_outputs_,
        "loss": _describe_loss(model._loss, writer),
    }


def restore_targets(model: Any, record: Record) -> None:
    most = len(record.array("baseline", float, None))
    model.n_outputs_ = record.integer("outputs", 1, most) if record.has("outputs") else 1
    if is_classifier(model):
        restore_single_output(model, record)
        fits = model.n_classes_ == 2 or model.n_classes_ > 2 > model.n_outputs_
        record.require(fits, "wrong classes")
        model._set_classes(model.classes_, model.n_outputs_)
    model._loss = _read_loss(record.record("loss"), model)


def restore_booster(model: Any, record: Record) -> None:
    restore_targets(model, record)
    model._init = _read_start(record.record("start"), model)
    forest = read_forest(record, model._schema, model._loss.n_outputs)
    model._stints = tuple(_read_stint(each, forest.n_rounds) for each in record.records("fits"))
    firsts = [stint.first_round for stint in model._stints]
    record.require(firsts[:1] == [0] and firsts == sorted(firsts), "fits must run from round 0 on")
    model._adopt(forest, _read_history(record, forest.n_rounds), record.get("has_oob_scores", bool))
    model._members = Members()
    model.max_features_ = record.integer("max_features", 1, model.n_features_in_)


def _read_history(record: Record, n_kept: int) -> History:
    n_run = len(record.array("train_scores", float, None))
    record.require(n_run >= n_kept, "train_scores must have one for each round")
    names = "train_scores", "oob_scores", "oob_improvements"
    scores = zip(*(record.array(name, float, n_run).tolist() for name in names), strict=True)
    return History(tuple(scores), tuple(record.array("validation_scores", float, None).tolist()))


def _describe_loss(loss: Loss, writer: Writer) -> Fields:
    fields = {"name": loss.name, **loss.arguments}
    return {name: describe_value(value, writer) for name, value in fields.items()}


def _read_loss(record: Record, model: Any) -> Loss:
    name, defaults = read_value(record.fields.get("name"), record), type(model)()
    arguments = {
        each: read_value(record.fields[each], record)
        if each in record.fields
        else getattr(defaults, each)
        for each in model._loss_parameters
    }
    parameters.check_parameters({"loss": name, **arguments}, **model._rules)
    return model._new_loss(name, arguments)  # type: ignore[no-any-return]


def _describe_start(init: Any, writer: Writer) -> Fields:
    """A warm start may have changed the loss since the baseline was chosen."""
    if isinstance(init, Loss):
        return {"kind": "baseline", "loss": _describe_loss(init, writer)}
    if isinstance(init, str):
        return {"kind": "zero"}
    return {"kind": "estimator", "estimator": writer.estimator(init)}


def _read_start(record: Record, model: Any) -> Any:
    kind = record.choice("kind", ("baseline", "zero", "estimator"))
    if kind != "estimator":
        return kind if kind == "zero" else _read_loss(record.record("loss"), model)
    init = record.record("estimator").estimator()
    n_columns = getattr(init, "n_features_in_", None)
    record.require(n_columns == model.n_features_in_, "it must be fitted to the same columns")
    if is_classifier(model):
        numbers = np.asarray(getattr(init, "classes_", None))
        are_known = (
            numbers.dtype.kind in "iu" and np.isin(numbers, range(model._loss.n_classes)).all()
        )
        record.require(are_known, "its classes must be numbers of the booster's")
    return init


def _describe_stint(stint: Stint, writer: Writer) -> Fields:
    return {
        "first_round": stint.first_round,
        "seed": stint.seed,
        "learning_rate": stint.learning_rate,
        "weight_exponent": stint.weight_exponent,
        "tree": writer.estimator(DecisionTreeRegressor(**stint.parameters)),
    }


def _read_stint(record: Record, n_rounds: int) -> Stint:
    tree = record.record("tree").estimator()
    record.require(type(tree) is DecisionTreeRegressor, "tree must be a DecisionTreeRegressor")
    return Stint(
        first_round=record.integer("first_round", 0, n_rounds),
        seed=record.integer("seed", 0, KEY_RANGE - 1),
        learning_rate=record.real("learning_rate"),
        weight_exponent=record.integer("weight_exponent", *EXPONENTS),
        parameters=tree_parameters(tree),
    )
