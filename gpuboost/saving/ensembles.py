"""Forests, Bagging and AdaBoost."""

from itertools import groupby
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuboost.ensemble.adaboost import Discrete, Real
from gpuboost.ensemble.sampling import Sampling
from gpuboost.estimators import meta
from gpuboost.estimators.learners import AnswerReader
from gpuboost.estimators.members import Joined
from gpuboost.estimators.trees import Tree
from gpuboost.formulas.hashing import KEY_RANGE
from gpuboost.saving.labels import describe_classes, read_classes, restore_single_output
from gpuboost.saving.members import describe_members, read_members
from gpuboost.saving.records import MAX_INT32, Fields, Record, Writer
from gpuboost.saving.values import describe_value, read_float

# Beyond this the sum of the votes could overflow.
_MAX_VOTE = 1e200


def describe_forest(model: Any, writer: Writer) -> Fields:
    model._checked_trees()
    n_rows, n_draws, weights = model._sampling
    sampling = Sampling(n_rows, n_draws or n_rows, weights, replace=n_draws is not None)
    return _describe_ensemble(model, writer) | {
        "sampling": _describe_sampling(sampling),
        "out_of_bag": _describe_out_of_bag(model, writer),
    }


def restore_forest(model: Any, record: Record) -> None:
    _restore_members(model, record)
    record.require(type(model.estimator_) is model._tree_class, "template is of another class")
    classes = read_classes(record) if is_classifier(model) else None
    model._note_outputs(len(classes) if classes else record.integer("outputs", 1), classes)
    model._checked_trees()
    sampling = _read_sampling(record.record("sampling"))
    n_draws = sampling.n_draws if sampling.replace else None
    model._sampling, model._joined = (sampling.n_rows, n_draws, sampling.weights), Joined()
    _restore_out_of_bag(model, record, sampling.n_rows)


def describe_bagging(model: Any, writer: Writer) -> Fields:
    columns = model.estimators_features_[: len(model.estimators_)]
    runs = [list(run) for _, run in groupby(model._bags, lambda bag: id(bag[0]))]
    return _describe_ensemble(model, writer) | {
        "member_columns": np.concatenate([np.empty(0, np.int64), *columns]),
        "samplings": [
            _describe_sampling(run[0][0]) | {"seeds": np.array([bag[1] for bag in run])}
            for run in runs
        ],
        "out_of_bag": _describe_out_of_bag(model, writer),
    }


def restore_bagging(model: Any, record: Record) -> None:
    model.n_outputs_ = record.integer("outputs", 1, 1 if is_classifier(model) else MAX_INT32)
    _restore_meta(model, record, model.n_outputs_)
    ends = np.cumsum([member.n_features_in_ for member in model.estimators_])
    known = 0, model.n_features_in_ - 1
    columns = record.array("member_columns", np.int64, int(ends[-1]), within=known)
    model.estimators_features_, model._bags = np.split(columns, ends[:-1]), []
    _check_columns(model, record, model.estimators_features_)
    if is_classifier(model):
        _check_labels(model, record, np.arange(model.n_classes_))
    for each in record.records("samplings"):
        sampling = _read_sampling(each)
        seeds = each.array("seeds", np.int64, None, within=(0, KEY_RANGE - 1))
        model._bags += [(sampling, seed) for seed in seeds.tolist()]
    record.require(len(model._bags) >= len(ends), "samplings must have a seed for each member")
    _restore_out_of_bag(model, record, model._bags[-1][0].n_rows)


def describe_adaboost(model: Any, writer: Writer) -> Fields:
    fields = _describe_ensemble(model, writer)
    fields |= {"votes": model.estimator_weights_, "errors": model.estimator_errors_}
    if not is_classifier(model):
        return fields
    return fields | {
        "exponential_losses": model.exponential_loss_,
        "learning_rate": model._algorithm.learning_rate,
        "smoothing": getattr(model._algorithm, "smoothing", None),
    }


def restore_adaboost(model: Any, record: Record) -> None:
    _restore_meta(model, record, n_outputs=1)
    _check_columns(model, record, [slice(None)] * len(model))
    votes = record.array("votes", float, None, within=(0, _MAX_VOTE))
    record.require(len(votes) >= len(model) and votes[0], "votes must have one for each member")
    model.estimator_weights_ = votes
    model.estimator_errors_ = record.array("errors", float, len(votes))
    if is_classifier(model):
        _check_labels(model, record, model.classes_)
        model.exponential_loss_ = record.array("exponential_losses", float, None)
        given, is_real = (record.real("learning_rate"), model.n_classes_), record.has("smoothing")
        model._algorithm = Real(*given, record.real("smoothing")) if is_real else Discrete(*given)
        model._reader = AnswerReader(model.classes_, is_real)


def _describe_ensemble(model: Any, writer: Writer) -> Fields:
    if not len(model.estimators_):
        raise ValueError("estimators_ is empty; an ensemble needs at least one member.")
    return {
        "classes": describe_classes(model, writer),
        "outputs": getattr(model, "n_outputs_", 1),
        "template": writer.estimator(model.estimator_),
        "members": describe_members(list(model.estimators_), writer),
    }


def _restore_members(model: Any, record: Record) -> None:
    model.estimator_ = record.record("template").estimator()
    model.estimators_ = read_members(record)


def _restore_meta(model: Any, record: Record, n_outputs: int) -> None:
    _restore_members(model, record)
    if is_classifier(model):
        restore_single_output(model, record)
    model._joined = None
    kinds = {
        is_classifier(each) if isinstance(each, Tree) else None
        for each in (model.estimator_, *model)
    }
    if kinds == {is_classifier(model)}:
        model._joined, model.estimator_._schema = Joined(), model._schema
    for member in model.estimators_:
        record.require(getattr(member, "n_outputs_", 1) == n_outputs, "a member has other outputs")
        record.require(is_classifier(member) or not is_classifier(model), "a member has no classes")


def _check_columns(model: Any, record: Record, columns: list[Any]) -> None:
    for member, own in zip(model.estimators_, columns, strict=True):
        are_same = np.array_equal(model._schema.is_categorical[own], member._schema.is_categorical)
        record.require(are_same, "a member has other columns")


def _check_labels(model: Any, record: Record, labels: Any) -> None:
    """Joined trees have every class. Any other member may have drawn only some."""
    for member in model.estimators_:
        meta.class_numbers(labels, member.classes_, "A member")
        has_all = model._joined is None or len(member.classes_) == len(labels)
        record.require(has_all, "a member has other classes")


def _describe_sampling(sampling: Sampling) -> Fields:
    return {
        "rows": sampling.n_rows,
        "draws": sampling.n_draws,
        "weights": sampling.weights,
        "replace": sampling.replace,
    }


def _read_sampling(record: Record) -> Sampling:
    n_rows, weights = record.integer("rows", 1), None
    if record.has("weights"):
        weights = record.array("weights", float, n_rows, within=(0, 2))
        record.require(weights.any(), "a row must have weight")
    return Sampling(n_rows, record.integer("draws", 1), weights, record.get("replace", bool))


def _out_of_bag_name(model: Any) -> str:
    return "oob_decision_function_" if is_classifier(model) else "oob_prediction_"


def _describe_out_of_bag(model: Any, writer: Writer) -> Fields | None:
    if not hasattr(model, "oob_score_"):
        return None
    score = describe_value(model.oob_score_, writer)
    return {"score": score, "predictions": getattr(model, _out_of_bag_name(model))}


def _restore_out_of_bag(model: Any, ensemble: Record, n_rows: int) -> None:
    if ensemble.has("out_of_bag"):
        record = ensemble.record("out_of_bag")
        by_class = [int(np.max(model.n_classes_))] if is_classifier(model) else []
        by_output = [model.n_outputs_] if model.n_outputs_ > 1 else []
        predictions = record.array("predictions", float, n_rows, *by_class, *by_output)
        setattr(model, _out_of_bag_name(model), predictions)
        model.oob_score_ = read_float(record, "score")
