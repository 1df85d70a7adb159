"""AdaBoost against the textbooks, scikit-learn and its own definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, ensemble, tree
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import gpuboost as gb

from ..support import assert_same_bits, column, make_table

# Li Hang, example 8.1.
BOOK_X, BOOK_Y = column(np.arange(10.0)), np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1])


def stump(criterion="gini"):
    return gb.DecisionTreeClassifier(max_depth=1, criterion=criterion)


def spheres_error(model):
    """Hastie et al., figure 10.2: the mean test error over five seeds, in percent."""
    errors = []
    for seed in range(5):
        X = np.random.default_rng(seed).normal(size=(12_000, 10))
        y = np.where((X**2).sum(axis=1) > 9.34, 1, -1)
        with gb.config_context(kernels=True):
            errors.append(1 - model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]))
    return 100 * np.mean(errors)


@pytest.mark.parametrize(
    "member", [stump(), stump("error"), tree.DecisionTreeClassifier(max_depth=1)]
)
def test_li_hangs_example(member):
    model = gb.AdaBoostClassifier(member, n_estimators=3).fit(BOOK_X, BOOK_Y)
    assert [each.tree_.threshold[0] for each in model] == [2.5, 8.5, 5.5]
    assert_allclose(model.estimator_errors_, [3 / 10, 3 / 14, 2 / 11], rtol=1e-14)
    assert_allclose(model.estimator_weights_ / 2, [0.423649, 0.649641, 0.752039], atol=5e-7)
    assert_array_equal(model.predict(BOOK_X), BOOK_Y)


@pytest.mark.parametrize(
    ("model", "percent", "within"),
    [
        (stump(), 46, 0.5),
        (gb.DecisionTreeClassifier(max_leaf_nodes=122), 23.5, 0.3),  # ties move it
        (gb.AdaBoostClassifier(n_estimators=400), 11.6, 0.05),
        (gb.AdaBoostClassifier(stump("error"), n_estimators=400), 12.2, 0.05),
        (gb.AdaBoostClassifier(n_estimators=400, algorithm="real"), 5.3, 0.05),
    ],
    ids=["stump", "243 nodes", "gini", "error", "real"],
)
def test_nested_spheres(model, percent, within):
    assert spheres_error(model.set_params(random_state=0)) == pytest.approx(percent, abs=within)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [gb.DecisionTreeClassifier, tree.DecisionTreeClassifier])
def test_base_estimator_is_another_name_for_estimator(kind):
    X, y = make_table(200, 3, 2)
    model = gb.AdaBoostClassifier(base_estimator=kind(max_depth=2), n_estimators=4).fit(X, y)
    assert [(type(each), each.get_depth()) for each in model] == [(kind, 2)] * 4


@pytest.mark.parametrize(
    ("table", "rate", "weighted"),
    [("breast_cancer", 1.0, False), ("wine", 0.5, True), ("digits", 1.0, False), ("iris", 1, True)],
)
def test_samme_predicts_what_scikit_learn_does(table, rate, weighted):
    X, y = getattr(datasets, f"load_{table}")(return_X_y=True)
    X = X.astype(np.float32)
    weights = np.random.default_rng(0).uniform(0.1, 2, len(y)) if weighted else None
    ours, theirs = (
        library.AdaBoostClassifier(learning_rate=rate, random_state=0).fit(X, y, weights)
        for library in (gb, ensemble)
    )
    for name in ("estimator_weights_", "estimator_errors_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=0, atol=1e-9)
    for name in ("predict", "decision_function", "predict_proba", "predict_log_proba"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), rtol=0, atol=1e-9)
    for name in ("staged_predict", "staged_decision_function", "staged_predict_proba"):
        assert_allclose(list(getattr(ours, name)(X)), list(getattr(theirs, name)(X)), 0, 1e-9)
    assert list(ours.staged_score(X, y, weights)) == list(theirs.staged_score(X, y, weights))


def test_any_classifier_gets_scikit_learns_weights():
    X, y = make_table(300, 4, 3, missing=0)
    ours, theirs = (
        library.AdaBoostClassifier(LogisticRegression(), n_estimators=6).fit(X, y)
        for library in (gb, ensemble)
    )
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_exponential_loss_is_that_of_the_scores_and_falls(algorithm, n_classes):
    X, y = make_table(300, 4, n_classes)
    weights, rate = np.linspace(0, 3, 300), 0.7
    model = gb.AdaBoostClassifier(n_estimators=15, learning_rate=rate, algorithm=algorithm)
    stages, expected = model.fit(X, y, weights).staged_decision_function(X), []
    unit = rate / (n_classes - 1) if algorithm == "real" else 1 - 1 / n_classes
    for scores, total in zip(stages, model.estimator_weights_.cumsum(), strict=True):
        own = (y - 0.5) * scores if n_classes == 2 else scores[np.arange(300), y]
        expected.append(np.average(np.exp(-own * total * unit), weights=weights))
    assert_allclose(model.exponential_loss_, expected, rtol=1e-11)
    assert (np.diff([1, *model.exponential_loss_]) < 0).all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_margin_is_the_lead_in_the_vote(n_classes):
    X, y = make_table(200, 3, n_classes)
    labels = np.array(["a", "b", "c"])[y]
    model = gb.AdaBoostClassifier(n_estimators=12).fit(X, labels)
    votes = [each.predict(X)[:, None] == model.classes_ for each in model]
    shares = np.average(votes, axis=0, weights=model.estimator_weights_)
    is_own = y[:, None] == np.arange(n_classes)
    margins = model.margins(X, labels)
    assert_allclose(margins, shares[is_own] - (shares * ~is_own).max(axis=1), atol=1e-14)
    assert_array_equal(margins > 0, model.predict(X) == labels)
    with pytest.raises(ValueError, match="y holds labels that are not among the classes"):
        model.margins(X, y)


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_a_perfect_learner_is_kept_and_ends_the_run(algorithm):
    y = np.arange(10) > 3
    model = gb.AdaBoostClassifier(n_estimators=3, algorithm=algorithm).fit(BOOK_X, y)
    assert len(model) == len(model.exponential_loss_) == 1
    assert model.estimator_weights_.tolist() == [1, 0, 0]
    assert model.estimator_errors_.tolist() == [0, 1, 1]
    assert np.isfinite(model.predict_log_proba(BOOK_X)).all()
    assert_array_equal(model.predict(BOOK_X), y)


def test_a_tiny_error_is_not_taken_for_none():
    y, weights = np.arange(10) > 3, np.ones(10)
    y[0], weights[0] = True, 9e-15
    model = gb.AdaBoostClassifier(n_estimators=2).fit(BOOK_X, y, weights)
    assert model.estimator_errors_[0] == pytest.approx(1e-15, rel=1e-9, abs=0)


def test_a_learner_no_better_than_chance_ends_the_run():
    always_one = DummyClassifier(strategy="constant", constant=1)
    assert len(gb.AdaBoostClassifier(always_one, learning_rate=1.5).fit(BOOK_X, BOOK_Y)) == 1
    with pytest.raises(ValueError, match=r"worse than random, with a weighted error of 0\.6"):
        gb.AdaBoostClassifier(always_one).fit(BOOK_X, -BOOK_Y)
    model = gb.AdaBoostRegressor(DummyRegressor(), random_state=0).fit(BOOK_X, BOOK_Y)
    assert_array_equal(model.predict(BOOK_X), model[0].predict(BOOK_X))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rate", [23.0, 1e100])
@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_weights_never_overflow(algorithm, rate):
    X, y = datasets.load_iris(return_X_y=True)
    model = gb.AdaBoostClassifier(n_estimators=30, learning_rate=rate, algorithm=algorithm)
    model.set_params(random_state=0).fit(X, y, np.full(150, 1e308))
    assert len(model) == 30
    assert np.isfinite(model.predict_log_proba(X)).all()
    for each in model:  # nor vanish
        assert each.tree_.n_node_samples[0] == 150
        assert each.tree_.weighted_n_node_samples[0] == pytest.approx(1)


@pytest.mark.parametrize(
    "model",
    [
        gb.AdaBoostClassifier(),
        gb.AdaBoostClassifier(algorithm="real"),
        gb.AdaBoostClassifier(weighting="resample"),
        gb.AdaBoostRegressor(),
    ],
)
def test_rows_of_weight_zero_are_ignored(model):
    X, y = make_table(200, 3, 3)
    model.set_params(n_estimators=8, random_state=0)
    expected = model.fit(X[:150], y[:150]).estimator_errors_
    assert_allclose(model.fit(X, y, np.arange(200) < 150).estimator_errors_, expected, rtol=1e-12)


class Remembers(GaussianNB):
    def fit(self, X, y, sample_weight=None):
        self.given_ = X, sample_weight
        return super().fit(X, y, sample_weight)


def test_resampling_draws_rows_by_their_weights():
    X, y = make_table(4000, 3, 2, missing=0)
    model = gb.AdaBoostClassifier(Remembers(), n_estimators=2, weighting="resample", random_state=0)
    first, second = model.fit(X, y)
    drawn, weights = second.given_
    assert (drawn.shape, weights) == (X.shape, None)
    # The rows that the first got wrong hold half of the weight.
    is_wrong = first.predict(X) != y
    assert model.estimator_errors_[0] == pytest.approx(is_wrong.mean())
    assert is_wrong.mean() < 0.3
    assert np.isin(drawn[:, 2], X[is_wrong, 2]).mean() == pytest.approx(0.5, abs=0.03)


class Copied(gb.DecisionTreeRegressor):
    """A subclass is fitted to a copy of the drawn rows."""


@pytest.mark.parametrize("least", [20, 0.1])
def test_a_row_drawn_twice_counts_twice_in_a_leaf(least):
    X, y = make_table(300, 3, missing=0)
    weights = np.arange(300) % 5
    counted, copied = (
        gb.AdaBoostRegressor(kind(min_samples_leaf=least), n_estimators=4, random_state=0)
        for kind in (gb.DecisionTreeRegressor, Copied)
    )
    for own, other in zip(counted.fit(X, y, weights), copied.fit(X, y, weights), strict=True):
        assert_array_equal(own.tree_.weighted_n_node_samples, other.tree_.n_node_samples)
    assert_allclose(counted.predict(X), copied.predict(X), atol=1e-9)


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_a_learner_that_takes_no_weights_gets_resampled_rows(algorithm):
    X, y = make_table(200, 3, 2, missing=0)
    model = gb.AdaBoostClassifier(KNeighborsClassifier(25), n_estimators=5, algorithm=algorithm)
    model.set_params(random_state=0).fit(X, y)
    assert len(model) == 5
    assert model.score(X, y) > 0.7
    resampled = clone(model).set_params(weighting="resample").fit(X, y)
    assert_same_bits(model.decision_function(X), resampled.decision_function(X))


def test_real_needs_probabilities():
    with pytest.raises(ValueError, match="needs predict_proba, which SVC lacks"):
        gb.AdaBoostClassifier(SVC(), algorithm="real").fit(BOOK_X, BOOK_Y)


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_r2_follows_its_definition(loss):
    X, y = make_table(300, 3)
    model = gb.AdaBoostRegressor(n_estimators=6, learning_rate=0.8, loss=loss, weighting="reweight")
    weights = np.full(300, 1 / 300)
    for member, vote in zip(model.fit(X, y), model.estimator_weights_, strict=True):
        expected = gb.DecisionTreeRegressor(**member.get_params()).fit(X, y, weights).predict(X)
        assert_allclose(member.predict(X), expected, atol=1e-9)
        ratios = abs(expected - y) / abs(expected - y).max()
        losses = {"linear": ratios, "square": ratios**2, "exponential": 1 - np.exp(-ratios)}[loss]
        beta = 1 / (1 / np.average(losses, weights=weights) - 1)
        assert vote == pytest.approx(-0.8 * np.log(beta))
        weights *= beta ** (0.8 * (1 - losses))
    values, votes = np.array([each.predict(X) for each in model]), model.estimator_weights_
    for count, stage in enumerate(model.staged_predict(X), 1):
        how = {"axis": 0, "weights": votes[:count], "method": "inverted_cdf"}
        assert_array_equal(stage, np.quantile(values[:count], 0.5, **how))
    assert_same_bits(model.predict(X), stage)


def test_r2_does_not_depend_on_the_unit_of_y():
    X, y = make_table(200, 3)
    model, unit = gb.AdaBoostRegressor(n_estimators=5, random_state=0), 2.0**1019
    assert_same_bits(model.fit(X, y * unit).predict(X) / unit, model.fit(X, y).predict(X))


def test_a_member_that_predicts_nan_is_refused():
    class Broken(DummyRegressor):
        def predict(self, X):
            return np.full(len(X), np.nan)

    with pytest.raises(ValueError, match="Broken predicted NaN"):
        gb.AdaBoostRegressor(Broken()).fit(BOOK_X, BOOK_Y)


def test_importances_are_weighted_by_the_votes():
    X, y = make_table(200, 4, 2, missing=0)
    model = gb.AdaBoostClassifier(n_estimators=9).fit(X, y)
    expected = np.bincount([each.tree_.feature[0] for each in model], model.estimator_weights_, 4)
    assert_allclose(model.feature_importances_, expected / expected.sum())
    assert not hasattr(gb.AdaBoostClassifier(GaussianNB()).fit(X, y), "feature_importances_")
