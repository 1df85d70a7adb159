"""Fits that fail, GPUs that fill up, many threads on one model, and sizes past a limit."""

import gc
import itertools
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends import selection
from gpuboost.backends.cuda import driver
from gpuboost.backends.cuda.memory import OUT_OF_MEMORY_STATUS, explaining_shortage
from gpuboost.estimators.members import Joined
from gpuboost.formulas.fixed_point import magnitude
from gpuboost.model.grove import Grove
from gpuboost.ops.elementwise import map_rows
from gpuboost.tree import grower
from gpuboost.tree.grower import Grower

from ..saving.samples import new_rows, sample
from ..support import HANG_SECONDS, assert_same_bits, make_table
from ..targets import on, on_cuda
from .every import NAMES, answers, assert_same, every_estimator, small, table_for

N_THREADS = 6
WARM = [name for name in NAMES if "warm_start" in small(name).get_params()]
FAMILIES = ["GradientBoosting", "DecisionTree", "RandomForest", "Bagging", "AdaBoost"]


def interrupt_after(patch, owner, method, n_calls):
    original, calls = getattr(owner, method), itertools.count(1)

    def interrupted(*arguments, **options):
        result = original(*arguments, **options)
        if next(calls) == n_calls:
            raise KeyboardInterrupt
        return result

    patch.setattr(owner, method, interrupted)


@every_estimator
def test_an_interrupted_fit_leaves_every_byte(name, monkeypatch):
    model = small(name, random_state=np.random.RandomState(3))
    X, y = table_for(model)
    before = pickle.dumps(model.fit(X, y))
    interrupt_after(monkeypatch, Grower, "start", 1)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:50, :3], y[:50] + 1)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("name", WARM)
def test_an_interrupted_warm_start_can_be_taken_up_again(name, monkeypatch):
    model, undisturbed = small(name, warm_start=True), small(name, warm_start=True)
    X, y = table_for(model)
    for each in (model, undisturbed):
        each.fit(X, y).set_params(n_estimators=6)
    before = pickle.dumps(model)
    with monkeypatch.context() as patch:
        late = (Grower, "start", 2) if "Gradient" in name else (Joined, "_current", 1)
        interrupt_after(patch, *late)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    assert pickle.dumps(model) == before
    assert_same(model.fit(X, y), undisturbed.fit(X, y))


def test_a_failed_warm_start_leaves_the_kept_trees_alone():
    X, y = make_table(60, 3, missing=0)
    model = gb.RandomForestRegressor(20, warm_start=True, random_state=0).fit(X, y)
    trees = [tree.grove_ for tree in model]
    model.set_params(n_estimators=22, max_depth=2, oob_score=lambda y, predicted: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.fit(X, y)
    assert all(tree.grove_ is grove for tree, grove in zip(model, trees, strict=True))


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@on("numpy", "cpu-2")
@every_estimator
def test_threads_may_all_be_the_first_to_use_a_model(target, name, tmp_path):
    model, X = sample(name), new_rows()
    expected, start = answers(model, X), threading.Barrier(N_THREADS)
    model.save(tmp_path / "model")
    copies = pickle.loads(pickle.dumps(model)), gb.load(tmp_path / "model")

    def ask(shared):
        with gb.config_context(kernels=target.kernels):
            start.wait(HANG_SECONDS)
            return answers(shared, X)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(N_THREADS) as pool:
            found = [list(pool.map(ask, [each] * N_THREADS)) for each in copies]
    finally:
        sys.setswitchinterval(interval)
    assert_same(found, [[expected] * N_THREADS] * len(copies))


def test_threads_make_one_copy_of_a_forest_between_them(monkeypatch):
    X, y = make_table(50, 2)
    model = pickle.loads(pickle.dumps(small("RandomForestRegressor").fit(X, y)))
    join, joins = Grove.join, []

    def slow_join(parts):
        joins.append(time.sleep(0.05))
        return join(parts)

    monkeypatch.setattr(Grove, "join", slow_join)
    with ThreadPoolExecutor(N_THREADS) as pool:
        list(pool.map(model.predict, [X] * N_THREADS))
    assert len(joins) == 1


@every_estimator
@pytest.mark.parametrize(("shape", "what"), [((2**31, 1), "rows"), ((1, 2**30 + 1), "columns")])
def test_a_table_past_the_index_types_is_refused(name, shape, what):
    with pytest.raises(ValueError, match=f"{max(shape):,} {what}; the limit is"):
        small(name).fit(np.broadcast_to(np.float32(0), shape), np.broadcast_to(0, shape[0]))


@pytest.mark.parametrize("name", ["DecisionTreeRegressor", "GradientBoostingRegressor"])
def test_a_tree_past_the_index_types_is_refused(name, monkeypatch):
    monkeypatch.setattr(grower, "MAX_NODES", 50)
    with pytest.raises(ValueError, match="over 50 nodes"):
        small(name, max_depth=None).fit(*make_table(200, 3))


@contextmanager
def room_for(n_bytes):
    """The GPU has this much more. On leaving, all of it must have been given back."""
    pool = driver.load_cupy()[0].get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    held = pool.total_bytes()
    pool.set_limit(size=held + n_bytes)
    try:
        yield
        assert pool.total_bytes() == held
    finally:
        pool.set_limit(size=0)


@pytest.fixture
def eager(monkeypatch):
    """With this, "auto" takes a GPU for the smallest job."""
    monkeypatch.setattr(selection, "MIN_GPU_CORE_SECONDS", 0.0)


def moves_to_the_cpu():
    return pytest.warns(UserWarning, match=r"ran out of memory.*[\d,]+ bytes.*Moving to the CPU")


@on_cuda
@pytest.mark.parametrize("family", FAMILIES)
def test_a_gpu_that_was_asked_for_says_how_much_it_lacked(target, family):
    model = small(f"{family}Classifier", device="cuda")
    X, y = table_for(model, 2000)
    before = pickle.dumps(model.fit(X[:50], y[:50]))
    message = r"cuda:0 ran out of memory. (At least .* and perhaps|About) [\d,]+ (in all|bytes)"
    with room_for(100_000), pytest.raises(gb.GpuMemoryError, match=message):
        model.fit(X, y)
    assert pickle.dumps(model) == before


@on_cuda
@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("source", ["global", "own"])
def test_auto_moves_to_the_cpu_with_the_same_seed(target, family, source):
    def fitted(device):
        np.random.seed(7)  # noqa: NPY002
        seed = None if source == "global" else np.random.RandomState(7)
        model = small(f"{family}Regressor", random_state=seed, device=device)
        if "max_features" in model.get_params():
            model.set_params(max_features=2)
        return model.fit(*table_for(model, 2000))

    pool = driver.load_cupy()[0].get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    held = pool.total_bytes()
    fitted("cuda")
    half = (pool.total_bytes() - held) // 2  # so that it fails after drawing its seed
    with room_for(half), moves_to_the_cpu() as caught:
        model = fitted("auto")
    assert [each.filename for each in caught] == [__file__]
    expected = fitted("cpu")
    assert model.device_ == "cpu"
    assert_same(model.random_state, expected.random_state)
    X = table_for(model)[0]
    assert_same_bits(model.predict(X), expected.predict(X))


@on_cuda
@pytest.mark.parametrize("dtype", ["float64", "int8"])
def test_a_table_on_a_full_gpu_moves_too(target, dtype):
    X, y = make_table(2000, 4, missing=0, dtype=dtype)
    model, expected = (small("GradientBoostingRegressor", device=each) for each in ("auto", "cpu"))
    on_gpu = [driver.load_cupy()[0].asarray(each) for each in (X, y, np.abs(y))]
    with room_for(1000), moves_to_the_cpu():
        model.fit(*on_gpu)
    assert model.forest_ == expected.fit(X, y, np.abs(y)).forest_


@on_cuda
@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("family", FAMILIES)
def test_prediction_moves_to_the_cpu(target, family):
    model = small(f"{family}Classifier", device="auto")
    X, y = table_for(model)
    expected = model.fit(X, y).set_params(device="cpu").predict_proba(X)
    with room_for(1000), moves_to_the_cpu():
        assert_same_bits(model.set_params(device="auto").predict_proba(X), expected)
    with room_for(1000), pytest.raises(gb.GpuMemoryError):
        model.set_params(device="cuda").predict_proba(X)


@on_cuda
def test_a_moved_prediction_still_returns_to_the_gpu(target):
    X, y = make_table(1000, 4)
    model = gb.RandomForestRegressor(5, random_state=0, device="cpu").fit(X, y)
    expected, on_gpu = model.predict(X[:10]), driver.load_cupy()[0].asarray(X[:10])
    with room_for(4096):
        with moves_to_the_cpu():
            assert_same_bits(model.set_params(device="auto").predict(on_gpu).get(), expected)
        driver.load_cupy()[0].get_default_memory_pool().free_all_blocks()


@on_cuda
def test_a_member_that_asks_for_a_gpu_is_not_moved(target):
    model = gb.BaggingRegressor(gb.GradientBoostingRegressor(n_estimators=2, device="cuda"), 2)
    with room_for(1000), pytest.raises(gb.GpuMemoryError):
        model.fit(*make_table(500, 4))


@on("emulated-arrays")
@pytest.mark.usefixtures("eager")
def test_a_gpu_too_full_to_start_on(target, monkeypatch):
    cupy = pytest.importorskip("cupy")

    error = cupy.cuda.runtime.CUDARuntimeError(OUT_OF_MEMORY_STATUS)
    assert "cudaErrorMemoryAllocation" in str(error)

    def refuse(*arguments):
        raise error

    monkeypatch.setattr(driver, "capacity", refuse)
    with moves_to_the_cpu():
        model = small("DecisionTreeRegressor", device="auto").fit(*make_table(50, 2))
    assert model.device_ == "cpu"


@pytest.mark.parametrize(
    ("origin", "kind"), [("cupy/cuda/thrust.pyx", gb.GpuMemoryError), ("host.pyx", MemoryError)]
)
def test_a_failed_allocation_is_the_gpus_only_in_its_sorts(origin, kind):
    with pytest.raises(MemoryError) as caught, explaining_shortage(0, 5000):
        exec(compile("raise MemoryError('std::bad_alloc')", origin, "exec"))
    assert caught.type is kind


@on("emulated-kernels", "gpu-kernels")
def test_more_classes_than_a_grid_holds_are_refused(target):
    with target.backend() as backend, pytest.raises(ValueError, match=r'65535.*device="cpu"'):
        map_rows(backend, magnitude, (backend.xp.ones((2**16, 1), dtype=np.float64),), ())
