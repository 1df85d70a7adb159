"""SHAP values, for every estimator whose raw score is a sum of trees."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.layout import Array
from gpuboost.data.schema import Schema
from gpuboost.data.sparse_tables import is_sparse
from gpuboost.estimators.explaining import MatrixColumns
from gpuboost.estimators.placement import host_loop_backend
from gpuboost.explain.outputs import Outputs
from gpuboost.model.shap import Game, Sources, expected_values
from gpuboost.model.tree_sum import NoTreeSumError, TreeSum


class ShapValues:
    _schema: Schema
    _tree_sum: Callable[[], TreeSum]
    _check_for_prediction: Callable[..., Array]
    _on_device: Callable[..., Array]
    _matrix_columns: Callable[[], MatrixColumns]

    def shap_values(self, X: Any) -> Array:
        """Each column's share of each row's raw score: exact, path-dependent tree SHAP.

        The shape is (rows, columns), or (rows, columns, outputs) for several raw scores. A row's
        values and ``expected_value_`` add up to ``decision_function`` if there is one, or else to
        ``predict_proba``, or to ``predict`` before its link. Offsets and the scores of an ``init``
        estimator are left out.
        """
        return self._shapley_values(_kept_trees(self), self._checked_matrix(X), False)

    def shap_interaction_values(self, X: Any) -> Array:
        """SHAP values split by pairs: (rows, columns, columns), and outputs last if several.

        A pair's two cells have half its interaction each. A line adds up to ``shap_values``.
        """
        return self._shapley_values(_kept_trees(self), self._checked_matrix(X), True)

    @property
    def expected_value_(self) -> Any:
        """The mean raw score of the training rows, from which SHAP values start.

        A float, or an array with one for each raw score.
        """
        try:
            expected = expected_values(self._tree_sum())
        except NoTreeSumError as error:
            raise AttributeError(f"There is no expected_value_. {error}") from error
        return float(expected[0]) if len(expected) == 1 else expected

    def explain(self, X: Any, offset: Any = None) -> Any:
        """``shap_values`` as a ``shap.Explanation``, which the shap package plots.

        It has the columns' names, and shows levels, dates and booleans as text. Its ``base_values``
        include a booster's ``offset`` and the scores of its ``init`` estimator.
        """
        from gpuboost.explain.explanation import explanation_of

        trees, table = self._explained_trees(), self._checked_matrix(X)
        bases = np.tile(expected_values(trees), (table.shape[0], 1))
        if (shifts := self._host_shifts(X, table, offset)) is not None:
            bases += shifts.T
        values = on_host(self._shapley_values(trees, table, False))
        matrix = on_host(table).toarray() if is_sparse(table) else np.array(on_host(table))
        names = _output_names(trees, getattr(self, "classes_", None))
        return explanation_of(values, bases, X, matrix, self._schema, names)

    def _tree_matrix(self, backend: Backend, X: Array) -> Array:
        """From the user's checked matrix to the one that ``_matrix_columns`` describes."""
        return X

    def _explained_trees(self) -> TreeSum:
        return self._tree_sum()

    def _tree_origin(self) -> object:
        """Something that is replaced whenever the trees change, or None if nothing is."""
        return None

    def _host_shifts(self, given: Any, X: Array, offset: Any) -> NDArray[np.float64] | None:
        """[outputs, N]: what rows add to the trees' sum, if anything."""
        if offset is not None:
            raise ValueError(f"{type(self).__name__} takes no offset.")
        return None

    def _checked_matrix(self, X: Any) -> Array:
        return self._check_for_prediction(X)

    def _shapley_values(self, trees: TreeSum, table: Array, pairs: bool) -> Array:
        game = _game_of(self, trees, table.shape[1], self._matrix_columns().sources)

        def job(backend: Backend, X: Array) -> Array:
            return game.shapley_values(backend, self._tree_matrix(backend, X), pairs)

        width = math.prod(game.shape(pairs))
        values = self._on_device(table, game.steps_per_row(pairs), width, job)
        return values[..., 0] if trees.n_outputs == 1 else values


def _output_names(trees: TreeSum, classes: Any) -> list[str]:
    """Users index by them, so classes are not quoted."""
    if isinstance(classes, np.ndarray) and classes.shape == (trees.n_outputs,):
        return list(map(str, classes))
    return Outputs.of(trees, classes).names


class _Kept(NamedTuple):
    settings: tuple[Any, ...]
    arrays: list[NDArray[Any]]
    game: Game


# Kept outside, so that explaining changes nothing that is saved or pickled.
_GAMES: WeakKeyDictionary[ShapValues, _Kept] = WeakKeyDictionary()
_TREES: WeakKeyDictionary[ShapValues, tuple[object, TreeSum]] = WeakKeyDictionary()


def _kept_trees(estimator: ShapValues) -> TreeSum:
    """Gathering the trees takes about as long as explaining a row."""
    if (origin := estimator._tree_origin()) is None:
        return estimator._explained_trees()
    kept = _TREES.get(estimator)
    if not kept or kept[0] is not origin:
        kept = _TREES[estimator] = origin, estimator._explained_trees()
    return kept[1]


def _game_of(estimator: ShapValues, trees: TreeSum, n_sources: int, sources: Sources) -> Game:
    """Laying a game out costs more than explaining a few rows, so the last one is kept."""
    settings = trees.divisor, trees.n_outputs, n_sources, sources
    arrays: list[Any] = [*trees.branches, trees.terms, trees.covers]
    kept = _GAMES.get(estimator)
    if (
        not kept
        or kept.settings != settings
        or not all(map(_same_bits, arrays, kept.arrays, strict=True))
    ):
        with host_loop_backend(len(trees.branches.feature)) as backend:
            game = Game(backend, trees, n_sources, sources)
        kept = _GAMES[estimator] = _Kept(settings, arrays, game)
    return kept.game


def _same_bits(one: NDArray[Any], other: NDArray[Any]) -> bool:
    bits = f"u{one.itemsize}"
    return one is other or np.array_equal(one.view(bits), other.view(bits))
