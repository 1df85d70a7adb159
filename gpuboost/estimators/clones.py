"""Bagging's members when they are not our trees: clones, fitted and asked on the host."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.parallel import Parallel, delayed

from gpuboost import progress
from gpuboost.backends.host import HostBackend
from gpuboost.backends.layout import Array
from gpuboost.ensemble.sampling import Sampling
from gpuboost.estimators import meta, routing
from gpuboost.estimators.base import Estimator
from gpuboost.estimators.handover import take_columns, take_rows


def fit_clones(
    ensemble: Any,
    data: meta.HostData,
    sampling: Sampling,
    seeds: Array,
    features: Array,
    metadata: dict[str, Any],
) -> list[Any]:
    """A member gets its draw as weights if it takes them, and else as a copy of the rows."""
    y = data.y if data.classes is None else data.outputs.values[0].astype(np.int64)
    template = ensemble.estimator_
    given = template, data.X, y, sampling, routing.takes_weights(template), metadata
    by_member = zip(seeds.tolist(), features, map(ensemble._constraints_for, features), strict=True)
    jobs = (delayed(_fit_clone)(*given, *own) for own in by_member)
    bar, fitted = progress.expect(len(seeds), "member"), []
    for member in Parallel(_n_workers(ensemble), verbose=ensemble.verbose, return_as="generator")(
        jobs
    ):
        fitted.append(member)
        bar.advance(1)
    return fitted


def ask(
    ensemble: Any, X: Any, question: Callable[..., Array], metadata: dict[str, Any]
) -> Iterator[Array]:
    """``question(member, its columns of X)`` for each member, in order whatever ``n_jobs`` is."""

    def answer(member: Any, columns: Array) -> Array:
        return question(member, take_columns(X, columns), **metadata)

    pairs = zip(ensemble.estimators_, ensemble.estimators_features_, strict=False)
    pool = Parallel(_n_workers(ensemble), require="sharedmem", return_as="generator")
    yield from pool(delayed(answer)(*pair) for pair in pairs)


def out_of_bag_means(
    ensemble: Any, X: Any, bags: Iterable[Array], width: int
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Like the function for our trees. A member is asked only about the rows that it left out."""
    sums, counts = np.zeros((X.shape[0], width)), np.zeros(X.shape[0])
    for member, columns, bag in zip(ensemble, ensemble.estimators_features_, bags, strict=True):
        if len(rows := np.flatnonzero(bag == 0.0)):
            values = ensemble._member_values(member, take_columns(take_rows(X, rows), columns))
            if values.shape[1] != width:
                raise ValueError(
                    f"oob_score needs {width} prediction(s) a row; members give {values.shape[1]}."
                )
            sums[rows] += values
            counts[rows] += 1
    return sums / np.maximum(counts, 1.0)[:, None], counts > 0


def _n_workers(ensemble: Any) -> int | None:
    """Our estimators have threads of their own, and have been given ``n_jobs``."""
    return 1 if isinstance(ensemble.estimator_, Estimator) else ensemble.n_jobs


def _fit_clone(
    template: Any,
    X: Any,
    y: Array,
    sampling: Sampling,
    takes_weights: bool,
    metadata: dict[str, Any],
    seed: int,
    columns: Array,
    constraints: dict[str, Any],
) -> Any:
    member, X = meta.seeded_clone(template, seed), take_columns(X, columns)
    if constraints:
        member.set_params(**constraints)
    with HostBackend() as host:
        sampler = sampling.on(host)
        drawn = sampler.counts(seed) if takes_weights else sampler.rows(seed)
    if takes_weights:
        member.fit(X, y, sample_weight=drawn, **metadata)
    else:
        own = {name: _rows_of(value, drawn, len(y)) for name, value in metadata.items()}
        member.fit(take_rows(X, drawn), y[drawn], **own)
    return member


def _rows_of(value: Any, rows: Array, n_rows: int) -> Any:
    """Metadata with an entry for each row follows the draw."""
    if isinstance(value, list | tuple):
        return [value[row] for row in rows] if len(value) == n_rows else value
    if getattr(value, "shape", ())[:1] != (n_rows,):
        return value
    return value.tocsr()[rows] if sparse.issparse(value) else getattr(value, "iloc", value)[rows]
