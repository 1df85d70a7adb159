"""Classes as the targets of boosting: their losses, and from raw scores to predictions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.layout import Array
from gpuboost.ensemble.class_losses import (
    ClassLoss,
    CrossEntropy,
    Exponential,
    LogLoss,
    MulticlassCrossEntropy,
    MulticlassLogLoss,
    as_distributions,
)
from gpuboost.ensemble.custom_loss import CustomClassLoss
from gpuboost.ensemble.losses import Loss
from gpuboost.estimators import inputs, parameters
from gpuboost.estimators.boosted_base import Boosted, by_row, check_width
from gpuboost.estimators.boosted_parameters import FUNCTION
from gpuboost.estimators.boosted_rows import Given, Rows
from gpuboost.estimators.labels import Classifier, accuracy
from gpuboost.estimators.members import check_same_outputs
from gpuboost.estimators.outputs import weigh_classes
from gpuboost.estimators.placement import labels_of
from gpuboost.formulas.elementary import log
from gpuboost.tree.leaves import Outputs

LOSS_PARAMETERS = """loss : "log_loss" (default), "exponential", "cross_entropy" or callable
    "deviance" is log loss. Exponential loss, which is AdaBoost's, takes two classes. Under
    "cross_entropy" ``y`` holds probabilities: that of class 1, or a column for each class.
    A function ``loss(y, raw)`` gets class numbers and raw scores, and returns each row's
    gradient and hessian, and perhaps its loss.
class_weight : dict, "balanced" or None, default=None
    Multiplies each row's weight. ``y`` must be one column of classes."""
LOSS_RULES = {
    "loss": parameters.either(
        parameters.one_of("log_loss", "deviance", "exponential", "cross_entropy"), FUNCTION
    )
}


class BoostedClassifier(Classifier, Boosted):
    _loss: ClassLoss

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """Raw scores (rows, classes or labels), plus ``offset``.

        For two classes they are the log odds (rows,), halved by exponential loss.
        """
        return self._predict(X, by_row, offset)

    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """(rows, classes) in the order of ``classes_``; or (rows, labels), of the second class."""
        return self._predict(X, self._probabilities, offset)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """The logarithm of ``predict_proba``."""

        def finish(backend: Backend, raw: Array) -> Array:
            return backend.evaluate(log, self._probabilities(backend, raw))

        return self._predict(X, finish, offset)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The likeliest class for each row, and label. Any but numbers come as a NumPy array."""
        return labels_of(self._predict(X, self._likeliest, offset), self._classes)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The weighted share of rows predicted exactly. Probabilities stand for the likeliest."""
        predicted = self.predict(X, offset)
        if isinstance(self._loss, CrossEntropy):
            lines = np.asarray(on_host(y), np.float64).reshape(len(predicted), -1).T
            are_classes = len(lines) == 1 and self.n_classes_ > 2
            y = y if are_classes else likeliest_of(lines)
        return accuracy(y.toarray() if sparse.issparse(y) else y, predicted, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _classes(self) -> NDArray[Any]:
        """Labels all have the same two."""
        return self.classes_[0] if self.n_outputs_ > 1 else self.classes_

    def _probabilities(self, backend: Backend, raw: Array) -> Array:
        return self._loss.probabilities(backend, raw)

    def _likeliest(self, backend: Backend, raw: Array) -> Array:
        xp = backend.xp
        if self._loss.is_joint:
            return xp.argmax(raw, axis=0)
        return xp.astype(by_row(backend, raw) > 0.0, xp.int64)

    def _target_columns(self, given: Given, n_rows: int) -> list[Array]:
        if sparse.issparse(given.y) and given.y.shape[-1] > 1:
            given = given._replace(y=given.y.toarray())
        return super()._target_columns(given, n_rows)

    def _trees_per_round(self, columns: list[Array]) -> int:
        if len(columns) > 1 or self.loss == "cross_entropy":
            return len(columns)
        sample = columns[0][:: max(1, columns[0].shape[0] // 1000)].tolist()
        n_classes = len(set(map(str, sample)))  # labels need not be hashable
        return n_classes if n_classes > 2 else 1

    def _learn_targets(self, backend: Backend, columns: list[Array], resumed: bool) -> Array:
        if self.loss == "cross_entropy":
            n_outputs, classes = 1, np.arange(max(2, len(columns)))
            y = _probabilities_in(backend, columns, "y")
        else:
            n_outputs, (classes, y) = len(columns), _classes_in(backend, columns, "y")
        if n_outputs > 1 and len(classes) > 2:
            raise ValueError(
                f"A y of several columns must hold the same two classes in all; it has "
                f"{len(classes)}. For probabilities use loss='cross_entropy', and for more classes "
                "sklearn.multioutput.MultiOutputClassifier."
            )
        if resumed:
            check_same_outputs(self, n_outputs, [classes] * n_outputs)
        self._set_classes(classes, n_outputs)
        return y

    def _set_classes(self, classes: NDArray[Any], n_outputs: int) -> None:
        """With a line for each label, scikit-learn's scorers take no two labels for two classes."""
        self.classes_ = np.stack([classes] * n_outputs) if n_outputs > 1 else classes
        self.n_outputs_, self.n_classes_ = n_outputs, len(classes)

    def _read_targets(self, backend: Backend, columns: list[Array]) -> Array:
        known = self._classes
        if self.loss == "cross_entropy":
            if len(known) > 2 or len(columns) > 1:
                check_width(columns, len(known))
            return _probabilities_in(backend, columns, "y_val")
        check_width(columns, self.n_outputs_)
        classes, y = _classes_in(backend, columns, "y_val")
        places = [np.flatnonzero(known == classes[at : at + 1]) for at in range(len(classes))]
        if strangers := [label for label, at in zip(classes, places, strict=True) if not len(at)]:
            raise ValueError(f"y_val holds classes that y lacks: {', '.join(map(str, strangers))}.")
        return backend.from_host(np.concat(places))[backend.xp.astype(y, backend.xp.int64)]

    def _make_loss(self, name: Any, **arguments: Any) -> Loss:
        n_classes, n_labels = len(self._classes), self.n_outputs_
        if callable(name):
            return CustomClassLoss(name, n_classes, n_labels)
        if name == "cross_entropy":
            return CrossEntropy() if n_classes == 2 else MulticlassCrossEntropy(n_classes)
        if name != "exponential":
            return LogLoss(n_labels) if n_classes == 2 else MulticlassLogLoss(n_classes)
        if n_classes > 2:
            raise ValueError(
                "loss='exponential' is only suitable for a binary classification; "
                f"y has {n_classes} classes."
            )
        return Exponential(n_labels)

    @property
    def _has_one_label(self) -> bool:
        return self.n_outputs_ == 1 and self.loss != "cross_entropy"

    def _weigh(self, backend: Backend, rows: Rows) -> Rows:
        if self.class_weight is None:
            return rows
        if not self._has_one_label:
            raise ValueError(
                "class_weight needs one column of classes. For probabilities use sample_weight, "
                "and to weigh each label apart sklearn.multioutput.MultiOutputClassifier."
            )
        outputs, classes = Outputs(rows.y, (self.n_classes_,)), [self.classes_]
        factors = weigh_classes(backend, outputs, classes, self.class_weight, rows.weights)
        return rows.times(backend, factors, "class_weight")

    def _check_weighted(self, backend: Backend, y: Array) -> None:
        if self._has_one_label and len({*backend.range_of(y)}) == 1:
            name = "sample_weight" if self.class_weight is None else "class_weight or sample_weight"
            raise ValueError(
                f"{name} is zero for all but one class, {self.classes_[int(y[0, 0])]}; "
                "a classifier needs at least two."
            )


def _classes_in(backend: Backend, columns: list[Array], name: str) -> tuple[NDArray[Any], Array]:
    """The sorted classes of all the columns, and their numbers [columns, N]."""
    labels = columns[0] if len(columns) == 1 else np.concat([on_host(each) for each in columns])
    try:
        classes, numbers = inputs.encode_labels(backend, labels, at_least=1 + (name == "y"))
    except ValueError as error:
        if "continuous" in str(error):
            raise ValueError(f"{error} Probabilities need loss='cross_entropy'.") from error
        if name == "y":
            raise
        raise ValueError(f"{name} cannot be used: {error}") from error
    return classes, backend.xp.reshape(numbers, (len(columns), -1))


def _probabilities_in(backend: Backend, columns: list[Array], name: str) -> Array:
    y = inputs.finite_lines(backend, columns, name)
    return y if len(columns) == 1 else as_distributions(backend, y, name)


def likeliest_of(probabilities: NDArray[Any]) -> NDArray[np.intp]:
    """From lines like those of ``_probabilities_in``."""
    if len(probabilities) == 1:
        return (probabilities[0] > 0.5).astype(np.intp)  # type: ignore[no-any-return]
    return probabilities.argmax(axis=0)
