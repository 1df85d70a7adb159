"""Gradient boosting: its trees, its start, and what a warm start goes on from."""

import math
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuboost.ensemble.boosting import History
from gpuboost.ensemble.losses import Exponential, LogLoss, Loss, MulticlassLogLoss, SquaredError
from gpuboost.ensemble.robust_losses import Huber, Quantile
from gpuboost.estimators.boosted_members import Members, Stint, tree_parameters
from gpuboost.estimators.trees import DecisionTreeRegressor
from gpuboost.formulas.hashing import KEY_RANGE
from gpuboost.model.branches import LEAF
from gpuboost.model.forest import Forest, Trees
from gpuboost.saving.branches import describe_branches, read_branches, spread
from gpuboost.saving.labels import describe_classes, restore_single_output
from gpuboost.saving.records import MAX_INT32, Fields, Record, Writer
from gpuboost.saving.values import describe_value, read_float

_EXPONENTS = -1074, 1023  # of float64


def describe_booster(model: Any, writer: Writer) -> Fields:
    forest, history, trees = model.forest_, model._history, model.forest_.trees
    train, out_of_bag, improvement = np.array(history.scores).T
    return {
        "classes": describe_classes(model, writer),
        "max_features": model.max_features_,
        "loss": _describe_loss(model._loss),
        "start": _describe_start(model._init, writer),
        "baseline": forest.baseline,
        "trees": describe_branches(trees.branches),
        "split_gains": trees.gain[trees.feature != LEAF],
        "gain_unit": float(forest.gain_unit),
        "leaf_values": trees.leaf_values,
        "leaf_rows": trees.n_rows,
        "leaf_weights": trees.weight,
        "leaf_residuals": trees.residual,
        "train_scores": train,
        "oob_scores": out_of_bag,
        "oob_improvements": improvement,
        "has_oob_scores": hasattr(model, "oob_scores_"),
        "validation_scores": np.array(history.held_out, np.float64),
        "huber_delta": describe_value(float(history.delta), writer),
        "fits": [_describe_stint(stint, writer) for stint in model._stints],
    }


def restore_booster(model: Any, record: Record) -> None:
    if is_classifier(model):
        restore_single_output(model, record)
    model._loss = _read_loss(record.record("loss"), model)
    model._init = _read_start(record.record("start"), model)
    model.forest_, model._members = _read_forest(record, model), Members()
    n_rounds = model.forest_.n_rounds
    names = "train_scores", "oob_scores", "oob_improvements"
    train, out_of_bag, improvement = (record.array(name, float, n_rounds) for name in names)
    model._history = History(
        tuple(zip(train.tolist(), out_of_bag.tolist(), improvement.tolist(), strict=True)),
        tuple(record.array("validation_scores", float, None).tolist()),
        read_float(record, "huber_delta"),
    )
    model.train_score_ = train
    if record.get("has_oob_scores", bool):
        model.oob_scores_, model.oob_improvement_ = out_of_bag, improvement
        model.oob_score_ = out_of_bag[-1]
    model._stints = tuple(_read_stint(each, n_rounds) for each in record.records("fits"))
    firsts = [stint.first_round for stint in model._stints]
    record.require(firsts[:1] == [0] and firsts == sorted(firsts), "fits must run from round 0 on")
    model.n_estimators_, model.n_trees_per_iteration_ = n_rounds, model._loss.n_outputs
    model.max_features_ = record.integer("max_features", 1, model.n_features_in_)


def _read_forest(record: Record, model: Any) -> Forest:
    branches, n_outputs = (
        read_branches(record.record("trees"), model._schema),
        model._loss.n_outputs,
    )
    record.require(len(branches.sizes) % n_outputs == 0, "a round must have a tree for each output")
    is_leaf = branches.feature == LEAF
    leaves, splits = np.flatnonzero(is_leaf), np.flatnonzero(~is_leaf)
    trees = Trees(
        *branches,
        gain=spread(record.array("split_gains", float, len(splits)), splits, len(is_leaf)),
        value=spread(record.array("leaf_values", float, len(leaves)), leaves, len(is_leaf)),
        n_rows=record.array("leaf_rows", np.int32, len(leaves), within=(0, MAX_INT32)),
        weight=record.array("leaf_weights", float, len(leaves), within=(0, math.inf)),
        residual=record.array("leaf_residuals", float, len(leaves)),
    )
    baseline = record.array("baseline", float, n_outputs)
    record.require(np.isfinite(baseline).all(), "baseline must be finite")
    return Forest(trees, baseline, record.real("gain_unit"))


def _describe_loss(loss: Loss) -> Fields:
    if isinstance(loss, Huber):
        return {"name": "huber", "alpha": loss.share}
    if isinstance(loss, Quantile):
        is_doubled = loss.constants == (1.0, 1.0)
        return {"name": "absolute_error" if is_doubled else "quantile", "alpha": loss.level}
    names: dict[type, str] = {
        SquaredError: "squared_error",
        Exponential: "exponential",
        LogLoss: "log_loss",
        MulticlassLogLoss: "log_loss",
    }
    return {"name": names[type(loss)]}


def _read_loss(record: Record, model: Any) -> Loss:
    if is_classifier(model):
        name, n_classes = record.choice("name", ("log_loss", "exponential")), model.n_classes_
        record.require(n_classes == 2 or (n_classes > 2 and name == "log_loss"), "wrong classes")
        if name == "exponential":
            return Exponential()
        return LogLoss() if n_classes == 2 else MulticlassLogLoss(n_classes)
    name = record.choice("name", ("squared_error", "absolute_error", "huber", "quantile"))
    if name == "squared_error":
        return SquaredError()
    alpha = record.real("alpha", 0.0, 1.0)
    return Huber(alpha) if name == "huber" else Quantile(alpha, 1.0 + (name == "absolute_error"))


def _describe_start(init: Any, writer: Writer) -> Fields:
    """A warm start may have changed the loss since the baseline was chosen."""
    if isinstance(init, Loss):
        return {"kind": "baseline", "loss": _describe_loss(init)}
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
        are_known = numbers.dtype.kind in "iu" and np.isin(numbers, range(model.n_classes_)).all()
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
        weight_exponent=record.integer("weight_exponent", *_EXPONENTS),
        parameters=tree_parameters(tree),
    )
