"""One call of GPUBoost's ``fit``: from its arguments to a problem for ``gpuboost.auto``."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuboost.auto.fitting import Fitted, fit_blend
from gpuboost.auto.folds import deal_folds, validated
from gpuboost.auto.plan import plan_for
from gpuboost.auto.problem import Problem
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.sparse import SparseTable
from gpuboost.ensemble.class_losses import ClassLoss
from gpuboost.ensemble.rounds import Training
from gpuboost.estimators import constraints, inputs, parameters
from gpuboost.estimators.boosted_base import Boosted
from gpuboost.estimators.boosted_rows import Given, Rows
from gpuboost.estimators.boosted_start import find_baseline, first_scores
from gpuboost.estimators.placement import fitting_backend
from gpuboost.estimators.queries import number_labels
from gpuboost.model.forest import Forest, Trees

# A larger table with under this share of entries is fitted as a sparse one, however it came.
MAX_DENSE_CELLS = 2**26
SPARSE_SHARE = 1 / 16
# For choosing the device only.
USUAL_ROUNDS, USUAL_DEPTH = 300, 6


def fit_automatic(
    model: Any, given: Given, given_val: Given | None, groups: Any
) -> tuple[Fitted, int]:
    """Also returns the exponent of the weights' unit."""
    X = inputs.check_table(model, given.X, True, given.sample_weight)
    columns = model._target_columns(given, X.shape[0])
    units = np.arange(X.shape[0]) if groups is None else number_labels(groups, "groups", X.shape[0])
    is_sparse = not model._schema.recoded and _is_mostly_zeros(X)
    if isinstance(X, SparseTable) and not is_sparse:
        X = X.toarray()
    guess = plan_for(X.shape[0], X.shape[1], model._trees_per_round(columns), int(model.effort))
    n_rounds = USUAL_ROUNDS * len(guess.members) * guess.n_boosters
    with fitting_backend(
        model, X, n_rounds, model._trees_per_round(columns), USUAL_DEPTH
    ) as backend:
        model.device_ = backend.name
        y = model._learn_targets(backend, columns, False)
        model._loss = loss = model._loss_for(X)
        rows = _weighed(model, backend, model._read_rows(backend, given, X, y))
        if rows.positions is not None:
            model._check_weighted(backend, rows.y)
            units = units[rows.positions]
        units, seed = _renumbered(units), parameters.resolve_seed(model.random_state)
        plan = plan_for(len(units), X.shape[1], loss.n_outputs, int(model.effort))
        baseline = find_baseline(backend, loss.for_rows(backend, rows.y, rows.weights), rows)
        if given_val is None:
            _check_enough(units, groups)
            strata = _strata(backend, rows.y, isinstance(loss, ClassLoss))
            folds = deal_folds(units, strata, plan.n_folds, plan.n_boosters, seed)
        else:
            read = model._read_validation(backend, given_val, given)
            held = _weighed(model, backend, model._read_rows(backend, given_val, *read))
            rows, folds = _stacked(backend, rows, held), validated(units, held.y.shape[1])

        signs = constraints.resolve_signs(model.monotonic_cst, model._schema)
        if signs is not None and isinstance(loss, ClassLoss):
            constraints.refuse_multiclass(loss.n_classes)
        start = first_scores(backend, Forest(Trees.none(), baseline), rows.offset, len(folds.units))
        problem = Problem(
            training=Training(backend, loss, rows.y, rows.weights),
            X=_as_sparse(backend, rows.X) if is_sparse else rows.X,
            schema=model._schema,
            baseline=baseline,
            start=start,
            folds=folds,
            signs=signs,
            features=constraints.resolve_features(model.interaction_cst, model._schema),
            derives=not is_sparse,
            seed=seed,
        )
        return fit_blend(problem, plan), rows.exponent


def _is_mostly_zeros(X: Array) -> bool:
    n_cells = X.shape[0] * X.shape[1]
    if n_cells <= MAX_DENSE_CELLS:
        return False
    values = X.data if isinstance(X, SparseTable) else X
    return bool((values != 0).sum() < SPARSE_SHARE * n_cells)


def _as_sparse(backend: Backend, X: Array) -> SparseTable:
    return X if isinstance(X, SparseTable) else SparseTable.of(sparse.csr_array(backend.to_host(X)))


def _weighed(model: Boosted, backend: Backend, rows: Rows) -> Rows:
    rows = model._weigh(backend, rows.of_positive_weight(backend))
    return rows.of_positive_weight(backend)


def _renumbered(units: NDArray[Any]) -> NDArray[np.int64]:
    """By first appearance, so that their labels do not matter."""
    _, firsts, numbers = np.unique(units, return_index=True, return_inverse=True)
    return np.asarray(firsts.argsort().argsort()[numbers])


def _check_enough(units: NDArray[np.int64], groups: Any) -> None:
    if not units.any():
        what = "1 sample" if groups is None else "1 group"
        raise ValueError(f"Folds need at least 2, but X has {what} of positive weight. Pass X_val.")


def _strata(backend: Backend, y: Array, has_classes: bool) -> NDArray[np.int64]:
    if has_classes and y.dtype != backend.xp.float64:
        return backend.to_host(y[0, :]).astype(np.int64)
    return np.zeros(y.shape[1], np.int64)


def _stacked(backend: Backend, rows: Rows, held: Rows) -> Rows:
    """Each part keeps the unit of its own weights, since no sum takes in both."""
    xp, parts = backend.xp, (rows, held)
    if isinstance(rows.X, SparseTable):
        X = SparseTable.of(sparse.vstack([_as_sparse(backend, part.X).get() for part in parts]))
    else:
        other = backend.from_host(held.X.toarray()) if isinstance(held.X, SparseTable) else held.X
        tables = [rows.X, other]
        X = xp.concat(tables if rows.X.dtype == other.dtype else [*map(backend.to_float64, tables)])
    weights = offset = None
    if rows.weights is not None or held.weights is not None:
        ones = [xp.ones(part.y.shape[1], dtype=xp.float64) for part in parts]
        weights = xp.concat(
            [
                own if part.weights is None else part.weights
                for own, part in zip(ones, parts, strict=True)
            ]
        )
    if rows.offset is not None and held.offset is not None:
        width = max(rows.offset.shape[0], held.offset.shape[0])
        lines = [xp.broadcast_to(part.offset, (width, part.y.shape[1])) for part in parts]
        offset = xp.concat(lines, axis=1)
    y = xp.concat([rows.y, xp.astype(held.y, rows.y.dtype)], axis=1)
    return rows._replace(X=X, y=y, weights=weights, offset=offset)
