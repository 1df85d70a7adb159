import functools
import gc
import os
import shutil
from contextlib import nullcontext

import pytest

import gpuboost as gb
from gpuboost.auto import plan
from gpuboost.backends.cuda import driver
from gpuboost.data import sparse_tables

pytest.register_assert_rewrite("tests.support", "tests.ops.watching")

from .targets import TARGETS, as_parameters, emulated_gpu  # noqa: E402

# GPUBoost runs briefly unless a test asks for `full_plan`. Shared fits outlive any fixture.
FULL_PLAN = {name: getattr(plan, name) for name in ("N_FOLDS", "ROUNDS_PER_EFFORT")}
plan.N_FOLDS, plan.ROUNDS_PER_EFFORT = 3, 4


@functools.cache
def why_no_gpu():
    try:
        driver.usable_gpu(None)
    except gb.GpuUnavailableError as error:
        return str(error).split(". ")[0]
    return None


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and why_no_gpu():
            item.add_marker(pytest.mark.skip(reason=why_no_gpu()))


def pytest_runtest_setup(item):
    # Compiled kernels leave millions of objects, which every full collection would walk again.
    gc.collect()
    gc.freeze()
    if item.get_closest_marker("emulated") and not shutil.which("g++"):
        stop = pytest.fail if "CI" in os.environ else pytest.skip
        stop("The CUDA emulator needs g++, which is not on the PATH.")


@pytest.fixture(autouse=True)
def _array_code_by_default():
    """What "auto" picks depends on the jobs that came before, and so on the order of the tests."""
    with gb.config_context(kernels=False):
        yield


@pytest.fixture(params=as_parameters(TARGETS))
def target(request):
    """Runs the test on every backend in turn. Give estimators `device=target.device`."""
    target = TARGETS[request.param]
    with emulated_gpu() if target.marker == "emulated" else nullcontext(), target.active():
        yield target


@pytest.fixture
def backend(target):
    with target.backend() as backend:
        yield backend


@pytest.fixture
def full_plan(monkeypatch):
    for name, value in FULL_PLAN.items():
        monkeypatch.setattr(plan, name, value)
    with gb.config_context(kernels=True):
        yield


@pytest.fixture
def stays_sparse(monkeypatch):
    """No sparse table is made dense, however small or full."""
    monkeypatch.setattr(sparse_tables, "CELLS_PER_ENTRY", 0)
    monkeypatch.setattr(sparse_tables, "CELLS_PER_ROW", 0)
    monkeypatch.setattr(sparse_tables, "FREE_CELLS", 0)
