"""Builds an ONNX graph from expressions."""

from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

from gpuboost.formats import FormatError

ML = "ai.onnx.ml"
# The first versions that have TreeEnsemble, which alone has sets and sums in float64.
OPSETS, IR_VERSION = {"": 21, ML: 5}, 10
# onnxruntime 1.21 and 1.22 misread sets, and refuse a file of this version.
IR_VERSION_WITH_SETS = 11
_ML_OPERATORS = "LabelEncoder", "TreeEnsemble"
ROWS = "rows"
MAX_BYTES = 2**31 - 2**24  # protobuf's limit, less room for names


@dataclass(frozen=True, eq=False)
class Value:
    """The result of an operator. Its inputs may be arrays and numbers too."""

    operator: str
    inputs: tuple[Any, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)

    def __add__(self, other: Any) -> Value:
        return apply("Add", self, other)

    def __sub__(self, other: Any) -> Value:
        return apply("Sub", self, other)

    def __mul__(self, other: Any) -> Value:
        return apply("Mul", self, other)

    def __truediv__(self, other: Any) -> Value:
        return apply("Div", self, other)

    def astype(self, dtype: DTypeLike) -> Value:
        return apply("Cast", self, to=_type_of(dtype))

    def columns(self, positions: Any) -> Value:
        """As ``matrix[:, positions]``."""
        return apply("Gather", self, np.asarray(positions, np.int64), axis=1)


class Output(NamedTuple):
    value: Value
    dtype: DTypeLike
    sizes: tuple[int, ...] = ()  # after the rows


def apply(operator: str, *inputs: Any, **attributes: Any) -> Value:
    return Value(operator, inputs, attributes)


def graph_input(name: str, dtype: DTypeLike, *sizes: int) -> Value:
    """Its shape is the rows and then ``sizes``."""
    return apply("input", info=_declare(name, dtype, sizes))


def side_by_side(matrices: list[Value]) -> Value:
    return apply("Concat", *matrices, axis=1)


def sort(matrix: Value, width: int) -> tuple[Value, Value]:
    """Each row's values in rising order, and where they were."""
    values = apply("TopK", matrix, np.array([width]), axis=1, largest=0)
    return values, apply("second", values)


def look_up(keys: Value, known: NDArray[Any], values: NDArray[Any], default: Any) -> Value:
    """For each key, the entry of ``values`` at its place in ``known``, or else ``default``."""
    default = np.array([default], values.dtype)
    # onnxruntime 1.26 cannot load a tensor of one string as an attribute.
    table = (
        {"keys_strings": [*map(_utf8, known)]} if known.dtype == object else {"keys_tensor": known}
    )
    return apply("LabelEncoder", keys, **table, values_tensor=values, default_tensor=default)


def model_of(inputs: list[Value], outputs: dict[str, Output], name: str) -> onnx.ModelProto:
    """Only what the outputs need becomes a node."""
    model = onnx.ModelProto(ir_version=IR_VERSION, producer_name="gpuboost")
    model.opset_import.extend(helper.make_opsetid(*pair) for pair in OPSETS.items())
    model.graph.name = name
    model.graph.input.extend(each.attributes["info"] for each in inputs)
    writer = _Writer(model.graph, inputs, set(outputs))
    for own, (value, dtype, sizes) in outputs.items():
        model.graph.node.append(helper.make_node("Identity", [writer.name_of(value)], [own]))
        model.graph.output.append(_declare(own, dtype, sizes))
    attributes = [each for node in model.graph.node for each in node.attribute]
    if any(each.name == "membership_values" for each in attributes):
        model.ir_version = IR_VERSION_WITH_SETS
    # In pieces, since protobuf cannot even measure more than its limit.
    n_bytes = sum(each.ByteSize() for each in (*attributes, *model.graph.initializer))
    if n_bytes > MAX_BYTES:
        raise FormatError(f"it holds up to {MAX_BYTES:,} bytes, and the trees take {n_bytes:,}")
    return model


class _Writer:
    def __init__(self, graph: onnx.GraphProto, inputs: list[Value], outputs: set[str]) -> None:
        self._graph = graph
        self._names: dict[Value, str] = {each: each.attributes["info"].name for each in inputs}
        if shared := outputs.intersection(self._names.values()):
            raise FormatError(f"the columns {sorted(shared)} have the names of outputs")
        taken = set(self._names.values())
        self._unused = (name for name in map("_{}".format, count()) if name not in taken)
        self._seconds: dict[str, str] = {}  # of the operators that have two results

    def name_of(self, given: Any) -> str:
        """Of a Value, which is written if it is new, or of a constant."""
        if not isinstance(given, Value):
            constant = _tensor(np.asarray(given), next(self._unused))
            self._graph.initializer.append(constant)
            return constant.name
        if given.operator == "second":
            return self._seconds[self.name_of(*given.inputs)]
        if given not in self._names:
            sources = [*map(self.name_of, given.inputs)]
            name = self._names[given] = next(self._unused)
            node = self._graph.node.add(input=sources, output=[name])
            if given.operator == "TopK":
                node.output.append(self._seconds.setdefault(name, next(self._unused)))
            _describe(node, given)
        return self._names[given]


def _describe(node: onnx.NodeProto, value: Value) -> None:
    node.op_type, node.domain = value.operator, ML if value.operator in _ML_OPERATORS else ""
    for key, given in value.attributes.items():
        # make_attribute would look at the type of each entry.
        if isinstance(given, list) and isinstance(given[0], int):
            node.attribute.add(name=key, type=onnx.AttributeProto.INTS).ints.extend(given)
        else:
            given = _tensor(given) if isinstance(given, np.ndarray) else given
            node.attribute.append(helper.make_attribute(key, given))


def _tensor(array: NDArray[Any], name: str | None = None) -> onnx.TensorProto:
    if array.dtype == object:
        array = np.array([*map(_utf8, array)], object)
    return numpy_helper.from_array(array, name)


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise FormatError(f"its text is UTF-8, which {text!r} is not") from error


def _declare(name: str, dtype: DTypeLike, sizes: tuple[int, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _type_of(dtype), [ROWS, *sizes])


def _type_of(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
