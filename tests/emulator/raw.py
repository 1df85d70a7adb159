"""Stand-ins for CuPy's RawModule and RawKernel, which run on the emulator."""

from . import kernels
from .arrays import DeviceArray, unwrap
from .kernels import KernelError

DEFAULT_SHARED_BYTES = 48 * 1024  # what a block may use without opting in to more


class RawModule:
    def __init__(self, machine, edit, seeds, code, *, options=()):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self._machine = machine
        self._seeds = seeds
        self._source = edit(code)
        # The other options are for NVRTC alone.
        self._macros = tuple(option for option in options if option.startswith(("-D", "-U")))
        self._opted_in = {}

    def get_function(self, name):
        kernel = kernels.load(self._source, self._macros).kernel(name)
        return RawKernel(self._machine, kernel, self._seeds, self._opted_in.setdefault(name, {}))


class RawKernel:
    def __init__(self, machine, kernel, seeds, opted_in):
        self._machine = machine
        self._kernel = kernel
        self._seeds = seeds
        self._opted_in = opted_in  # bytes of dynamic shared memory by device: each has its own copy
        self.name = kernel.name

    @property
    def max_dynamic_shared_size_bytes(self):
        return self._opted_in.get(self._machine.device_id, DEFAULT_SHARED_BYTES)

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, n_bytes):
        if not 0 <= n_bytes <= self._machine.shared_bytes:
            raise KernelError(f"{self.name}: the device lacks {n_bytes} bytes of shared memory")
        self._opted_in[self._machine.device_id] = n_bytes

    def __call__(self, grid, block, args, *, shared_mem=0):
        machine = self._machine
        if not isinstance(args, tuple):
            raise TypeError(f"{self.name}: args must be a tuple")
        if shared_mem > self.max_dynamic_shared_size_bytes:
            raise KernelError(
                f"{self.name}: {shared_mem} bytes of shared memory is more than "
                f"max_dynamic_shared_size_bytes, {self.max_dynamic_shared_size_bytes}"
            )
        arguments = [None if each is None else unwrap(machine, each) for each in args]
        opted_in = self._opted_in.get(machine.device_id)
        reserved = shared_mem if opted_in is None else opted_in
        limit = DEFAULT_SHARED_BYTES if opted_in is None else machine.shared_bytes

        def run():
            machine.counts.kernels[self.name] += 1
            static = self._kernel(grid, block, arguments, shared_mem, next(self._seeds))
            if static + reserved > limit:
                raise KernelError(
                    f"{self.name}: {static} static and {reserved} dynamic bytes of shared memory "
                    f"are more than the limit, {limit}"
                )

        allocations = [each._allocation for each in args if isinstance(each, DeviceArray)]
        if not machine.record(run, allocations):
            machine.counts.launches += 1
            run()
