"""Assembles CUDA source: the .cu files, after the constants and formulas that they use."""

import struct
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple

from gpuboost.backends import layout
from gpuboost.formulas import elementary, fixed_point, hashing, splitting
from gpuboost.formulas.kinds import Formula
from gpuboost.formulas.trace import Kind, Step, Trace, trace

C_TYPES = {
    "float64": "double",
    "int64": "long long",
    "int32": "int",
    "uint8": "unsigned char",
}
_KIND_TYPES = {"float": "double", "int": "long long", "bool": "bool"}
_EXPRESSIONS = {
    "negate": "-{}",
    "where": "{} ? {} : {}",
    "abs": "fabs({})",
    "floor": "floor({})",
    "to_float": "(double){}",
    "to_int": "(long long){}",
    "bits_of": "__double_as_longlong({})",
    "from_bits": "__longlong_as_double({})",
}
_CONSTANTS = {
    **{name: value for name, value in vars(layout).items() if type(value) is int},
    "KEY_RANGE": hashing.KEY_RANGE,
    "MISSING_CODE": splitting.MISSING_CODE,
    "NO_GAIN": splitting.NO_GAIN,
    "PACKED_ROWS": fixed_point.PACKED_ROWS,
}
_FORMULAS: tuple[Formula, ...] = (
    elementary.restore_subnormal,
    elementary.sort_key,
    hashing.child_key,
    hashing.feature_priority,
    splitting.code_side,
    splitting.left_is_heavier,
    splitting.midpoint,
    splitting.split_gain,
    splitting.value_side,
)
_FILES = (
    "members.cuh",
    "encode.cu",
    "histogram.cu",
    "split.cu",
    "partition.cu",
    "add_leaves.cu",
    "traverse.cu",
)


class Operand(NamedTuple):
    """How an input or output of a formula reaches the kernel."""

    varies_by: Literal["row", "tree", "nothing", "row number"]
    dtype: str


@cache
def fixed_source() -> str:
    """The kernels that do not depend on a loss."""
    return "\n".join([_prelude(), *map(_read, _FILES)])


@cache
def elementwise_source(
    formula: Formula, inputs: tuple[Operand, ...], outputs: tuple[Operand, ...], take_max: bool
) -> tuple[str, int]:
    """elementwise.cu around ``formula``, and how many of its results are not outputs."""
    kinds: tuple[Kind, ...] = tuple("float" if i.dtype == "float64" else "int" for i in inputs)
    traced = trace(formula, kinds)
    parameters, places = [], []
    for at, (varies_by, dtype) in enumerate(inputs + outputs):
        name, c_type = f"operand{at}", ("const " if at < len(inputs) else "") + C_TYPES[dtype]
        declared, place = {
            "row": (
                [f"{c_type}* {name}", f"long long {name}_stride"],
                "{0}[tree * {0}_stride + row]",
            ),
            "tree": ([f"{c_type}* {name}"], "{0}[tree]"),
            "nothing": ([f"{c_type} {name}"], "{0}"),
            "row number": ([], "row"),
        }[varies_by]
        parameters += declared
        places.append(place.format(name))
    n_others = len(traced.results) - len(outputs)
    targets = places[len(inputs) :] + [f"others[{at}]" for at in range(n_others)]
    lines = [
        _prelude(),
        f"#define PARAMETERS {', '.join(parameters)}",
        f"#define ARGUMENTS {', '.join(parameter.split()[-1] for parameter in parameters)}",
        f"constexpr int N_OTHERS = {n_others};",
        f"constexpr bool TAKE_MAX = {int(take_max)};",
        "__device__ inline void evaluate_row(",
        "    PARAMETERS, long long tree, long long row, long long* others) {",
        *_statements(traced, places),
        *(
            f"  {target} = v{result};"
            for target, result in zip(targets, traced.results, strict=True)
        ),
        "}",
        _read("elementwise.cu").replace("PARAMETERS,", ", ".join(parameters) + ","),
    ]
    return "\n".join(lines), n_others


@cache
def _prelude() -> str:
    constants = [f"constexpr long long {name} = {value};" for name, value in _CONSTANTS.items()]
    infinite = f"#define INFINITE {_literal(float('inf'))}"
    return "\n".join([*constants, infinite, *map(_device_function, _FORMULAS), _read("common.cuh")])


def _read(name: str) -> str:
    return files("gpuboost.backends.cuda").joinpath(name).read_text(encoding="utf-8")


def _device_function(formula: Formula) -> str:
    traced = trace(formula)
    names = [f"input{at}" for at in range(len(traced.inputs))]
    parameters = (f"{_KIND_TYPES[k]} {n}" for k, n in zip(traced.inputs, names, strict=True))
    returned = _KIND_TYPES[traced.result_kinds[0]]
    head = f"__device__ inline {returned} {formula.__name__}({', '.join(parameters)}) {{"
    return "\n".join([head, *_statements(traced, names), f"  return v{traced.results[0]};", "}"])


def _statements(traced: Trace, inputs: list[str]) -> list[str]:
    return [
        f"  const {_KIND_TYPES[step.kind]} v{at} = {_expression(step, inputs)};"
        for at, step in enumerate(traced.steps)
    ]


def _expression(step: Step, inputs: list[str]) -> str:
    if step.operation == "input":
        return inputs[int(step.literal)]
    if step.operation == "constant":
        return _literal(step.literal)
    template = _EXPRESSIONS.get(step.operation, f"{{}} {step.operation} {{}}")
    return template.format(*(f"v{operand}" for operand in step.operands))


def _literal(value: float) -> str:
    if isinstance(value, int):
        return f"{int(value)}LL"
    # By its bits, which also spells infinity and NaN.
    return f"__longlong_as_double({struct.unpack('q', struct.pack('d', value))[0]}LL)"
