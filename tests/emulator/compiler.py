"""Builds CUDA source into a shared library for the CPU, cached by content."""

import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

NATIVE = Path(__file__).parent / "native"
SOURCE_NAME = "kernels.cu"

COMMON_FLAGS = ("-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-exceptions")
KERNEL_FLAGS = (
    "-O1",
    "-g1",
    "-fsanitize=thread,bounds,alignment,integer-divide-by-zero,shift-exponent,float-cast-overflow",
    "-fno-sanitize-recover=all",
    "--param=tsan-instrument-func-entry-exit=0",
    # Arithmetic and aliasing as on a GPU, with NVRTC's --fmad=false.
    "-ffp-contract=off",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-fno-builtin",
    "-fno-math-errno",
    # These would add loads and stores that the source does not make.
    "-fno-tree-loop-im",
    "-fno-tree-cselim",
    # Otherwise two libraries in one process share the shared arrays of their templates.
    "-fno-gnu-unique",
    "-Werror=stack-usage=49152",
    "-Werror=return-type",
)
KERNEL_DECLARATION = re.compile(
    r"__global__\s+void\s+(?:__launch_bounds__\s*\(([^{;]*?)\)\s*)?(\w+)\s*\([^{;]*\{"
)
SHARED_WORDS_ACCESSOR = """
extern "C" __attribute__((visibility("default"))) void* emulator_shared_words() {
  return shared_words;
}
"""


class CompileError(RuntimeError):
    """The source was rejected by a compiler."""


def build(source, macros=(), ucontext=False):
    """Return the path of a library holding the kernels of `source` and the runtime.

    `macros` are -D and -U flags. `ucontext` selects the portable fibers even on x86-64.
    """

    def link(output):
        flags = [*COMMON_FLAGS, *KERNEL_FLAGS, *macros, f"-I{NATIVE}"]
        kernels = output.with_suffix(".o")
        _run("g++", *flags, "-c", "-xc++", "-", "-o", kernels, text=_wrap(source, macros))
        _run("g++", "-shared", "-Wl,-z,defs", kernels, _build_runtime(ucontext), "-o", output)

    return _cached((source, tuple(macros), ucontext), ".so", link)


def shared_arrays(library):
    """Return (offset from shared_words, bytes) for each static __shared__ variable."""
    symbols = {}
    for line in _run("nm", "--format=sysv", "--defined-only", library).splitlines():
        fields = [field.strip() for field in line.split("|")]
        if len(fields) == 7 and fields[3] == "TLS" and fields[4]:
            symbols[fields[0], int(fields[1], 16)] = int(fields[4], 16)
    origin = next(offset for name, offset in symbols if name == "shared_words")
    return [(offset - origin, size) for (_, offset), size in symbols.items() if offset != origin]


def source_line(library, return_offset):
    """Return the line of the source that made the call returning to `return_offset`, or 0."""
    frames = _run("addr2line", "--inlines", "-e", library, hex(return_offset - 1))
    match = re.search(rf"{re.escape(SOURCE_NAME)}:(\d+)", frames)
    return int(match[1]) if match else 0


def _wrap(source, macros):
    # Preprocessing first finds the kernels that macros define, and drops those in comments.
    expanded = _run("g++", "-E", "-P", *macros, "-xc++", "-", text=source)
    exports = [
        f"EMULATOR_EXPORT({name}, {bounds})"
        for bounds, name in KERNEL_DECLARATION.findall(expanded)
    ]
    header = ['#include "cuda.h"', '#include "export.h"', SHARED_WORDS_ACCESSOR]
    return "\n".join([*header, f'#line 1 "{SOURCE_NAME}"', source, '#line 1 "exports"', *exports])


def _build_runtime(ucontext):
    flags = [*COMMON_FLAGS, "-O2", *(["-DEMULATOR_UCONTEXT"] if ucontext else [])]
    return _cached(
        flags, ".o", lambda output: _run("g++", *flags, "-c", NATIVE / "runtime.cpp", "-o", output)
    )


def _cached(key, suffix, make):
    digest = hashlib.sha256(repr((key, _toolchain())).encode()).hexdigest()[:32]
    path = _cache_directory() / (digest + suffix)
    if not path.exists():
        # Parallel workers may each build it, but the rename means none sees half a file.
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            output = Path(scratch) / path.name
            make(output)
            output.replace(path)
    return path


@functools.cache
def _toolchain():
    files = [Path(__file__), *sorted(NATIVE.iterdir())]
    return [_run("g++", "--version"), *(file.read_text() for file in files)]


@functools.cache
def _cache_directory():
    directory = Path(tempfile.gettempdir()) / f"gpuboost-emulator-{os.getuid()}"
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.stat().st_uid != os.getuid():
        raise PermissionError(f"{directory} belongs to another user; set TMPDIR")
    return directory


def _run(*command, text=""):
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    if result.returncode:
        raise CompileError(result.stderr)
    return result.stdout
