"""The parts of a description: writing those that are shared, and checking all that are read."""

import math
import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.saving.container import FileError

Fields = dict[str, Any]

# Each takes about 2 KB of memory, however little of the file it takes.
MAX_ESTIMATORS = 1_000_000
MAX_INT32 = 2**31 - 1


@dataclass
class Writer:
    describe_estimator: Callable[[Any, Writer], Fields]
    shared: list[Fields] = field(default_factory=list)
    n_estimators: int = 0
    # Holding each part keeps its id from being used again.
    _places: dict[int, tuple[int, Any]] = field(default_factory=dict)

    def estimator(self, estimator: Any) -> Fields:
        return self.describe_estimator(estimator, self)

    def share[Part](self, part: Part, describe: Callable[[Part, Writer], Fields]) -> int:
        """The place in ``shared`` of something that many members may hold."""
        if id(part) not in self._places:
            self.shared.append(describe(part, self))
            self._places[id(part)] = len(self.shared) - 1, part
        return self._places[id(part)][0]


@dataclass
class Reader:
    read_estimator: Callable[[Record, int], Any]
    shared: list[Record] = field(default_factory=list)
    n_estimators: int = 0
    made: dict[tuple[int, Any], Any] = field(default_factory=dict)


def count_estimators(file: Writer | Reader, n_more: int) -> None:
    file.n_estimators += n_more
    if file.n_estimators > MAX_ESTIMATORS:
        raise FileError(f"it holds over {MAX_ESTIMATORS:,} estimators, which is the limit")


class Record:
    """Named fields from a file. Each method returns one only if it is what was asked for."""

    def __init__(self, fields: Any, where: str, reader: Reader) -> None:
        self.fields, self.where, self.reader = fields, where, reader
        self.require(isinstance(fields, dict), "must be a record")

    def require(self, holds: Any, rule: str) -> None:
        if not holds:
            raise FileError(f"it is malformed: {self.where}: {rule}")

    def has(self, name: str) -> bool:
        return self.fields.get(name) is not None

    def get[Part](self, name: str, kind: type[Part]) -> Part:
        value: Part = self.fields.get(name)
        if type(value) is not kind:
            self.require(False, f"{name} must be a {kind.__name__}, not {reprlib.repr(value)}")
        return value

    def integer(self, name: str, low: int, high: int = MAX_INT32) -> int:
        value = self.get(name, int)
        self.require(low <= value <= high, f"{name} must be from {low:,} to the limit, {high:,}")
        return value

    def real(self, name: str, low: float = 0.0, high: float = math.inf) -> float:
        """A finite float. The others are written as ``values`` writes them."""
        value = self.get(name, float)
        self.require(low <= value <= high and value < math.inf, f"{name} is out of range")
        return value

    def choice(self, name: str, options: Any) -> str:
        value = self.get(name, str)
        self.require(value in options, f"{name} is {reprlib.repr(value)}, which is not known")
        return value

    def array(
        self, name: str, dtype: Any, *shape: int | None, within: tuple[float, float] | None = None
    ) -> NDArray[Any]:
        """None stands for any size. ``within`` includes its ends, and never NaN."""
        array = self.get(name, np.ndarray)
        fits = array.ndim == len(shape) and all(
            wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
        )
        if not fits or array.dtype != dtype:
            found = f"{array.dtype}{list(array.shape)}"
            self.require(False, f"{name} must be {np.dtype(dtype)}{list(shape)}, not {found}")
        numbers, within = (array.view(np.uint8), (0, 1)) if dtype is bool else (array, within)
        if within is not None and array.size:
            low, high = within
            is_within = low <= numbers.min().item() and numbers.max().item() <= high
            self.require(is_within, f"{name} must be from {low:,} to {high:,}")
        return array

    def record(self, name: str) -> Record:
        return Record(self.fields.get(name), f"{self.where}.{name}", self.reader)

    def records(self, name: str) -> list[Record]:
        listed = enumerate(self.get(name, list))
        return [Record(each, f"{self.where}.{name}[{at}]", self.reader) for at, each in listed]

    def estimator(self, n_trees: int = 1) -> Any:
        """If it is a tree, it must hold ``n_trees``."""
        return self.reader.read_estimator(self, n_trees)

    def shared[Part](self, place: Any, read: Callable[[Record], Part]) -> Part:
        """What ``Writer.share`` put at ``place``. It is read once."""
        made, shared = self.reader.made, self.reader.shared
        self.require(type(place) is int and 0 <= place < len(shared), "no such shared record")
        if (place, read) not in made:
            made[place, read] = read(shared[place])
        return made[place, read]  # type: ignore[no-any-return]
