"""DecisionTreeClassifier and DecisionTreeRegressor, and their ExtraTree variants."""

import copy
import inspect
import math
import sys
from functools import cache, partialmethod
from typing import Any, ClassVar, Self

import numpy as np
import sklearn.tree
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array, Routes
from gpuboost.data.recoding import read_table
from gpuboost.data.schema import Schema
from gpuboost.data.sources import open_table
from gpuboost.estimators import inputs, parameters, tree_sums
from gpuboost.estimators.base import documented
from gpuboost.estimators.cart import (
    CLASS_PARAMETERS,
    NOT_METADATA,
    TREE_PARAMETERS,
    VALUE_PARAMETERS,
    CartClassifier,
    CartEstimator,
    CartRegressor,
)
from gpuboost.estimators.features import TABLE_ATTRIBUTES
from gpuboost.estimators.outputs import Classes
from gpuboost.estimators.placement import host_loop_backend, like
from gpuboost.estimators.training_plots import PruningPlot
from gpuboost.model.grove import Grove
from gpuboost.model.nodes import Nodes
from gpuboost.model.tree_sum import TreeSum
from gpuboost.model.tree_view import TreeView
from gpuboost.tree.cart import CartGrower
from gpuboost.tree.pruning import Losses, validation_losses, weakest_links

_SHARED = f"""splitter : "best" or "random"
    "random" offers one threshold for each feature, uniform between the node's extremes.
{TREE_PARAMETERS}

Attributes
----------
tree_ : TreeView
    Read-only arrays by node, in scikit-learn's layout.
grove_ : Grove
    The tree as it is stored. Two compare equal if every bit does.
feature_importances_ : ndarray
    Each feature's share of the fall in impurity.
device_ : str
    Where the fit ran: "cpu" or "cuda:N".
max_features_, n_outputs_ : int
    The features that a node chooses among, and the columns of ``y``.
{TABLE_ATTRIBUTES}"""


@cache
def _parameter_names(kind: type) -> tuple[str, ...]:
    """``get_params`` reads the signature anew for each of a forest's trees."""
    return tuple(inspect.signature(kind).parameters)


class _LastView:
    """Keeps ``tree_`` from one use to the next, but not in a pickle or a copy."""

    view: TreeView | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _LastView, ()


class Tree(PruningPlot, CartEstimator):
    """One CART tree. ``check_input`` is accepted as in scikit-learn; input is always checked."""

    __metadata_request__fit: ClassVar = NOT_METADATA

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit to ``X`` (rows, columns), which may have blanks, and ``y`` (rows[, outputs])."""
        return self._fit_or_restore(X, y, sample_weight)

    @property
    def tree_(self) -> TreeView:
        check_is_fitted(self)
        view = self._last.view
        if view is None or view.nodes.tree is not self.grove_:
            view = self._last.view = TreeView(self._nodes(), self.n_features_in_)
        return view

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        removed = self._nodes().risk_removed_by_feature(self.n_features_in_)
        return removed / (float(removed.sum()) or 1.0)

    def get_depth(self) -> int:
        """The most splits from the root to a leaf."""
        check_is_fitted(self)
        return int(self.grove_.depths[0])

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        check_is_fitted(self)
        return len(self.grove_.counts)

    def apply(self, X: Any, check_input: bool = True) -> Array:
        """The node of ``tree_`` that each row ends in."""
        X = self._check_for_prediction(X)
        return like(X, self.tree_.numbering.nodes_of(self._host_leaves(X))[0])

    def decision_path(self, X: Any, check_input: bool = True) -> Any:
        """A SciPy sparse matrix (rows, nodes) that marks the nodes each row passes."""
        leaves, numbering = self._host_leaves(self._check_for_prediction(X)), self.tree_.numbering
        return numbering.paths_to(numbering.nodes_of(leaves))

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Fit a copy, and return the ``ccp_alphas`` of its subtrees and their ``impurities``."""
        nodes = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)._nodes()
        path = weakest_links(host_loop_backend(len(nodes.parent)), nodes)
        return Bunch(ccp_alphas=path.alphas, impurities=path.impurities)

    def prune(self, X_val: Any, y_val: Any, sample_weight: Any = None) -> Self:
        """The subtree on the weakest-link path that does best on these rows; the smaller on a tie.

        It is a new, fitted estimator, whose ``ccp_alpha`` selects that subtree. The loss is the
        weight of misclassified rows, or the regressor's criterion.
        """
        nodes = self._nodes()
        losses = self._losses_on(nodes, X_val, y_val, sample_weight).steps
        path = weakest_links(host_loop_backend(len(nodes.parent)), nodes, losses)
        collapsed, alpha = path.nodes_for_least_loss()
        pruned = copy.copy(self)
        if len(collapsed):
            # An alpha of 0 would not prune at all, and infinity would be refused.
            pruned.ccp_alpha = min(max(self.ccp_alpha, alpha, math.ulp(0.0)), sys.float_info.max)
        pruned.grove_, pruned._last = nodes.collapse(collapsed)[0], _LastView()
        return pruned

    def member(self, seed: int, tree: Grove, schema: Schema, classes: Classes | None) -> Self:
        """A fitted copy that holds a tree which an ensemble has grown with these parameters."""
        own = {name: getattr(self, name) for name in _parameter_names(type(self))}
        member = type(self)(**own | {"random_state": seed})
        member.n_features_in_, member._schema = schema.n_columns, schema
        member._adopt(tree, classes)
        return member

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        X = inputs.check_table(self, X, fitting=True, sample_weight=sample_weight)
        y, class_weight = inputs.check_outputs(y, X.shape[0]), getattr(self, "class_weight", None)
        with self._backend_for(X, n_trees=1) as backend:
            data, xp = self._prepare(backend, X, y, sample_weight, class_weight), backend.xp
            grower = CartGrower(backend, data.ranks, data.outputs, self._settings(*X.shape), 1)
            weights = (
                xp.ones(X.shape[0], dtype=xp.float64) if data.weights is None else data.weights
            )
            seeds = np.array([parameters.resolve_seed(self.random_state)])
            planted = grower.grow(weights[None, :], seeds, weight_exponent=data.weight_exponent)
        self._adopt(planted.trees, data.classes)
        self.device_ = backend.name

    def _adopt(self, tree: Grove, classes: Classes | None) -> None:
        self.grove_, self._last = tree, _LastView()
        self._fitted_criterion = self.criterion.replace("friedman_mse", "squared_error")
        self.max_features_ = parameters.resolve_max_features(self.max_features, self.n_features_in_)
        self._note_outputs(tree.values.shape[1] if classes is None else len(classes), classes)

    def _routes(self) -> Routes:
        return self.grove_.routes()

    def _gather_trees(self) -> TreeSum:
        return tree_sums.of_cart([self], self._routes())

    def _nodes(self) -> Nodes:
        check_is_fitted(self)
        n_classes = tuple(np.atleast_1d(self.n_classes_).tolist()) if is_classifier(self) else None
        return Nodes(self.grove_, self._fitted_criterion, n_classes)

    def _losses_on(self, nodes: Nodes, X_val: Any, y_val: Any, sample_weight: Any) -> Losses:
        X = self._check_for_prediction(X_val)
        columns = inputs.check_outputs(y_val, X.shape[0])
        if len(columns) != self.n_outputs_:
            raise ValueError(f"y has {len(columns)} outputs, but the tree has {self.n_outputs_}.")
        y = self._validation_targets(list(map(on_host, columns)))
        weights, _ = inputs.check_weights(HOST, sample_weight, X.shape[0])
        weights = np.ones(len(y)) if weights is None else weights
        used = weights > 0
        return validation_losses(nodes, self._host_leaves(X)[0][used], y[used], weights[used])

    def _validation_targets(self, columns: list[Array]) -> NDArray[np.float64]:
        """[N, O]. A label that the tree never saw becomes -1, which it always gets wrong."""
        if not is_classifier(self):
            y = np.column_stack([inputs.finite_floats(HOST, column, "y") for column in columns])
            if self._fitted_criterion == "poisson" and y.min() < 0:
                raise ValueError(f"Some value(s) of y are negative ({y.min()}).")
            return y
        numbers, classes = [], self.classes_ if self.n_outputs_ > 1 else [self.classes_]
        for column, known in zip(columns, classes, strict=True):
            labels, inverse = inputs.encode_labels(HOST, column, at_least=1)
            places = {label: at for at, label in enumerate(known.tolist())}
            numbers.append(np.array([places.get(label, -1) for label in labels.tolist()])[inverse])
            if numbers[-1].max() < 0:
                raise ValueError(f"y holds none of the tree's classes {known}; got {labels}.")
        return np.column_stack(numbers).astype(np.float64)


@documented(criterion=CLASS_PARAMETERS, shared=_SHARED)
class DecisionTreeClassifier(Tree, CartClassifier):
    """A CART tree for classes.

    Parameters
    ----------
    {criterion}
    {shared}
    classes_, n_classes_
        The sorted labels and their number; for several outputs, one of each for every output.

    Examples
    --------
    >>> import gpuboost as gb
    >>> tree = gb.DecisionTreeClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> tree.tree_.threshold[0].item(), tree.predict([[0], [7]]).tolist()
    (2.5, ['a', 'b'])
    """

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: parameters.Seed = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        max_bins: int | None = None,
        n_jobs: int | None = None,
        device: str = "auto",
        categorical_features: parameters.Marks = None,
        unknown_categories: str = "missing",
    ) -> None:
        parameters.store(**locals())


@documented(criterion=VALUE_PARAMETERS, shared=_SHARED)
class DecisionTreeRegressor(Tree, CartRegressor):
    """A CART tree for values.

    Parameters
    ----------
    {criterion}
    {shared}

    Examples
    --------
    >>> import gpuboost as gb
    >>> gb.DecisionTreeRegressor().fit([[1], [2], [3]], [5, 5, 9]).predict([[0], [7]])
    array([5., 9.])
    """

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: parameters.Seed = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        max_bins: int | None = None,
        n_jobs: int | None = None,
        device: str = "auto",
        categorical_features: parameters.Marks = None,
        unknown_categories: str = "missing",
    ) -> None:
        parameters.store(**locals())

    def _compute_partial_dependence_recursion(self, grid: Any, features: Any) -> Array:
        """scikit-learn's ``partial_dependence`` calls this on whatever passes for its tree."""
        points = read_table(open_table(grid), self._schema.select(features), False).astype(float)
        return np.array([self.tree_.partial_dependence(point, features) for point in points])


class ExtraTreeClassifier(DecisionTreeClassifier):
    """A DecisionTreeClassifier whose defaults are ``splitter="random", max_features="sqrt"``."""

    __init__ = partialmethod(
        DecisionTreeClassifier.__init__, splitter="random", max_features="sqrt"
    )


class ExtraTreeRegressor(DecisionTreeRegressor):
    """A DecisionTreeRegressor whose defaults are ``splitter="random", max_features=1.0``."""

    __init__ = partialmethod(DecisionTreeRegressor.__init__, splitter="random", max_features=1.0)


# scikit-learn's plot_tree and export_text take only instances of its own classes.
sklearn.tree.DecisionTreeClassifier.register(DecisionTreeClassifier)
sklearn.tree.DecisionTreeRegressor.register(DecisionTreeRegressor)
