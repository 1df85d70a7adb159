"""A classifier's labels."""

from typing import Any

from numpy.typing import NDArray

from gpuboost.saving.records import Record, Writer
from gpuboost.saving.values import describe_array, read_array


def describe_classes(model: Any, writer: Writer) -> list[int] | None:
    """The labels of each output."""
    classes = getattr(model, "classes_", None)
    if classes is None:
        return None
    if getattr(classes, "ndim", 0) == 2:  # a booster's labels all have the same
        classes = classes[0]
    outputs = classes if isinstance(classes, list) else [classes]
    return [writer.share(labels, describe_array) for labels in outputs]


def read_classes(record: Record) -> list[NDArray[Any]]:
    places = record.get("classes", list)
    record.require(places, "classes must have an output")
    return [record.shared(place, _read_labels) for place in places]


def restore_single_output(model: Any, record: Record) -> None:
    classes = read_classes(record)
    record.require(len(classes) == 1, "classes must have one output")
    model.classes_, model.n_classes_ = classes[0], len(classes[0])


def _read_labels(record: Record) -> NDArray[Any]:
    labels = read_array(record)
    record.require(labels.ndim == 1 and len(labels), "labels must be a list of at least one")
    return labels
