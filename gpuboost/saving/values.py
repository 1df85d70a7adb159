"""Parameters and labels. What JSON lacks becomes a record that names its ``type``."""

import datetime as dt
import importlib
import math
import re
import sys
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from gpuboost.estimators.base import Estimator
from gpuboost.saving.records import Fields, Record, Writer

_RAW_DTYPE = re.compile(r"[<>|][biufmMSU][1-9][0-9]*(\[\w+\])?")
_TWISTER_WORDS = 624
_LONGEST_RANGE = 1000  # a longer one is written as a list

# Each type that is written as the arguments which make it, and those arguments.
_BUILT: dict[type, Callable[[Any], Any]] = {
    float: lambda value: [repr(value)],
    Decimal: lambda value: [str(value)],
    Fraction: Fraction.as_integer_ratio,
    UUID: lambda value: [str(value)],
    range: lambda value: [value.start, value.stop, value.step],
    dt.date: lambda value: [value.year, value.month, value.day],
    dt.timedelta: lambda value: [value.days, value.seconds, value.microseconds],
    dt.timezone: lambda value: [value.utcoffset(None)],
    ZoneInfo: lambda value: [value.key],
}
_COLLECTIONS = tuple, set, frozenset


def _clock(kind: Any) -> Callable[[str, Any, int], Any]:
    return lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _range(*bounds: int) -> range:
    """Checking a parameter visits every item."""
    if len(numbers := range(*bounds)) > _LONGEST_RANGE:
        raise ValueError(f"a range has over {_LONGEST_RANGE:,} items, which is the limit")
    return numbers


def _pandas(name: str) -> Callable[..., Any]:
    return lambda *items: getattr(importlib.import_module("pandas"), name)(*items)


def _timestamp(utc: np.datetime64, zone: dt.tzinfo | None) -> Any:
    naive = _pandas("Timestamp")(utc)
    return naive if zone is None else naive.tz_localize("UTC").tz_convert(zone)


_MAKERS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in _BUILT},
    **{kind.__name__: lambda *items, kind=kind: kind(items) for kind in _COLLECTIONS},
    # Given one text, it would raise 10 to any power.
    "Fraction": lambda above, below: Fraction(above, below),
    "range": _range,
    "dict": lambda *pairs: dict(pairs),
    "bytes": bytes.fromhex,
    "datetime": _clock(dt.datetime),
    "time": _clock(dt.time),
    "pandas.Timestamp": _timestamp,
    **{f"pandas.{name}": _pandas(name) for name in ("Timedelta", "Period", "Interval")},
}


class NeedsPickleError(ValueError, TypeError):
    def __init__(self, value: Any) -> None:
        is_function = callable(value) and hasattr(value, "__qualname__")
        named = value if is_function else type(value)
        super().__init__(
            f"This model needs pickle or joblib: it holds {named.__module__}.{named.__qualname__}, "
            "and a saved file can hold only gpuboost's own classes and plain data."
        )


def describe_value(value: Any, writer: Writer) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list or (kind is range and len(value) > _LONGEST_RANGE):
        return [describe_value(each, writer) for each in value]
    if isinstance(value, Estimator):
        return {"type": "estimator", **writer.estimator(value)}
    if kind is np.random.RandomState:
        return {"type": "RandomState", **_describe_generator(value)}
    if isinstance(value, np.generic):
        return {"type": "scalar", **describe_array(np.asarray(value), writer)}
    if hasattr(value, "__array__") and hasattr(value, "__len__"):  # a frame's columns, too
        return {"type": "array", **describe_array(np.asarray(value), writer)}
    name, items = _taken_apart(value)
    return {"type": name, "items": describe_value(list(items), writer)}


def read_value(value: Any, owner: Record) -> Any:
    if type(value) is list:
        return [read_value(each, owner) for each in value]
    if value is None or type(value) in (bool, int, float, str):
        return value
    record = Record(value, owner.where, owner.reader)
    readers: dict[str, Callable[[Record], Any]] = {
        "estimator": Record.estimator,
        "RandomState": _read_generator,
        "scalar": lambda record: read_array(record).reshape(())[()],
        "array": read_array,
    }
    name = record.choice("type", readers.keys() | _MAKERS.keys())
    if name in readers:
        return readers[name](record)
    return _MAKERS[name](*read_value(record.get("items", list), record))


def read_float(record: Record, name: str) -> float:
    """One that need not be finite."""
    value = read_value(record.fields.get(name), record)
    record.require(type(value) is float, f"{name} must be a float")
    return float(value)


def describe_array(array: NDArray[Any], writer: Writer) -> Fields:
    """Any dtype, with its byte order and unit."""
    fields: Fields = {"shape": list(array.shape)}
    if array.dtype.kind in "OT":
        items = describe_value(array.ravel().tolist(), writer)
        return fields | {"dtype": array.dtype.kind, "items": items}
    if not _RAW_DTYPE.fullmatch(array.dtype.str):
        raise NeedsPickleError(array.dtype)
    return fields | {"dtype": array.dtype.str, "bytes": array.ravel().view(np.uint8)}


def read_array(record: Record) -> NDArray[Any]:
    dtype = record.get("dtype", str)
    if dtype in ("O", "T"):
        items = read_value(record.get("items", list), record)
        flat: NDArray[Any] = np.fromiter(items, object, len(items)).astype(dtype, copy=False)
    else:
        record.require(_RAW_DTYPE.fullmatch(dtype), "dtype is not known")
        flat = record.array("bytes", np.uint8, None, within=(0, 1 if dtype[1] == "b" else 255))
        if dtype[1] == "U":
            is_text = (flat.view(f"{dtype[0]}u4") <= sys.maxunicode).all()
            record.require(is_text, "bytes must be characters")
        flat = flat.view(dtype)
    shape = record.get("shape", list)
    # An empty array could claim any number of lines, and someone would loop over them.
    record.require(all(size <= flat.size for size in shape), "shape must fit the items")
    return flat.reshape(shape)


def _taken_apart(value: Any) -> tuple[str, Any]:
    kind = type(value)
    if kind in _BUILT and getattr(value, "key", "") is not None:  # a zone from a file has none
        return kind.__name__, _BUILT[kind](value)
    if kind in _COLLECTIONS:
        return kind.__name__, value if kind is tuple else sorted(value, key=repr)
    if isinstance(value, dict):
        return "dict", map(list, value.items())
    if kind is bytes:
        return "bytes", [value.hex()]
    if kind in (dt.datetime, dt.time):
        return kind.__name__, [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold]
    match kind.__module__.partition(".")[0], kind.__name__:
        case "pandas", "Timestamp":
            return "pandas.Timestamp", [value.asm8, value.tzinfo]
        case "pandas", "Timedelta":
            return "pandas.Timedelta", [value.asm8]
        case "pandas", "Period":
            return "pandas.Period", [str(value), value.freqstr]
        case "pandas", "Interval":
            return "pandas.Interval", [value.left, value.right, value.closed]
    raise NeedsPickleError(value)


def _describe_generator(generator: np.random.RandomState) -> Fields:
    state: Any = generator.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        raise NeedsPickleError(generator._bit_generator)
    return {
        "key": state["state"]["key"],
        "position": int(state["state"]["pos"]),
        "has_normal": bool(state["has_gauss"]),
        "normal": float(state["gauss"]),
    }


def _read_generator(record: Record) -> np.random.RandomState:
    generator = np.random.RandomState(0)
    key = record.array("key", np.uint32, _TWISTER_WORDS)
    position = record.integer("position", 0, _TWISTER_WORDS)  # NumPy would read past the key
    normal = record.get("has_normal", bool), record.get("normal", float)
    generator.set_state(("MT19937", key, position, *normal))
    return generator
