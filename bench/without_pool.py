"""A pytest plugin. CuPy's pool would hide an access that strays from one array into the next."""

import cupy

cupy.cuda.set_allocator(None)
