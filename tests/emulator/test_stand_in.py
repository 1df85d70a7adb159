"""The stand-in refuses what CuPy refuses, and counts what costs time on a GPU."""

import operator
from types import SimpleNamespace

import numpy as np
import pytest
from array_api_compat import array_namespace
from numpy.testing import assert_array_equal

from . import KernelError, StandIn
from .machine import Counts, CUDARuntimeError

SOURCE = """
extern "C" __global__ void add(long long* values, long long amount) {
  __shared__ long long staged[32];
  staged[threadIdx.x] = values[threadIdx.x];
  __syncthreads();
  values[threadIdx.x] = staged[31 - threadIdx.x] + amount * SCALE;
}
"""


@pytest.fixture
def gpu():
    return StandIn(n_devices=2)


@pytest.fixture
def x(gpu):
    array = gpu.cupy.asarray(np.arange(32))
    gpu.counts.reset()
    return array


def add_kernel(gpu):
    module = gpu.cupy.RawModule(code=SOURCE, options=("--fmad=false", "-DSCALE=1"))
    return module.get_function("add")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda xp, x: x + np.arange(32),
        lambda xp, x: np.arange(32) + x,
        lambda xp, x: x * ([1] * 32),
        lambda xp, x: operator.iadd(x, np.arange(32)),
        lambda xp, x: x[[0, 1]],
        lambda xp, x: x[np.arange(2)],
        lambda xp, x: x[: x[1]],
        lambda xp, x: operator.setitem(x, slice(2), np.arange(2)),
        lambda xp, x: np.asarray(x),
        lambda xp, x: np.sum(x),
        lambda xp, x: np.sqrt(x),
        lambda xp, x: xp.sum(np.arange(3)),
        lambda xp, x: xp.reshape(np.arange(3), (3, 1)),
        lambda xp, x: xp.where(x > 0, x, (1,) * 32),
        lambda xp, x: xp.concat([x, np.arange(3)]),
        lambda xp, x: xp.add(x, x, out=x),
        lambda xp, x: xp.zeros(x[3]),
        lambda xp, x: x.set(np.zeros(32, np.int32)),
    ],
)
def test_host_operands_and_implicit_conversions_are_refused(gpu, x, misuse):
    with pytest.raises(TypeError):
        misuse(gpu.xp, x)


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (lambda xp, x: x[2:].reshape(5, 6).T[0, 1].view(np.uint64), Counts()),
        (lambda xp, x: xp.permute_dims(xp.reshape(x, (4, 8)), (1, 0)), Counts()),
        (lambda xp, x: xp.astype(xp.asarray(x), xp.int64, copy=False), Counts()),
        (lambda xp, x: xp.empty_like(x), Counts()),
        (lambda xp, x: x.reshape(4, 8).T.reshape(-1), Counts(operations=1)),
        (lambda xp, x: xp.sum(np.int64(2) * x[x]), Counts(operations=3)),
        (lambda xp, x: x[x > 3], Counts(operations=2, syncs=1)),
        (lambda xp, x: xp.nonzero(x), Counts(operations=1, syncs=1)),
        (lambda xp, x: xp.unique_counts(x).counts, Counts(operations=1, syncs=1)),
        (lambda xp, x: xp.repeat(x, x), Counts(operations=1, syncs=1)),
        (lambda xp, x: (int(x[0]), float(x[1]), bool(x[2])), Counts(syncs=3, bytes_to_host=24)),
        (lambda xp, x: x.get(), Counts(syncs=1, bytes_to_host=256)),
        (lambda xp, x: x.set(np.arange(32)), Counts(bytes_to_device=256)),
        (lambda xp, x: xp.asarray([1, 2], dtype=xp.int32), Counts(bytes_to_device=8)),
    ],
)
def test_counts(gpu, x, action, expected):
    action(gpu.xp, x)
    assert gpu.counts == expected


def test_results_match_numpy_and_stay_on_the_device(gpu, x):
    xp = array_namespace(x)
    assert xp is gpu.xp
    x[:4] = 100 - x[4:8]
    x[4] += 1
    x <<= 1
    total = xp.max(xp.cumulative_sum(xp.sort(xp.concat([x, x]))))
    assert isinstance(total, gpu.cupy.ndarray)
    assert total.shape == ()
    assert int(total) == 4 * (96 + 95 + 94 + 93 + 1 + sum(range(4, 32)))


def test_transfers_copy(gpu):
    host = np.zeros(3)
    array = gpu.cupy.asarray(host)
    host[0] = gpu.cupy.asnumpy(array)[1] = 1
    assert not array.get().any()


def test_add_at(gpu, x):
    sums = gpu.cupy.zeros((3, 2), np.int64)
    gpu.cupy.add.at(sums, x % 3, x[:, None])
    gpu.cupy.add.at(sums, (x % 3, x * 0), 1)
    assert_array_equal(sums.get(), [[176, 165], [187, 176], [165, 155]])


def test_empty_memory_is_poisoned(gpu):
    assert gpu.cupy.empty((2, 3), np.int32, order="F").get().min() > 10**9
    assert gpu.xp.empty(3, dtype=gpu.xp.float64).get().min() > 1e300


def test_float32_subnormals_are_flushed_by_arithmetic_but_not_by_copies(gpu):
    host = np.array([1e-40, -1e-40, 1e-30], np.float32)
    array = gpu.cupy.asarray(host)
    assert_array_equal(array.astype(np.float64).get(), [0, 0, host[2]])
    assert_array_equal((array > 0).get(), [False, False, True])
    assert_array_equal(array.copy().get(), host)


def test_from_dlpack(gpu, x):
    assert gpu.cupy.from_dlpack(x) is x
    assert gpu.cupy.from_dlpack(SimpleNamespace(device_array=x)) is x
    with pytest.raises(TypeError):
        gpu.cupy.from_dlpack(np.zeros(3))


def test_pinned_memory_feeds_a_transfer(gpu, x):
    staging = np.frombuffer(gpu.cupy.cuda.alloc_pinned_memory(x.nbytes), x.dtype, x.size)
    staging[:] = 7
    x.set(staging, stream=gpu.cupy.cuda.Stream(non_blocking=True))
    assert_array_equal(x.get(), 7)


def test_arrays_are_used_on_their_own_device(gpu, x):
    cuda = gpu.cupy.cuda
    with cuda.Device(1):
        assert gpu.xp.zeros(3).__dlpack_device__() == (2, 1)
        assert x[1:].device.id == 0
        assert x.get().shape == x.shape
        with pytest.raises(ValueError, match="device 0, but 1 is current"):
            x + 1
    assert cuda.runtime.getDevice() == 0
    with pytest.raises(CUDARuntimeError), cuda.Device(2):
        pass
    with pytest.raises(CUDARuntimeError):
        StandIn(n_devices=0).cupy.cuda.runtime.getDeviceCount()


@pytest.mark.parametrize(
    "action",
    [
        lambda cupy, x: x + 1,
        lambda cupy, x: x.get(),
        lambda cupy, x: x.set(np.arange(32)),
        lambda cupy, x: cupy.empty(3),
        lambda cupy, x: cupy.asarray([1]),
        lambda cupy, x: cupy.cuda.get_current_stream().synchronize(),
    ],
)
def test_capture_refuses_what_a_graph_cannot_hold(gpu, x, action):
    with gpu.cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(CUDARuntimeError, match="capturing"):
            action(gpu.cupy, x)


@pytest.mark.emulated
def test_a_graph_replays_launches_and_fills_while_its_arrays_live(gpu):
    values, add = gpu.xp.arange(32), add_kernel(gpu)
    with gpu.cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        values[16:].fill(0)
        add((1,), (32,), (values, 5))
        graph = stream.end_capture()
    assert_array_equal(values.get(), np.arange(32))
    gpu.counts.reset()
    graph.launch()
    assert gpu.counts == Counts(graph_launches=1, kernels={"add": 1})
    assert_array_equal(values.get(), [5] * 16 + list(range(20, 4, -1)))
    del values
    with pytest.raises(CUDARuntimeError, match="freed"):
        graph.launch()


@pytest.mark.emulated
def test_a_launch_is_counted_and_takes_only_device_arrays(gpu, x):
    add_kernel(gpu)((1,), (32,), (x, 2**40))
    assert gpu.counts == Counts(launches=1, kernels={"add": 1})
    assert int(x[0]) == 31 + 2**40
    with pytest.raises(TypeError, match="on the device"):
        add_kernel(gpu)((1,), (32,), (np.arange(32), 1))


@pytest.mark.emulated
def test_shared_memory_limits_include_static_arrays(gpu, x):
    add = add_kernel(gpu)
    with pytest.raises(KernelError, match="max_dynamic_shared_size_bytes"):
        add((1,), (32,), (x, 1), shared_mem=49153)
    with pytest.raises(KernelError, match="256 static"):
        add((1,), (32,), (x, 1), shared_mem=49152)
    with pytest.raises(KernelError, match="lacks"):
        add.max_dynamic_shared_size_bytes = 65537
    add.max_dynamic_shared_size_bytes = 65536
    with pytest.raises(KernelError, match="256 static"):
        add((1,), (32,), (x, 1))
    add.max_dynamic_shared_size_bytes = 65280
    add((1,), (32,), (x, 1), shared_mem=65280)


@pytest.mark.emulated
def test_an_edit_plants_a_bug():
    gpu = StandIn(edit=lambda source: source.replace("__syncthreads();", ""))
    with pytest.raises(KernelError, match=r"uninitialised|race"):
        add_kernel(gpu)((1,), (32,), (gpu.xp.arange(32), 1))
