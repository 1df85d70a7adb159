"""What a formula may take and call."""

from collections.abc import Callable
from typing import Any, Protocol

# An array, a scalar or a recorded value. The names give kernels their parameter types.
type Floats = Any
type Ints = Any
type Bools = Any

type Formula = Callable[..., Any]


class Namespace(Protocol):
    """The ``xp`` of a formula. Floats are float64 and integers int64."""

    def where(self, condition: Bools, chosen: Any, otherwise: Any) -> Any: ...

    def abs(self, x: Floats) -> Floats: ...

    def floor(self, x: Floats) -> Floats: ...

    def to_float(self, x: Ints) -> Floats: ...

    def to_int(self, x: Floats) -> Ints:
        """Convert a whole number that is in range."""

    def bits_of(self, x: Floats) -> Ints: ...

    def from_bits(self, x: Ints) -> Floats: ...
