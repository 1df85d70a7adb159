"""GPUBoostClassifier and GPUBoostRegressor."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from gpuboost.auto.fitting import Fitted
from gpuboost.auto.members import ROUNDS_PER_CHECK
from gpuboost.auto.plan import MAX_EFFORT
from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.host import HostBackend
from gpuboost.backends.layout import Array
from gpuboost.estimators import boosted_classes, boosted_values, constraints, parameters, tree_sums
from gpuboost.estimators.automatic_fit import fit_automatic
from gpuboost.estimators.base import documented
from gpuboost.estimators.boosted_base import Boosted, Finish
from gpuboost.estimators.boosted_rows import Given, read_offset
from gpuboost.estimators.explaining import MatrixColumns
from gpuboost.estimators.features import TABLE_ATTRIBUTES, TABLE_PARAMETERS
from gpuboost.explain.derived_names import matrix_schema
from gpuboost.model.tree_sum import TreeSum

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gpuboost.formats.onnx_graph import Value

_PARAMETERS = f"""effort : int, default=3
    From 1 to {MAX_EFFORT}. More takes longer, and is more accurate.
{constraints.CONSTRAINT_PARAMETERS}
random_state : int, RandomState or None, default=None
    Seeds the folds and the trees.
{parameters.DEVICE_PARAMETERS}
{TABLE_PARAMETERS}

Attributes
----------
oof_score_ : float
    The mean loss on rows that the trees did not see: out of fold, or in ``X_val``.
choices_ : dict
    The number of "folds", the "members" with the settings, rounds, weight and loss of each,
    and the names of the "derived_columns".
forest_ : Forest
    All the trees. They split the user's columns, and then the derived ones.
device_ : str
    Where the fit ran: "cpu" or "cuda:N".
n_outputs_ : int
    The number of columns of ``y``.
{TABLE_ATTRIBUTES}
feature_importances_ : ndarray
    Each column's share of the total gain, with that of the columns derived from it."""
_RULES = constraints.CONSTRAINT_RULES | {"effort": parameters.integer(1, MAX_EFFORT)}


class GPUBoost(Boosted):
    _fitted: Fitted
    _weight_exponent: int
    _rules: ClassVar[dict[str, parameters.Rule]]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit to ``X`` (rows, columns), a table as it comes. Rows of weight 0 are ignored.

        A fit that fails or is interrupted leaves the estimator as it was.

        Parameters
        ----------
        X, y, sample_weight
            ``y`` may have a column for each output.
        groups : array (rows,) or None
            A label for each row, if the model is for groups that it has not seen. The rows of a
            group then share a fold, and never see each other's targets.
        offset : array (rows,) or (rows, raw scores), or None
            Added to the raw scores. Under a log link, pass the logarithm of the exposure.
        X_val, y_val, sample_weight_val, offset_val
            Rows to stop and blend by, in place of folds, such as the latest of a series. No tree
            or target statistic learns from them.
        """
        return self._fit_or_restore(
            X,
            y,
            sample_weight,
            groups=groups,
            offset=offset,
            X_val=X_val,
            y_val=y_val,
            sample_weight_val=sample_weight_val,
            offset_val=offset_val,
        )

    @property
    def choices_(self) -> dict[str, Any]:
        check_is_fitted(self)
        members = [
            each.member._asdict()
            | {"n_rounds": each.n_rounds, "weight": each.weight, "score": float(each.curve.min())}
            for each in self._fitted.outcomes
        ]
        derived = list(self._matrix_columns().schema.names or ())[self.n_features_in_ :]
        return {"folds": self._fitted.n_boosters, "members": members, "derived_columns": derived}

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        return np.array(list(self.importances().values()))

    def plot_learning_curves(self, *, ax: Axes | None = None) -> Axes:
        """Each member's loss on the rows held out, and the round at which it is kept."""
        from gpuboost.explain.plots.charts import plot_member_curves

        check_is_fitted(self)
        curves = {
            f"{at}: depth {each.member.max_depth}, weight {each.weight:.2f}": each.curve
            for at, each in enumerate(self._fitted.outcomes)
        }
        return plot_member_curves(curves, ROUNDS_PER_CHECK, ax)

    def _fit(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> None:
        given = Given(X, y, sample_weight, options.get("offset"))
        given_val = Given.for_validation(options)
        self._adopt(*fit_automatic(self, given, given_val, options.get("groups")))

    def _adopt(self, fitted: Fitted, weight_exponent: int) -> None:
        self._fitted, self._weight_exponent = fitted, weight_exponent
        self.forest_, self.oof_score_ = fitted.forest, fitted.loss

    def _predict(self, X: Any, finish: Finish, offset: Any = None) -> Array:
        given, X = X, self._check_for_prediction(X)
        forest, shifts = self.forest_, self._host_shifts(given, X, offset)

        def job(backend: Backend, X: Array) -> Array:
            raw = forest.raw_scores(backend, self._tree_matrix(backend, X))
            return finish(backend, raw if shifts is None else raw + backend.from_host(shifts))

        return self._on_device(X, forest.steps_per_row, len(forest.baseline), job)

    def _host_shifts(self, given: Any, X: Array, offset: Any) -> NDArray[np.float64] | None:
        if offset is None:
            return None
        with HostBackend() as host:
            shape = len(self.forest_.baseline), X.shape[0]
            return read_offset(host, on_host(offset), shape, "offset")

    def _gather_trees(self) -> TreeSum:
        return tree_sums.of_blend(self._fitted, self._weight_exponent, self._loss)

    def _matrix_columns(self) -> MatrixColumns:
        derived = self._fitted.derived
        return MatrixColumns(matrix_schema(self._schema, derived), derived.sources)

    def _tree_matrix(self, backend: Backend, X: Array) -> Array:
        return self._fitted.derived.matrix(backend, X)

    def _onnx_matrix(self, matrix: Value) -> Value:
        from gpuboost.formats.onnx_derived import with_derived

        return with_derived(self._fitted.derived, matrix)


@documented(loss=boosted_classes.LOSS_PARAMETERS, shared=_PARAMETERS)
class GPUBoostClassifier(boosted_classes.BoostedClassifier, GPUBoost):
    """A blend of boosters for classification, which needs no tuning.

    Parameters
    ----------
    {loss}
    {shared}
    classes_ : ndarray
        The classes, sorted.
    n_classes_ : int
        The number of classes.

    Examples
    --------
    >>> import gpuboost as gb
    >>> X, y = [[hour] for hour in range(40)], ["cold"] * 20 + ["warm"] * 20
    >>> gb.GPUBoostClassifier(random_state=0).fit(X, y).predict([[3], [35]]).tolist()
    ['cold', 'warm']
    """

    _rules = _RULES | boosted_classes.LOSS_RULES

    def __init__(
        self,
        *,
        loss: str | Callable[..., Any] = "log_loss",
        effort: int = 3,
        class_weight: Any = None,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        random_state: parameters.Seed = None,
        n_jobs: int | None = None,
        device: str = "auto",
        categorical_features: parameters.Marks = None,
        unknown_categories: str = "missing",
    ) -> None:
        parameters.store(**locals())


@documented(loss=boosted_values.LOSS_PARAMETERS, shared=_PARAMETERS)
class GPUBoostRegressor(boosted_values.BoostedRegressor, GPUBoost):
    """A blend of boosters for regression, which needs no tuning.

    Parameters
    ----------
    {loss}
    {shared}

    Examples
    --------
    >>> import gpuboost as gb
    >>> X, y = [[hour] for hour in range(40)], [5] * 20 + [9] * 20
    >>> gb.GPUBoostRegressor(random_state=0).fit(X, y).predict([[3], [35]]).round()
    array([5., 9.])
    """

    _rules = _RULES | boosted_values.LOSS_RULES

    def __init__(
        self,
        *,
        loss: str | Callable[..., Any] = "squared_error",
        alpha: Any = 0.9,
        power: float = 1.5,
        effort: int = 3,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        random_state: parameters.Seed = None,
        n_jobs: int | None = None,
        device: str = "auto",
        categorical_features: parameters.Marks = None,
        unknown_categories: str = "missing",
    ) -> None:
        parameters.store(**locals())
