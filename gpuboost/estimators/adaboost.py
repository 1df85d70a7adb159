"""AdaBoostClassifier and AdaBoostRegressor."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin, is_classifier
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.host import HostBackend
from gpuboost.backends.layout import Array, Routes
from gpuboost.backends.shard import WHOLE, Shard
from gpuboost.ensemble import adaboost, voting
from gpuboost.ensemble.sampling import count_weighted
from gpuboost.estimators import inputs, meta, parameters, tree_sums, trees
from gpuboost.estimators.base import documented
from gpuboost.estimators.cart import Prepared
from gpuboost.estimators.labels import Classifier, accuracy
from gpuboost.estimators.learners import AnswerReader, HostLearner, TreeLearner
from gpuboost.estimators.placement import labels_of
from gpuboost.estimators.training_plots import AdaBoostCurves, MarginPlot
from gpuboost.model.branches import routes_on
from gpuboost.model.grove import Grove
from gpuboost.model.tree_sum import TreeSum
from gpuboost.ops.traverse import find_leaves, traverse

_SHARED = f"""n_estimators : int, default=50
    The most rounds. A perfect member ends the run, as does one no better than chance.
learning_rate : float, default=1.0
    Multiplies each step.
n_jobs : int or None, default=None
    CPU threads for members from this library; None leaves it to them.
{meta.META_PARAMETERS}

Attributes
----------
{meta.META_ATTRIBUTES}
estimator_weights_, estimator_errors_ : ndarray
    Each round's vote and weighted error; 0 and 1 for rounds that were not run. A vote is twice
    the textbook's alpha, or 1 for a perfect member.
feature_importances_ : ndarray
    The mean of the members', weighted by their votes."""
# Outside this range a vote could round to 0, or the votes' sum overflow.
_RATE = parameters.Rule(
    "a number from 1e-100 to 1e100",
    lambda value: parameters.NOT_NEGATIVE.accepts(value) and 1e-100 <= float(value) <= 1e100,
)

Finish = Callable[[Backend, Array], Array]
Adder = Callable[[Backend, Any], Array]


class _AdaBoost(AdaBoostCurves, meta.MetaEstimator):
    _rules: ClassVar = meta.MetaEstimator._rules | {
        "learning_rate": _RATE,
        "weighting": parameters.one_of("reweight", "resample"),
    }

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        check_is_fitted(self)
        pairs = zip(self._votes, self.estimators_, strict=True)
        total = sum(vote * member.feature_importances_ for vote, member in pairs)
        return np.asarray(total / math.fsum(self._votes))

    @abstractmethod
    def staged_predict(self, X: Any) -> Iterator[Array]: ...

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """``score`` after each round."""
        metric = accuracy if is_classifier(self) else r2_score
        y, sample_weight = on_host(y), on_host(sample_weight)
        for predicted in self.staged_predict(X):
            yield metric(y, on_host(predicted), sample_weight=sample_weight)

    @property
    def _votes(self) -> NDArray[np.float64]:
        return np.asarray(self.estimator_weights_[: len(self.estimators_)])

    @abstractmethod
    def _choose_algorithm(
        self, backend: Backend, data: Prepared | meta.HostData
    ) -> adaboost.Algorithm:
        """It also sets ``_reader``."""

    @abstractmethod
    def _note_rounds(self, rounds: adaboost.Rounds) -> None: ...

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        shard: Shard = WHOLE,
        tree_learner: Any = TreeLearner,
    ) -> None:
        self._choose_template(kept=[])
        X = self._check_table(X, fitting=True, sample_weight=sample_weight)
        template = self.estimator_
        y = [inputs.check_column(y, "y", X.shape[0])]
        if self._joined is None:
            with HostBackend() as host:
                self._boost(host, self._host_data(host, X, y, sample_weight), HostLearner)
        else:
            with template._backend_for(X, int(self.n_estimators)) as backend:
                backend.shard = shard
                data = template._prepare(backend, X, y, sample_weight, None)
                self._boost(backend, data, tree_learner)

    def _boost(self, backend: Backend, data: Prepared | meta.HostData, learner: Any) -> None:
        self._note_classes(data.classes)
        algorithm, template = self._choose_algorithm(backend, data), self.estimator_
        resamples = self.weighting == "resample" or not has_fit_parameter(template, "sample_weight")
        rounds = adaboost.boost(
            adaboost.RowWeights(backend, data.X.shape[0], data.weights),
            data.outputs.values,
            algorithm,
            learner(backend, template, data, self._reader, resamples),
            self._seeds(0).tolist(),
        )
        n_unused = int(self.n_estimators) - len(rounds.members)
        self.estimators_ = rounds.members
        self.estimator_weights_ = np.concatenate([rounds.votes, np.zeros(n_unused)])
        self.estimator_errors_ = np.concatenate([rounds.errors, np.ones(n_unused)])
        self._note_rounds(rounds)
        self._finish_fit(backend.name)


@documented(shared=_SHARED)
class AdaBoostClassifier(MarginPlot, Classifier, _AdaBoost):
    """Fits members in turn, each to weights that stress the rows the last got wrong.

    Parameters
    ----------
    estimator : classifier or None, default=None
        None is ``DecisionTreeClassifier(max_depth=1)``.
    algorithm : "discrete" or "real", default="discrete"
        "discrete" is SAMME: a member votes for one class. With "real" it adds the logarithms of
        its probabilities, and every entry of ``estimator_weights_`` is 1.
    weighting : "reweight" or "resample", default="reweight"
        Give a member the weights, or rows drawn by them. One that takes no weights gets rows.
    {shared}
    exponential_loss_ : ndarray
        The weighted mean of ``exp(-y f(x))`` over the training rows, after each member.
    classes_, n_classes_
        The sorted labels, and their number.

    Examples
    --------
    >>> import gpuboost as gb
    >>> X, y = [[value] for value in range(10)], [1, 1, 1, -1, -1, -1, 1, 1, 1, -1]
    >>> model = gb.AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> list(model.staged_score(X, y)), model.exponential_loss_.round(2).tolist()
    ([0.7, 0.7, 1.0], [0.92, 0.75, 0.58])
    """

    _rules: ClassVar = _AdaBoost._rules | {"algorithm": parameters.one_of("discrete", "real")}
    _algorithm: adaboost.Discrete | adaboost.Real

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        random_state: parameters.Seed = None,
        algorithm: str = "discrete",
        weighting: str = "reweight",
        base_estimator: Any = None,
        max_bins: int | None = None,
        n_jobs: int | None = None,
        device: str = "auto",
        categorical_features: parameters.Marks = None,
        unknown_categories: str = "missing",
    ) -> None:
        parameters.store(**locals())

    def predict(self, X: Any) -> Array:
        """The label with the most votes, for each row."""
        return labels_of(self._tally(X, voting.likeliest), self.classes_)

    def decision_function(self, X: Any) -> Array:
        """The normalised votes (rows, classes); for two classes, the second's less the first's."""
        return self._tally(X, voting.decisions)

    def predict_proba(self, X: Any) -> Array:
        """The softmax of the normalised votes, (rows, classes). It is not calibrated."""
        return self._tally(X, voting.probabilities)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of ``predict_proba``."""
        return self._tally(X, voting.log_probabilities)

    def margins(self, X: Any, y: Any) -> Array:
        """The share of the vote for each row's label, less the largest share for another.

        It is positive where the prediction is right. Only "discrete" keeps it from -1 to 1.
        """
        return self._tally(X, self._margins_for(y))

    def staged_margins(self, X: Any, y: Any) -> Iterator[Array]:
        """``margins`` after each round."""
        return self._staged_tally(X, self._margins_for(y))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """``predict`` after each round."""
        for numbers in self._staged_tally(X, voting.likeliest):
            yield labels_of(numbers, self.classes_)

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """``decision_function`` after each round."""
        return self._staged_tally(X, voting.decisions)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """``predict_proba`` after each round."""
        return self._staged_tally(X, voting.probabilities)

    def _default_estimator(self) -> trees.Tree:
        return trees.DecisionTreeClassifier(max_depth=1)

    def _choose_algorithm(
        self, backend: Backend, data: Prepared | meta.HostData
    ) -> adaboost.Algorithm:
        rate, is_real = float(self.learning_rate), self.algorithm == "real"
        if is_real and not hasattr(self.estimator_, "predict_proba"):
            name = type(self.estimator_).__name__
            raise ValueError(f'algorithm="real" needs predict_proba, which {name} lacks.')
        self._reader = AnswerReader(self.classes_, is_real)
        self._algorithm = adaboost.Discrete(rate, self.n_classes_)
        if is_real:
            n_rows = count_weighted(backend, data.X.shape[0], data.weights)
            self._algorithm = adaboost.Real(rate, self.n_classes_, smoothing=1 / n_rows)
        return self._algorithm

    def _note_rounds(self, rounds: adaboost.Rounds) -> None:
        if not rounds.votes[0]:
            raise ValueError(
                f"The first {type(self.estimator_).__name__} is as good as or worse than random, "
                f"with a weighted error of {rounds.errors[0]:.3g}, so there is nothing to boost."
            )
        self.exponential_loss_ = rounds.losses

    def _gather_trees(self) -> TreeSum:
        return tree_sums.of_adaboost_classifier(self)

    def _margins_for(self, y: Any) -> Finish:
        def finish(backend: Backend, votes: Array) -> Array:
            labels = on_host(inputs.check_column(y, "y", votes.shape[1]))
            return voting.margins(backend, votes, meta.class_numbers(self.classes_, labels, "y"))

        return finish

    def _tally(self, X: Any, finish: Finish) -> Array:
        X = self._check_for_prediction(X)
        (add_up, steps), norm = self._adder(slice(None)), float(self._votes.cumsum()[-1])
        return self._run(
            X,
            steps,
            self.n_classes_,
            lambda backend, X: self._finished(finish, norm, backend, add_up(backend, X)),
        )

    def _staged_tally(self, X: Any, finish: Finish) -> Iterator[Array]:
        """No backend stays open between stages, while the caller's code runs."""
        X, sums = self._check_for_prediction(X), None

        def add_member(add_up: Adder, before: Array | None, backend: Backend, X: Any) -> Array:
            own = add_up(backend, X)
            return own if before is None else backend.receive(before) + own

        for at, norm in enumerate(self._votes.cumsum().tolist()):
            add_up, steps = self._adder(slice(at, at + 1))
            sums = self._run(X, steps, self.n_classes_, partial(add_member, add_up, sums))
            yield self._run(sums, 1, 1, partial(self._finished, finish, norm))

    def _adder(self, span: slice) -> tuple[Adder, int]:
        """A job that sums these members' scores times their votes, and its steps for a row."""
        if self._joined is None:
            pairs = list(zip(self.estimators_[span], self._votes[span], strict=True))
            return lambda backend, X: sum(
                self._scores(self._reader.by_row(member, X)).T * vote for member, vote in pairs
            ), 0
        routes = self._vote_routes(span)
        steps = int(routes.depths.sum())
        return lambda backend, X: traverse(backend, X, routes_on(backend, routes)), steps

    def _vote_routes(self, span: slice) -> Routes:
        members, votes = self.estimators_[span], self._votes[span]
        if self._joined is not None and len(members) > 1:
            routes = self._joined.cached(members, "scores", self._score_routes)
        else:
            routes = self._score_routes(members[0].grove_)
        n_leaves = (np.diff(routes.roots, append=len(routes.links)) + 1) // 2
        return routes._replace(values=routes.values * votes.repeat(n_leaves * routes.width))

    def _score_routes(self, grove: Grove) -> Routes:
        answers = np.concatenate([self._reader.by_leaf(tree) for tree in grove.split()])
        return grove.routes(self._scores(answers))

    def _scores(self, answers: NDArray[np.float64]) -> NDArray[np.float64]:
        """Of two classes only the second needs a score: the first's is its negative."""
        return self._algorithm.scores(answers)[:, int(self.n_classes_ == 2) :]

    def _finished(self, finish: Finish, norm: float, backend: Backend, sums: Array) -> Array:
        votes = sums / norm
        return finish(
            backend, backend.xp.concat([-votes, votes]) if self.n_classes_ == 2 else votes
        )


@documented(shared=_SHARED)
class AdaBoostRegressor(RegressorMixin, _AdaBoost):  # type: ignore[misc]
    """AdaBoost.R2, which predicts the weighted median of its members' predictions.

    Parameters
    ----------
    estimator : regressor or None, default=None
        None is ``DecisionTreeRegressor(max_depth=3)``.
    loss : "linear", "square" or "exponential", default="linear"
        A row's loss, from its error over the round's largest: r, r * r or 1 - exp(-r).
    weighting : "resample" or "reweight", default="resample"
        Give a member rows drawn by the weights, or the weights. One that takes none gets rows.
    {shared}

    Examples
    --------
    >>> import gpuboost as gb
    >>> X, y = [[value // 10] for value in range(30)], [1] * 10 + [5] * 10 + [2] * 10
    >>> gb.AdaBoostRegressor(random_state=0).fit(X, y).predict([[0], [1], [2]])
    array([1., 5., 2.])
    """

    _rules: ClassVar = _AdaBoost._rules | {"loss": parameters.one_of(*adaboost.R2_LOSSES)}
    _reader = AnswerReader(None, real=False)

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        random_state: parameters.Seed = None,
        weighting: str = "resample",
        base_estimator: Any = None,
        max_bins: int | None = None,
        n_jobs: int | None = None,
        device: str = "auto",
        categorical_features: parameters.Marks = None,
        unknown_categories: str = "missing",
    ) -> None:
        parameters.store(**locals())

    def predict(self, X: Any) -> Array:
        """A value for each row."""
        X = self._check_for_prediction(X)

        def job(backend: Backend, X: Any) -> Array:
            values_of = self._asker(backend, X)
            return voting.weighted_medians(backend, values_of, X.shape[0], self._votes)

        return self._run(X, 16 * len(self), 1, job)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """``predict`` after each round."""

        def medians(count: int, backend: Backend, values: Array) -> Array:
            return voting.weighted_medians(
                backend, lambda rows: values[rows, :count], values.shape[0], self._votes[:count]
            )

        X, n_members = self._check_for_prediction(X), len(self)
        values = self._run(
            X, 4 * n_members, n_members, lambda backend, X: self._asker(backend, X)(slice(None))
        )
        for count in range(1, n_members + 1):
            yield self._run(values, count, 1, partial(medians, count))

    def _default_estimator(self) -> trees.Tree:
        return trees.DecisionTreeRegressor(max_depth=3)

    def _choose_algorithm(
        self, backend: Backend, data: Prepared | meta.HostData
    ) -> adaboost.Algorithm:
        return adaboost.R2(float(self.learning_rate), self.loss, data.outputs.exponent)

    def _note_rounds(self, rounds: adaboost.Rounds) -> None:
        if not rounds.votes[0]:  # a poor first member is all there is to predict with
            self.estimator_weights_[0] = 1.0

    def _gather_trees(self) -> TreeSum:
        return tree_sums.of_adaboost_regressor(self)

    def _asker(self, backend: Backend, X: Any) -> Callable[[slice], Array]:
        """A function from a span of rows to the members' predictions [rows, T]."""
        if self._joined is None:
            values = np.column_stack([self._reader.by_row(each, X) for each in self.estimators_])
            return lambda rows: values[rows]
        xp, routes = backend.xp, routes_on(backend, self._joined.routes(self.estimators_))
        firsts = backend.from_host(self._joined.grove(self.estimators_).first_leaves)
        return lambda rows: routes.values[
            xp.astype(find_leaves(backend, X[rows, :], routes), xp.int64).T + firsts
        ]
