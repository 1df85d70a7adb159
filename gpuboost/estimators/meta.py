"""What ensembles over any estimator share.

Our own trees grow on a table that is encoded once, and predict in one traversal. Any other member
is cloned, and fitted and asked on the host.
"""

import copy
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import MetaEstimatorMixin, clone, is_classifier, is_regressor
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import gpu_of, on_host
from gpuboost.backends.host import HostBackend
from gpuboost.backends.layout import Array
from gpuboost.data.sources import Names, native_frame, open_table
from gpuboost.data.sparse_tables import is_sparse, sparse_table
from gpuboost.ensemble.sampling import member_seeds
from gpuboost.estimators import constraints, handover, inputs, members, parameters, trees
from gpuboost.estimators.base import Estimator
from gpuboost.estimators.features import (
    TABLE_ATTRIBUTES,
    TABLE_PARAMETERS,
    Features,
    check_columns,
    note_columns,
)
from gpuboost.estimators.outputs import Classes, class_outputs, value_outputs, weigh_classes
from gpuboost.estimators.placement import like
from gpuboost.tree.leaves import Outputs

META_PARAMETERS = f"""random_state : int, RandomState or None, default=None
    Seeds the draws, and replaces every ``random_state`` of each member.
base_estimator : estimator or None, default=None
    Another name for ``estimator``.
max_bins : int or None, default=None
    From 2 to 255, in place of the members' own. Only for members from this library.
device : "auto", "cpu", "cuda" or "cuda:N", default="auto"
    Where members from this library run; "auto" leaves it to them. Others run on the CPU.
{TABLE_PARAMETERS}
    This and ``categorical_features`` are for members from this library, whose own apply if these
    are left as they are."""
META_ATTRIBUTES = f"""estimator_ : estimator
    What the members are copies of.
estimators_ : list
    The fitted members.
device_ : str
    Where the fit ran: "cpu" or "cuda:N".
{TABLE_ATTRIBUTES}
    This and ``is_categorical_`` exist only with members from this library."""

# A subclass may fit in a way of its own, so it is treated like any other estimator.
_OWN_TREES = (
    trees.DecisionTreeClassifier,
    trees.DecisionTreeRegressor,
    trees.ExtraTreeClassifier,
    trees.ExtraTreeRegressor,
)
_ESTIMATOR = parameters.either(
    parameters.Rule(
        "an estimator with fit, predict and get_params",
        lambda value: (
            not isinstance(value, type)
            and all(hasattr(value, name) for name in ("fit", "predict", "get_params"))
        ),
    ),
    parameters.NONE,
)


class HostData(NamedTuple):
    """A fit's inputs for members that are not our trees. The rest is as in ``Prepared``."""

    X: Any
    y: NDArray[Any]
    outputs: Outputs
    classes: Classes | None
    weights: Array | None
    weight_exponent: int


class MetaEstimator(MetaEstimatorMixin, members.MemberList, Features, Estimator):  # type: ignore[misc]
    classes_: Any
    _joined: members.Joined | None  # None unless the members are our trees
    _frame_names: Names | None  # of a frame that other members got as it came
    _rules: ClassVar[dict[str, parameters.Rule]] = {
        "estimator": _ESTIMATOR,
        "base_estimator": _ESTIMATOR,
        "max_bins": parameters.BINS_OR_NONE,
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(AttributeError, TypeError):  # a member need not have tags
            given = get_tags(self._given_estimator()).input_tags
            for name in ("allow_nan", "sparse", "string", "categorical"):
                setattr(tags.input_tags, name, getattr(given, name))
        return tags

    @abstractmethod
    def _default_estimator(self) -> trees.Tree: ...

    def _given_estimator(self) -> Any:
        given = self.base_estimator if self.estimator is None else self.estimator
        return self._default_estimator() if given is None else given

    def _choose_template(self, kept: list[Any]) -> None:
        """Sets ``estimator_``, and ``_joined`` if it and the ``kept`` members are our trees."""
        if self.estimator is not None and self.base_estimator is not None:
            raise ValueError("base_estimator is another name for estimator; give only one.")
        template = self.estimator_ = clone(self._given_estimator())
        name = type(template).__name__
        if is_classifier(self) and hasattr(template, "__sklearn_tags__") and is_regressor(template):
            raise ValueError(f"estimator must be a classifier; {name} is a regressor.")
        if isinstance(template, Estimator):
            template.set_params(**self._overrides())
            parameters.check_parameters(vars(template), **template._rules)
        elif self.max_bins is not None or self.device.startswith("cuda"):
            raise ValueError(
                f"max_bins and a CUDA device are for gpuboost's estimators, which {name} is not; "
                f"got max_bins={self.max_bins} and device={self.device!r}."
            )
        if not self._takes_matrix() and self._own_reading() != (False, False):
            raise ValueError(
                "categorical_features and unknown_categories are for members that gpuboost "
                f"reads the table for; {name} gets it as it comes."
            )
        are_own = all(type(each) in _OWN_TREES for each in (template, *kept))
        are_own = are_own and is_classifier(template) == is_classifier(self)
        self._joined = members.Joined() if are_own else None

    def _overrides(self) -> dict[str, Any]:
        """The parameters that replace those of members from this library."""
        given = {name: getattr(self, name) for name in ("device", "n_jobs", "max_bins")}
        return {name: value for name, value in given.items() if value not in (None, "auto")}

    def _seeds(self, first: int) -> Array:
        seed = parameters.resolve_seed(self.random_state)
        return member_seeds(seed, first, int(self.n_estimators))

    def _own_reading(self) -> tuple[bool, bool]:
        """Whether ``categorical_features`` and ``unknown_categories`` say anything."""
        has_marks = not isinstance(self.categorical_features, str | None)
        return has_marks, self.unknown_categories != "missing"

    def _reading(self) -> tuple[parameters.Marks, str]:
        member = self._given_estimator()
        marks, unknown = member._reading() if isinstance(member, Features) else (None, "missing")
        has_marks, has_unknown = self._own_reading()
        return (
            self.categorical_features if has_marks else marks,
            self.unknown_categories if has_unknown else unknown,
        )

    def _takes_matrix(self) -> bool:
        return handover.takes_matrix(self._given_estimator())

    def _check_table(self, X: Any, fitting: bool, sample_weight: Any = None) -> Any:
        """The matrix for our trees, and for other members what they are to be handed."""
        # A warm start may change the template, but not how the table is read.
        if not (self._takes_matrix() if fitting else hasattr(self, "_schema")):
            return self._check_for_others(X, fitting)
        matrix = inputs.check_table(self, X, fitting, sample_weight)
        if self._joined is None:
            return handover.table_for(self.estimator_, X, matrix, self._schema)
        self.estimator_._schema = self._schema
        return matrix

    def _check_for_others(self, X: Any, fitting: bool) -> Any:
        """What other members accept is for them to say: text, sparse tables, more dimensions.

        As in scikit-learn they get an array, unless that would lose the types of a frame.
        """
        frame = native_frame(X)
        if fitting:
            self.__dict__.pop("_schema", None)
            is_typed = handover.is_frame_of_more_than_numbers(frame)
            self._frame_names = open_table(frame).names if is_typed else None
        if frame is not None and self._frame_names is not None:
            source = open_table(frame)
            if fitting:
                note_columns(self, source.shape[1], source.labels)
            check_columns(self, self._frame_names, source.shape[1], source.names)
            return frame
        if gpu_of(X) is not None:
            array = sparse_table(X) if is_sparse(X) else open_table(X).block
            return validate_data(self, array, reset=fitting, skip_check_array=True)
        X = X if frame is None else frame
        if np.ma.is_masked(X):
            X = X.astype(np.result_type(X.dtype, np.float32)).filled(np.nan)
        lenient = {"dtype": None, "ensure_all_finite": False, "allow_nd": True}
        return validate_data(self, X, reset=fitting, accept_sparse=["csr", "csc"], **lenient)

    def _check_for_prediction(self, X: Any) -> Any:
        self._check_fitted()
        if self._joined is None:
            return self._check_table(X, fitting=False)
        return super()._check_for_prediction(X)

    def _checked_matrix(self, X: Any) -> Array:
        return super()._check_for_prediction(X)  # and not the table that members are handed

    def _host_data(self, backend: Backend, X: Any, y: list[Array], sample_weight: Any) -> HostData:
        outputs, classes = (
            class_outputs(backend, y)
            if is_classifier(self)
            else (value_outputs(backend, y, "squared_error"), None)
        )
        y = [on_host(column) for column in y]
        if classes is None:  # members get numbers, also where y held them as objects
            y = [each if each.dtype.kind in "iuf" else each.astype(np.float64) for each in y]
        weights = inputs.check_weights(backend, sample_weight, X.shape[0])
        table = y[0] if len(y) == 1 else np.column_stack(y)
        return HostData(handover.to_host(X), table, outputs, classes, *weights)

    def _note_classes(self, classes: Classes | None) -> None:
        if classes is not None:
            self.classes_, self.n_classes_ = classes[0], len(classes[0])

    def _constraints_for(self, columns: NDArray[np.int64]) -> dict[str, Any]:
        """The template's are on the whole table. These are for a member that gets ``columns``."""
        if np.array_equal(columns, np.arange(self.n_features_in_)):
            return {}
        return constraints.for_columns(self.estimator_, getattr(self, "_schema", None), columns)

    def _restate_constraints(self) -> None:
        """For the trees of this fit, which still share the template's parameters."""
        for member, columns in zip(self, getattr(self, "estimators_features_", ()), strict=False):
            pairs = [
                (vars(member)[name], vars(self.estimator_)[name])
                for name in constraints.CONSTRAINT_RULES
            ]
            if any(own is given and not isinstance(own, str | None) for own, given in pairs):
                vars(member).update(self._constraints_for(columns))

    def _finish_fit(self, device: str) -> None:
        if self._joined is None:
            self.device_ = getattr(self.estimators_[-1], "device_", device)
        else:
            self.device_ = device
            self._restate_constraints()
            self._joined.grove(self.estimators_)  # now, so that predicting changes no member

    def _run(self, X: Any, steps: int, width: int, job: Callable[[Backend, Any], Array]) -> Array:
        """Like ``_on_device``, but on the host unless the members are our trees."""
        if self._joined is not None:
            placed, overrides = self.estimator_, self._overrides()
            if not overrides.items() <= vars(placed).items():  # they were set after the fit
                placed = copy.copy(placed)
                vars(placed).update(overrides)
            return placed._on_device(X, steps, width, job)
        with HostBackend() as backend:
            where = X.matrix if isinstance(X, handover.ReadTable) else X
            return like(where, job(backend, handover.to_host(X)))


def seeded_clone(template: Any, seed: int) -> Any:
    member = clone(template)
    names = sorted(name for name in member.get_params() if name.split("__")[-1] == "random_state")
    # Some libraries take only seeds below 2**31.
    seeds = dict(zip(names, (member_seeds(seed, 0, len(names)) >> 1).tolist(), strict=True))
    if isinstance(member, Estimator):
        seeds["random_state"] = seed
    if seeds:
        member.set_params(**seeds)
    return member


def with_class_weight(
    backend: Backend, tree: trees.Tree, outputs: Outputs, classes: Classes | None, weights: Array
) -> Array:
    """One member's row weights, times the tree's ``class_weight``."""
    if classes is None or tree.class_weight is None:
        return weights
    product = weights * weigh_classes(backend, outputs, classes, tree.class_weight, weights)
    inputs.normalise_weights(backend, product, "class_weight")  # refuses a product of zeros
    return product


def class_numbers(classes: NDArray[Any], labels: Any, source: str) -> NDArray[np.int64]:
    labels = np.asarray(labels)
    with suppress(TypeError):
        numbers = np.minimum(classes.searchsorted(labels), len(classes) - 1)
        if (classes[numbers] == labels).all():
            return np.asarray(numbers, np.int64)
    raise ValueError(f"{source} holds labels that are not among the classes {classes}.")


def probabilities_of(
    member: Any, method: str, X: Any, classes: NDArray[Any], **metadata: Any
) -> NDArray[np.float64]:
    """[N, K], though the member may have seen fewer classes. "predict" counts as certainty."""
    found, source = getattr(member, method)(X, **metadata), f"{type(member).__name__}.{method}"
    table = np.full((X.shape[0], len(classes)), -np.inf if method == "predict_log_proba" else 0.0)
    if method == "predict":
        table[np.arange(len(table)), class_numbers(classes, np.ravel(found), source)] = 1.0
    else:
        table[:, class_numbers(classes, getattr(member, "classes_", classes), source)] = found
    return table
