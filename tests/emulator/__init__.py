"""Runs CUDA code without a GPU.

`kernels.load` builds CUDA source for the CPU and checks each launch for races, stray accesses,
divergent barriers, uninitialised shared memory and mistyped arguments. `StandIn` puts a strict
imitation of CuPy on top of that, and `nvrtc.compile_for` builds the same source for a real GPU.

What only a GPU can show:

- Streams run in program order here, so a missing wait between two streams goes unnoticed.
- Kernels keep float32 subnormals, which CuPy's -ftz=true flushes, and never fuse a multiply-add.
- An access that strays from one argument into another is within bounds.
- `__restrict__` is ignored.
"""

from .compiler import CompileError
from .kernels import KernelError
from .stand_in import StandIn

__all__ = ["CompileError", "KernelError", "StandIn"]
