"""Waits for tasks, which Dask alone would do for ever on a cluster that has lost its workers."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from dask.delayed import Delayed
from distributed import Client, Future, KilledWorker, wait

NO_WORKER_SECONDS = 30.0  # long enough for a nanny to restart one
_POLL_SECONDS = 0.5
_BUSY_STATES = "executing", "long-running"
_FETCH_SECONDS = 10.0  # at first; a large result gets longer


def compute(client: Client, tasks: Sequence[Delayed]) -> list[Any]:
    """Their results, in order. Nothing of them stays on the workers, however this ends."""
    with releasing() as futures:
        futures += client.compute(list(tasks))
        results = {future.key: result for future, result in as_finished(client, futures)}
        return [results[future.key] for future in futures]


@contextmanager
def releasing() -> Iterator[list[Future]]:
    """Releases what is put in the list, which a traceback would otherwise keep on the workers."""
    futures: list[Future] = []
    try:
        yield futures
    finally:
        for future in futures:
            future.release()


def result(client: Client, future: Future, busy_states: Sequence[str] = _BUSY_STATES) -> Any:
    return next(as_finished(client, [future], busy_states))[1]


def as_finished(
    client: Client, futures: Sequence[Future], busy_states: Sequence[str] = _BUSY_STATES
) -> Iterator[tuple[Future, Any]]:
    """Each future and its result, in any order. The first that fails raises its error."""
    pending, fetch_seconds, last_busy = set(futures), _FETCH_SECONDS, time.monotonic()
    while pending:
        with suppress(TimeoutError):
            wait(pending, _POLL_SECONDS, return_when="FIRST_COMPLETED")
        finished = [future for future in pending if future.done()]
        if not finished:
            live_workers(client)
        if finished or not _is_stuck_on_memory(client, busy_states):
            last_busy = time.monotonic()
        elif time.monotonic() - last_busy > NO_WORKER_SECONDS:
            raise MemoryError(
                f"Dask has kept a worker paused for {NO_WORKER_SECONDS:g} seconds, as its memory "
                "is nearly full, and no task is running. Give the workers more memory."
            )
        for future in finished:
            try:
                value = future.result(fetch_seconds)
            except KilledWorker as error:
                raise RuntimeError(
                    "Several workers in turn died on one task of the fit, most likely for want "
                    "of memory. Their logs may say more."
                ) from error
            except TimeoutError:
                if future.status == "error":
                    raise
                if future.done():  # or else its worker has died since
                    fetch_seconds *= 2
                continue
            pending.remove(future)
            yield future, value


def _is_stuck_on_memory(client: Client, busy_states: Sequence[str]) -> bool:
    workers = client.scheduler_info(-1)["workers"].values()
    counts = [each["metrics"]["task_counts"] for each in workers]
    is_busy = any(own.get(state) for own in counts for state in busy_states)
    return not is_busy and any(each["status"] == "paused" for each in workers)


def live_workers(client: Client) -> list[str]:
    """Their addresses. If there are none, it waits ``NO_WORKER_SECONDS`` for one."""
    deadline = time.monotonic() + NO_WORKER_SECONDS
    while not (workers := sorted(client.nthreads())):
        if time.monotonic() > deadline:
            raise RuntimeError(
                f"The Dask cluster has had no worker for {NO_WORKER_SECONDS:g} seconds, "
                "so the fit was given up. The workers' logs may say why they left."
            )
        time.sleep(_POLL_SECONDS)
    return workers
