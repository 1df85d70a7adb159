"""The targets of CART trees: one column or several, of values or of classes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.estimators import inputs
from gpuboost.estimators.labels import weights_of_classes
from gpuboost.ops.groups import RowGroups
from gpuboost.ops.node_rows import quantise_weights
from gpuboost.tree.leaves import Outputs

Classes = list[NDArray[Any]]  # the sorted labels of each output


def value_outputs(backend: Backend, columns: list[Array], criterion: str) -> Outputs:
    xp = backend.xp
    values = xp.stack([inputs.finite_floats(backend, column, "y") for column in columns])
    least, greatest = backend.range_of(values)
    if criterion == "poisson" and least < 0:
        raise ValueError(f"Some value(s) of y are negative ({least}); Poisson needs counts.")
    if criterion == "poisson" and greatest == 0:
        raise ValueError("Sum of y is not positive, which Poisson regression needs.")
    exponent = math.frexp(max(-least, greatest))[1] - 1
    return Outputs(values / math.ldexp(1.0, exponent), None, exponent)


def class_outputs(backend: Backend, columns: list[Array]) -> tuple[Outputs, Classes]:
    xp, classes, channels, first = backend.xp, [], [], 0
    for column in columns:
        labels, numbers = inputs.encode_labels(backend, column, at_least=1)
        classes.append(labels)
        channels.append(xp.astype(numbers, xp.float64) + float(first))
        first += len(labels)
    return Outputs(xp.stack(channels), tuple(map(len, classes))), classes


def weigh_classes(
    backend: Backend, outputs: Outputs, classes: Classes, class_weight: Any, weights: Array | None
) -> Array:
    """Each row's class weight, multiplied over the outputs. "balanced" balances ``weights``."""
    xp, n_rows = backend.xp, outputs.values.shape[1]
    channels = xp.astype(outputs.values, xp.int64)
    if isinstance(class_weight, str):
        by_channel = _balancing_weights(backend, channels, classes, weights)
    else:
        each = class_weight if isinstance(class_weight, list) else [class_weight]
        if len(classes) > 1 and each is not class_weight:
            raise ValueError("For multi-output, class_weight should be a list of dicts.")
        if len(each) != len(classes):
            raise ValueError(
                "The number of elements in class_weight should match number of outputs: "
                f"it has {len(each)} dict(s), and y has {len(classes)} output(s)."
            )
        by_channel = np.concatenate(list(map(weights_of_classes, each, classes, strict=True)))
    product, by_channel = xp.ones(n_rows, dtype=xp.float64), backend.from_host(by_channel)
    for at in range(len(classes)):
        product *= by_channel[channels[at, :]]
    return product


def _balancing_weights(
    backend: Backend, channels: Array, classes: Classes, weights: Array | None
) -> NDArray[np.float64]:
    xp, (n_outputs, n_rows), sizes = backend.xp, channels.shape, [len(each) for each in classes]
    weights = xp.ones(n_rows, dtype=xp.float64) if weights is None else weights
    groups = RowGroups(backend, xp.reshape(channels, (-1,)), sum(sizes))
    weights = xp.concat([weights] * n_outputs)
    steps, scale = quantise_weights(backend, groups, weights, backend.shard.sum(n_rows))
    sums = groups.sum(xp.where(weights > 0.0, steps, 0))
    balanced = []
    totals = backend.to_host(xp.astype(sums, xp.float64) / scale)
    for own in np.split(totals, np.cumsum(sizes[:-1], dtype=int)):
        balanced.append(np.where(own > 0, math.fsum(own) / (np.count_nonzero(own) * own), 0.0))
    return np.concatenate(balanced)
