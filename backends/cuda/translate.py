"""Assembles CUDA source: the .cu files, after the constants and formulas that they use."""

import struct
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple

from gpuboost.backends import layout
from gpuboost.formulas import (
    confining,
    criteria,
    elementary,
    fixed_point,
    hashing,
    levels,
    splitting,
)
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
    "BLOCK_BITS": levels.BLOCK_BITS,
    "BLOCK_MASK": levels.BLOCK_MASK,
    "FEW_LEVELS": levels.FEW_LEVELS,
    "KEY_RANGE": hashing.KEY_RANGE,
    "MAX_PLACES": levels.MAX_PLACES,
    "MISSING_CODE": splitting.MISSING_CODE,
    "NO_GAIN": splitting.NO_GAIN,
    "PACKED_ROWS": fixed_point.PACKED_ROWS,
}
_FORMULAS: tuple[Formula, ...] = (
    confining.fits_path,
    elementary.restore_subnormal,
    elementary.sort_key,
    elementary.value_of_key,
    hashing.child_key,
    hashing.feature_priority,
    levels.level_mean,
    levels.level_of,
    levels.set_side,
    splitting.code_side,
    splitting.left_is_heavier,
    splitting.midpoint,
    splitting.split_gain,
    splitting.value_side,
)
_SPLIT_FORMULAS: tuple[Formula, ...] = (
    confining.child_bounds,
    confining.child_features,
    confining.confined_gain,
    splitting.drawn_cut,
    confining.middle_of_sums,
    confining.sign_of_cut,
)
_LEVEL_FORMULAS: tuple[Formula, ...] = (
    fixed_point.unpack,
    levels.gain_beyond_chance,
    levels.grid_place,
    levels.grid_scale,
    levels.least_heavy,
    levels.least_striking,
    levels.square_steps,
)
# These are built with and without levels; the next, only without, and the last only with.
_SPLIT_FILES = (
    "members.cuh",
    "sets.cuh",
    "constraints.cuh",
    "split.cu",
    "partition.cu",
    "traverse.cu",
)
_PLAIN_FILES = "encode.cu", "histogram.cu", "add_leaves.cu"
_LEVEL_FILES = "block.cuh", "level_histogram.cu", "level_bins.cu"
_CRITERION_FORMULAS: tuple[Formula, ...] = (
    confining.bound_steps,
    confining.l1_steps,
    confining.sign_of_cut,
    criteria.admit,
    criteria.centre_of,
    criteria.l2_steps,
    criteria.random_threshold,
    criteria.reach_of,
    criteria.tree_gain,
    criteria.value_scale_of,
    criteria.value_steps,
    criteria.weight_steps,
    fixed_point.scale_for,
    levels.random_level_value,
)
_CRITERION_FILES = (
    "members.cuh",
    "constraints.cuh",
    "block.cuh",
    "sort.cuh",
    "node_rows.cuh",
    "scan.cuh",
    "level_rows.cuh",
    "split_feature.cuh",
    "split_rows.cu",
)


class Operand(NamedTuple):
    """How an input or output of a formula reaches the kernel."""

    varies_by: Literal["row", "tree", "nothing", "row number"]
    dtype: str


@cache
def fixed_source(has_levels: bool = False, has_constraints: bool = False) -> str:
    """The kernels that do not depend on a loss. Levels and constraints have builds of their own."""
    formulas, own = (_LEVEL_FORMULAS, _LEVEL_FILES) if has_levels else ((), _PLAIN_FILES)
    names: tuple[str, ...] = _SPLIT_FILES + own
    if has_constraints:
        names += ("constraints.cu",) if has_levels else ("constraints.cu", "open_histogram.cu")
    functions = map(device_function, _SPLIT_FORMULAS + formulas)
    return "\n".join([prelude(has_levels, has_constraints), *functions, *map(read_source, names)])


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
        prelude(False),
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
        read_source("elementwise.cu").replace("PARAMETERS,", ", ".join(parameters) + ","),
    ]
    return "\n".join(lines), n_others


@cache
def criterion_source(
    criterion: criteria.Criterion,
    has_levels: bool,
    confines: bool,
    closes: bool,
    constants: tuple[tuple[str, int], ...],
) -> str:
    """split_rows.cu around the formulas of ``criterion``."""
    kinds: list[Kind] = ["float" if isinstance(own, float) else "int" for own in criterion.start]
    fields = (f"{_KIND_TYPES[kind]} field{at};" for at, kind in enumerate(kinds))
    start = ", ".join(map(_literal, criterion.start))
    weights: tuple[Kind, ...] = "int", "int", "float"
    fold = trace(criterion.fold, (*kinds, "int", "int", *weights, "int"))
    finish = trace(criteria.conclusion(criterion, confines), (*kinds, *criteria.CONCLUSION_KINDS))
    lines = [
        prelude(has_levels, confines or closes),
        *declare((*constants, ("DEGREE", criterion.degree), ("CONFINES", int(confines)))),
        *map(device_function, _CRITERION_FORMULAS),
        f"struct State {{ {' '.join(fields)} }};",
        f"__device__ inline State start_state() {{ return {{{start}}}; }}",
        _function("fold", fold, len(kinds), "State"),
        _function("finish", finish, len(kinds), "double"),
        *map(read_source, _CRITERION_FILES),
    ]
    return "\n".join(lines)


def declare(constants: Iterable[tuple[str, int]]) -> list[str]:
    return [f"constexpr long long {name} = {value};" for name, value in constants]


@cache
def prelude(has_levels: bool, has_constraints: bool = False) -> str:
    flags = ("HAS_LEVELS", int(has_levels)), ("HAS_CONSTRAINTS", int(has_constraints))
    constants = declare([*_CONSTANTS.items(), *flags])
    infinite = f"#define INFINITE {_literal(float('inf'))}"
    return "\n".join(
        [*constants, infinite, *map(device_function, _FORMULAS), read_source("common.cuh")]
    )


def read_source(name: str) -> str:
    return files("gpuboost.backends.cuda").joinpath(name).read_text(encoding="utf-8")


def device_function(formula: Formula) -> str:
    traced = trace(formula)
    is_pair = traced.result_kinds == ["int", "int"]
    returned = "longlong2" if is_pair else _KIND_TYPES[traced.result_kinds[0]]
    return _function(formula.__name__, traced, 0, returned)


def _function(name: str, traced: Trace, n_fields: int, returned: str) -> str:
    """The first ``n_fields`` inputs arrive as one State."""
    inputs = [f"state.field{at}" for at in range(n_fields)]
    parameters = ["State state"] if n_fields else []
    for at, kind in enumerate(traced.inputs[n_fields:]):
        inputs.append(f"input{at}")
        parameters.append(f"{_KIND_TYPES[kind]} input{at}")
    head = f"__device__ inline {returned} {name}({', '.join(parameters)}) {{"
    results = ", ".join(f"v{result}" for result in traced.results)
    result = f"{{{results}}}" if returned in ("State", "longlong2") else results
    return "\n".join([head, *_statements(traced, inputs), f"  return {result};", "}"])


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
