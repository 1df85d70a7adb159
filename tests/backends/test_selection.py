"""Which device runs a job, and what a user is told when a GPU cannot."""

import sys

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends.selection import choose_device
from gpuboost.estimators.placement import fitting_backend, fitting_job

from ..support import assert_same_model, call_in_new_process, fit, make_table
from ..targets import emulated_gpu, on_cuda

X, Y = make_table(50, 2)
SMALL, LARGE = fitting_job(1000, 10, 100, 3), fitting_job(10_000_000, 28, 100, 8)


@pytest.mark.parametrize(
    ("n_gpus", "device", "job", "data_gpu", "chosen", "reason"),
    [
        (2, "auto", SMALL, None, "cpu", "too small"),
        (2, "auto", LARGE, None, "cuda:0", "big enough"),
        (2, "auto", SMALL, 1, "cuda:1", "there already"),
        (0, "auto", LARGE, None, "cpu", "no GPU"),
        (2, "cpu", LARGE, 1, "cpu", "asks for it"),
        (2, "cuda", SMALL, None, "cuda:0", "asks for it"),
        (2, "cuda", SMALL, 1, "cuda:1", "asks for it"),
        (2, "cuda:0", SMALL, 1, "cuda:0", "asks for it"),
    ],
)
def test_choices(n_gpus, device, job, data_gpu, chosen, reason):
    with emulated_gpu(n_devices=n_gpus):
        choice = choose_device(device, job, data_gpu)
    assert choice.name == chosen
    assert reason in choice.reason


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(gb.GpuUnavailableError, match=r"CuPy cannot be imported.*cuda12 or cuda13"):
        fit(X, Y, device="cuda")
    assert choose_device("auto", LARGE).name == "cpu"


def ask_for_cuda():
    with pytest.raises(gb.GpuUnavailableError) as caught:
        fit(X, Y, device="cuda")
    print(caught.value)


def test_with_cupy_but_no_driver_or_gpu():
    pytest.importorskip("cupy")
    message = call_in_new_process(ask_for_cuda, CUDA_VISIBLE_DEVICES="")
    for part in ("CUDA found no GPU", "cudaError", "nvidia-smi", 'device="cpu"'):
        assert part in message


@on_cuda
def test_a_gpu_that_does_not_exist(target):
    with pytest.raises(gb.GpuUnavailableError, match=r"no cuda:99: CUDA sees \d+ GPU.*Pick one"):
        fit(X, Y, device="cuda:99")


@pytest.mark.emulated
@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize(("device", "used"), [("auto", "cuda:1"), ("cuda:2", "cuda:2")])
def test_results_return_to_the_gpu_of_the_data(kernels, device, used):
    labels = (Y > 1).astype(int)
    expected = fit(X, labels)
    expected_labels = expected.predict(X)
    with emulated_gpu(n_devices=3) as gpu, gb.config_context(kernels=kernels):
        with gpu.cupy.cuda.Device(1):
            table = gpu.cupy.asarray(X), gpu.cupy.asarray(labels)
        model = fit(*table, device=device)
        predicted = model.predict(table[0])
        assert (model.device_, gpu.cupy.cuda.runtime.getDevice()) == (used, 0)
    assert predicted.device.id == 1
    np.testing.assert_array_equal(predicted.get(), expected_labels)
    assert_same_model(model, expected)


def test_a_gpu_that_is_too_old():
    with emulated_gpu(shared_bytes=48 * 1024):
        assert choose_device("auto", LARGE).name == "cpu"
        with pytest.raises(gb.GpuUnavailableError, match=r"shared memory.*compute capability 7"):
            fit(X, Y, device="cuda")


def test_without_the_cuda_compiler():
    def fail_to_load():
        raise RuntimeError("libnvrtc.so: cannot open shared object file")

    with emulated_gpu() as gpu:
        gpu.cupy.cuda.nvrtc.getVersion = fail_to_load
        assert choose_device("auto", LARGE).name == "cpu"
        with pytest.raises(gb.GpuUnavailableError, match=r"NVRTC.*libnvrtc.*cuda13 extra"):
            fit(X, Y, device="cuda")


@pytest.mark.parametrize(("memory_bytes", "chosen"), [(2**31, "cpu"), (2**33, "cuda:0")])
def test_auto_leaves_a_table_that_would_not_fit_on_the_cpu(memory_bytes, chosen):
    table = np.broadcast_to(np.float32(0), (10_000_000, 28))
    with emulated_gpu(memory_bytes=memory_bytes):
        assert fitting_backend(gb.GradientBoostingRegressor(), table, 100, 1, 8).name == chosen
