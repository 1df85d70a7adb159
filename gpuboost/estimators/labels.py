"""Class labels, which may be anything sortable."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from narwhals import dependencies
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets

from gpuboost.backends.cuda.arrays import on_host
from gpuboost.data.cells import number_distinct
from gpuboost.data.sources import host_series


class Classifier(ClassifierMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted share of the rows whose labels are predicted exactly."""
        return accuracy(y, self.predict(X), sample_weight)


def exact_array(values: Any) -> NDArray[Any]:
    """As NumPy reads them, or as objects where its choice of a dtype would change one."""
    if dependencies.is_polars_series(values) and str(values.dtype).endswith("Int128"):
        values = values.to_list()  # NumPy has no such type
    array = np.asarray(values)
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        # It makes text of whatever is not text, NaN too, and drops NULs at the end.
        given = np.asarray(values, dtype=object)
        is_text = all(isinstance(each, str | bytes) for each in given.flat)
        return array if is_text and array.tolist() == given.tolist() else given
    if array.dtype.kind == "f" and isinstance(values, list | tuple):
        is_long = np.abs(array) >= np.float64(2**53)
        if is_long.any():
            given = np.asarray(values, dtype=object)
            return given if any(isinstance(each, Integral) for each in given[is_long]) else array
    return array


def accuracy(y: Any, predicted: Any, sample_weight: Any = None) -> float:
    """scikit-learn's, which by itself knows only numbers and text."""
    y, predicted = exact_array(on_host(host_series(y))), on_host(predicted)
    is_known = predicted.ndim == 1 and isinstance(predicted[0], str)
    if predicted.dtype.kind in "OSUmM" and not is_known:
        is_right = (y.reshape(predicted.shape) == predicted).reshape(len(y), -1).all(axis=1)
        y, predicted = np.ones(len(y), bool), is_right
    return float(accuracy_score(y, predicted, sample_weight=on_host(sample_weight)))


def sort_labels(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The distinct labels in order, and each row's place among them."""
    if isinstance(y[0], np.ndarray):  # from a series of lists
        raise ValueError("y holds an array in each row; give one label a row, or a column each.")
    try:
        rows: Any = slice(None)
        if y.dtype == object and isinstance(y[0], str):  # hashing is far quicker than sorting
            distinct, rows = number_distinct(y.tolist())
            y = np.fromiter(distinct, object)
        classes, inverse = np.unique(y, return_inverse=True)
        if any(label is None or label != label for label in classes):
            raise TypeError("None, NaN and NaT are not classes")
        if not (classes[:-1] < classes[1:]).all():
            raise TypeError("they have no order")
    except (TypeError, ValueError, ArithmeticError) as error:  # a Decimal NaN raises the last
        raise ValueError(f"y must hold labels of one kind, with none missing: {error}") from error
    return classes, inverse[rows]


def refuse_continuous(classes: NDArray[Any]) -> None:
    """Floats that are not whole are far more often a regression's target than labels."""
    if classes.dtype == object:
        classes = np.array([each for each in classes if isinstance(each, float | np.floating)])
    if classes.dtype.kind == "f":
        with warnings.catch_warnings(action="ignore"):  # it sees each class once, and would say so
            check_classification_targets(classes)


def weights_of_classes(class_weight: dict[Any, float], classes: NDArray[Any]) -> NDArray[Any]:
    """A class that is left out weighs 1, unless a key that is no class hints at a slip."""
    # A date may be named by NumPy's scalar or by Python's, which do not hash alike.
    spellings = zip(classes, classes.tolist(), strict=True)
    keys = [scalar if scalar in class_weight else plain for scalar, plain in spellings]
    left_out = [key for key in keys if key not in class_weight]
    if left_out and len(keys) - len(left_out) != len(class_weight):
        raise ValueError(f"The classes, {left_out}, are not in class_weight.")
    return np.array([class_weight.get(key, 1) for key in keys], np.float64)
