"""GPUBoostClassifier and GPUBoostRegressor, on a brief plan."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuboost as gb
from gpuboost.auto import fitting, plan
from gpuboost.estimators import automatic_fit

from ..estimators.every import answers, assert_same, public_state
from ..formats.test_onnx import assert_agrees
from ..support import assert_same_bits, make_table
from ..targets import NUMPY
from .tables import NEW_X, NEW_Y, WEIGHTS, X, Y, boost, shops


def squares(y, raw):
    return raw - y, 1.0, (raw - y) ** 2 / 2


@pytest.fixture(scope="module")
def model():
    with NUMPY.active():
        fitted = boost(X, Y)
    assert {"weekday of sold", "target by shop & product"} <= {*fitted.choices_["derived_columns"]}
    return fitted


def folds_differ(estimator):
    reason = "A row of weight 2 lies in one fold, and its two copies need not."
    return {f"check_sample_weight_equivalence_on_{of}_data": reason for of in ("dense", "sparse")}


@parametrize_with_checks(
    [gb.GPUBoostClassifier(effort=2), gb.GPUBoostRegressor(effort=2)],
    expected_failed_checks=folds_differ,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_saves_and_loads(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = gb.load(tmp_path / "model")
    assert_same(public_state(loaded), public_state(model))
    assert_same(answers(loaded, NEW_X), answers(model, NEW_X))


def test_derived_columns_are_credited_to_their_sources(model):
    values = model.shap_values(NEW_X)
    assert_allclose(values.sum(axis=1) + model.expected_value_, model.predict(NEW_X), atol=1e-12)
    assert values.shape == NEW_X.shape
    assert list(model.importances()) == list(X)
    assert "weekday of sold" in {*model.trees_frame()["column"]}


def test_onnx_derives_them_too_and_treelite_says_that_it_cannot(model):
    assert_agrees(model, NEW_X)
    with pytest.raises(ValueError, match="Treelite cannot express"):
        model.to_treelite()


def test_treelite_takes_a_model_with_no_derived_column():
    table, y = make_table(200, 3)
    fitted = boost(table, y, effort=2)
    assert_allclose(gb.from_treelite(fitted.to_treelite()).predict(table), fitted.predict(table))


def test_each_member_has_a_learning_curve(model):
    assert len(model.plot_learning_curves(ax=Figure().subplots()).get_legend().texts) == 3


def test_the_score_is_the_loss_on_the_validation_rows():
    weights = np.linspace(1, 50, len(NEW_Y))
    held = {"X_val": NEW_X, "y_val": NEW_Y, "sample_weight_val": weights}
    fitted = boost(X, Y, arguments=held)
    errors = (fitted.predict(NEW_X) - NEW_Y) ** 2
    assert fitted.oof_score_ == pytest.approx(np.average(errors, weights=weights), rel=1e-12)


def test_no_tree_or_statistic_learns_from_validation_targets():
    def leaves(y_val):
        fitted = boost(X, Y, effort=1, arguments={"X_val": NEW_X, "y_val": y_val})
        (member,) = fitted.choices_["members"]
        return fitted.forest_.trees.value / member["weight"]

    assert_allclose(leaves(NEW_Y), leaves(NEW_Y + np.arange(200) % 3), rtol=1e-14)


def test_a_wild_validation_target_moves_no_threshold(monkeypatch):
    monkeypatch.setattr(fitting, "share_beyond_chance", lambda *_: 1.0)

    def thresholds(y_val):
        fitted = boost(X, Y, effort=1, arguments={"X_val": NEW_X, "y_val": y_val})
        return fitted.forest_.trees.threshold

    assert_same_bits(thresholds(np.where(NEW_Y.max() == NEW_Y, 1000, NEW_Y)), thresholds(NEW_Y))


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_the_unit_of_y_does_not_matter(loss):
    small, usual, large = (
        boost(X[:300], Y[:300] * unit, loss=loss, effort=1).predict(NEW_X) / unit
        for unit in (2.0**-700, 1.0, 2.0**700)
    )
    assert_allclose([small, large], [usual, usual])
    assert usual.std() > 0


def test_the_score_of_several_outputs_is_their_mean_loss():
    def outputs(table, y):
        return np.column_stack([y, 50 * table["price"].fillna(0), np.arange(len(y)) % 2])

    new_y = outputs(NEW_X, NEW_Y)
    fitted = boost(X, outputs(X, Y), arguments={"X_val": NEW_X, "y_val": new_y})
    errors = (fitted.predict(NEW_X) - new_y) ** 2
    assert fitted.oof_score_ == pytest.approx(errors.mean(), rel=1e-12)


def test_rows_of_no_weight_and_the_unit_of_weights_do_not_matter():
    used = WEIGHTS > 0
    expected = boost(X[used], Y[used], WEIGHTS[used]).predict(NEW_X)
    assert_same_bits(boost(X, Y, WEIGHTS * 2.0**40).predict(NEW_X), expected)


@pytest.mark.parametrize("column", ["price", "sold"])
def test_monotone_columns_stay_so(column):
    fitted, rows = boost(X, Y, monotonic_cst={column: 1}), NEW_X.dropna()[:20]
    steps = X[column].dropna().sort_values()[::20]
    predicted = np.stack([fitted.predict(rows.assign(**{column: at})) for at in steps])
    assert (np.diff(predicted, axis=0) >= 0).all()
    assert np.ptp(predicted, axis=0).any()


@pytest.mark.parametrize("given", ["no_interactions", [["shop", "price"]]])
def test_interactions_stay_within_their_groups(given):
    fitted = boost(X, Y, interaction_cst=given)
    pairs = np.abs(fitted.shap_interaction_values(NEW_X)).max(axis=0)
    assert pairs[:2, 2:].max() < 1e-12 < pairs.diagonal().min()


def test_a_class_may_have_one_row():
    labels = np.append(shops(n_classes=2)[1][:99], 7)
    assert (boost(X[:100], labels).predict_proba(NEW_X)[:, 2] > 0).all()


def test_a_constant_target_is_predicted(tmp_path):
    boost(X[:50], np.full(50, 2.5)).save(tmp_path / "model")
    assert (gb.load(tmp_path / "model").predict(NEW_X) == 2.5).all()


def test_a_custom_loss_needs_its_values():
    assert boost(X, Y, loss=squares).score(NEW_X, NEW_Y) > 0.3
    with pytest.raises(ValueError, match="must return each row's loss"):
        boost(X, Y, loss=lambda y, raw: squares(y, raw)[:2])


@pytest.mark.parametrize("max_dense_cells", [0, 2**26])
@pytest.mark.usefixtures("stays_sparse")
def test_a_sparse_table_gives_the_dense_ones_model(max_dense_cells, monkeypatch):
    monkeypatch.setattr(automatic_fit, "MAX_DENSE_CELLS", max_dense_cells)
    table = sparse.random_array((400, 12), density=0.05, rng=0, format="csr")
    y, dense = table @ np.arange(12.0), table.toarray()
    held = {"y_val": y[:50]}
    expected = boost(dense, y, arguments=held | {"X_val": table[:50]}).predict(dense)
    assert_same_bits(
        boost(table, y, arguments=held | {"X_val": dense[:50]}).predict(table), expected
    )
    assert expected.std() > 0


def test_large_tables_hold_fewer_folds_out():
    sizes = [plan.plan_for(n_rows, 10, 1, 3).n_boosters for n_rows in (500, 100_000, 10**7)]
    assert sizes == [plan.N_FOLDS, 2, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effort": 0}, "effort must be"),
        ({"effort": 2.5}, "effort must be"),
        ({"arguments": {"groups": np.zeros(len(Y))}}, "1 group"),
        ({"arguments": {"groups": [1, 2]}}, "groups has 2 values"),
        ({"arguments": {"groups": np.where(Y > 0, Y, np.nan)}}, "groups has missing values"),
        ({"arguments": {"X_val": NEW_X}}, "both X_val and y_val"),
        ({"loss": "gamma"}, "gamma"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        boost(X, Y, **options)
