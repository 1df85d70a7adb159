"""Each estimator's prediction methods as the outputs of an ONNX graph."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from sklearn.base import is_classifier

from gpuboost.estimators.adaboost import AdaBoostRegressor
from gpuboost.estimators.bagging import BaggingClassifier, BaggingRegressor
from gpuboost.estimators.labels import exact_array
from gpuboost.formats import FormatError, onnx_inputs
from gpuboost.formats.onnx_graph import Output, Value, apply, model_of, side_by_side
from gpuboost.formats.onnx_trees import linked, raw_scores, weighted_median


class Answer(NamedTuple):
    lines: Value  # [rows, width]
    width: int
    dtype: Any = np.float64
    is_flat: bool = False  # whether users get it as [rows]

    def output(self) -> Output:
        if self.is_flat:
            return Output(self.lines.columns(0), self.dtype)
        return Output(self.lines, self.dtype, (self.width,))


Answers = dict[str, Answer]  # by the method's name


def onnx_model(model: Any, by_column: bool | None, dtype: str) -> onnx.ModelProto:
    if by_column is None:
        by_column = not onnx_inputs.is_matrix(model._schema)
    read = onnx_inputs.read_columns if by_column else onnx_inputs.read_matrix
    inputs, matrix = read(model._schema, dtype)
    outputs = {name: answer.output() for name, answer in _answers(model, matrix).items()}
    return model_of(inputs, outputs, type(model).__name__)


def _answers(model: Any, matrix: Value) -> Answers:
    if isinstance(model, AdaBoostRegressor):
        values = [_numbers(_answers(member, matrix)) for member in model.estimators_]
        return {"predict": Answer(weighted_median(values, model._votes), 1, is_flat=True)}
    if isinstance(model, BaggingClassifier | BaggingRegressor) and model._joined is None:
        pairs = zip(model.estimators_, model.estimators_features_, strict=False)
        return _bagged(model, [_answers(member, matrix.columns(own)) for member, own in pairs])
    trees = model._tree_sum()
    raw, link, width = raw_scores(trees, model._onnx_matrix(matrix)), trees.link, trees.n_outputs
    if not is_classifier(model):
        is_flat = width == 1 and not getattr(model, "_lists_quantiles", False)
        return {"predict": Answer(linked(link, raw), width, is_flat=is_flat)}
    if link.name == "identity":
        return _of_shares(model.classes_, raw)
    is_binary, shares = link.name == "sigmoid" and width == 1, Answer(linked(link, raw), width)
    if is_binary:
        shares = Answer(linked(link, side_by_side([apply("Neg", raw), raw])), 2)
    classes = np.atleast_2d(model.classes_)  # a line for each label, and all the same
    is_joint = len(classes) == 1 and not is_binary
    numbers = _likeliest(raw) if is_joint else apply("Greater", raw, 0.0).astype(np.int64)
    return {
        "predict": _labels(classes[0], numbers, len(classes)),
        "predict_proba": shares,
        "decision_function": Answer(raw, width, is_flat=is_binary),
    }


def _bagged(model: Any, members: list[Answers]) -> Answers:
    if not is_classifier(model):
        width = model.n_outputs_
        return {"predict": Answer(_mean([*map(_numbers, members)]), width, is_flat=width == 1)}
    every_class, shares = np.eye(model.n_classes_), []
    for member, own in zip(model.estimators_, members, strict=True):
        shares.append(apply("MatMul", own["predict_proba"].lines, every_class[member.classes_]))
    answers = _of_shares(model.classes_, _mean(shares))
    scores = [own["decision_function"] for own in members if "decision_function" in own]
    if len(scores) == len(members) and {each.n_classes_ for each in model} == {model.n_classes_}:
        mean = _mean([each.lines for each in scores])
        answers["decision_function"] = scores[0]._replace(lines=mean)
    return answers


def _of_shares(classes: NDArray[Any] | list[NDArray[Any]], shares: Value) -> Answers:
    """With a list of classes, each output has its own probabilities."""
    if not isinstance(classes, list):
        labels = _labels(classes, _likeliest(shares), 1)
        return {"predict": labels, "predict_proba": Answer(shares, len(classes))}
    answers, numbers, first = {}, [], 0
    for at, size in enumerate(map(len, classes)):
        own = shares.columns(range(first, first + size))
        answers[f"predict_proba_{at}"] = Answer(own, size)
        numbers.append(_likeliest(own) + first)
        first += size
    return {"predict": _labels(np.concat(classes), side_by_side(numbers), len(classes))} | answers


def _labels(classes: NDArray[Any], numbers: Value, width: int) -> Answer:
    labels = exact_array(classes.tolist()) if classes.dtype.kind in "OT" else classes
    if labels.ndim == 1 and all(isinstance(label, str) for label in labels):
        labels = np.array([*map(str.__str__, labels)], object)
    elif labels.ndim > 1 or labels.dtype.kind not in "biuf" or labels.itemsize > 8:
        raise FormatError(f"its labels are numbers or text, which {classes!r} are not")
    return Answer(apply("Gather", labels, numbers), width, labels.dtype, is_flat=width == 1)


def _numbers(answers: Answers) -> Value:
    return answers["predict"].lines.astype(np.float64)


def _likeliest(scores: Value) -> Value:
    return apply("ArgMax", scores, axis=1)


def _mean(parts: Sequence[Value]) -> Value:
    return apply("Sum", *parts) / float(len(parts))
