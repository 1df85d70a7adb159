"""A description of JSON and arrays, as a safetensors file with a version and a checksum."""

import json
import os
import re
import zlib
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from gpuboost.saving.atomic import replace_file

VERSION = 2
MAX_BYTES = 2**34
MAX_NESTING = 100

# Every version has this stamp within its first bytes, and works out the checksum the same way.
STAMP = re.compile(rb'"gpuboost":"version (\d+), (\d{20}) bytes, crc32 ([0-9a-f]{8})"')
STAMP_WITHIN = 128
_TOO_DEEP = f"it is nested more than {MAX_NESTING} deep, which is the limit"


class FileError(ValueError):
    """Says what is wrong with a file, as the end of a sentence."""


def write(path: str | os.PathLike[str], description: dict[str, Any]) -> None:
    replace_file(path, stamped(pack(description)))


def read(path: str | os.PathLike[str], max_bytes: int) -> Any:
    with open(path, "rb", buffering=0) as file:
        stamp = STAMP.search(file.read(STAMP_WITHIN))
        size = os.fstat(file.fileno()).st_size
        if stamp is None and size < STAMP_WITHIN:
            raise FileError(f"with {size} bytes, it is truncated or is not a gpuboost model")
        if stamp is None:
            raise FileError("it is not a gpuboost model, or its first bytes were altered")
        if size != (written := int(stamp[2])):
            fault = "is truncated" if size < written else "has trailing bytes"
            raise FileError(f"it {fault}: {written:,} bytes were written, and it has {size:,}")
        if size > max_bytes:
            raise FileError(f"its {size:,} bytes are over the limit, max_bytes={max_bytes:,}")
        file.seek(0)
        data = file.read()
    if _checksum(data[: stamp.start(3)], memoryview(data)[stamp.end(3) :]) != stamp[3]:
        raise FileError("it was altered: its checksum does not match")
    if (version := int(stamp[1])) > VERSION:
        raise FileError(
            f"it has format version {version}, which is newer than this gpuboost's {VERSION}. "
            "Upgrade gpuboost"
        )
    return unpack(data)


def pack(description: dict[str, Any], version: int = VERSION) -> bytes:
    """The file, with zeros for its size and its checksum."""
    tensors: dict[str, NDArray[Any]] = {}

    def set_aside(array: NDArray[Any] | np.generic) -> Any:
        if isinstance(array, np.generic):
            return array.item()
        name = str(len(tensors))
        tensors[name] = np.ascontiguousarray(array)
        return {"tensor": name}

    _check_nesting(description)
    # Escapes would merge two lone surrogates into one character.
    text = json.dumps(description, ensure_ascii=False, allow_nan=False, default=set_aside)
    tensors["description"] = np.frombuffer(text.encode(errors="surrogatepass"), np.uint8)
    stamp = f"version {version}, {0:020} bytes, crc32 {0:08}"
    return safetensors.numpy.save(tensors, {"gpuboost": stamp})


def stamped(data: bytes) -> tuple[bytes, bytes, memoryview]:
    """The parts of a file, with its size and its checksum filled in."""
    stamp = STAMP.search(data, 0, STAMP_WITHIN)
    if stamp is None:
        raise RuntimeError("This version of safetensors does not put its metadata first.")
    before = data[: stamp.start(2)] + b"%020d" % len(data) + data[stamp.end(2) : stamp.start(3)]
    after = memoryview(data)[stamp.end(3) :]
    return before, _checksum(before, after), after


def unpack(data: bytes) -> Any:
    def take_back(fields: dict[str, Any]) -> Any:
        # Each is taken once, so that a small file cannot describe a huge model.
        return tensors.pop(fields["tensor"]) if fields.keys() == {"tensor"} else fields

    try:
        tensors = safetensors.numpy.load(data)
        text = tensors.pop("description").tobytes().decode(errors="surrogatepass")
        description = json.loads(text, object_hook=take_back)
    except RecursionError:
        raise FileError(_TOO_DEEP) from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise FileError(f"it is malformed: {type(error).__name__}: {error}") from error
    _check_nesting(description)
    return description


def _checksum(before: bytes, after: memoryview) -> bytes:
    return b"%08x" % zlib.crc32(after, zlib.crc32(before))


def _check_nesting(description: Any) -> None:
    level = [description]
    for _ in range(MAX_NESTING):
        parents = (each for each in level if isinstance(each, dict | list))
        level = [
            child
            for each in parents
            for child in (each if isinstance(each, list) else each.values())
        ]
    if level:
        raise FileError(_TOO_DEEP)
