"""Forests and bagging on a cluster. Each worker gets the encoded table, and grows some members.

The table and the members are plain Dask results, so Dask copies them, recomputes those that a
dying worker takes with it, and frees them.
"""

import copy
import threading
from collections.abc import Callable, Sequence
from typing import Any

from dask.delayed import Delayed, delayed
from dask.sizeof import sizeof
from dask.utils import format_bytes
from distributed import Client

from gpuboost import progress
from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.layout import Array
from gpuboost.cluster import waiting
from gpuboost.cluster.parts import Part, is_constant, join, parts_of
from gpuboost.cluster.schemas import Survey, learn_schema
from gpuboost.cluster.tasks import as_task, until_cancelled
from gpuboost.estimators import inputs, members, notices
from gpuboost.estimators.cart import Prepared
from gpuboost.estimators.handover import ReadTable
from gpuboost.estimators.independent import Findings, Share
from gpuboost.estimators.notices import Notice
from gpuboost.estimators.recovery import Fallback

# More would even the workers out and lose less to a death, but a GPU likes many trees at once.
TASKS_PER_THREAD = 4
_USABLE_MEMORY = 0.8  # of its limit, above which Dask pauses a worker
_BY_MEMBER = ("estimators_", "estimators_features_", "_bags")


def fit_forest(
    ensemble: Any, /, client: Client, X: Any, y: Any, sample_weight: Any, **fit_params: Any
) -> None:
    """``Independent._fit``, with its steps as tasks."""
    _refuse_what_cannot_travel(ensemble, fit_params)
    kept, _ = ensemble._start_fit(sample_weight, {})
    parts = parts_of(X, y=y, sample_weight=sample_weight)
    survey = learn_schema(ensemble, client, parts, resumed=bool(kept))
    inputs.check_shape(sum(survey.n_rows), survey.schema.n_columns)
    threads, share = _threads_with_room(client, ensemble, survey), ensemble._new_members(len(kept))
    with waiting.releasing() as futures:
        futures += [table := _start_encoding(client, ensemble, survey, parts, bool(kept), threads)]
        futures += [findings := client.submit(_findings, table, pure=False)]
        found = _reporting(*waiting.result(client, findings))
        growing = [
            client.submit(as_task(_grow), table, own, pure=False, **_preferring([worker]))
            for worker, own in _deal(share, threads)
        ]
        futures += growing
        new, device = _collect(client, ensemble, growing, len(share.numbers))
        before = _without(ensemble, members.OUT_OF_BAG) if ensemble.oob_score else None
        ensemble._add_members(kept, new, found, share, device or ensemble.device_)
        if before is not None:
            arguments = table, (before, share), *growing
            futures += [scores := client.submit(as_task(_out_of_bag), *arguments, pure=False)]
            vars(ensemble).update(_reporting(*waiting.result(client, scores)))


def _refuse_what_cannot_travel(ensemble: Any, fit_params: dict[str, Any]) -> None:
    name = type(ensemble).__name__
    if fit_params:
        raise TypeError(f"{name} routes no metadata on Dask collections; got {sorted(fit_params)}.")
    if not ensemble._takes_matrix():
        raise TypeError(
            f"{name} cannot be fitted on Dask collections with {ensemble._given_estimator()!r} as "
            "its member: workers hold the table as gpuboost reads it, for gpuboost's estimators."
        )


def _threads_with_room(client: Client, ensemble: Any, survey: Survey) -> list[str]:
    """A worker's address for each of its threads, if its memory limit leaves room for the table."""
    live, workers = waiting.live_workers(client), client.scheduler_info(-1)["workers"]
    threads, lacks = [], []
    for address in workers.keys() & live:
        n_threads, limit = workers[address]["nthreads"], workers[address]["memory_limit"]
        needed = _bytes_needed(ensemble, survey, n_threads)
        if limit and needed > _USABLE_MEMORY * limit:
            lacks.append((needed / limit, needed, limit))
        else:
            threads += [(turn, address) for turn in range(n_threads)]
    if lacks and not threads:
        _, needed, limit = min(lacks)
        raise MemoryError(
            f"{type(ensemble).__name__} needs the whole encoded table on a worker. Its "
            f"{sum(survey.n_rows):,} rows of {survey.schema.n_columns:,} columns take about "
            f"{format_bytes(needed)}, but no worker may use more than {_USABLE_MEMORY:.0%} of "
            f"{format_bytes(limit)}. Start fewer and larger workers, set max_bins=255, or use "
            "gradient boosting, which shares the rows out."
        )
    return [address for _, address in sorted(threads)] or live


def _bytes_needed(ensemble: Any, survey: Survey, n_threads: int) -> int:
    """The matrix, its codes and their values; and each thread's state for one tree."""
    is_binned = ensemble.max_bins or getattr(ensemble.estimator_, "max_bins", None)
    size = survey.dtype.itemsize
    per_cell = 2 * size if is_binned else size + 16  # joining the parts holds the matrix twice
    return sum(survey.n_rows) * (survey.schema.n_columns * per_cell + 200 * n_threads)


def _start_encoding(
    client: Client,
    ensemble: Any,
    survey: Survey,
    parts: list[Delayed],
    resumed: bool,
    threads: list[str],
) -> Any:
    """Only the table's future is kept, so that the parts go as soon as they are joined."""
    model = _without(ensemble, (*_BY_MEMBER, *members.OUT_OF_BAG))
    model.verbose, shared = 0, delayed(survey, traverse=False)
    with waiting.releasing() as steps:
        steps += client.compute([delayed(_read)(part, shared) for part in parts])
        steps += [whole := client.submit(_join, *steps, pure=False, **_preferring(threads))]
        return client.submit(as_task(_encode), (model, resumed), whole, pure=False)


def _without(ensemble: Any, names: Sequence[str]) -> Any:
    model = copy.copy(ensemble)
    for name in names:
        vars(model).pop(name, None)
    return model


def _preferring(workers: list[str]) -> dict[str, Any]:
    return {"workers": sorted({*workers}), "allow_other_workers": True}


def _deal(share: Share, threads: list[str]) -> list[tuple[str, Share]]:
    """Left to itself, Dask would give every task to the one worker that has the table."""
    n_members = len(share.numbers)
    n_tasks = min(n_members, TASKS_PER_THREAD * len(threads))
    spans = [
        slice(at * n_members // n_tasks, (at + 1) * n_members // n_tasks) for at in range(n_tasks)
    ]
    return [(threads[at % len(threads)], share.part(span)) for at, span in enumerate(spans)]


def _collect(
    client: Client, ensemble: Any, growing: list[Any], n_members: int
) -> tuple[list[Any], str]:
    """The members in order, and a GPU that grew some, or else "cpu"."""
    grown, devices, bar = {}, {""}, progress.expect(n_members, "member")
    for future, result in waiting.as_finished(client, growing):
        own, device = _reporting(*result)
        grown[future.key] = own
        devices.add(device)
        bar.advance(len(own))
        if ensemble.verbose:
            print(f"Grew {sum(map(len, grown.values()))} of {n_members} new members")
        if not ensemble.oob_score:
            future.release()
    return [each for future in growing for each in grown[future.key]], max(devices)


def _reporting(result: Any, warnings: list[Notice]) -> Any:
    for notice in warnings:
        notices.warn(*notice)
    return result


# What follows runs on the workers.


class _Table:
    """An ensemble with no members, and the data on which they are fitted."""

    def __init__(self, model: Any, data: Any, found: Findings, warnings: list[Notice]) -> None:
        self.model, self.data, self.found, self.warnings = model, data, found, warnings
        self._placed: dict[tuple[str, bool], Prepared] = {}
        self._placing = threading.Lock()  # a worker's threads share one copy

    def __reduce__(self) -> tuple[Any, ...]:
        return _Table, (self.model, self.data, self.found, self.warnings)

    def __sizeof__(self) -> int:
        ranks: Any = self.data.ranks if isinstance(self.data, Prepared) else None
        X = self.data.X.matrix if isinstance(self.data.X, ReadTable) else self.data.X
        return int(sum(map(sizeof, (X, *([ranks.by_feature, ranks.lowest] if ranks else ())))))

    def on(self, backend: Backend) -> Any:
        if not isinstance(self.data, Prepared):
            return self.data
        key = backend.name, backend.kernels is None  # kernels want a layout of their own
        with self._placing:
            if key not in self._placed:
                data = _moved(self.data, backend.receive)
                ranks: Any = data.ranks
                ranks = ranks._replace(by_row=backend.transposed(ranks.by_feature))
                self._placed[key] = data._replace(ranks=ranks)
            return self._placed[key]


def _moved(data: Prepared, move: Callable[[Array], Array]) -> Prepared:
    """Without the codes by row, whose layout each backend chooses."""
    ranks: Any = data.ranks
    X, lowest = move(data.X), move(ranks.lowest)
    return data._replace(
        X=X,
        ranks=ranks._replace(
            by_feature=move(ranks.by_feature),
            offsets=move(ranks.offsets),
            lowest=lowest,
            highest=lowest if ranks.highest is ranks.lowest else move(ranks.highest),
            by_row=None,
            X=None if ranks.X is None else X,
            categorical=move(ranks.categorical),
        ),
        outputs=data.outputs._replace(values=move(data.outputs.values)),
        weights=None if data.weights is None else move(data.weights),
    )


def _on_best_device[Result](
    model: Any, X: Any, job: Callable[[Backend], Result]
) -> tuple[Result, list[Notice]]:
    """The job's result, and its warnings, which belong on the client."""
    fallback = Fallback(model, X)
    with notices.withheld() as warnings:
        with fallback.first_try(), model._members_backend(X, int(model.n_estimators)) as backend:
            return job(backend), warnings
        with fallback.on_cpu(), model._members_backend(X, int(model.n_estimators)) as backend:
            return job(backend), warnings


def _read(part: Part, survey: Survey) -> Part:
    return {name: on_host(own) for name, own in (part | {"X": survey.matrix(part["X"])}).items()}


def _join(*parts: Part) -> Part:
    return {
        name: first if is_constant(first) else join([part[name] for part in parts])
        for name, first in parts[0].items()
    }


def _encode(given: tuple[Any, bool], whole: Part) -> _Table:
    model, resumed = given
    X = model._check_table(ReadTable(whole["X"], model._schema), fitting=False)

    def job(backend: Backend) -> tuple[Any, Findings]:
        y = model._check_targets(whole["y"], X.shape[0])
        data, found = model._prepare_members(backend, X, y, whole["sample_weight"], resumed)
        return _moved(data, backend.to_host) if isinstance(data, Prepared) else data, found

    (data, found), warnings = _on_best_device(model, X, job)
    return _Table(model, data, found, warnings)


def _findings(table: _Table) -> tuple[Findings, list[Notice]]:
    return table.found, table.warnings


def _grow(table: _Table, share: Share) -> tuple[tuple[list[Any], str], list[Notice]] | None:
    def job(backend: Backend) -> tuple[list[Any], str]:
        own = table.model._fit_members(backend, table.on(backend), table.found, share, {})
        return own, backend.name

    return until_cancelled(lambda: _on_best_device(table.model, table.data.X, job))


def _out_of_bag(table: _Table, given: tuple[Any, Share], *grown: Any) -> Any:
    """Sums of floats depend on their order, so one task adds up all the members."""
    model, share = copy.copy(given[0]), given[1]
    kept = model.estimators_[: share.numbers.start] if share.numbers.start else []
    new = [member for (own, _), _ in grown for member in own]
    model._add_members(kept, new, table.found, share, "cpu")
    return _on_best_device(
        model,
        table.data.X,
        lambda backend: model._out_of_bag(backend, table.on(backend), table.found),
    )
