"""Every kind of sparse table is read as its dense copy, in memory that follows its entries."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

import gpuboost as gb
from gpuboost.backends.cuda.arrays import gpu_of, to_gpu
from gpuboost.backends.sparse import SparseTable
from gpuboost.data.sparse_tables import sparse_block

from ..estimators.every import answers, assert_same, every_estimator, small
from ..sparse_tables import make_sparse
from ..support import assert_same_bits, assert_same_model, fit
from ..targets import on

FORMATS = ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"]
DTYPES = ["bool", "int8", "uint16", "int64", "uint64", "float32", "float64", "longdouble"]
kept_sparse = pytest.mark.usefixtures("stays_sparse")


def assert_read_like_dense(X):
    y, before = np.sin(np.arange(X.shape[0])), pickle.dumps(vars(X))
    model = fit(X, y)
    predicted = model.predict(X)
    assert pickle.dumps(vars(X)) == before
    assert_same_model(model, fit(X.toarray(), y))
    assert_same_bits(predicted, model.predict(X.toarray()))
    np.testing.assert_array_equal(sparse_block(X).toarray(), X.toarray().astype(np.float64))


def scrambled(dtype):
    """Values, rows and columns in no order, with many in one cell and some zeros."""
    random = np.random.default_rng(0)
    values = random.normal(size=900) * 10.0 ** random.integers(3, size=900)
    values = np.where(random.random(900) < 0.2, 0, values)
    values = values if np.dtype(dtype).kind == "f" else values.astype(np.int64)
    return values.astype(dtype), random.integers(20, size=900), random.zipf(1.5, 900) % 30


@kept_sparse
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("name", FORMATS)
def test_formats(name, kind):
    assert_read_like_dense(getattr(sparse, f"{name}_{kind}")(make_sparse(40, 30)[0]))


@kept_sparse
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["coo", "csr", "csc"])
@pytest.mark.parametrize("index", ["int32", "int64"])
def test_unsorted_and_duplicate_entries(dtype, name, index):
    values, *places = scrambled(dtype)
    rows, columns = (each.astype(index) for each in places)
    if name == "coo":
        X = sparse.coo_array((values, (rows, columns)), (20, 30))
    else:
        major, minor = (rows, columns) if name == "csr" else (columns, rows)
        order, sizes = major.argsort(), np.bincount(major, minlength=20 if name == "csr" else 30)
        starts = np.cumulative_sum(sizes, dtype=index, include_initial=True)
        X = getattr(sparse, f"{name}_array")((values[order], minor[order], starts), (20, 30))
    assert X.nnz == len(values)
    assert_read_like_dense(X)


@kept_sparse
@on("numpy", "cpu-1")
def test_read_only_arrays_and_a_blank_column(target):
    X = sparse.hstack([make_sparse(40, 30)[0], np.full((40, 1), np.nan)], "csr")
    for array in (X.data, X.indices, X.indptr):
        array.flags.writeable = False
    assert_read_like_dense(X)
    kinds = (fit(each, np.arange(40.0))._schema.kinds for each in (X, X.toarray()))
    assert_same_bits(*kinds)


def test_only_small_narrow_or_full_tables_are_made_dense():
    assert isinstance(sparse_block(sparse.eye_array(50_000, 30)), np.ndarray)
    assert isinstance(sparse_block(sparse.eye_array(20)), np.ndarray)
    assert isinstance(sparse_block(sparse.random_array((5000, 100), density=0.3)), np.ndarray)
    assert isinstance(sparse_block(sparse.random_array((5000, 100), density=0.02)), SparseTable)
    assert isinstance(sparse_block(sparse.csr_array(np.ones((2, 5000)))), SparseTable)


@pytest.mark.parametrize(
    ("layout", "field", "value"),
    [
        *(("csr", "indices", value) for value in (3, -1)),
        *(("csc", "indptr", value) for value in (0, 10**8)),
        *(("coo", field, value) for field in ("row", "col") for value in (3, -1, 10**8)),
        ("csr", "indptr", 0),
        ("bsr", "indices", 10**8),
        ("lil", "rows", [10**8]),
        ("lil", "rows", [0, 1, 2]),
    ],
)
def test_indices_out_of_place_are_refused(layout, field, value):
    X, y = sparse.csr_array(np.eye(3)).asformat(layout), np.arange(3.0)
    model = fit(X, y)
    getattr(X, field)[-1] = value
    for call in (lambda: fit(X, y), lambda: model.predict(X)):
        with pytest.raises(ValueError, match="not a valid sparse matrix"):
            call()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (sparse.csr_array((3, 0)), "rows and columns"),
        (sparse.coo_array(np.ones(3)), "rows and columns"),
        (sparse.csr_array(np.eye(3) * 1j), "Complex"),
        (sparse.coo_array((2**31, 2)), "limit on either side"),
        (sparse.coo_array((3, 2**31)), "limit on either side"),
        (sparse.csr_array((3, 2**30)), "plus twice the columns"),
        (sparse.csr_array(([], [], [0, 10**8, 0, 0]), (3, 3)), "indptr must not decrease"),
    ],
)
def test_bad_tables_are_refused(X, message):
    with pytest.raises(ValueError, match=message):
        fit(X, np.arange(3.0))


@kept_sparse
def test_a_later_table_needs_as_many_columns():
    X, y = make_sparse(40, 30)
    with pytest.raises(ValueError, match="29 features"):
        fit(X, y).predict(X[:, 1:])


def with_levels():
    X, y = make_sparse(200, 12)
    dense = X.toarray()
    dense[:, 3] = np.random.default_rng(0).choice([-2, 0, 5, 9], len(y))
    return dense, y + 4 * (dense[:, 3] % 9 == 0)


@kept_sparse
@on("numpy", "cpu-1")
@every_estimator
def test_a_model_with_categories_predicts_on_a_sparse_table(target, name):
    dense, y = with_levels()
    y = y > 2 if "Classifier" in name else y
    model = small(name, categorical_features=[3]).fit(dense, y)
    dense[:5, 3] = 7
    assert_same(answers(model, sparse.csc_array(dense)), answers(model, dense))


@pytest.mark.parametrize("n_columns", [2, 5000])
def test_long_ids_in_a_sparse_table_stay_apart(n_columns):
    dense, y = np.zeros((4, n_columns), np.int64), np.arange(4.0)
    dense[:, 0] = 2**60 + np.arange(4)
    model = small("DecisionTreeRegressor", categorical_features=[0]).fit(dense, y)
    assert model.predict(sparse.csr_array(dense)).tolist() == y.tolist()


def test_categories_cannot_be_fitted_on_a_sparse_table(request):
    dense, y = with_levels()
    with pytest.raises(ValueError, match="column 3 is categorical"):
        fit(sparse.csr_array(dense), y, categorical_features=[3])
    request.getfixturevalue("stays_sparse")
    model = fit(dense, y, categorical_features=[3], warm_start=True).set_params(n_estimators=5)
    with pytest.raises(ValueError, match="column 3 is categorical"):
        model.fit(sparse.csr_array(dense), y)


@kept_sparse
@on("numpy", "cpu-1")
def test_estimators_inside_others_get_a_sparse_table(target):
    X, y = make_sparse(120, 40)
    weights, booster = np.arange(120) % 5, small("GradientBoostingRegressor")
    for model in (
        small("GradientBoostingRegressor", init=booster, n_iter_no_change=2),
        small("BaggingRegressor", estimator=booster, bootstrap_features=True),
        small("AdaBoostRegressor", estimator=booster),
    ):
        found = answers(model.fit(X, y, weights), X)
        assert_same(found, answers(model.fit(X.toarray(), y, weights), X.toarray()))


@kept_sparse
def test_paths_pruning_and_the_tree_view():
    X, y = make_sparse(120, 40)
    tree = small("DecisionTreeRegressor").fit(X, y)
    assert_same(tree.decision_path(X), tree.decision_path(X.toarray()))
    assert_same_bits(tree.tree_.apply(X.tocoo()), tree.apply(X.toarray()))
    paths = (tree.cost_complexity_pruning_path(each, y) for each in (X, X.toarray()))
    assert_same(*map(dict, paths))


def on_the_gpu(X, target):
    """CuPy's own class on a real GPU, and in the emulator one with what is read of it."""
    if target.marker == "gpu":
        from cupyx.scipy.sparse import csr_matrix

        return csr_matrix(sparse.csr_matrix(X))
    fields = {"data": to_gpu(X.data, 0), "get": lambda self: X.copy()}
    return type("csr_matrix", (), fields | {"__module__": "cupyx.scipy.sparse._csr"})()


@on("emulated-kernels", "gpu-kernels")
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("GradientBoostingRegressor", {"init": small("DecisionTreeRegressor")}),
        ("RandomForestRegressor", {"max_features": 0.5}),
        ("BaggingRegressor", {"estimator": small("GradientBoostingRegressor", n_estimators=1)}),
        ("AdaBoostRegressor", {"estimator": Ridge(solver="lsqr")}),
    ],
)
def test_a_cupy_table_gets_cupy_predictions(target, name, parameters, is_large, request):
    X, y = make_sparse(60, 20)
    X.data = np.clip(np.nan_to_num(X.data), -9, 9)
    if is_large:
        request.getfixturevalue("stays_sparse")
    given = on_the_gpu(X, target)
    predicted = small(name, device="auto", **parameters).fit(given, y).predict(given)
    assert gpu_of(predicted) == 0
    assert_same_bits(predicted.get(), small(name, **parameters).fit(X, y).predict(X))


@on("numpy", "cpu-2")
@pytest.mark.parametrize(
    "model",
    [
        gb.GradientBoostingClassifier(n_estimators=2, max_leaf_nodes=8, max_depth=None),
        gb.GradientBoostingClassifier(n_estimators=1, max_bins=None, n_iter_no_change=1),
        gb.RandomForestClassifier(n_estimators=2, max_depth=5),
        gb.AdaBoostClassifier(n_estimators=2),
    ],
    ids=["binned", "exact", "forest", "adaboost"],
)
def test_memory_follows_the_entries(target, model):
    """A dense copy would take 6,000 MB, and a dense table's bins 200 MB."""
    random, shape = np.random.default_rng(0), (15_000, 50_000)
    places = tuple(random.integers(size, size=75_000) for size in shape)
    X = sparse.csr_array((random.normal(size=75_000), places), shape)
    y = np.arange(X.shape[0]) % 3
    model.fit(X[:50], y[:50]).predict(X[:50])  # compiles
    tracemalloc.start()
    try:
        model.fit(X, y).predict_proba(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 * 2**20
