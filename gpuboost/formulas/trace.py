"""Records a formula as a list of typed steps, which the kernel backends translate."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NamedTuple

from gpuboost.formulas.kinds import Bools, Floats, Formula, Ints

Kind = Literal["float", "int", "bool"]

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_ANNOTATED_KINDS: dict[Any, Kind] = {Floats: "float", Ints: "int", Bools: "bool"}


class Step(NamedTuple):
    operation: str
    kind: Kind
    operands: tuple[int, ...] = ()  # earlier steps
    literal: float | int = 0  # a constant's value, or an input's position


class Trace(NamedTuple):
    inputs: tuple[Kind, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    @property
    def result_kinds(self) -> list[Kind]:
        return [self.steps[result].kind for result in self.results]


def _operator(symbol: str, reflected: bool = False) -> Callable[[_Value, Any], Any]:
    def method(self: _Value, other: Any) -> _Value:
        operands = (other, self) if reflected else (self, other)
        return self.recorder.apply(symbol, "bool" if symbol in COMPARISONS else None, *operands)

    return method


class _Value:
    def __init__(self, recorder: _Recorder, step: Step) -> None:
        self.recorder, self.kind, self.index = recorder, step.kind, len(recorder.steps)
        recorder.steps.append(step)

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on a value: use xp.where.")

    def __neg__(self) -> _Value:
        return self.recorder.apply("negate", None, self)

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __lshift__, __rshift__ = _operator("^"), _operator("<<"), _operator(">>")
    __lt__, __le__, __gt__, __ge__ = (_operator(symbol) for symbol in COMPARISONS[:4])
    __eq__, __ne__ = _operator("=="), _operator("!=")


class _Recorder:
    """The ``xp`` that records."""

    def __init__(self) -> None:
        self.steps: list[Step] = []

    def value(self, operand: Any) -> _Value:
        if isinstance(operand, _Value):
            return operand
        kind: Kind = "float" if isinstance(operand, float) else "int"
        return _Value(self, Step("constant", kind, literal=operand))

    def apply(self, operation: str, kind: Kind | None, *operands: Any) -> _Value:
        values = [self.value(operand) for operand in operands]
        if len({value.kind for value in values[-2:]}) > 1:
            raise TypeError(f"'{operation}' mixes kinds: convert with to_float or to_int.")
        indices = tuple(value.index for value in values)
        return _Value(self, Step(operation, kind or values[-1].kind, indices))

    def where(self, condition: Any, chosen: Any, otherwise: Any) -> _Value:
        return self.apply("where", None, condition, chosen, otherwise)

    def abs(self, x: Any) -> _Value:
        return self.apply("abs", "float", x)

    def floor(self, x: Any) -> _Value:
        return self.apply("floor", "float", x)

    def to_float(self, x: Any) -> _Value:
        return self.apply("to_float", "float", x)

    def to_int(self, x: Any) -> _Value:
        return self.apply("to_int", "int", x)

    def bits_of(self, x: Any) -> _Value:
        return self.apply("bits_of", "int", x)

    def from_bits(self, x: Any) -> _Value:
        return self.apply("from_bits", "float", x)


@cache
def trace(formula: Formula, inputs: tuple[Kind, ...] | None = None) -> Trace:
    """Record ``formula`` on inputs of the given kinds; by default, the annotated ones."""
    if inputs is None:
        _, *parameters = inspect.signature(formula).parameters.values()
        inputs = tuple(_ANNOTATED_KINDS[parameter.annotation] for parameter in parameters)
    recorder = _Recorder()
    values = [_Value(recorder, Step("input", kind, literal=at)) for at, kind in enumerate(inputs)]
    returned = formula(recorder, *values)
    results = returned if isinstance(returned, tuple) else (returned,)
    indices = tuple(recorder.value(result).index for result in results)
    return Trace(inputs, tuple(recorder.steps), indices)
