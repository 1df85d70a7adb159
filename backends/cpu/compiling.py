"""How Numba compiles and caches the kernels."""

import hashlib
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numba.extending
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock

from gpuboost import formulas
from gpuboost.backends import layout

# Kernels allocate nothing, so they need no reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic
# Its constant arguments are known while it is compiled.
literal_intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic(
    prefer_literal=True
)


@intrinsic
def keep_loops_plain(typing: Any) -> Any:
    """Stops LLVM unrolling the caller's loops. On a few rows, each remainder is a missed branch."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.add("optsize")

    return numba.types.none(), generate


def _source_digest() -> str:
    folders = Path(__file__).parent, Path(formulas.__file__).parent
    paths = [Path(layout.__file__), *(p for f in folders for p in sorted(f.glob("*.py")))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


_DIGEST = _source_digest()


# A child would otherwise inherit the lock from a thread that it does not have.
if sys.platform != "win32":
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _Cache(FunctionCache):  # type: ignore[misc]
    """Names each entry by its key and by all the sources.

    Numba watches only a function's own file. It also numbers entries without a lock, so that two
    processes which compile at once can leave one's code under the other's signature.
    """

    @property
    def prefix(self) -> str:
        return f"{self._impl.filename_base}.{_DIGEST}"

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        key = super()._index_key(signature, codegen)
        name = f"{self.prefix}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = IndexDataCacheFile(self.cache_path, name, stamp)
        return key


def is_cached(compiled: Any) -> bool:
    """Whether some variant of a kernel has been compiled before."""
    cache = compiled._cache
    return isinstance(cache, _Cache) and any(Path(cache.cache_path).glob(f"{cache.prefix}.*"))


def was_missed_before(compiled: Any) -> bool:
    """Whether a job has gone without this kernel before. It notes beside the cache that one has."""
    cache = compiled._cache
    if not isinstance(cache, _Cache):
        return False
    try:
        Path(cache.cache_path, f"{cache.prefix}-missed").touch(exist_ok=False)
    except OSError as error:
        return isinstance(error, FileExistsError)
    return False


@cache
def host_loop(function: Callable[..., Any]) -> Any:
    """A kernel that may allocate."""
    return kernel(function, _nrt=True)


def kernel(function: Callable[..., Any], **options: bool) -> Any:
    """Compile a function that Python calls, and cache it on disk."""
    compiled = numba.njit(**_OPTIONS | options)(function)
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = _Cache(function)
    compiled._compile_for_args = partial(_in_own_thread, compiled._compile_for_args)
    return compiled


def _in_own_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """Keeps Ctrl-C out of the compiler, whose callbacks swallow it."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments)
    pool.shutdown(wait=False)
    return future.result()


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A routine that is always inlined, so that passing it many arrays costs nothing."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function)
