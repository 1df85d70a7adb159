"""Every way of running the engine. All of them must give the bits that NUMPY gives."""

from contextlib import contextmanager
from typing import NamedTuple

import array_api_strict
import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends import selection
from gpuboost.backends.base import Backend
from gpuboost.backends.cuda import driver
from gpuboost.estimators import parameters, placement

from .emulator import StandIn

LONG_JOB = selection.Job(core_seconds=1e6, array_seconds=1e6)


class StrictBackend(Backend):
    """Refuses whatever the array API standard does not promise."""

    name = "cpu"
    xp = array_api_strict

    def scatter_add(self, target, indices, values):
        self._scatter(np.add, target, indices, values)

    def scatter_max(self, target, indices, values):
        self._scatter(np.maximum, target, indices, values)

    def _scatter(self, combine, target, indices, values):
        total = self.to_host(target).copy()
        combine.at(total, self.to_host(indices), self.to_host(values))
        target[...] = self.from_host(total)

    def bitcast(self, array, dtype):
        host_dtype = self.to_host(self.xp.empty(1, dtype=dtype)).dtype
        return self.from_host(self.to_host(array).view(host_dtype))

    def to_host(self, array):
        return np.from_dlpack(array)


@contextmanager
def emulated_gpu(**options):
    """Put a new `StandIn` in the place of CuPy."""
    gpu = StandIn(**options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "load_cupy", lambda: (gpu.cupy, gpu.xp))
        yield gpu


class Target(NamedTuple):
    name: str
    kernels: bool = False
    n_threads: int = 1
    marker: str | None = None

    @property
    def device(self):
        return "cuda" if self.marker else "cpu"

    @contextmanager
    def active(self):
        """Inside, estimators with `device=self.device` run on this target."""
        with pytest.MonkeyPatch.context() as patch, gb.config_context(kernels=self.kernels):
            patch.setattr(parameters, "cpu_count", lambda: self.n_threads)
            patch.setattr(placement, "open_backend", self._open_backend)
            yield self

    def backend(self):
        """A backend for calling operations directly. The target must be active."""
        choice = selection.choose_device(self.device, LONG_JOB)
        return self._open_backend(choice, LONG_JOB, lambda: self.n_threads)

    def _open_backend(self, choice, job, count_threads):
        if self.name == "strict":
            return StrictBackend()
        # Passing every job off as long gives small tables their threads too.
        backend = selection.open_backend(
            choice, LONG_JOB._replace(n_bytes=job.n_bytes), count_threads
        )
        assert (backend.kernels is not None) == self.kernels
        return backend


NUMPY = Target("numpy")
TARGETS = {
    target.name: target
    for target in (
        NUMPY,
        Target("strict"),
        *(Target(f"cpu-{n}", kernels=True, n_threads=n) for n in (1, 2, 3)),
        Target("emulated-kernels", kernels=True, marker="emulated"),
        Target("emulated-arrays", marker="emulated"),
        Target("gpu-kernels", kernels=True, marker="gpu"),
        Target("gpu-arrays", marker="gpu"),
    )
}


def as_parameters(names):
    return [
        pytest.param(name, marks=[getattr(pytest.mark, marker)] if marker else [])
        for name in names
        for marker in [TARGETS[name].marker]
    ]


def on(*names):
    """Narrow the `target` fixture down to these."""
    return pytest.mark.parametrize("target", as_parameters(names), indirect=True)


against_numpy = on(*(name for name in TARGETS if name != NUMPY.name))
on_cuda = on(*(name for name, target in TARGETS.items() if target.device == "cuda"))
