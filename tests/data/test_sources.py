"""Whole tables: their containers, the memory that reading takes, and their columns' names."""

import sys
import tracemalloc
import types
import warnings

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from gpuboost.backends.cuda.arrays import gpu_of, to_gpu

from ..support import run_python
from ..targets import on
from .holders import LONG, Reader

WHOLE = np.array([[3, 0, 1], [1, 1, 7], [0, 5, 2], [9, 1, 1]])
MIXED = {"size": [1.5, None, 3.0], "tea": ["mate", "assam", None], "hot": [True, False, True]}
MIXED_MATRIX = [[1.5, 1, 1], [nan, 0, 0], [3, nan, 1]]
MIXED_ROWS = list(zip(*MIXED.values(), strict=True))
WITHOUT_ARROW = """
import sys
sys.modules["pyarrow"] = sys.modules["polars"] = None
import pandas as pd, gpuboost as gb
X = pd.DataFrame({"a": ["p", "q", None] * 200, "b": pd.Categorical(["r", "s"] * 300)})
print(gb.DecisionTreeRegressor().fit(X, [1, 2, 3] * 200).predict(X[:3]))
"""
on_a_gpu = on("emulated-arrays", "gpu-arrays")


def unaligned(X):
    array = np.zeros(8 * X.size + 1, np.uint8)[1:].view(np.float64).reshape(X.shape)
    array[...] = X
    return array


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "hold",
    [
        *(
            lambda X, dtype=dtype: X.astype(dtype)
            for dtype in ["e", "g", "u1", "u8", ">i4", ">f4", ">f8", "O"]
        ),
        *(np.matrix, np.ma.array, unaligned, list, np.ndarray.tolist, pl.DataFrame),
        lambda X: np.rec.fromarrays(X.T),
        lambda X: pd.DataFrame(X).astype(pd.SparseDtype(int, 1)),
        lambda X: pd.DataFrame(X, columns=["a", "a", 2]).astype({2: "Int8"}),
        lambda X: pa.table(list(X.T), names=["a", "a", "b"]),
    ],
)
def test_numbers_become_native_floats(hold):
    read = Reader(hold(WHOLE))
    for matrix in (read.matrix, read(hold(WHOLE))):
        assert type(matrix) is np.ndarray
        assert matrix.dtype in (np.float32, np.float64)
        assert matrix.flags.aligned
        assert_array_equal(matrix, WHOLE)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(MIXED, index=[7, 7, 0]),
        pl.DataFrame(MIXED),
        pa.table(MIXED),
        pa.record_batch(MIXED),
        nw.from_native(pl.DataFrame(MIXED)),
        MIXED_ROWS,
        np.array(MIXED_ROWS, object),
        np.ma.masked_equal(np.array([[1.5, "mate", 1], [-1, "assam", 0], [3, -1, 1]], object), -1),
    ],
    ids=lambda table: type(table).__name__,
)
def test_a_mixed_table_is_the_same_in_any_container(table):
    read = Reader(table)
    assert_array_equal(read.matrix, np.array(MIXED_MATRIX, np.float32), strict=True)
    assert read.levels == [None, ["assam", "mate"], None]


@pytest.mark.parametrize("dtype", ["U", "S", np.dtypes.StringDType()])
def test_arrays_of_text(dtype):
    assert_array_equal(Reader(np.array([["b", "10"], ["a", "9"]], dtype)).matrix, [[1, 0], [0, 1]])


def test_masked_integers_are_missing():
    hidden = WHOLE == 1
    assert_array_equal(Reader(np.ma.array(WHOLE, mask=hidden)).matrix, np.where(hidden, nan, WHOLE))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_block_of_floats_is_not_copied(dtype, tmp_path):
    X = np.memmap(tmp_path / "table", dtype, "w+", shape=(LONG, 3))
    X[:, 1] = nan
    read_only = np.memmap(tmp_path / "table", dtype, "r", shape=X.shape)
    for table, memory in [(X, X), (X[::2, ::-1], X), (read_only, read_only)]:
        for held in (table, pd.DataFrame(table, copy=False)):
            read = Reader(held)
            assert np.shares_memory(read.matrix, memory)
            assert np.shares_memory(read(held), memory)


@pytest.mark.parametrize(
    ("last", "dtype"),
    [
        (2**24, "f4"),
        (2**24 + 1, "f8"),
        (-(2**24) - 1, "f8"),
        (0.25, "f4"),
        (0.1, "f8"),
        (np.inf, "f4"),
        (1e300, "f8"),
        (1e-300, "f8"),
    ],
)
def test_float32_is_used_only_if_every_value_is_exact(last, dtype):
    values = [1] * LONG + [last]
    matrix = Reader(pd.DataFrame({"tea": "mate", "count": values, "flag": True})).matrix
    assert matrix.dtype == dtype
    assert matrix.tolist() == [[0, value, 1] for value in values]
    if isinstance(last, int):
        assert Reader(np.array([values])).matrix.dtype == dtype


def test_a_frame_is_converted_a_column_at_a_time():
    table = pd.DataFrame(np.ones((20_000, 40), np.int64)).astype({0: "category", 1: "Int8"})
    tracemalloc.start()
    matrix = Reader(table).matrix
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * matrix.nbytes == 1.3 * 4 * table.size


def test_pandas_needs_no_other_frame_library():
    assert run_python("-c", WITHOUT_ARROW).strip() == "[1. 2. 3.]"


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pl.LazyFrame(MIXED), "lazy LazyFrame: collect"),
        (pl.DataFrame(MIXED)[:0], "0 sample"),
        (pa.table(MIXED)[:0], "0 sample"),
        (pd.DataFrame(index=[1]), "0 feature"),
        (pl.DataFrame(), "0 sample"),
        ([[1, 2], [3]], "rows of one length"),
        ([np.ones(2), np.ones(3)], "rows of one length"),
        (pl.Series([1, 2]), "2D array"),
        (MIXED, "make a frame"),
        ([{"size": 1}], "make a frame"),
        ([], "2D array"),
        (None, "2D array"),
    ],
)
def test_what_is_no_table_is_refused(X, message):
    with pytest.raises(ValueError, match=message):
        Reader(X)


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("ac", "yet now missing:\n- b\n"),
        ("abcd", "unseen at fit time:\n- d\n"),
        ("aBc", "unseen at fit time:\n- B\n.*missing:\n- b\n"),
        ("cba", "same order.*\n- c is where a was\n- a is where c was\n$"),
    ],
)
def test_other_columns_are_named(hold, names, message):
    read = Reader(pd.DataFrame(WHOLE, columns=list("abc")))
    with pytest.raises(ValueError, match=message):
        read(hold({name: [1.0] for name in names}))


@pytest.mark.parametrize("labels", [[0, 1, 2], ["a", 1, 2.5], [("a", 1), ("a", 2), ("b", 1)]])
def test_names_that_are_not_text_are_checked_too(labels):
    table = pd.DataFrame(WHOLE, columns=labels)
    read = Reader(table)
    assert not hasattr(read.model, "feature_names_in_")
    with warnings.catch_warnings(action="error"):
        assert_array_equal(read(WHOLE), read(table))
    with pytest.raises(ValueError, match="same order"):
        read(table.iloc[:, ::-1])


def test_a_repeated_name_is_marked_and_counted_each_time():
    table = pd.DataFrame(WHOLE, columns=list("aba"))
    read = Reader(table, categorical_features=["a"])
    assert read.model.is_categorical_.tolist() == [True, False, True]
    with pytest.raises(ValueError, match=r"number of times.*\n- a\n"):
        read(table.iloc[:, :2])


def test_names_on_one_side_only_give_a_warning():
    table = pd.DataFrame(WHOLE, columns=list("abc"))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        Reader(table)(WHOLE.astype(float))
    with pytest.warns(UserWarning, match="fitted without feature names"):
        Reader(WHOLE)(table)


@on_a_gpu
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int64", "bool"])
@pytest.mark.parametrize("marks", [None, [2]])
def test_a_table_on_a_gpu_is_read_there_as_on_the_host(target, dtype, marks):
    X = WHOLE.astype(dtype)
    table, expected = to_gpu(X, 0), Reader(X, categorical_features=marks).matrix
    read = Reader(table, categorical_features=marks)
    for matrix in (read.matrix, read(table)):
        assert gpu_of(matrix) == 0
        assert_array_equal(matrix.get(), expected, strict=True)
    assert_array_equal(table.get(), X)


@on_a_gpu
def test_a_cudf_frame_is_read_through_arrow_and_goes_back_to_the_gpu(target, monkeypatch):
    """cuDF itself cannot run here. This has only what narwhals asks of it."""

    class DataFrame:
        columns = pd.Index(MIXED)

        def to_arrow(self, preserve_index):
            assert not preserve_index
            return pa.table(MIXED)

    cudf = types.SimpleNamespace(DataFrame=DataFrame, Series=range, __version__="26.2.0")
    monkeypatch.setitem(sys.modules, "cudf", cudf)
    read = Reader(DataFrame())
    assert read.model.feature_names_in_.tolist() == list(MIXED)
    assert_array_equal(read.matrix.get(), MIXED_MATRIX)
