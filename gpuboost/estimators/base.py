"""What every estimator does around its own work."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gpuboost import progress
from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.layout import Array
from gpuboost.data.sources import is_dask
from gpuboost.estimators import inputs, lazy, parameters
from gpuboost.estimators.explaining import Explaining
from gpuboost.estimators.exporting import Exporting
from gpuboost.estimators.placement import deliver, predicting_backend, streamed_if_large
from gpuboost.estimators.recovery import Fallback, undone_on_failure
from gpuboost.estimators.shap import ShapValues
from gpuboost.model.tree_sum import NoTreeSumError, TreeSum


def documented(**sections: str) -> Callable[[Any], Any]:
    """Fills the ``{name}`` marks in a class's docstring, so that shared text is written once."""

    def fill(cls: Any) -> Any:
        for name, text in sections.items():
            cls.__doc__ = (cls.__doc__ or "").replace(f"{{{name}}}", text)
        return cls

    return fill


class Estimator(Explaining, Exporting, ShapValues, BaseEstimator, ABC):  # type: ignore[misc]
    # For parameters that parameters.RULES lacks, or that this class reads differently.
    _rules: ClassVar[Mapping[str, parameters.Rule]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        lazy.guard_methods(cls)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to ``X`` (rows, columns): a frame, an array, a sparse matrix or a list of rows.

        Columns may hold numbers, text, categories, dates and times. None, NaN and nulls are
        missing. Rows of weight 0 are ignored.

        A fit that fails or is interrupted leaves the estimator as it was.
        """
        return self._fit_or_restore(X, y, sample_weight)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, with no pickle in it, for ``gpuboost.load``.

        A file that is there stays whole until the new one is. A model that holds a function or
        another library's estimator raises a ValueError: it needs pickle.
        """
        from gpuboost.saving.models import save  # which imports every estimator

        save(self, path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    @abstractmethod
    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        """It must replace attributes, and never change one in place."""

    def _check_fitted(self) -> None:
        # scikit-learn's check builds the tags, which takes longer than predicting a row.
        if "n_features_in_" not in vars(self):
            check_is_fitted(self)

    def _own_trees(self) -> TreeSum:
        """The trees, even where the output is not their sum. Raises if there are none."""
        self._check_fitted()
        return self._gather_trees()

    def _tree_sum(self) -> TreeSum:
        """The sum that is the raw score: ``decision_function`` if there is one, or else
        ``predict_proba``, or ``predict`` before the link."""
        trees = self._own_trees()
        if trees.obstacle:
            raise NoTreeSumError(
                f"The output of this {type(self).__name__} is not a sum of trees: {trees.obstacle}."
            )
        return trees

    def _gather_trees(self) -> TreeSum:
        raise NoTreeSumError(f"{type(self).__name__} does not give access to its trees.")

    def _fit_or_restore(self, *arguments: Any, **options: Any) -> Self:
        parameters.check_parameters(vars(self), **self._rules)
        if any(map(is_dask, (*arguments, *options.values()))):
            from gpuboost.cluster import fitting  # which imports Dask

            with undone_on_failure(self), progress.watching(self):
                fitting.fit(self, *arguments, **options)
            return self
        fallback = Fallback(self, arguments[0], draws_seed=True)
        with fallback.first_try(), undone_on_failure(self), progress.watching(self):
            self._fit(*arguments, **options)
            return self
        with fallback.on_cpu(), undone_on_failure(self), progress.watching(self):
            self._fit(*map(on_host, arguments), **{k: on_host(v) for k, v in options.items()})
        return self

    def _check_for_prediction(self, X: Any) -> Array:
        self._check_fitted()
        parameters.check_parameters({"device": self.device, "n_jobs": self.n_jobs})
        return inputs.check_table(self, X, fitting=False)

    def _on_device(
        self,
        X: Array,
        steps_per_row: int,
        width: int,
        job: Callable[[Backend, Array], Array],
        takes_chunks: bool = False,
    ) -> Array:
        """Run a job on a checked ``X`` on the best device, and return its result where X lies."""

        def attempt(table: Array) -> Array:
            with predicting_backend(self, table, steps_per_row, width) as backend:
                if backend.is_host and type(X) is np.ndarray:  # nothing has to move
                    return job(backend, X)
                table = streamed_if_large(backend, table) if takes_chunks else table
                return deliver(backend, job(backend, backend.receive(table)), like=X)

        try:
            return attempt(X)
        except Exception:  # entering the fallback only now spares a small job its cost
            fallback = Fallback(self, X)
            with fallback.first_try():
                raise
        with fallback.on_cpu():
            return attempt(on_host(X))
