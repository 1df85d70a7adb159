"""Assembles the stand-in for CuPy. Each name it offers is one line of `StandIn.__init__`."""

import itertools
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np

from . import creation
from .arrays import DeviceArray
from .machine import CUDARuntimeError, Device, Machine, Stream
from .namespace import make_namespace
from .raw import RawModule


class StandIn:
    """A machine with emulated GPUs, and the CuPy that drives them.

    Parameters
    ----------
    n_devices : int
        With none, `getDeviceCount` raises, as it does without a driver.
    multiprocessors, shared_bytes, memory_bytes : int
        What each device reports. `shared_bytes` is the most a block may opt in to.
    edit : callable, optional
        Rewrites the source given to `RawModule`, for tests that plant a bug.
    seed : int
        Decides the order of blocks, warps and lanes, which changes with each launch.

    Attributes
    ----------
    cupy : stands in for the `cupy` module.
    xp : stands in for `array_api_compat.cupy`.
    counts : Counts
    """

    def __init__(
        self,
        n_devices=1,
        multiprocessors=2,
        shared_bytes=65536,
        *,
        memory_bytes=2**30,
        edit=None,
        seed=0,
    ):
        machine = Machine(n_devices, multiprocessors, shared_bytes, memory_bytes)
        seeds = itertools.count(seed << 20)
        runtime = SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            getDevice=lambda: machine.device_id,
            getDeviceCount=partial(_device_count, machine),
            getDeviceProperties=partial(_device_properties, machine),
        )
        cuda = SimpleNamespace(
            Device=partial(Device, machine),
            Stream=lambda *, non_blocking=False: Stream(machine, machine.device_id),
            alloc_pinned_memory=partial(creation.alloc_pinned_memory, machine),
            get_current_stream=lambda: machine.stream,
            nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
            runtime=runtime,
        )
        self.cupy = ModuleType("cupy")
        vars(self.cupy).update(
            RawModule=partial(RawModule, machine, edit or (lambda source: source), seeds),
            add=SimpleNamespace(at=partial(creation.scatter_at, machine, np.add)),
            maximum=SimpleNamespace(at=partial(creation.scatter_at, machine, np.maximum)),
            asarray=partial(creation.asarray, machine),
            ascontiguousarray=partial(creation.ascontiguousarray, machine),
            asnumpy=partial(creation.asnumpy, machine),
            cuda=cuda,
            empty=partial(creation.empty, machine),
            from_dlpack=partial(creation.from_dlpack, machine),
            get_default_memory_pool=lambda: machine.pool,
            ndarray=DeviceArray,
            zeros=partial(creation.zeros, machine),
        )
        self.xp = machine.xp = make_namespace(machine)
        self.counts = machine.counts


def _device_count(machine):
    if not machine.n_devices:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return machine.n_devices


def _device_properties(machine, device):
    machine.check_exists(device)
    return {
        "name": b"Emulated GPU",
        "major": 7,
        "minor": 5,
        "multiProcessorCount": machine.multiprocessors,
        "sharedMemPerBlockOptin": machine.shared_bytes,
        "totalGlobalMem": machine.memory_bytes,
    }
