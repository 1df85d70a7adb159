"""BaggingClassifier and BaggingRegressor."""

from abc import abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HostBackend
from gpuboost.backends.layout import Array, Routes
from gpuboost.ensemble.bagging import grow_members, out_of_bag_means, routes_over_columns
from gpuboost.ensemble.sampling import Sampling, member_columns
from gpuboost.estimators import clones, inputs, members, meta, parameters, routing, tree_sums, trees
from gpuboost.estimators.base import Estimator, documented
from gpuboost.estimators.cart import Prepared
from gpuboost.estimators.independent import Findings, Independent, Share
from gpuboost.estimators.labels import Classifier
from gpuboost.estimators.lazy import minding_dask
from gpuboost.estimators.notices import warn
from gpuboost.estimators.outputs import Classes
from gpuboost.estimators.placement import labels_of
from gpuboost.formulas.elementary import log
from gpuboost.model.branches import routes_on
from gpuboost.model.tree_sum import TreeSum
from gpuboost.ops.traverse import traverse

_SHARED = f"""n_estimators : int, default=10
    The number of members.
max_samples : int, float or None, default=None
    How many rows a member draws, in proportion to their weights. A float is a fraction of the
    total weight; None is the number of rows.
max_features : int or float, default=1.0
    How many columns a member draws. A float is a fraction.
bootstrap, bootstrap_features : bool, default=True and False
    Whether rows, and columns, are drawn with replacement.
oob_score : bool, default=False
    Score each row by the members that did not draw it.
warm_start : bool, default=False
    Keep the members of the last fit, and add to them.
verbose : int, default=0
    Above 0, print progress.
n_jobs : int or None, default=None
    CPU threads for members from this library; for others, joblib's workers.
{meta.META_PARAMETERS}

Attributes
----------
{meta.META_ATTRIBUTES}
estimators_samples_, estimators_features_ : list of ndarray
    The rows and the columns that each member drew.
oob_score_ : float
    With ``oob_score``: the score of the out-of-bag predictions."""
_COUNT = parameters.either(parameters.integer(1, inputs.MAX_ROWS), parameters.FRACTION)
# The attribute that holds the means, the metric, and the predictions that it compares to y.
_OutOfBag = tuple[dict[str, Array], Callable[..., float], Array]


class _Bagging(Independent, meta.MetaEstimator):
    estimators_features_: list[NDArray[np.int64]]
    _bags: list[tuple[Any, int]]  # each member's Sampling, and its seed
    _rules: ClassVar = meta.MetaEstimator._rules | {
        "max_samples": parameters.either(_COUNT, parameters.NONE),
        "max_features": _COUNT,
        "bootstrap_features": parameters.BOOLEAN,
        "oob_score": parameters.BOOLEAN,
    }

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: parameters.Seed = None,
        verbose: int = 0,
        base_estimator: Any = None,
        max_bins: int | None = None,
        device: str = "auto",
        categorical_features: parameters.Marks = None,
        unknown_categories: str = "missing",
    ) -> None:
        parameters.store(**locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Fit to ``X`` (rows, columns). ``fit_params`` reach the members by metadata routing.

        A fit that fails or is interrupted leaves the estimator as it was.
        """
        return self._fit_or_restore(X, y, sample_weight, **fit_params)

    @property
    def estimators_samples_(self) -> list[NDArray[np.int64]]:
        check_is_fitted(self)
        with HostBackend() as host:
            return [sampling.on(host).rows(seed) for sampling, seed in self._bags]

    def get_metadata_routing(self) -> Any:
        """Metadata goes to the members' method that serves each of this estimator's."""
        return routing.router(self, self._given_estimator())

    @abstractmethod
    def _member_values(self, member: Any, X: Any, **metadata: Any) -> NDArray[np.float64]:
        """[N, V]: what is averaged over the members."""

    @abstractmethod
    def _read_out_of_bag(self, means: Array, is_scored: Array) -> _OutOfBag: ...

    def _start_fit(
        self, sample_weight: Any, fit_params: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        self._check_combinations(sample_weight)
        metadata, kept = routing.routed(self, "fit", fit_params), members.kept_by_warm_start(self)
        self._choose_template(kept)
        return kept, metadata

    def _members_backend(self, X: Any, n_members: int) -> Backend:
        if self._joined is None:
            return HostBackend()
        return self.estimator_._backend_for(X, n_members)  # type: ignore[no-any-return]

    def _prepare_members(
        self, backend: Backend, X: Any, y: list[Array], sample_weight: Any, resumed: bool
    ) -> tuple[Prepared | meta.HostData, Findings]:
        if self.max_features > X.shape[1]:
            raise ValueError(
                f"max_features must be <= n_features={X.shape[1]}; got {self.max_features}."
            )
        if self._joined is None:
            data = self._host_data(backend, X, y, sample_weight)
        else:
            data = self.estimator_._prepare(backend, X, y, sample_weight, None)
        if resumed:
            members.check_same_outputs(self, len(y), data.classes)
        n_draws = members.resolve_draws(
            backend, self.max_samples, X.shape[0], data.weights, data.weight_exponent
        )
        sampling = self._sampling(backend, data, n_draws)
        return data, Findings(sampling, X.shape[0], len(y), data.classes)

    def _fit_members(
        self, backend: Backend, data: Any, found: Findings, share: Share, metadata: dict[str, Any]
    ) -> list[Any]:
        sampling: Any = found.sampling
        given = data, sampling, share.seeds, self._draw_features(share.seeds)
        if self._joined is None:
            return clones.fit_clones(self, *given, metadata)
        return self._grow(backend, *given)

    def _add_members(
        self, kept: list[Any], new: list[Any], found: Findings, share: Share, device: str
    ) -> None:
        self._note_classes(found.classes)
        self.n_outputs_ = found.n_outputs
        seeds, features = share.seeds.tolist(), self._draw_features(share.seeds)
        if self._joined is not None:
            classes, self.estimator_._schema = _numbered(found.classes), self._schema
            new = [
                self.estimator_.member(seed, tree, self._schema.select(own), classes)
                for seed, tree, own in zip(seeds, new, features, strict=True)
            ]
        self.estimators_ = kept + new
        self.estimators_features_ = [*(self.estimators_features_ if kept else ()), *features]
        self._bags = (self._bags if kept else []) + [(found.sampling, seed) for seed in seeds]
        for name in members.OUT_OF_BAG:
            self.__dict__.pop(name, None)
        self._finish_fit(device)

    def _check_combinations(self, sample_weight: Any) -> None:
        if self.oob_score and (self.warm_start or not self.bootstrap):
            raise ValueError("oob_score needs bootstrap=True and warm_start=False.")
        if sample_weight is not None and not self.bootstrap:
            warn(
                f"When fitting {type(self).__name__} with sample_weight it is recommended to use "
                "bootstrap=True: weights only decide which rows are drawn, each at most once."
            )

    def _draw_features(self, seeds: Array) -> NDArray[np.int64]:
        n_features = self.n_features_in_
        n_drawn = parameters.resolve_max_features(self.max_features, n_features)
        return member_columns(seeds, n_features, n_drawn, self.bootstrap_features)

    def _sampling(self, backend: Backend, data: Prepared | meta.HostData, n_draws: int) -> Sampling:
        n_rows = data.X.shape[0]
        if not self.bootstrap and n_draws > n_rows:
            raise ValueError(
                f"max_samples={n_draws} must be <= n_samples={n_rows} "
                "to be able to sample without replacement."
            )
        weights = None if data.weights is None else backend.to_host(data.weights)
        return Sampling(n_rows, n_draws, weights, bool(self.bootstrap))

    def _grow(
        self, backend: Backend, data: Prepared, sampling: Sampling, seeds: Array, features: Array
    ) -> list[Any]:
        template, n_drawn = self.estimator_, features.shape[1]
        classes = _numbered(data.classes)

        def weigher(worker: Backend) -> Callable[[int], Array]:
            counts_of = sampling.on(worker).counts
            return lambda seed: meta.with_class_weight(
                worker, template, data.outputs, classes, counts_of(seed)
            )

        def report(done: range) -> None:
            if self.verbose:
                print(f"Grew {done[-1] + 1} of {len(seeds)} new trees")

        settings = template._settings(sampling.n_rows, n_drawn)
        is_whole = n_drawn == data.X.shape[1] and not self.bootstrap_features
        columns: Any = {} if is_whole else {"features": features}
        return grow_members(
            backend, data.ranks, data.outputs, settings, seeds, weigher, report=report, **columns
        )

    def _out_of_bag(self, backend: Backend, data: Any, found: Findings) -> dict[str, Any]:
        sampling, seeds = self._bags[0][0], [seed for _, seed in self._bags]
        bags = map(sampling.on(backend).counts, seeds)
        if self._joined is None:
            width = self.n_classes_ if is_classifier(self) else self.n_outputs_
            means, is_scored = clones.out_of_bag_means(self, data.X, bags, width)
        else:
            means, is_scored = out_of_bag_means(backend, data.X, self._routes(self._joined), bags)
        y = np.ldexp(backend.to_host(data.outputs.values).T, data.outputs.exponent)
        attributes, metric, predicted = self._read_out_of_bag(means, is_scored)
        score = members.score_out_of_bag(metric, y, predicted, is_scored, sampling.weights)
        return attributes | {"oob_score_": score}

    def _routes(self, joined: members.Joined) -> Routes:
        columns = self.estimators_features_[: len(self.estimators_)]
        return joined.cached(
            self.estimators_, "columns", lambda grove: routes_over_columns(grove, columns)
        )

    def _gather_trees(self) -> TreeSum:
        return tree_sums.of_bagging(self)

    def _means(
        self, X: Any, caller: str, params: dict[str, Any], finish: Callable[[Backend, Array], Array]
    ) -> Array:
        """Apply ``finish`` to the members' means [N, V], and return its result where X lies."""
        X, metadata = self._check_for_prediction(X), routing.routed(self, caller, params)
        routes = None if self._joined is None else self._routes(self._joined)

        def job(backend: Backend, X: Any) -> Array:
            if routes is None:
                sums = sum(clones.ask(self, X, self._member_values, metadata))
            else:
                sums = traverse(backend, X, routes_on(backend, routes)).T
            return finish(backend, sums / float(len(self)))

        cost = (0, 0) if routes is None else (int(routes.depths.sum()), routes.width)
        return self._run(X, *cost, job)


def _numbered(classes: Classes | None) -> Classes | None:
    """Like any other member, a tree knows the classes by their numbers."""
    return None if classes is None else [np.arange(len(classes[0]))]


def _members_decide(ensemble: Any) -> bool:
    fitted = getattr(ensemble, "estimators_", None)
    return hasattr(fitted[0] if fitted else ensemble._given_estimator(), "decision_function")


@documented(shared=_SHARED)
class BaggingClassifier(Classifier, _Bagging):
    """Averages classifiers that were each fitted to a draw of the rows and the columns.

    Parameters
    ----------
    estimator : classifier or None, default=None
        None is ``DecisionTreeClassifier()``. Members know a class by its place in ``classes_``.
    {shared}
    oob_decision_function_ : ndarray
        NaN for a row that every member drew.
    classes_, n_classes_
        The sorted labels, and their number.

    Examples
    --------
    >>> import gpuboost as gb
    >>> X, y = [[value] for value in range(10)], ["a"] * 5 + ["b"] * 5
    >>> gb.BaggingClassifier(random_state=0).fit(X, y).predict([[0], [9]]).tolist()
    ['a', 'b']
    """

    def predict(self, X: Any, **params: Any) -> Array:
        """The likeliest label for each row."""
        numbers = self._means(X, "predict", params, lambda backend, p: backend.xp.argmax(p, axis=1))
        return labels_of(numbers, self.classes_)

    def predict_proba(self, X: Any, **params: Any) -> Array:
        """The members' mean probabilities (rows, classes), or their votes if they have none."""
        return self._means(X, "predict_proba", params, lambda backend, means: means)

    def predict_log_proba(self, X: Any, **params: Any) -> Array:
        """The logarithm of ``predict_proba``."""
        check_is_fitted(self)
        caller = "predict_log_proba"
        if isinstance(self.estimator_, Estimator) or not hasattr(self.estimator_, caller):
            return self._means(X, caller, params, lambda backend, p: backend.evaluate(log, p))

        # A member's own logarithms keep probabilities that would round to 0.
        def logs(member: Any, X: Any, **metadata: Any) -> Array:
            return meta.probabilities_of(member, caller, X, np.arange(self.n_classes_), **metadata)

        X, metadata = self._check_for_prediction(X), routing.routed(self, caller, params)

        def job(backend: Backend, X: Any) -> Array:
            return reduce(np.logaddexp, clones.ask(self, X, logs, metadata)) - np.log(len(self))

        return self._run(X, 0, 0, job)

    @available_if(_members_decide)  # type: ignore[untyped-decorator]
    @minding_dask
    def decision_function(self, X: Any, **params: Any) -> Array:
        """The mean of the members' ``decision_function``."""

        def decide(member: Any, X: Any, **metadata: Any) -> Array:
            if len(getattr(member, "classes_", self.classes_)) != self.n_classes_:
                raise ValueError("A member drew only some classes, so use predict_proba instead.")
            return member.decision_function(X, **metadata)

        X, metadata = (
            self._check_for_prediction(X),
            routing.routed(self, "decision_function", params),
        )
        return self._run(
            X, 0, 0, lambda _, X: sum(clones.ask(self, X, decide, metadata)) / len(self)
        )

    def _default_estimator(self) -> trees.Tree:
        return trees.DecisionTreeClassifier()

    def _check_targets(self, y: Any, n_rows: int) -> list[Array]:
        return [inputs.check_column(y, "y", n_rows)]

    def _member_values(self, member: Any, X: Any, **metadata: Any) -> NDArray[np.float64]:
        method = routing.serving(member, "predict_proba")
        return meta.probabilities_of(member, method, X, np.arange(self.n_classes_), **metadata)

    def _read_out_of_bag(self, means: Array, is_scored: Array) -> _OutOfBag:
        shares = np.where(is_scored[:, None], means, np.nan)
        return {"oob_decision_function_": shares}, accuracy_score, means.argmax(axis=1)


@documented(shared=_SHARED)
class BaggingRegressor(RegressorMixin, _Bagging):  # type: ignore[misc]
    """Averages regressors that were each fitted to a draw of the rows and the columns.

    Parameters
    ----------
    estimator : regressor or None, default=None
        None is ``DecisionTreeRegressor()``.
    {shared}
    oob_prediction_ : ndarray
        0 for a row that every member drew.

    Examples
    --------
    >>> import gpuboost as gb
    >>> X, y = [[value // 20] for value in range(40)], [1] * 20 + [7] * 20
    >>> gb.BaggingRegressor(random_state=0).fit(X, y).predict([[0], [1]])
    array([1., 7.])
    """

    def predict(self, X: Any, **params: Any) -> Array:
        """The members' mean for each row, or (rows, outputs)."""
        return self._means(X, "predict", params, lambda backend, means: self._squeezed(means))

    def _default_estimator(self) -> trees.Tree:
        return trees.DecisionTreeRegressor()

    def _check_targets(self, y: Any, n_rows: int) -> list[Array]:
        columns = inputs.check_outputs(y, n_rows)
        return columns if len(columns) > 1 else [inputs.check_column(y, "y", n_rows)]

    def _member_values(self, member: Any, X: Any, **metadata: Any) -> NDArray[np.float64]:
        return np.asarray(member.predict(X, **metadata), np.float64).reshape(X.shape[0], -1)

    def _read_out_of_bag(self, means: Array, is_scored: Array) -> _OutOfBag:
        return {"oob_prediction_": self._squeezed(means)}, r2_score, means

    def _squeezed(self, means: Array) -> Array:
        return means[:, 0] if means.shape[1] == 1 else means
