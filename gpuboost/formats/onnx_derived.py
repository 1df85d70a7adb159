"""A model's derived columns in ONNX. A column is [rows, 1]."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from gpuboost.formats.onnx_graph import Value, apply, look_up, side_by_side
from gpuboost.formulas.calendar import PARTS
from gpuboost.model.derived import Derived, Key, cells_of

_NAMESPACE = SimpleNamespace(floor=partial(apply, "Floor"))


def with_derived(derived: Derived, matrix: Value) -> Value:
    """As ``Derived.matrix``."""
    parts = [PARTS[name](_NAMESPACE, matrix.columns([at])) for at, name in derived.parts]
    matrix, found = side_by_side([matrix, *parts]), []
    for keys, cells, values in derived.lookups:
        own = cells_of(keys, [_codes(key, matrix.columns(key.column)) for key in keys])
        places = look_up(own, cells, np.arange(1, len(cells) + 1), 0)
        found.append(apply("Gather", np.pad(values, ((1, 0), (0, 0))), places))
    return side_by_side([matrix, *found])


def _codes(key: Key, values: Value) -> Value:
    """ONNX has no search of a sorted list, so this halves the range step by step."""
    is_present, n_bits = apply("Not", apply("IsNaN", values)), len(key.edges).bit_length()
    edges = np.pad(key.edges, (1, 2**n_bits - 1 - len(key.edges)), constant_values=np.inf)
    below = is_present.astype(np.int64) * 0
    for step in 2 ** np.arange(n_bits)[::-1]:
        passes = apply("Less", apply("Gather", edges, below + step), values)
        below += passes.astype(np.int64) * step
    return below + is_present.astype(np.int64)
