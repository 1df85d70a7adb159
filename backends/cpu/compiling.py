"""How Numba compiles and caches the kernels."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numba.extending

from gpuboost import formulas
from gpuboost.backends import layout

# Kernels allocate nothing, so they need no reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic


def _source_digest() -> str:
    folders = Path(__file__).parent, Path(formulas.__file__).parent
    paths = [Path(layout.__file__), *(p for f in folders for p in sorted(f.glob("*.py")))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


_DIGEST = _source_digest()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and cache it on disk."""
    # Numba watches only the function's own file, so the name stands for all the others.
    function.__qualname__ += f"_{_DIGEST}"
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    return compiled


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True)(function)
