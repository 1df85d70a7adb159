"""What single CART trees and forests of them share."""

from abc import abstractmethod
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import metadata_routing

from gpuboost.backends.base import Backend
from gpuboost.backends.chunks import Chunks
from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.layout import Array, Entries, Ranks, Routes
from gpuboost.backends.sparse import SparseTable
from gpuboost.data.ranks import encode_chunks, rank_table
from gpuboost.data.sparse_bins import encode_entries
from gpuboost.data.table import Table
from gpuboost.estimators import constraints, inputs, parameters
from gpuboost.estimators.base import Estimator
from gpuboost.estimators.features import TABLE_PARAMETERS, Features
from gpuboost.estimators.labels import Classifier
from gpuboost.estimators.outputs import Classes, class_outputs, value_outputs, weigh_classes
from gpuboost.estimators.placement import fitting_backend, labels_of, sorting_backend
from gpuboost.formulas.elementary import log
from gpuboost.model.branches import routes_on
from gpuboost.ops.traverse import find_leaves, traverse
from gpuboost.tree.cart import CLASS_CRITERIA, VALUE_CRITERIA, CartSettings
from gpuboost.tree.leaves import Outputs

CLASS_PARAMETERS = """criterion : "gini" (default), "entropy", "log_loss", "gain_ratio" or "error"
    "log_loss" is entropy. "gain_ratio" divides its gain by the entropy of the two sides' sizes.
    "error" is the weight of misclassified rows; where no split lowers it, Gini decides.
class_weight : dict, list of dicts, "balanced" or None, default=None
    Multiplies the rows' weights. Several outputs take a dict each."""
VALUE_PARAMETERS = """criterion : "squared_error" (default), "poisson" or "absolute_error"
    "friedman_mse" is squared error. Absolute error predicts medians, and is much slower."""
TREE_PARAMETERS = f"""max_depth : int or None, default=None
    The most splits from a root to a leaf.
min_samples_split, min_samples_leaf : int or float, default=2 and 1
    The fewest rows in a node that splits, and in a leaf. A float is a fraction of the rows.
min_weight_fraction_leaf : float, default=0.0
    The least share of the weight in a leaf.
max_features : int, float, "sqrt", "log2" or None
    How many features each node chooses among. A float is a fraction.
max_leaf_nodes : int or None, default=None
    Grow best-first, up to this many leaves.
min_impurity_decrease : float, default=0.0
    The least that a split must lower the impurity, times its node's share of the weight.
ccp_alpha : float, default=0.0
    Prune to the subtree of least impurity plus this for each leaf.
{constraints.CONSTRAINT_PARAMETERS}
random_state : int, RandomState or None, default=None
    Seeds the draws, and ties between features.
max_bins : int or None, default=None
    None splits exactly. From 2 to 255 cuts each column at its weighted quantiles first.
n_jobs : int or None, default=None
    CPU threads. None and -1 are every core that the process may use.
device : "auto", "cpu", "cuda" or "cuda:N", default="auto"
    The model is the same on every device.
{TABLE_PARAMETERS}"""
NOT_METADATA = {"check_input": metadata_routing.UNUSED}


class Prepared(NamedTuple):
    """A fit's inputs on its device."""

    X: Array
    ranks: Ranks | Entries | Table
    outputs: Outputs
    classes: Classes | None
    weights: Array | None  # with the class weights, over 2**weight_exponent
    weight_exponent: int


class CartEstimator(MultiOutputMixin, Features, Estimator):  # type: ignore[misc]
    """Predicts from the mean of its trees' leaf values."""

    classes_: Any
    n_classes_: Any
    _rules: ClassVar[dict[str, parameters.Rule]] = {
        "max_bins": parameters.BINS_OR_NONE,
        **constraints.CONSTRAINT_RULES,
    }
    __metadata_request__predict: ClassVar = NOT_METADATA
    __metadata_request__predict_proba: ClassVar = NOT_METADATA

    @abstractmethod
    def _routes(self) -> Routes: ...

    @abstractmethod
    def _prepare_outputs(
        self, backend: Backend, y: list[Array]
    ) -> tuple[Outputs, Classes | None]: ...

    def _settings(self, n_rows: int, n_features: int) -> CartSettings:
        """``n_features`` is how many a tree has. Constraints are on the whole table's columns."""
        features = constraints.resolve_features(self.interaction_cst, self._schema)
        return CartSettings(
            criterion=self.criterion.replace("friedman_mse", "squared_error"),
            shape=parameters.resolve_shape(self, n_features)._replace(features=features),
            random=self.splitter == "random",
            min_samples_leaf=parameters.resolve_rows(self.min_samples_leaf, n_rows, 1),
            min_samples_split=parameters.resolve_rows(self.min_samples_split, n_rows, 2),
            min_weight_fraction_leaf=float(self.min_weight_fraction_leaf),
            min_impurity_decrease=float(self.min_impurity_decrease),
            ccp_alpha=float(self.ccp_alpha),
            signs=constraints.resolve_signs(self.monotonic_cst, self._schema),
        )

    def _backend_for(self, X: Array, n_trees: int) -> Backend:
        shape = parameters.resolve_shape(self, X.shape[1])
        if isinstance(X, Chunks):
            return fitting_backend(self, X, n_trees, 1, min(shape.max_depth or 16, 16))
        return sorting_backend(self, X, n_trees, shape)

    def _prepare(
        self, backend: Backend, X: Array, y: list[Array], sample_weight: Any, class_weight: Any
    ) -> Prepared:
        outputs, classes = self._prepare_outputs(backend, y)
        self._check_monotone_outputs(len(y), classes)
        weights, exponent = inputs.check_weights(backend, sample_weight, X.shape[0])
        if classes is not None and class_weight is not None:
            product = weigh_classes(backend, outputs, classes, class_weight, weights)
            product = product if weights is None else product * weights
            weights, more = inputs.normalise_weights(backend, product, "class_weight")
            exponent += more
        X = backend.receive(X)
        max_bins = self.max_bins and int(self.max_bins)
        encoders: dict[type, Any] = {SparseTable: encode_entries, Chunks: encode_chunks}
        encode = encoders.get(type(X), rank_table)
        ranks = encode(backend, X, weights, max_bins, self._schema.is_categorical)
        return Prepared(X, ranks, outputs, classes, weights, exponent)

    def _check_monotone_outputs(self, n_outputs: int, classes: Classes | None) -> None:
        given = self.monotonic_cst
        if given is None or not any(given.values() if isinstance(given, Mapping) else given):
            return
        if n_outputs > 1:
            raise ValueError(
                "Monotonicity constraints are not supported with multiple outputs in a CART tree: "
                f"monotonic_cst needs one output, and y has {n_outputs}."
            )
        constraints.refuse_multiclass(len(classes[0]) if classes else 0)

    def _note_outputs(self, n_outputs: int, classes: Classes | None) -> None:
        self.n_outputs_ = n_outputs
        if classes is not None:
            sizes = np.array([len(labels) for labels in classes])
            self.classes_, self.n_classes_ = (
                (classes, sizes) if n_outputs > 1 else (*classes, *sizes)
            )

    def _mean_values(self, X: Any, finish: Any = lambda backend, means: means) -> Array:
        """Apply ``finish`` to the means [V, N], and return its result where ``X`` lies."""
        X, routes = self._check_for_prediction(X), self._routes()

        def job(backend: Backend, X: Array) -> Array:
            sums = traverse(backend, X, routes_on(backend, routes))
            sums /= float(len(routes.roots))
            return finish(backend, sums)

        return self._on_device(X, int(routes.depths.sum()), routes.width, job)

    def _host_leaves(self, X: Array) -> Array:
        """The numbers [T, N] of the leaves that the rows of a checked table reach."""
        routes = self._routes()
        leaves = self._on_device(
            X,
            int(routes.depths.sum()),
            len(routes.roots),
            lambda backend, X: find_leaves(backend, X, routes_on(backend, routes)),
        )
        return on_host(leaves)


class CartRegressor(RegressorMixin, CartEstimator):  # type: ignore[misc]
    _rules = CartEstimator._rules | {
        "criterion": parameters.one_of(*VALUE_CRITERIA, "friedman_mse")
    }

    def predict(self, X: Any, check_input: bool = True) -> Array:
        """A value for each row, or (rows, outputs)."""
        means = self._mean_values(X)
        return means[0, :] if self.n_outputs_ == 1 else means.T

    def _prepare_outputs(self, backend: Backend, y: list[Array]) -> tuple[Outputs, None]:
        return value_outputs(backend, y, self.criterion), None


class CartClassifier(Classifier, CartEstimator):
    _rules = CartEstimator._rules | {"criterion": parameters.one_of(*CLASS_CRITERIA)}

    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        """Probabilities (rows, classes) ordered as ``classes_``; a list for several outputs."""
        return self._by_output(self._mean_values(X))

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of ``predict_proba``."""
        return self._by_output(self._mean_values(X, lambda backend, p: backend.evaluate(log, p)))

    def predict(self, X: Any, check_input: bool = True) -> Array:
        """The likeliest label for each row, or (rows, outputs)."""

        def likeliest(backend: Backend, shares: Array) -> Array:
            if self.n_outputs_ == 1:
                return backend.xp.argmax(shares, axis=0)
            return backend.xp.stack(
                [backend.xp.argmax(shares[at, :], axis=0) for at in self._spans]
            )

        numbers = self._mean_values(X, likeliest)
        if self.n_outputs_ == 1:
            return labels_of(numbers, self.classes_)
        for at, span in enumerate(self._spans):
            numbers[at, :] += span.start
        return labels_of(numbers.T, np.concatenate(self.classes_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _spans(self) -> list[slice]:
        """Where each output's classes lie among the leaves' values."""
        bounds = accumulate(np.atleast_1d(self.n_classes_).tolist(), initial=0)
        return [slice(*pair) for pair in pairwise(bounds)]

    def _by_output(self, by_class: Array) -> Any:
        parts = [by_class[span, :].T for span in self._spans]
        return parts[0] if self.n_outputs_ == 1 else parts

    def _prepare_outputs(self, backend: Backend, y: list[Array]) -> tuple[Outputs, Classes]:
        return class_outputs(backend, y)
