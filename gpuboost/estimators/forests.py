"""Random forests and extremely randomised trees."""

import math
from collections.abc import Callable
from functools import partialmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array, Routes
from gpuboost.ensemble.bagging import (
    grow_members,
    out_of_bag_means,
    quantile_levels,
    quantiles_over_trees,
)
from gpuboost.ensemble.sampling import Bootstrap, Sampling
from gpuboost.estimators import inputs, members, parameters, tree_sums, trees
from gpuboost.estimators.base import documented
from gpuboost.estimators.cart import (
    CLASS_PARAMETERS,
    TREE_PARAMETERS,
    VALUE_PARAMETERS,
    CartClassifier,
    CartEstimator,
    CartRegressor,
    Prepared,
)
from gpuboost.estimators.features import TABLE_ATTRIBUTES
from gpuboost.estimators.independent import Findings, Independent, Share
from gpuboost.estimators.labels import accuracy
from gpuboost.estimators.notices import warn
from gpuboost.estimators.outputs import weigh_classes
from gpuboost.estimators.placement import like
from gpuboost.model.grove import Grove
from gpuboost.model.numbering import Numbering
from gpuboost.model.tree_sum import TreeSum

_SHARED = f"""n_estimators : int, default=100
    The number of trees.
bootstrap : bool
    Whether each tree draws rows with replacement, in proportion to their weights.
max_samples : int, float or None, default=None
    How many it draws. A float is a fraction of the total weight; None is the number of rows.
oob_score : bool or callable, default=False
    Score each row by the trees that did not draw it, with ``score`` or ``f(y, predicted)``.
warm_start : bool, default=False
    Keep the trees of the last fit, and add to them.
verbose : int, default=0
    Above 0, print a line for each batch of trees.
{TREE_PARAMETERS}

Attributes
----------
estimators_ : list
    The fitted trees. Predictions follow any change to it.
estimators_samples_ : list of ndarray
    The rows that each drew.
feature_importances_ : ndarray
    The mean of the trees'.
oob_score_ : float
    With ``oob_score``: the score of the out-of-bag predictions.
device_ : str
    Where the fit ran: "cpu" or "cuda:N".
n_outputs_ : int
    The number of columns of ``y``.
{TABLE_ATTRIBUTES}"""


class _Forest(Independent, members.MemberList, CartEstimator):
    _tree_class: ClassVar[type[trees.Tree]]
    _sampling: tuple[int, Any, Array | None]  # rows, draws or None, and weights
    splitter: ClassVar[str] = "best"

    @property
    def estimator(self) -> trees.Tree:
        """An unfitted tree with the forest's parameters."""
        shared = self._tree_class().get_params().keys() - {"class_weight", "random_state"}
        return self._tree_class(**{name: getattr(self, name) for name in shared})

    @property
    def estimators_samples_(self) -> list[NDArray[np.int32]]:
        check_is_fitted(self)
        n_rows, n_draws, weights = self._sampling
        if n_draws is None:
            return [np.arange(n_rows, dtype=np.int32) for _ in self.estimators_]
        bootstrap = Bootstrap(HOST, n_rows, n_draws, weights)
        return [bootstrap.rows(tree.random_state).astype(np.int32) for tree in self.estimators_]

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        check_is_fitted(self)
        total: Any = sum(tree.feature_importances_ for tree in self.estimators_)
        return np.asarray(total / (math.fsum(total) or 1.0))

    def apply(self, X: Any) -> Array:
        """The node that each row ends in, in each tree: (rows, trees)."""
        X = self._check_for_prediction(X)
        return like(X, Numbering(self._routes()).nodes_of(self._host_leaves(X)).T)

    def decision_path(self, X: Any) -> tuple[Any, NDArray[np.int64]]:
        """A sparse matrix (rows, nodes) of the nodes passed, and where each tree's nodes start."""
        leaves = self._host_leaves(self._check_for_prediction(X))
        numbering = Numbering(self._routes())
        paths = numbering.paths_to(numbering.nodes_of(leaves))
        return paths, np.append(numbering.roots, paths.shape[1])

    def _routes(self) -> Routes:
        voting = getattr(self, "voting", "soft")  # it may have been set since the fit
        parameters.check_parameters({"voting": voting}, **self._rules)
        return self._joined.routes(self._checked_trees(), voting == "hard")

    def _gather_trees(self) -> TreeSum:
        return tree_sums.of_cart(self.estimators_, self._routes())

    def _tree_origin(self) -> object:
        self._check_fitted()
        return self._routes()

    def _checked_trees(self) -> list[trees.Tree]:
        """Users edit ``estimators_``, and the kernels trust what they are given."""
        if not len(self.estimators_):
            raise ValueError("estimators_ is empty; a forest needs at least one tree.")
        schema, classes, n_outputs = self._schema, getattr(self, "classes_", None), self.n_outputs_
        for at, tree in enumerate(self.estimators_):
            if (
                hasattr(tree, "grove_")
                and tree._schema is schema
                and tree.n_outputs_ == n_outputs
                and getattr(tree, "classes_", None) is classes
            ):
                continue  # the full check would take longer than the tree takes to predict a row
            if not isinstance(tree, trees.Tree) or not hasattr(tree, "grove_"):
                raise ValueError(f"estimators_[{at}] is not a fitted gpuboost tree: {tree!r}.")
            if not self._has_same_table(tree):
                raise ValueError(
                    f"estimators_[{at}] has other columns, levels, outputs or classes."
                )
        return list(self.estimators_)

    def _has_same_table(self, tree: trees.Tree) -> bool:
        if (tree.n_features_in_, tree.n_outputs_) != (self.n_features_in_, self.n_outputs_):
            return False
        if not self._schema.numbers_levels_like(tree._schema):
            return False
        own, other = (getattr(each, "classes_", None) for each in (self, tree))
        if own is other or own is None or other is None:
            return own is other
        pairs = zip(own, other, strict=True) if self.n_outputs_ > 1 else [(own, other)]
        return all(ours.tolist() == theirs.tolist() for ours, theirs in pairs)

    def _start_fit(
        self, sample_weight: Any, fit_params: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        if not self.bootstrap and self.max_samples is not None:
            raise ValueError("max_samples needs bootstrap=True; without it, a tree gets every row.")
        if not self.bootstrap and self.oob_score:
            raise ValueError("Out of bag estimation only available if bootstrap=True.")
        self.estimator_ = self.estimator
        return members.kept_by_warm_start(self), {}

    def _check_table(self, X: Any, fitting: bool, sample_weight: Any = None) -> Array:
        return inputs.check_table(self, X, fitting, sample_weight)

    def _check_targets(self, y: Any, n_rows: int) -> list[Array]:
        columns = inputs.check_outputs(y, n_rows)
        if len(getattr(y, "shape", ())) == 2 and len(columns) == 1:
            message = "A column-vector y was passed when a 1d array was expected; it was flattened."
            warn(message, DataConversionWarning)
        return columns

    def _members_backend(self, X: Array, n_members: int) -> Backend:
        return self._backend_for(X, n_members)

    def _rebalances(self) -> bool:
        return bool(self.bootstrap) and getattr(self, "class_weight", None) == "balanced_subsample"

    def _prepare_members(
        self, backend: Backend, X: Array, y: list[Array], sample_weight: Any, resumed: bool
    ) -> tuple[Prepared, Findings]:
        class_weight = None if self._rebalances() else getattr(self, "class_weight", None)
        data, sampling = self._prepare(backend, X, y, sample_weight, class_weight), None
        if resumed:
            members.check_same_outputs(self, len(y), data.classes)
        if self.bootstrap:
            n_draws = members.resolve_draws(
                backend, self.max_samples, X.shape[0], data.weights, data.weight_exponent
            )
            weights = None if data.weights is None else backend.to_host(data.weights)
            sampling = Sampling(X.shape[0], n_draws, weights, replace=True)
        return data, Findings(sampling, X.shape[0], len(y), data.classes)

    def _fit_members(
        self, backend: Backend, data: Prepared, found: Findings, share: Share, metadata: Any
    ) -> list[Grove]:
        n_rows, n_draws = found.n_rows, found.sampling.n_draws if found.sampling else None
        first, rebalances, xp = share.numbers.start, self._rebalances(), backend.xp

        def weigher(worker: Backend) -> Callable[[int], Array]:
            if n_draws is None:
                weights = (
                    xp.ones(n_rows, dtype=xp.float64) if data.weights is None else data.weights
                )
                return lambda seed: weights
            counts_of = Bootstrap(worker, n_rows, n_draws, data.weights).counts

            def rebalanced(seed: int) -> Array:
                counts, classes = counts_of(seed), data.classes or []
                return counts * weigh_classes(worker, data.outputs, classes, "balanced", counts)

            return rebalanced if rebalances else counts_of

        def report(done: range) -> None:
            if self.verbose:
                print(f"Grew trees {first + done[0] + 1} to {first + done[-1] + 1}")

        places = quantile_levels(first, share.numbers.stop)
        levels: Any = {} if is_classifier(self) else {"levels": places}
        given: Any = data.ranks, data.outputs, self._settings(*data.X.shape), share.seeds, weigher
        exponent = 0 if n_draws else data.weight_exponent
        return grow_members(backend, *given, weight_exponent=exponent, report=report, **levels)

    def _add_members(
        self, kept: list[Any], new: list[Grove], found: Findings, share: Share, device: str
    ) -> None:
        self._note_outputs(found.n_outputs, found.classes)
        self._sampling = found.sampling[:3] if found.sampling else (found.n_rows, None, None)
        self.estimators_ = kept + [
            self.estimator_.member(seed, tree, self._schema, found.classes)
            for seed, tree in zip(share.seeds.tolist(), new, strict=True)
        ]
        self._joined, self.device_ = members.Joined(), device
        self._routes()
        for name in members.OUT_OF_BAG:
            self.__dict__.pop(name, None)

    def _out_of_bag(self, backend: Backend, data: Prepared, found: Findings) -> dict[str, Any]:
        (n_rows, n_draws, _), n_classes = self._sampling, data.outputs.n_classes
        if n_classes and len(n_classes) > 1 and set(n_classes) != {2}:
            raise ValueError(
                "The type of target cannot be used to compute OOB estimates: "
                "several outputs must have two classes each."
            )
        bootstrap = Bootstrap(backend, n_rows, n_draws, data.weights)
        bags = (bootstrap.counts(tree.random_state) for tree in self.estimators_)
        means, is_scored = out_of_bag_means(backend, data.X, self._routes(), bags)
        y = np.ldexp(backend.to_host(data.outputs.values).T, data.outputs.exponent)
        predicted: Array
        if n_classes:
            means = means.reshape(n_rows, len(n_classes), -1).swapaxes(1, 2)
            predicted, y = means.argmax(axis=1), y.astype(int) - np.cumsum([0, *n_classes[:-1]])
            if len(n_classes) == 1:
                means, predicted, y = means[..., 0], self.classes_[predicted], self.classes_[y]
            kept = {"oob_decision_function_": means}
        else:
            predicted = means
            kept = {"oob_prediction_": means[:, 0] if self.n_outputs_ == 1 else means}
        if self.n_outputs_ == 1:
            predicted, y = predicted[:, 0], y[:, 0]
        default = accuracy if n_classes else r2_score
        metric = self.oob_score if callable(self.oob_score) else default
        weights = None if callable(self.oob_score) else self._sampling[2]
        score = members.score_out_of_bag(metric, y, predicted, is_scored, weights)
        return kept | {"oob_score_": score}


_FOREST_RULES = {
    "oob_score": parameters.either(parameters.BOOLEAN, parameters.Rule("a callable", callable)),
    "max_samples": parameters.either(members.DRAWS, parameters.NONE),
}


@documented(criterion=CLASS_PARAMETERS, shared=_SHARED)
class RandomForestClassifier(_Forest, CartClassifier):
    """Bagged CART trees for classes, with features drawn at each split.

    Parameters
    ----------
    {criterion}
        "balanced_subsample" balances each tree's own draw.
    voting : "soft" or "hard", default="soft"
        Average the trees' probabilities, or count their votes. ``predict_proba`` follows it.
    {shared}
    classes_, n_classes_
        The sorted labels and their number; for several outputs, one of each for every output.
    oob_decision_function_ : ndarray
        With ``oob_score``: each row's probabilities, from the trees that did not draw it.

    Examples
    --------
    >>> import gpuboost as gb
    >>> X, y = [[value] for value in range(10)], ["a"] * 5 + ["b"] * 5
    >>> gb.RandomForestClassifier(random_state=0).fit(X, y).predict([[0], [9]]).tolist()
    ['a', 'b']
    """

    _tree_class: ClassVar[type[trees.Tree]] = trees.DecisionTreeClassifier
    _rules: ClassVar = {
        **CartClassifier._rules,
        **_FOREST_RULES,
        "voting": parameters.one_of("soft", "hard"),
        "class_weight": parameters.either(
            parameters.RULES["class_weight"], parameters.one_of("balanced_subsample")
        ),
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: parameters.Seed = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        voting: str = "soft",
        max_bins: int | None = None,
        device: str = "auto",
        categorical_features: parameters.Marks = None,
        unknown_categories: str = "missing",
    ) -> None:
        parameters.store(**locals())


@documented(criterion=VALUE_PARAMETERS, shared=_SHARED)
class RandomForestRegressor(_Forest, CartRegressor):
    """Bagged CART trees for values.

    Parameters
    ----------
    {criterion}
    {shared}
    oob_prediction_ : ndarray
        With ``oob_score``: each row's prediction, from the trees that did not draw it.

    Examples
    --------
    >>> import gpuboost as gb
    >>> X, y = [[value // 20] for value in range(40)], [1, 2, 3, 4] * 5 + [7] * 20
    >>> gb.RandomForestRegressor(random_state=0).fit(X, y).predict_quantiles([[0]], [0.1, 0.9])
    array([[1., 4.]])
    """

    _tree_class: ClassVar[type[trees.Tree]] = trees.DecisionTreeRegressor
    _rules: ClassVar = {**CartRegressor._rules, **_FOREST_RULES}

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: parameters.Seed = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        max_bins: int | None = None,
        device: str = "auto",
        categorical_features: parameters.Marks = None,
        unknown_categories: str = "missing",
    ) -> None:
        parameters.store(**locals())

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> Array:
        """Quantiles of y given each row: (rows, quantiles), or (rows, outputs, quantiles).

        Each tree offers one training target from the row's leaf, so ``n_estimators`` sets the
        resolution. One number in place of a list drops the last axis. Fully grown trees give
        intervals that are too narrow; a ``min_samples_leaf`` of 10 to 20 cures that.
        """
        levels = np.asarray(quantiles)
        is_valid = levels.dtype.kind in "iuf" and levels.ndim <= 1 and levels.size
        if not is_valid or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"quantiles must be numbers from 0 to 1; got {quantiles!r}.")
        X, grove = self._check_for_prediction(X), self._joined.grove(self._checked_trees())
        found = self._on_device(
            X,
            int(grove.depths.sum()),
            levels.size * self.n_outputs_,
            lambda backend, X: quantiles_over_trees(backend, X, grove, levels.ravel().tolist()),
        )
        return found[
            :, 0 if self.n_outputs_ == 1 else slice(None), slice(None) if levels.ndim else 0
        ]


class ExtraTreesClassifier(RandomForestClassifier):
    """A RandomForestClassifier with random thresholds, and by default no bootstrap."""

    _tree_class, splitter = trees.ExtraTreeClassifier, "random"
    __init__ = partialmethod(RandomForestClassifier.__init__, bootstrap=False)


class ExtraTreesRegressor(RandomForestRegressor):
    """A RandomForestRegressor with random thresholds, and by default no bootstrap."""

    _tree_class, splitter = trees.ExtraTreeRegressor, "random"
    __init__ = partialmethod(RandomForestRegressor.__init__, bootstrap=False)
