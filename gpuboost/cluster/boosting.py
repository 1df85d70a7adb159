"""Shards a booster's rows over the workers, and goes on from the last round if one is lost."""

import copy
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from distributed import Client, Future, wait

from gpuboost.backends.layout import MAX_LEVEL_CODES
from gpuboost.cluster import mail, waiting
from gpuboost.cluster.boosting_shard import COLUMNS, Job, Report, run_shard
from gpuboost.cluster.parts import parts_of
from gpuboost.cluster.schemas import Survey, learn_schema
from gpuboost.cluster.stages import AdaBoostStage, GradientStage, Stage
from gpuboost.cluster.streaming import Streamed
from gpuboost.cluster.tasks import as_task
from gpuboost.config import config_context, kernel_setting
from gpuboost.data.sources import is_dask
from gpuboost.estimators import inputs, notices, parameters
from gpuboost.estimators.boosted_rows import Given

# Raw values that would fill more than this share of the workers' memory are streamed.
RESIDENT_SHARE = 1 / 4
# A fit is given up after losing workers this many times with no round gained.
MAX_SETBACKS = 3
MIN_KERNEL_CELLS = 20_000
_POLL_SECONDS = 0.5


class _Table(NamedTuple):
    parts: Sequence[Delayed]
    survey: Survey
    futures: Sequence[Future] | None  # None if the parts are streamed

    def share(self, numbers: Sequence[int]) -> Any:
        own = [(self.futures or self.parts)[at] for at in numbers]
        return Streamed(own) if self.futures is None else own


def fit_booster(
    model: Any, /, client: Client, X: Any, y: Any, sample_weight: Any, **options: Any
) -> None:
    _refuse_what_cannot_be_sharded(model, options)
    resumed = bool(model.warm_start) and hasattr(model, "forest_")
    given = Given(X, y, sample_weight, options.get("offset"))
    given_val = Given.for_validation(options)
    keeps_seed = resumed and not isinstance(model.random_state, int | np.integer)
    seed = model._stints[-1].seed if keeps_seed else parameters.resolve_seed(model.random_state)
    n_fits = len(model._stints) + 1 if resumed else 1

    def first_stage() -> Stage:
        return GradientStage(copy.copy(model).set_params(random_state=seed))

    _fit_in_shards(model, client, given, given_val, resumed, first_stage)
    model._stints = model._stints[:n_fits]


def fit_adaboost(model: Any, client: Client, X: Any, y: Any, sample_weight: Any) -> None:
    model._choose_template(kept=[])
    tree = model.estimator_
    library, kind = type(tree).__module__.split(".")[0], type(tree).__name__
    _refuse({f"{library}'s {kind} as AdaBoost's member": model._joined is None})
    _refuse(
        {
            "max_bins=None (pass max_bins=255, or fewer)": tree.max_bins is None,
            "criterion='absolute_error'": tree.criterion == "absolute_error",
        }
    )
    seed = parameters.resolve_seed(model.random_state)

    def first_stage() -> Stage:
        schema = model._schema
        for at in np.flatnonzero(schema.is_categorical).tolist():
            name, most = schema.names[at] if schema.names else at, MAX_LEVEL_CODES - 1
            levels = schema.levels_by_column()[at].places()
            _refuse({f"over {most:,} levels, as in column {name!r}": len(levels) > most})
        return AdaBoostStage(copy.copy(model).set_params(random_state=seed))

    _fit_in_shards(model, client, Given(X, y, sample_weight), None, False, first_stage)
    model._finish_fit(model.device_)


def _fit_in_shards(
    model: Any,
    client: Client,
    given: Given,
    given_val: Given | None,
    resumed: bool,
    first_stage: Callable[[], Stage],
) -> None:
    """``first_stage`` is called once the model has its schema."""
    tables = list[_Table]()
    try:
        tables.append(_table(model, client, given, resumed))
        if given_val is not None:
            tables.append(_validation_table(model, client, given_val))
        with config_context(kernels=_kernels_for(tables[0].survey)):
            fitted = _Attempts(client, tables, first_stage()).until_complete()
    finally:
        for table in tables:
            for future in table.futures or ():
                future.release()
    kept = {*model.get_params(deep=False), "feature_names_in_"}
    names = {name: each for name, each in vars(model).items() if name in kept}
    model.__dict__ = vars(fitted) | names


def _kernels_for(survey: Survey) -> bool:
    """All shards must choose alike: kernels skip bins that the array code reads."""
    wanted = kernel_setting.get()
    is_large = sum(survey.n_rows) * survey.schema.n_columns >= MIN_KERNEL_CELLS
    return is_large if wanted == "auto" else wanted


def _refuse_what_cannot_be_sharded(model: Any, options: dict[str, Any]) -> None:
    refused = {
        "max_bins=None": model.max_bins is None,
        "multi_strategy='multi_output_tree'": model.multi_strategy == "multi_output_tree",
        "min_impurity_split": model.min_impurity_split,
        "a function as loss": callable(model.loss),
        "an estimator as init": not isinstance(model.init, str | None),
        "a scoring other than 'loss'": not (
            isinstance(model.scoring, str) and model.scoring == "loss"
        ),
        "monitor": options.get("monitor"),
        "callbacks": options.get("callbacks"),
    }
    _refuse(refused)


def _refuse(refused: dict[str, Any]) -> None:
    if names := [name for name, is_asked in refused.items() if is_asked]:
        raise ValueError(f"A fit on Dask collections cannot use {' or '.join(names)}.")


def _table(model: Any, client: Client, given: Given, resumed: bool) -> _Table:
    parts = parts_of(given.X, **{name: getattr(given, name) for name in COLUMNS})
    survey = learn_schema(model, client, parts, resumed)
    if (n_rows := sum(survey.n_rows)) > inputs.MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows; the limit is {inputs.MAX_ROWS:,}.")
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    memory = sum(worker["memory_limit"] or np.inf for worker in workers)
    n_bytes = n_rows * survey.schema.n_columns * survey.dtype.itemsize
    return _Table(
        parts, survey, client.compute(parts) if n_bytes < RESIDENT_SHARE * memory else None
    )


def _validation_table(model: Any, client: Client, given: Given) -> _Table:
    if not is_dask(given.X):
        raise TypeError("X is a Dask collection, so X_val must be one too.")
    try:
        return _table(model, client, given, resumed=True)
    except ValueError as error:
        raise ValueError(f"The validation rows cannot be used: {error}") from error


class _Attempts:
    def __init__(self, client: Client, tables: list[_Table], stage: Stage) -> None:
        self.client, self.tables, self.stage, self.idle = client, tables, stage, set[str]()

    def until_complete(self) -> Any:
        n_setbacks = 0
        while n_setbacks <= MAX_SETBACKS:
            addresses, reports = self._attempt()
            if complete := [report for report in reports if report.fitted is not None]:
                for notice in complete[0].warnings:
                    notices.warn(*notice)
                return complete[0].fitted
            if empty := {at for report in reports for at in report.empty_shards}:
                self.idle |= {addresses[at] for at in empty}
                continue
            n_setbacks += 1
            for stage in [report.reached for report in reports if report.reached is not None]:
                if stage.n_rounds > self.stage.n_rounds:
                    self.stage, n_setbacks = stage, 0
        raise RuntimeError(
            f"The fit lost a worker, or the connection between two, {n_setbacks} times without "
            "gaining a round, and was given up. The workers' logs may say why. They may need more "
            "memory, and must be able to reach each other."
        )

    def _attempt(self) -> tuple[list[str], list[Report]]:
        client, (table, *held), session = self.client, self.tables, f"gpuboost-{uuid.uuid4().hex}"
        holders = self._holders(table)
        workers = waiting.live_workers(client)
        workers = [each for each in workers if each not in self.idle] or workers[:1]
        most = max(held[0].survey.n_rows) if held else len(workers)
        shares = _share_out(table.survey.n_rows, holders, workers[:most])
        addresses, survey_val, shares_val = list(shares), None, list[list[int]]()
        if held:
            survey_val = held[0].survey
            shares_val = list(_share_out(survey_val.n_rows, {}, addresses).values())
        if is_shared := 0 < len(shares_val) < len(addresses):
            shares_val = [sorted(at for own in shares_val for at in own)] * len(addresses)
        job = Job(
            session,
            addresses,
            list(shares.values()),
            shares_val,
            table.survey,
            survey_val,
            is_shared,
            self.stage,
        )
        futures = list[Future]()
        try:
            opened = client.run(mail.open_mailbox, session, workers=addresses, on_error="ignore")
            for rank, address in enumerate(addresses if len(opened) == len(addresses) else ()):
                parts = (
                    table.share(shares[address]),
                    held[0].share(shares_val[rank]) if held else None,
                )
                key = f"gpuboost-shard-{uuid.uuid4().hex}"
                futures.append(
                    client.submit(as_task(run_shard), job, rank, *parts, key=key, workers=[address])
                )
            return addresses, self._reports(session, dict(zip(futures, addresses, strict=False)))
        finally:
            self._close(session, addresses)
            for future in futures:
                future.release()

    def _holders(self, table: _Table) -> dict[int, Sequence[str]]:
        """The workers that have each part, once all are computed."""
        if table.futures is None:
            return {}
        watch = waiting.PauseWatch(self.client)
        while not all(future.done() for future in table.futures):
            with suppress(TimeoutError):
                wait(table.futures, _POLL_SECONDS)
            waiting.live_workers(self.client)
            watch.check()
        found = self.client.who_has(table.futures)
        return {at: found.get(future.key, ()) for at, future in enumerate(table.futures)}

    def _reports(self, session: str, pending: dict[Future, str]) -> list[Report]:
        """Of the shards that end, by rank. If one is lost or broken off, the others are stopped."""
        reports, addresses = dict[str, Report](), list(pending.values())
        watch = waiting.PauseWatch(self.client)
        while pending:
            with suppress(TimeoutError):
                wait(list(pending), _POLL_SECONDS, return_when="FIRST_COMPLETED")
            watch.check(pending.values())
            live = self.client.nthreads()
            for future, address in list(pending.items()):
                if address not in live:
                    del pending[future]
                    self._close(session, addresses)
                elif future.done():
                    with suppress(TimeoutError):  # its worker has just died
                        reports[address] = report = future.result(10 * _POLL_SECONDS)
                        del pending[future]
                        if not (report.is_complete or report.empty_shards):
                            self._close(session, addresses)
        return [reports[address] for address in addresses if address in reports]

    def _close(self, session: str, addresses: list[str]) -> None:
        if live := [each for each in addresses if each in self.client.nthreads()]:
            self.client.run(mail.close_mailbox, session, workers=live, on_error="ignore")


def _share_out(
    sizes: Sequence[int], holders: dict[int, Sequence[str]], workers: list[str]
) -> dict[str, list[int]]:
    """Each worker's parts, if it gets any. A part stays where it is if that keeps loads even."""
    loads, shares = dict.fromkeys(workers, 0), {worker: list[int]() for worker in workers}
    for at in sorted(np.flatnonzero(sizes).tolist(), key=lambda at: -sizes[at]):
        room = sum(sizes) / len(workers) - sizes[at] / 2
        near = [each for each in holders.get(at, ()) if loads.get(each, np.inf) <= room]
        worker = min(near or workers, key=loads.__getitem__)
        loads[worker] += sizes[at]
        shares[worker].append(at)
    return {worker: sorted(own) for worker, own in shares.items() if own}
