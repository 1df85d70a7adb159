import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import make_scorer, ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuboost as gb

from ..ranking import make_queries
from ..support import assert_same_bits, assert_same_model
from ..targets import NUMPY, against_numpy, emulated_gpu
from .every import answers, assert_same

X, y, qid = make_queries([1, 2, 70, *[12] * 30])
X_val, y_val, qid_val = make_queries([12] * 40, seed=1)
VALIDATION = {"X_val": X_val, "y_val": y_val, "qid_val": qid_val}
WEIGHTS = 1.0 + qid % 3


def ranker(**parameters):
    defaults = {"n_estimators": 3, "max_depth": 3, "max_leaf_nodes": None, "min_samples_leaf": 3}
    defaults |= {"random_state": 0, "device": "cpu"}
    return gb.GradientBoostingRanker(**defaults | parameters)


def fit(**parameters):
    return ranker(**parameters).fit(X, y, qid=qid)


@against_numpy
def test_every_backend_gives_the_same_model(target):
    def fit_on(device):
        model = ranker(device=device, subsample=0.8, n_iter_no_change=5, truncation=6)
        return model.fit(X, y, WEIGHTS * (X[:, 3] > -2), qid=qid)

    model = fit_on(target.device)
    with NUMPY.active():
        expected = fit_on("cpu")
    assert_same_model(model, expected)
    assert_same_bits(model.validation_score_, expected.validation_score_)


@pytest.mark.parametrize("options", [{}, {"update": "gradient"}, {"max_bins": None}])
def test_it_learns_the_order_within_queries_and_not_their_levels(options):
    level = qid % 5
    model = ranker(n_estimators=20, **options).fit(np.c_[X, level], y + 2 * level, qid=qid)
    assert model.score(np.c_[X_val, qid_val % 5], y_val, qid=qid_val) > 0.85
    assert model.feature_importances_[-1] < 0.05


def test_the_curves_are_one_less_the_score_of_each_stage():
    model = ranker(ndcg_at=4, gain="linear").fit(X, y, qid=qid, **VALIDATION)
    stages = [each.reshape(40, 12) for each in model.staged_predict(X_val)]
    expected = [ndcg_score(y_val.reshape(40, 12), each, k=4) for each in stages]
    np.testing.assert_allclose(1 - model.validation_score_, expected)
    assert model.train_score_[-1] == 1 - model.score(X, y, qid=qid)
    assert model.apply(X).shape == (len(X), 3)


def test_interleaving_queries_changes_nothing():
    order = np.argsort(np.arange(len(qid)) - np.searchsorted(qid, qid), stable=True)
    assert_same_model(ranker().fit(X[order], y[order], qid=qid[order]), fit())


@pytest.mark.parametrize(
    "labels",
    [
        2**62 - qid,
        qid / 4,
        [f"q{each}" for each in qid],
        [each if each % 2 else str(each) for each in qid.tolist()],
        qid.astype("datetime64[D]"),
        pd.Series(qid).astype(str).astype("category"),
        pd.Series(list(zip(qid // 5, qid % 5, strict=True))),
        pl.Series(qid).cast(pl.String),
    ],
    ids=["long", "floats", "text", "mixed", "dates", "pandas", "tuples", "polars"],
)
def test_any_labels_name_the_same_queries(labels):
    assert_same_model(ranker(n_iter_no_change=3).fit(X, y, qid=labels), fit(n_iter_no_change=3))


@pytest.mark.emulated
def test_everything_may_lie_on_the_gpu():
    expected = ranker().fit(X, y, WEIGHTS, qid=qid)
    with emulated_gpu() as gpu:
        *arrays, labels = map(gpu.cupy.asarray, (X, y, WEIGHTS, qid))
        model = ranker(device="auto").fit(*arrays, qid=labels)
        assert model.score(*arrays, qid=labels) == expected.score(X, y, WEIGHTS, qid=qid)
    assert_same_model(model, expected)


def test_a_querys_weight_counts_as_copies_of_it():
    copied = np.r_[np.arange(len(qid)), np.flatnonzero(qid % 2)]
    labels = np.r_[qid, -qid[qid % 2 == 1]]
    weighted = ranker(min_samples_leaf=1).fit(X, y, 1 + qid % 2, qid=qid)
    repeated = ranker(min_samples_leaf=1).fit(X[copied], y[copied], qid=labels)
    np.testing.assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-9)
    np.testing.assert_allclose(weighted.train_score_, repeated.train_score_)


def test_rows_of_weight_zero_are_left_out_of_their_queries():
    kept = X[:, 3] > -1
    model = ranker().fit(X, y, kept, qid=qid)
    assert_same_model(model, ranker().fit(X[kept], y[kept], qid=qid[kept]))
    assert model.score(X, y, kept, qid=qid) == model.score(X[kept], y[kept], qid=qid[kept])


def test_queries_with_nothing_to_learn_give_a_warning_and_no_order():
    with pytest.warns(UserWarning, match="no order to learn"):
        model = ranker().fit(X, qid % 2, qid=qid)
    assert not model.predict(X).any()
    assert model.train_score_[-1] == pytest.approx(17 / 33)


def test_offsets_shift_the_scores_and_a_constant_one_changes_no_tree():
    model = ranker().fit(X, y, qid=qid, offset=X[:, 0])
    assert model.train_score_[-1] == pytest.approx(1 - model.score(X, y, qid=qid, offset=X[:, 0]))
    assert model.feature_importances_[0] < fit().feature_importances_[0]
    np.testing.assert_allclose(ranker().fit(X, y, qid=qid, offset=8.0).predict(X), fit().predict(X))


def test_early_stopping_holds_out_whole_queries_and_keeps_the_best_round():
    seen = []

    def scoring(model, X, y, qid):
        seen.append(qid)
        return model.score(X, y, qid=qid)

    options = {"n_estimators": 50, "n_iter_no_change": 2, "validation_fraction": 0.3}
    model = fit(scoring=scoring, **options)
    held, sizes = np.unique(seen[0], return_counts=True)
    assert 9 <= len(held) <= 11
    assert (sizes == np.bincount(qid)[held]).all()
    assert model.n_estimators_ == model.validation_score_.argmax() + 1 < 50
    assert fit(**options).forest_ == fit(scoring=None, **options).forest_ == model.forest_


def test_scorers_get_qid_only_if_they_take_it():
    def metric(y, scores, qid):
        return len(set(qid))

    assert len(ranker(scoring="r2").fit(X, y, qid=qid, **VALIDATION).validation_score_) == 3
    with sklearn.config_context(enable_metadata_routing=True):
        model = ranker(scoring=make_scorer(metric).set_score_request(qid=True))
        assert model.fit(X, y, qid=qid, **VALIDATION).validation_score_.tolist() == [40] * 3


def test_a_saved_model_answers_the_same_and_goes_on_to_the_same_bits(tmp_path):
    options = {"subsample": 0.7, "gain": "linear", "ndcg_at": None, "warm_start": True}
    model, path = fit(**options), tmp_path / "ranker.gpuboost"
    model.save(path)
    for copy in (gb.load(path), pickle.loads(pickle.dumps(model))):
        assert_same(copy, model)
        assert_same(answers(copy, X), answers(model, X))
        copy.set_params(n_estimators=6).fit(X, y, qid=qid)
        assert_same_model(copy, clone(copy).fit(X, y, qid=qid))
    assert not hasattr(model, "oob_score_")


def test_a_badly_misranked_pair_takes_a_bounded_step():
    model = ranker(n_estimators=1, learning_rate=1, min_samples_leaf=1)
    model.fit([[0], [1]], [0, 1], qid=[0, 0], offset=[20, 0])
    assert model.predict([[0], [1]]) == pytest.approx([-8, 8])


def test_constraints_hold():
    model = fit(n_estimators=10, monotonic_cst=[0, -1, 0, 0], interaction_cst=[[0], [1, 2, 3]])
    first, second = np.eye(4)[:2]
    steps = np.diff([model.predict(X + shift * second) for shift in range(-3, 4)], axis=0)
    assert steps.min() < 0 == steps.max()
    changes = [model.predict(start + first) - model.predict(start) for start in (X, X + second)]
    np.testing.assert_allclose(*changes, atol=1e-12)


def test_a_callback_can_stop_the_fit():
    model = ranker(n_estimators=9).fit(X, y, qid=qid, callbacks=[lambda state: state.number == 3])
    assert_same_model(model, fit())


def test_a_search_over_a_pipeline_routes_qid():
    pipeline = make_pipeline(StandardScaler(), ranker())
    search = GridSearchCV(pipeline, {"gradientboostingranker__max_depth": [1, 3]}, cv=GroupKFold(2))
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X, y, qid=qid, groups=qid)
        assert search.score(X_val, y_val, qid=qid_val) > 0.8
    assert search.best_score_ > 0.7


def test_sparse_tables_and_categories_serve_as_elsewhere(stays_sparse):
    thin = X * (X > 0.5)
    model = ranker().fit(sparse.csr_array(thin), y, qid=qid)
    assert_same_model(model, ranker().fit(thin, y, qid=qid))
    frame = pd.DataFrame({"grade": np.array(list("bdac"))[y]})
    best = np.mean(np.bincount(qid, y) > 0)
    assert ranker().fit(frame, y, qid=qid).score(frame, y, qid=qid) == pytest.approx(best)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"qid": None}, "needs qid"),
        ({"qid": np.bincount(qid)}, "433 rows, but qid has 33"),
        ({"qid": np.where(qid, qid, np.nan)}, "qid has missing"),
        ({"qid": [None, *map(str, qid[1:])]}, "qid has missing"),
        ({"qid": pd.array([None, *map(str, qid[1:])], "string")}, "qid has missing"),
        ({"qid": pl.Series([None, *qid[1:]])}, "qid has missing"),
        ({"qid": pd.Series([[each] for each in qid])}, "hashable"),
        ({"y": y - 1}, "must not be negative"),
        ({"y": y * 400}, "gain='linear'"),
        ({"y": y * np.nan}, "y contains NaN"),
        ({"y": np.c_[y, y]}, "1d array"),
        ({"sample_weight": 1 + y}, "weighs whole queries"),
    ],
)
def test_bad_input_is_refused_by_fit_and_score(changes, message):
    for method in (ranker().fit, fit(n_estimators=1).score):
        with pytest.raises(ValueError, match=message):
            method(**{"X": X, "y": y, "qid": qid} | changes)


def test_bad_validation_and_parameters_are_refused():
    with pytest.raises(ValueError, match="needs qid_val"):
        ranker().fit(X, y, qid=qid, X_val=X_val, y_val=y_val)
    with pytest.raises(ValueError, match="none to stop early on"):
        ranker(n_iter_no_change=1).fit(X, y, qid=qid * 0)
    for name, value in {
        "gain": "log",
        "truncation": 0,
        "ndcg_at": 0,
        "update": "line_search",
    }.items():
        with pytest.raises(ValueError, match=name):
            fit(**{name: value})
