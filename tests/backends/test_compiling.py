"""The CPU kernels while they compile, each test in a new process with a cache of its own."""

import multiprocessing
import os
import signal
import sys
import threading
import time

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends.cpu.backend import PATIENT_SECONDS, CpuBackend
from gpuboost.ops.encode import column_keys

from ..support import HANG_SECONDS, call_in_new_process, fit, make_table


def run_a_kernel(dtype="float64"):
    with gb.config_context(kernels=True), CpuBackend(1, 0) as backend:
        return column_keys(backend, np.array([[-0.0]], dtype)).tolist()


def test_each_signature_has_cache_files_that_no_other_can_take(tmp_path):
    names = []
    for dtype in ("float32", "float64"):
        call_in_new_process(run_a_kernel, dtype, NUMBA_CACHE_DIR=str(tmp_path / dtype))
        names.append({path.name for path in (tmp_path / dtype).rglob("*.nb?")})
    assert all(names)
    assert names[0].isdisjoint(names[1])


def run_with_no_writable_folder():
    from numba.core import caching

    def refuse(locator):
        raise PermissionError

    caching._CacheLocator.ensure_cache_path = refuse
    print(run_a_kernel())


def test_kernels_run_where_nothing_can_be_cached():
    assert call_in_new_process(run_with_no_writable_folder) == "[[0]]\n"


def choose_for_a_middling_job():
    print(CpuBackend(1, PATIENT_SECONDS / 2).kernels is not None)


def test_a_middling_job_takes_the_kernels_only_if_they_are_compiled(tmp_path):
    assert (
        call_in_new_process(choose_for_a_middling_job, NUMBA_CACHE_DIR=str(tmp_path)) == "False\n"
    )
    call_in_new_process(fit_with_kernels)
    assert call_in_new_process(choose_for_a_middling_job) == "True\n"


def choose_for_a_job_of(seconds):
    print(CpuBackend(1, seconds, "sorted").kernels is not None)


def test_a_slow_job_goes_without_the_kernels_only_once(tmp_path):
    choices = [
        call_in_new_process(choose_for_a_job_of, seconds, NUMBA_CACHE_DIR=str(tmp_path))
        for seconds in (0.7, 2.0, 0.7, 2.0)
    ]
    assert choices == ["False\n", "False\n", "False\n", "True\n"]


def choose_for_each_route():
    fit_with_kernels()
    for route in ("histogram", "sorted"):
        print(CpuBackend(1, PATIENT_SECONDS / 4, route).kernels is not None)


def test_one_routes_kernels_do_not_make_a_small_job_wait_for_the_others(tmp_path):
    assert (
        call_in_new_process(choose_for_each_route, NUMBA_CACHE_DIR=str(tmp_path)) == "True\nFalse\n"
    )


def fit_with_kernels():
    with gb.config_context(kernels=True):
        fit(*make_table(30, 2))


def interrupt_inside_the_compiler():
    from numba.core.codegen import JITCodeLibrary

    hook, interrupts = JITCodeLibrary._object_getbuffer_hook, []

    def interrupt_once(module):
        """LLVM calls this from C, where Python ignores any exception."""
        if interrupts:
            os.kill(os.getpid(), interrupts.pop())
            time.sleep(0.1)
        return hook(module)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    JITCodeLibrary._object_getbuffer_hook = staticmethod(interrupt_once)
    run_a_kernel("float32")
    interrupts.append(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        run_a_kernel()
    print(run_a_kernel())


def test_ctrl_c_is_not_lost_in_the_compiler(tmp_path):
    output = call_in_new_process(interrupt_inside_the_compiler, NUMBA_CACHE_DIR=str(tmp_path))
    assert output == "[[0]]\n"


def fork_while_compiling():
    from numba.core.compiler_lock import global_compiler_lock

    def compile_slowly():
        with global_compiler_lock:
            started.set()
            time.sleep(0.5)

    run_a_kernel("float32")
    started = threading.Event()
    threading.Thread(target=compile_slowly).start()
    started.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(run_a_kernel).get(HANG_SECONDS / 2))


@pytest.mark.skipif(sys.platform == "win32", reason="This platform has no fork.")
def test_a_child_forked_during_compilation_can_compile():
    assert call_in_new_process(fork_while_compiling) == "[[0]]\n"
