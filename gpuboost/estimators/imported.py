"""The estimators that ``from_treelite`` returns."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.layout import Array
from gpuboost.data.columns import Kind
from gpuboost.data.schema import KnownLevels
from gpuboost.data.sparse_tables import is_sparse
from gpuboost.estimators import parameters
from gpuboost.estimators.base import Estimator
from gpuboost.estimators.boosted_base import by_row
from gpuboost.estimators.explaining import MatrixColumns
from gpuboost.estimators.features import Features
from gpuboost.estimators.labels import accuracy
from gpuboost.estimators.lazy import minding_dask
from gpuboost.estimators.placement import labels_of, like
from gpuboost.formulas.elementary import exp
from gpuboost.formulas.losses import sigmoid
from gpuboost.model.tree_sum import Link, TreeSum
from gpuboost.ops.elementwise import map_rows
from gpuboost.ops.probabilities import softmax

if TYPE_CHECKING:
    from gpuboost.formats.onnx_graph import Value


class Imported(Features, Estimator):
    categorical_features = None
    _trees: TreeSum
    _listed: dict[int, NDArray[np.int64]]  # see treelite_reader.Reading
    _takes_sparse: bool
    _reads_codes: bool  # see peers.Peer

    def __init__(
        self,
        *,
        unknown_categories: str = "missing",
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        parameters.store(**locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> NoReturn:
        """Raises. It is there because scikit-learn's tools take nothing without it."""
        self._fit(X, y, sample_weight)

    def save(self, path: str | os.PathLike[str]) -> NoReturn:
        """Raises: the file format has no imported models."""
        raise ValueError("An imported model needs pickle or joblib, or else keep the original.")

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        return np.array([*self.importances().values()])

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> NoReturn:
        raise TypeError(
            "An imported model cannot be fitted. Fit the original, and import it again."
        )

    def _gather_trees(self) -> TreeSum:
        return self._trees

    def _check_for_prediction(self, X: Any) -> Array:
        names, known = tuple(map(str, getattr(X, "columns", ()))), self._schema.names
        if names != known and tuple(name.replace(" ", "_") for name in names) == known:
            raise ValueError(
                "X has spaces in its names where this model has underscores, as LightGBM writes "
                "them. Give from_treelite feature_names=X.columns."
            )
        matrix = super()._check_for_prediction(X)
        if is_sparse(X) and not self._takes_sparse:
            raise ValueError(
                "This imported model takes no sparse table: XGBoost and Treelite read an unstored "
                "entry as missing, and codes of categories must be dense. Pass an array."
            )
        dtypes = enumerate(getattr(X, "dtypes", ()) if self._reads_codes else ())
        categorical = {at for at, dtype in dtypes if getattr(dtype, "name", "") == "category"}
        if unknown := sorted(categorical.difference(self._schema.recoded)):
            raise ValueError(
                f"The columns {[X.columns[at] for at in unknown]} of X are categorical, but this "
                "model does not know their levels. Pass codes, or give from_treelite categories."
            )
        return matrix

    def _predict(self, X: Any, finish: Callable[[Backend, Array], Array]) -> Array:
        """Apply ``finish`` to the raw scores [K, N], and return its result where ``X`` lies."""
        X, trees = self._check_for_prediction(X), self._trees

        def job(backend: Backend, X: Array) -> Array:
            return finish(backend, trees.raw_scores(backend, self._tree_matrix(backend, X)))

        return self._on_device(X, int(trees.branches.depths.sum()), trees.n_outputs, job)

    @property
    def _link(self) -> Link:
        return self._trees.link or Link()

    def _linked(self, backend: Backend, raw: Array) -> Array:
        name, factor, _ = self._link
        if name == "identity":
            return raw
        if name == "softmax":
            return softmax(backend, raw * factor)
        values = backend.empty(raw.shape, backend.xp.float64)
        map_rows(backend, exp if name == "exp" else sigmoid, (raw * factor,), (values,))
        return values

    # A category that no split lists may go another way than a missing one, so it gets a level.

    def _tree_matrix(self, backend: Backend, X: Array) -> Array:
        if not self._listed:
            return X
        xp = backend.xp
        matrix = xp.asarray(backend.to_float64(X), copy=True)
        for column, listed in self._listed.items():
            known, codes = backend.from_host(np.append(listed, np.inf)), xp.floor(matrix[:, column])
            places = xp.searchsorted(known[:-1], codes)
            levels = xp.where(known[places] == codes, places, len(listed))
            matrix[:, column] = xp.where(xp.isnan(codes), codes, xp.astype(levels, xp.float64))
        return matrix

    def _onnx_matrix(self, matrix: Value) -> Value:
        from gpuboost.formats.onnx_inputs import with_listed_codes

        return with_listed_codes(matrix, self._schema.n_columns, self._listed)

    def _matrix_columns(self) -> MatrixColumns:
        columns = super()._matrix_columns()
        if not self._listed:
            return columns
        schema, levels = columns.schema, columns.schema.levels_by_column()
        for column, listed in self._listed.items():
            levels[column] = KnownLevels((*map(str, listed.tolist()), "other"))
        is_coded, recoded = np.isin(range(schema.n_columns), [*self._listed]), sorted(levels)
        schema = replace(
            schema,
            kinds=np.where(is_coded, np.uint8(Kind.TEXT), schema.kinds),
            is_categorical=schema.is_categorical | is_coded,
            recoded=tuple(recoded),
            levels=tuple(levels[column] for column in recoded),
        )
        return columns._replace(schema=schema)


class ImportedRegressor(RegressorMixin, Imported):  # type: ignore[misc]
    """Another library's regressor or ranker. ``from_treelite`` makes it."""

    def predict(self, X: Any) -> Array:
        """(rows,), or (rows, outputs)."""
        return self._predict(X, lambda backend, raw: by_row(backend, self._linked(backend, raw)))


class ImportedClassifier(ClassifierMixin, Imported):  # type: ignore[misc]
    """Another library's classifier. ``from_treelite`` makes it."""

    classes_: Any  # a list for a forest of several outputs, and a line for each of several labels

    def predict(self, X: Any) -> Array:
        """The likeliest class for each row, and output."""
        if not isinstance(self.classes_, list):
            return labels_of(self._predict(X, self._likeliest), np.atleast_2d(self.classes_)[0])
        shares = self.predict_proba(X)
        pairs = zip(self.classes_, shares, strict=True)
        labels = np.column_stack([own[on_host(each).argmax(axis=1)] for own, each in pairs])
        return like(shares[0], labels) if labels.dtype.kind in "biuf" else labels

    def predict_proba(self, X: Any) -> Array:
        """(rows, classes or labels), or a list of those for a forest of several outputs."""
        shares = self._predict(X, self._probabilities)
        if not isinstance(self.classes_, list):
            return shares
        ends = np.cumsum([*map(len, self.classes_)]).tolist()
        return [
            shares[:, end - len(own) : end] for end, own in zip(ends, self.classes_, strict=True)
        ]

    @available_if(lambda self: self._link.name != "identity")  # type: ignore[untyped-decorator]
    @minding_dask
    def decision_function(self, X: Any) -> Array:
        """A booster's raw scores: (rows, classes or labels), or (rows,) for two classes."""
        return self._predict(X, by_row)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted share of rows predicted exactly."""
        return accuracy(y, self.predict(X), sample_weight)

    def _probabilities(self, backend: Backend, raw: Array) -> Array:
        return self._linked(backend, backend.xp.concat([-raw, raw]) if raw.shape[0] == 1 else raw).T

    def _likeliest(self, backend: Backend, raw: Array) -> Array:
        xp = backend.xp
        if raw.shape[0] > 1 and self.classes_.ndim == 1:
            return xp.argmax(raw, axis=0)
        return xp.astype(by_row(backend, raw) > 0.0, xp.int64)
