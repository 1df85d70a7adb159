"""The state behind a stand-in: its devices and streams, graph capture, and the counts."""

import collections
import dataclasses
import weakref

from .pool import MemoryPool


class CUDARuntimeError(RuntimeError):
    """What the CUDA runtime would refuse."""


@dataclasses.dataclass
class Counts:
    """What the host has asked of the devices. Work replayed by a graph is one graph launch."""

    launches: int = 0  # of raw kernels
    operations: int = 0  # on arrays; views and bare allocations are free
    graph_launches: int = 0
    syncs: int = 0
    bytes_to_device: int = 0
    bytes_to_host: int = 0
    # How often each raw kernel ran, whether launched directly or by a graph.
    kernels: collections.Counter = dataclasses.field(default_factory=collections.Counter)

    def reset(self):
        self.__init__()


class Machine:
    """Work is done at once, in the order the host asks for it, unless a stream is capturing."""

    def __init__(self, n_devices, multiprocessors, shared_bytes, memory_bytes):
        self.n_devices = n_devices
        self.multiprocessors = multiprocessors
        self.shared_bytes = shared_bytes
        self.memory_bytes = memory_bytes
        self.counts = Counts()
        self.pool = MemoryPool(self)
        self.device_id = 0
        self.streams = [[Stream(self, device_id)] for device_id in range(n_devices)]  # stacks
        self.capture = None  # the graph being recorded
        self.xp = None

    @property
    def stream(self):
        return self.streams[self.device_id][-1]

    def check_exists(self, device_id):
        if not 0 <= device_id < self.n_devices:
            raise CUDARuntimeError(f"cudaErrorInvalidDevice: there is no device {device_id}")

    def check_current(self, device_id, what):
        if device_id != self.device_id:
            raise ValueError(f"{what} is on device {device_id}, but {self.device_id} is current")

    def check_not_capturing(self, what):
        if self.capture is not None:
            raise CUDARuntimeError(f"{what} while a stream is capturing")

    def count_operation(self):
        self.check_not_capturing("an array operation")
        self.counts.operations += 1

    def count_sync(self):
        self.check_not_capturing("a sync")
        self.counts.syncs += 1

    def count_upload(self, n_bytes):
        self.check_not_capturing("a transfer")
        self.counts.bytes_to_device += n_bytes

    def count_download(self, n_bytes):
        self.count_sync()
        self.counts.bytes_to_host += n_bytes

    def record(self, work, allocations):
        """Add `work` to the graph being captured, and return whether there is one."""
        if self.capture is None:
            return False
        if self.stream is not self.capture._stream:
            raise CUDARuntimeError("work on another stream while one is capturing")
        self.capture._steps.append(work)
        self.capture._allocations.update(weakref.ref(allocation) for allocation in allocations)
        return True


class Device:
    """Stands in for cupy.cuda.Device."""

    def __init__(self, machine, device=None):
        self._machine = machine
        self._previous = []
        self.id = machine.device_id if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        self._machine.check_exists(self.id)
        self._previous.append(self._machine.device_id)
        self._machine.device_id = self.id
        return self

    def __exit__(self, *exception):
        self._machine.device_id = self._previous.pop()

    @property
    def attributes(self):
        self._machine.check_exists(self.id)
        return {
            "MultiProcessorCount": self._machine.multiprocessors,
            "MaxSharedMemoryPerBlockOptin": self._machine.shared_bytes,
        }

    @property
    def mem_info(self):
        self._machine.check_exists(self.id)
        return self._machine.memory_bytes, self._machine.memory_bytes

    def synchronize(self):
        self._machine.check_exists(self.id)
        self._machine.count_sync()


class Stream:
    """Stands in for cupy.cuda.Stream."""

    def __init__(self, machine, device_id):
        self._machine = machine
        self.device_id = device_id

    def __enter__(self):
        self._machine.check_current(self.device_id, "the stream")
        self._machine.streams[self.device_id].append(self)
        return self

    def __exit__(self, *exception):
        self._machine.streams[self.device_id].pop()

    def synchronize(self):
        self._machine.count_sync()

    def begin_capture(self):
        if self is self._machine.streams[self.device_id][0]:
            raise CUDARuntimeError("the default stream cannot capture")
        self._machine.check_not_capturing("a second capture")
        self._machine.capture = Graph(self._machine, self)

    def end_capture(self):
        graph = self._machine.capture
        if graph is None or graph._stream is not self:
            raise CUDARuntimeError("the stream is not capturing")
        self._machine.capture = None
        return graph


class Graph:
    """Stands in for cupy.cuda.Graph: it replays work with the arguments it had when captured."""

    def __init__(self, machine, stream):
        self._machine = machine
        self._stream = stream
        self._steps = []
        self._allocations = set()

    def launch(self, stream=None):
        self._machine.check_not_capturing("a graph launch")
        self._machine.check_current(self._stream.device_id, "the graph")
        if stream is not None:
            self._machine.check_current(stream.device_id, "the stream")
        # A real graph holds bare addresses, and would write to whatever now lives at them.
        if any(allocation() is None for allocation in self._allocations):
            raise CUDARuntimeError("the graph uses an array that has been freed")
        self._machine.counts.graph_launches += 1
        for step in self._steps:
            step()
