"""Data that lies on a GPU, or has to get there."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuboost.backends.cuda import driver, upload
from gpuboost.backends.cuda.arrays import as_gpu_array

from ...support import (
    LAYOUTS,
    assert_same_bits,
    assert_same_model,
    fit,
    make_table,
    predictions,
    run_python,
)
from ...targets import NUMPY, on, on_cuda

PREDICT_WITHOUT_CUPY = """
import pathlib, pickle, sys
sys.modules["cupy"] = None
model, X = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
print(model.predict_proba(X).tobytes().hex())
"""


class Tensor:
    """Another library's array on a GPU, known only through DLPack."""

    def __init__(self, array):
        self.device_array, self.dtype = array, str(array.dtype)

    def __dlpack__(self, **options):
        return self.device_array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device_array.__dlpack_device__()


@pytest.fixture
def cupy(target):
    return driver.load_cupy()[0]


def numpy_fit(X, y, weights=None):
    with NUMPY.active():
        model = fit(X, y, weights)
        return model, predictions(model, X)


def assert_stays_on_the_gpu(cupy, model, X, expected):
    assert model.device_ == "cuda:0"
    assert_same_model(model, expected[0])
    for actual, wanted in zip(predictions(model, X), expected[1], strict=True):
        assert isinstance(actual, cupy.ndarray)
        assert_same_bits(actual.get(), wanted)


@on_cuda
@pytest.mark.parametrize(
    ("n_classes", "dtype", "layout"),
    [(0, "float32", "C"), (2, "float64", "F"), (3, "int32", "strided"), (0, "float32", "reversed")],
)
def test_cupy_in_gives_cupy_out_and_is_not_modified(cupy, n_classes, dtype, layout):
    host = *make_table(150, 3, n_classes, missing=0, dtype=dtype), np.linspace(0, 3, 150)
    X, y, weights = map(cupy.asarray, host)
    X = LAYOUTS[layout](driver.load_cupy()[1], X)
    assert_stays_on_the_gpu(cupy, fit(X, y, weights, device="auto"), X, numpy_fit(*host))
    for array, original in zip((X, y, weights), host, strict=True):
        assert_same_bits(array.get(), original)


@on_cuda
def test_dlpack_arrays_are_used_in_place(cupy):
    X, y = make_table(150, 3, 2)
    tensor, labels = Tensor(cupy.asarray(X)), Tensor(cupy.asarray(y))
    model = fit(tensor, labels, device="auto")
    assert_stays_on_the_gpu(cupy, model, tensor, numpy_fit(X, y))
    as_gpu_array(tensor, "X")[...] = 7
    assert_array_equal(tensor.device_array.get(), 7)


@on("gpu-kernels")
def test_torch_tensors_are_used_in_place(cupy):
    torch = pytest.importorskip("torch")
    X, y = make_table(150, 3, 2, dtype="float32")
    tensor = torch.tensor(X, device="cuda", requires_grad=True)
    model = fit(tensor, torch.tensor(y, device="cuda"), device="auto")
    assert_stays_on_the_gpu(cupy, model, tensor, numpy_fit(X, y))
    assert as_gpu_array(tensor, "X").data.ptr == tensor.data_ptr()


@on_cuda
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_x_on_the_gpu_with_text_labels_on_the_host(target, cupy, device):
    X, y = make_table(80, 2, 2)
    labels = np.array(["no", "yes"])[y]
    expected, (predicted, probabilities, *_) = numpy_fit(X, labels)
    with (NUMPY if device == "cpu" else target).active():
        model = fit(cupy.asarray(X), labels, device=device)
        assert_array_equal(model.predict(cupy.asarray(X)), predicted)
        assert_same_bits(model.predict_proba(cupy.asarray(X)).get(), probabilities)
    assert_same_model(model, expected)


@on("emulated-kernels", "gpu-kernels")
@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        ([1.0, 2], [1.0, 2], [1, 1], "X must have rows and columns"),
        ([[1j], [2]], [1.0, 2], [1, 1], "Complex .* X"),
        ([[1.0], [2]], [1, np.nan], [1, 1], "y contains NaN"),
        ([[1.0], [2]], [1.0], [1, 1], "y has 1"),
        ([[1.0], [2]], [1.0, 2], [1, -1], "sample_weight .*negative"),
    ],
)
def test_bad_data_on_the_gpu_is_named(cupy, X, y, weights, message):
    with pytest.raises(ValueError, match=message):
        fit(*(cupy.asarray(np.array(each)) for each in (X, y, weights)), device="auto")


@on("emulated-kernels", "gpu-kernels")
def test_a_model_from_a_gpu_predicts_without_cupy(cupy, tmp_path):
    X, y = make_table(60, 2, 3)
    model = fit(cupy.asarray(X), cupy.asarray(y), device="cuda")
    expected = model.predict_proba(X)
    (tmp_path / "model").write_bytes(pickle.dumps((model, X)))
    output = run_python("-c", PREDICT_WITHOUT_CUPY, tmp_path / "model")
    assert output.strip() == expected.tobytes().hex()


@on("emulated-kernels", "gpu-kernels")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_staged_upload_copies_every_chunk(cupy, monkeypatch, layout):
    monkeypatch.setattr(upload, "MIN_STAGED_BYTES", 0)
    monkeypatch.setattr(upload, "CHUNK_BYTES", 1000)
    X = LAYOUTS[layout](np, make_table(1001, 7)[0])
    assert_same_bits(upload.upload(cupy, X, 3).get(), X)
