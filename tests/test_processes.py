"""What only a fresh interpreter can show: imports, signals, forks and the command line."""

import multiprocessing
import os
import re
import signal
import threading

import pytest

from .support import HANG_SECONDS, call_in_new_process, fit, make_table, run_python
from .targets import TARGETS, as_parameters

SMALL_THEN_LARGE = """
import sys
import numpy as np
import gpuboost as gb

def report():
    print(*(name for name in ("numba", "cupy") if name in sys.modules), sep=",")

X = np.random.default_rng(0).random((100_000, 20))
report()
gb.GradientBoostingRegressor().fit(X[:100, :3], X[:100, 0]).predict(X[:100, :3])
report()
gb.GradientBoostingRegressor(device="cpu").fit(X, X[:, 0])
report()
"""


def test_compilers_are_imported_only_for_a_job_that_repays_them():
    assert run_python("-c", SMALL_THEN_LARGE).splitlines() == ["", "", "numba"]


def interrupt_an_endless_fit(name):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    X, y = make_table(30_000, 5)
    with TARGETS[name].active() as target:
        model = fit(X, y, device=target.device)
        expected = model.forest_
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            model.set_params(n_estimators=10**9).fit(X, y)
        print(model.forest_ is expected, fit(X, y, device=target.device).forest_ == expected)


@pytest.mark.parametrize("name", as_parameters(["numpy", "cpu-3", "gpu-kernels"]))
def test_ctrl_c_stops_a_fit_and_the_next_one_works(name):
    assert call_in_new_process(interrupt_an_endless_fit, name) == "True True\n"


def threaded_fit():
    return fit(*make_table(30_000, 5), n_estimators=10).forest_


def fork_after_a_threaded_fit():
    with TARGETS["cpu-2"].active():
        expected = threaded_fit()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            in_child = pool.apply_async(threaded_fit).get(HANG_SECONDS / 2)
        print(in_child == expected, threaded_fit() == expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This platform has no fork.")
def test_parent_and_child_both_fit_after_a_fork():
    assert call_in_new_process(fork_after_a_threaded_fit) == "True True\n"


def test_the_command_says_which_device_and_why():
    output = run_python("-m", "gpuboost", CUDA_VISIBLE_DEVICES="")
    assert "cpu" in output
    assert re.search("CUDA found no GPU|CuPy cannot be imported", output)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_command_checks_each_backend_present(device):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    output = run_python("-m", "gpuboost", "--check", **hidden)
    assert re.search(f"{device}.*kernels", output, re.IGNORECASE)
