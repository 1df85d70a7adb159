"""What bagging and AdaBoost share: the interface, and one model by every path and backend."""

import pickle

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuboost as gb
from gpuboost.backends.cuda.arrays import gpu_of, to_gpu
from gpuboost.estimators import cart

from ..support import assert_same_bits, make_table, predictions
from ..targets import NUMPY, against_numpy, on_cuda

KINDS = [gb.AdaBoostClassifier, gb.AdaBoostRegressor, gb.BaggingClassifier, gb.BaggingRegressor]
X, Y = make_table(150, 5, 3)
WEIGHTS = np.random.default_rng(0).uniform(-0.2, 3, 150).clip(0)
BALANCED = gb.DecisionTreeClassifier(max_depth=2, class_weight="balanced", criterion="entropy")
SUBSETS = {"max_samples": 90, "max_features": 3}

# name: the model, and the number of classes
CASES = {
    "samme": (gb.AdaBoostClassifier(), 2),
    "samme, class weights": (gb.AdaBoostClassifier(BALANCED, learning_rate=0.6), 3),
    "real": (gb.AdaBoostClassifier(algorithm="real"), 2),
    "real, multiclass": (gb.AdaBoostClassifier(BALANCED, algorithm="real"), 4),
    "resampled": (gb.AdaBoostClassifier(weighting="resample"), 3),
    "r2": (gb.AdaBoostRegressor(loss="exponential", max_bins=16), 0),
    "r2, reweighted": (gb.AdaBoostRegressor(loss="square", weighting="reweight"), 0),
    "bagging": (gb.BaggingClassifier(BALANCED, **SUBSETS, oob_score=True), 3),
    "pasting": (
        gb.BaggingRegressor(gb.ExtraTreeRegressor(max_depth=4), bootstrap=False, **SUBSETS),
        0,
    ),
    "repeated columns": (gb.BaggingRegressor(bootstrap_features=True), 0),
    "bagged boosting": (gb.BaggingClassifier(gb.GradientBoostingClassifier(n_estimators=2)), 2),
}
BAD_PARAMETERS = {
    "estimator": ["tree", gb.DecisionTreeRegressor],
    "base_estimator": [3],
    "n_estimators": [0, 1.5],
    "learning_rate": [0, np.inf, "1"],
    "algorithm": ["SAMME.R"],
    "weighting": [None],
    "loss": ["huber"],
    "max_samples": [0, 1.5],
    "max_features": [0.0, "sqrt"],
    "bootstrap": [1],
    "bootstrap_features": ["no"],
    "oob_score": [len],
    "warm_start": [None],
    "verbose": [-1],
    "random_state": [-1],
    "max_bins": [1, 256],
    "n_jobs": [0],
    "device": ["gpu"],
    "categorical_features": ["town"],
    "unknown_categories": ["ignore"],
}
few_members = pytest.mark.filterwarnings("ignore:Some inputs do not", "ignore:When fitting")


def results(name, **parameters):
    """Every array that the case's model gives."""
    model, n_classes = CASES[name]
    X, y = make_table(150, 5, n_classes)
    model = clone(model).set_params(n_estimators=4, random_state=0, **parameters).fit(X, y, WEIGHTS)
    names = "estimator_weights_", "estimator_errors_", "exponential_loss_", "oob_decision_function_"
    found = predictions(model, X) + [getattr(model, each) for each in names if hasattr(model, each)]
    for method in ("staged_predict", "staged_predict_proba"):
        found += getattr(model, method, lambda X: [])(X)
    return found + ([model.margins(X, y)] if hasattr(model, "margins") else [])


@few_members
@against_numpy
@pytest.mark.parametrize("name", CASES)
def test_every_backend_gives_the_same_bits(target, name):
    found = results(name, device=target.device)
    with NUMPY.active():
        for actual, expected in zip(found, results(name, device="cpu"), strict=True):
            assert_same_bits(actual, expected)


@few_members
@pytest.mark.parametrize("name", [name for name in CASES if name not in ("r2", "bagged boosting")])
def test_one_encoded_table_gives_the_model_of_separate_fits(name, monkeypatch):
    encodings, rank_table = [], cart.rank_table
    monkeypatch.setattr(cart, "rank_table", lambda *a: encodings.append(a) or rank_table(*a))
    together = results(name)
    assert len(encodings) == 1
    tree = CASES[name][0]._given_estimator()
    subclass = type("Subclass", (type(tree),), {})
    apart = results(name, estimator=subclass(**tree.get_params()))
    assert len(encodings) == 5
    for actual, expected in zip(together, apart, strict=True):
        assert_same_bits(actual, expected)


@on_cuda
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_own", [True, False])
def test_a_table_on_the_gpu_gets_its_predictions_there(target, kind, is_own):
    member = None if is_own else GaussianNB() if is_classifier(kind()) else Ridge()
    model, table = kind(member, n_estimators=2, random_state=0), np.nan_to_num(X)
    expected = predictions(clone(model).set_params(device="cpu").fit(table, Y), table)
    table = to_gpu(table, 0)
    model.fit(table, to_gpu(Y, 0))
    assert model.device_ == ("cuda:0" if is_own else "cpu")
    found = predictions(model, table)
    if hasattr(model, "staged_predict"):
        found, expected = [*found, list(model.staged_predict(table))[-1]], [*expected, expected[0]]
    for actual, wanted in zip(found, expected, strict=True):
        assert gpu_of(actual) == 0
        assert_same_bits(actual.get(), wanted)


def failures_shared_with_scikit_learn(model):
    reason = "A weight and a repeated row give draws that are alike only on average."
    names = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    return {} if isinstance(model, gb.AdaBoostClassifier) else dict.fromkeys(names, reason)


@parametrize_with_checks(
    [kind(n_estimators=5) for kind in KINDS],
    expected_failed_checks=failures_shared_with_scikit_learn,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_defaults_are_scikit_learns(kind):
    assert kind().get_params().items() >= getattr(ensemble, kind.__name__)().get_params().items()


@pytest.mark.parametrize("kind", KINDS)
def test_every_parameter_is_documented_and_checked(kind):
    for name in kind().get_params():
        assert f"{name} : " in kind.__doc__ or f"{name}, " in kind.__doc__
        for value in BAD_PARAMETERS[name]:
            with pytest.raises(ValueError, match=f"^{name} must be"):
                kind(**{name: value}).fit(X, Y)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_own", [True, False])
def test_bad_input_is_named_and_leaves_the_model_as_it_was(kind, is_own):
    member = None if is_own else GaussianNB() if is_classifier(kind()) else Ridge()
    table = np.nan_to_num(X)
    model = kind(member, n_estimators=2).fit(table, Y)
    before, narrow = dict(vars(model)), table[:, :2]
    for arguments, message in [
        ((narrow, Y[1:]), "X has 150 rows, but y has 149"),
        ((narrow, np.where(Y, Y, np.nan)), "y contains NaN"),
        ((narrow, Y, -WEIGHTS), "sample_weight must not be negative"),
        ((narrow, Y, 0 * WEIGHTS), "sample_weight is zero for every row"),
        ((table[:, 0], Y), "2D array"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
        assert vars(model).keys() == before.keys()
        assert all(vars(model)[name] is value for name, value in before.items())
    with pytest.raises(ValueError, match="X has 2 features"):
        model.predict(narrow)


@pytest.mark.parametrize("kind", [gb.AdaBoostClassifier, gb.BaggingClassifier])
@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"estimator": GaussianNB(), "base_estimator": GaussianNB()}, "give only one"),
        ({"estimator": Ridge()}, "must be a classifier; Ridge is a regressor"),
        ({"estimator": GaussianNB(), "max_bins": 8}, "which GaussianNB is not"),
        ({"estimator": GaussianNB(), "device": "cuda"}, "which GaussianNB is not"),
        ({"estimator": gb.DecisionTreeClassifier(max_depth=0)}, "max_depth must be"),
        ({"estimator": gb.DecisionTreeClassifier(class_weight={0: 0, 1: 0, 2: 0})}, "is zero"),
    ],
)
def test_members_that_cannot_serve_are_refused(kind, parameters, message):
    with pytest.raises(ValueError, match=message):
        kind(**parameters).fit(X, Y)


@on_cuda
def test_the_tree_chooses_the_device_unless_the_ensemble_does(target):
    model = gb.AdaBoostClassifier(
        gb.DecisionTreeClassifier(max_depth=1, device="cuda"), n_estimators=1
    )
    assert model.fit(X, Y).device_ == "cuda:0"
    assert model.set_params(device="cpu").fit(X, Y).device_ == "cpu"


@pytest.mark.parametrize("kind", [gb.AdaBoostRegressor, gb.BaggingRegressor])
def test_other_members_check_their_own_parameters(kind):
    with pytest.raises(ValueError, match="'max_depth' parameter"):
        kind(ExtraTreeRegressor(max_depth=0)).fit(X, Y)


@pytest.mark.parametrize("kind", KINDS)
def test_max_bins_reaches_our_trees(kind):
    model = kind(n_estimators=8, max_bins=2, random_state=0).fit(np.nan_to_num(X[:, :1]), Y)
    thresholds = np.concatenate([each.tree_.threshold[each.tree_.feature == 0] for each in model])
    assert len(set(thresholds)) == 1


@pytest.mark.parametrize("kind", [gb.AdaBoostRegressor, gb.BaggingRegressor])
def test_nested_seeds_differ_by_member_and_repeat(kind):
    given = make_pipeline(ExtraTreeRegressor(max_depth=3))
    first, second = (kind(given, n_estimators=3, random_state=1).fit(X, Y) for _ in range(2))
    assert len({member[-1].random_state for member in first}) == 3
    assert given[-1].random_state is None
    assert_same_bits(first.predict(X), second.predict(X))


@pytest.mark.parametrize("kind", KINDS)
def test_predictions_survive_pickling_and_follow_the_list_of_members(kind):
    model = kind(n_estimators=6, random_state=0).fit(X, Y)
    saved, expected = pickle.dumps(model), predictions(model, X)[-1]
    assert pickle.dumps(model) == saved
    assert_same_bits(predictions(pickle.loads(saved), X)[-1], expected)
    del model.estimators_[3:]
    shorter = kind(n_estimators=3, random_state=0).fit(X, Y)
    assert_same_bits(predictions(model, X)[-1], predictions(shorter, X)[-1])
