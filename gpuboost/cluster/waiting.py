"""Waits for tasks, which Dask alone would do for ever on a cluster that has lost its workers."""

import time
from collections.abc import Collection, Iterator, Sequence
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
    pending, fetch_seconds, watch = set(futures), _FETCH_SECONDS, PauseWatch(client, busy_states)
    while pending:
        with suppress(TimeoutError):
            wait(pending, _POLL_SECONDS, return_when="FIRST_COMPLETED")
        finished = [future for future in pending if future.done()]
        if not finished:
            live_workers(client)
            watch.check()
        for future in finished:
            watch.restart()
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


class PauseWatch:
    """Dask starts no task on a worker that is short of memory, however long that lasts."""

    def __init__(self, client: Client, busy_states: Sequence[str] = _BUSY_STATES) -> None:
        self._client, self._busy_states = client, busy_states
        self.restart()

    def restart(self) -> None:
        self._last_busy = time.monotonic()

    def check(self, needed: Collection[str] = ()) -> None:
        """Raises once a worker has been paused for long while none is busy, or it is ``needed``."""
        workers = self._client.scheduler_info(-1)["workers"]
        paused = {at for at, each in workers.items() if each["status"] == "paused"}
        busy = {
            at
            for at, each in workers.items()
            if any(map(each["metrics"]["task_counts"].get, self._busy_states))
        }
        if not ((paused and not busy) or (paused - busy).intersection(needed)):
            self.restart()
        elif time.monotonic() - self._last_busy > NO_WORKER_SECONDS:
            raise MemoryError(
                f"Dask has kept a worker paused for {NO_WORKER_SECONDS:g} seconds, as its memory "
                "is nearly full, and no task is running there. Give the workers more memory."
            )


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
