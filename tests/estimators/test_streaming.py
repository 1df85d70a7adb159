"""Boosting on a matrix that is read in blocks, and whose codes are held once."""

import tracemalloc

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends import chunks, selection
from gpuboost.estimators import boosted_fit, placement

from ..support import (
    assert_matches_numpy,
    assert_same_bits,
    assert_same_model,
    fit,
    make_level_table,
    make_table,
)
from ..targets import emulated_gpu, on

N_ROWS = 900
WEIGHTS = np.random.default_rng(0).uniform(-0.3, 3, N_ROWS).clip(0)
LEVELS = {"categorical_features": [1, 2], "max_depth": 4}
CONFINED = {"monotonic_cst": [1, 0, 0, 0], "interaction_cst": [[0, 1], [2, 3]], "max_depth": 4}

# name: the table, the weights and the parameters
CASES = {
    "padded": (make_table(N_ROWS, 37, dtype="float32"), None, {"max_bins": 7}),
    "unpadded": (make_table(N_ROWS, 4), None, CONFINED),
    "one column": (make_table(N_ROWS, 1), None, {"max_leaf_nodes": 9, "max_depth": None}),
    "levels": (make_level_table(N_ROWS, (5, 70), 2), None, LEVELS),
    "wide levels": (make_level_table(N_ROWS, (20, 400), 3), WEIGHTS, LEVELS),
    "stopping": (make_table(N_ROWS, 5, 3), WEIGHTS, {"n_iter_no_change": 1}),
}


@pytest.fixture
def passes(monkeypatch):
    """Gets an entry for each pass over a streamed matrix."""
    seen, blocks = [], chunks.Chunks.blocks
    monkeypatch.setattr(chunks.Chunks, "blocks", lambda *given: seen.append(1) or blocks(*given))
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 2**17)
    return seen


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """`mapped(X)` is a memory map that counts as large, and as too long to sort in one pass."""
    monkeypatch.setattr("gpuboost.data.bins.MAX_GROUP_VALUES", 1)

    def to_map(X):
        monkeypatch.setattr(placement, "STREAMED_BYTES", X.nbytes)
        np.save(tmp_path / "X.npy", X)
        return np.load(tmp_path / "X.npy", mmap_mode="r")

    return to_map


@on("numpy", "cpu-2", "emulated-kernels", "gpu-kernels", "gpu-arrays")
@pytest.mark.parametrize("name", CASES)
def test_it_is_the_model_of_the_whole_matrix(target, name, passes, monkeypatch):
    (X, y), weights, parameters = CASES[name]
    expected = fit(X, y, weights, **parameters)
    monkeypatch.setattr(boosted_fit, "is_short_of_memory", lambda *_: True)
    monkeypatch.setattr(chunks, "BLOCK_BYTES", X.nbytes // 3)
    assert_same_model(assert_matches_numpy(target, X, y, weights, **parameters), expected)
    assert passes


@pytest.mark.parametrize(("dtype", "n_passes"), [("float32", 5), ("float64", 9)])
def test_only_a_large_memory_map_is_streamed(mapped, passes, dtype, n_passes):
    X, y = make_table(200, 31, dtype=dtype)
    on_disk = mapped(X)
    fit(X, y)
    fit(on_disk[1:], y[1:])
    assert not passes
    fit(on_disk, y)
    assert len(passes) == n_passes


@pytest.mark.parametrize("arguments", [{}, {"offset": np.linspace(0, 1, N_ROWS)}])
def test_a_warm_start_takes_one_more_pass(mapped, passes, arguments, monkeypatch):
    monkeypatch.setattr("gpuboost.model.forest.LEAVES_AT_ONCE", 1)
    X, y = make_table(N_ROWS, 4, dtype="float32")
    model = fit(X, y, warm_start=True, arguments=arguments).set_params(n_estimators=5)
    model.fit(mapped(X), y, **arguments)
    assert len(passes) == 6
    assert_same_model(model, fit(X, y, n_estimators=5, arguments=arguments))


@on("cpu-2")
@pytest.mark.parametrize("weighted", [False, True])
def test_the_codes_are_held_once(target, mapped, passes, weighted):
    X = mapped(np.random.default_rng(0).random((50_000, 192), np.float32))
    y, weights = X[:, 0] + X[:, -1], X[:, 1] + 1 if weighted else None
    fit(X, y, weights, max_depth=1, max_bins=15)  # loads the kernels
    tracemalloc.start()
    try:
        fit(X, y, weights, max_depth=1, max_bins=15)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert X.size < peak < 2 * X.size


@pytest.mark.emulated
@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_a_gpu_needs_room_only_for_the_codes(device, passes, monkeypatch):
    # These suit real sizes, and shrink with the GPU.
    monkeypatch.setattr(selection, "MIN_GPU_CORE_SECONDS", 0.0)
    monkeypatch.setattr(placement, "BLOCK_BYTES", chunks.BLOCK_BYTES)
    monkeypatch.setattr(placement, "MAX_GROUP_VALUES", 6000)
    X, y = make_table(6000, 128, dtype="float32")
    memory_bytes, options = X.nbytes - 1, {"n_estimators": 2, "max_depth": 1}
    with emulated_gpu(memory_bytes=memory_bytes) as gpu, gb.config_context(kernels=True):
        gpu.cupy.get_default_memory_pool().set_limit(memory_bytes)
        model = fit(X, y, device=device, **options)
        assert (model.device_, len(passes)) == ("cuda:0", 5)
        gpu.cupy.get_default_memory_pool().free_all_blocks()  # the emulator counts them twice
        predicted = model.predict(X, offset=y)
    assert len(passes) == 5 + (device == "cuda")  # "auto" predicts on the CPU
    assert_same_model(model, expected := fit(X, y, **options))
    assert_same_bits(predicted, expected.predict(X, offset=y))


@on("emulated-arrays")
def test_a_gpu_with_room_gets_the_table_once(target, mapped, passes):
    X, y = make_table(200, 4)
    fit(mapped(X), y, device="cuda")
    assert not passes
