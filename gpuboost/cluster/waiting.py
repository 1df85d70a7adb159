"""Waits for tasks, which Dask alone would do for ever on a cluster that has lost its workers."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from dask.delayed import Delayed
from distributed import Client, Future, wait

NO_WORKER_SECONDS = 30.0  # long enough for a nanny to restart one
_POLL_SECONDS = 0.5


def compute(client: Client, tasks: Sequence[Delayed]) -> list[Any]:
    """Their results, in order. Nothing of them stays on the workers, however this ends."""
    futures = client.compute(list(tasks))
    try:
        results = {future.key: result for future, result in as_finished(client, futures)}
        return [results[future.key] for future in futures]
    finally:
        for future in futures:
            future.release()


def as_finished(client: Client, futures: Sequence[Future]) -> Iterator[tuple[Future, Any]]:
    """Each future and its result, in any order. The first that fails raises its error."""
    pending = set(futures)
    while pending:
        with suppress(TimeoutError):
            wait(pending, _POLL_SECONDS, return_when="FIRST_COMPLETED")
        finished = [future for future in pending if future.done()]
        if not finished:
            live_workers(client)
        for future in finished:
            try:
                result = future.result(_POLL_SECONDS)
            except TimeoutError:
                if future.status == "error":
                    raise
                continue  # its worker has died since
            pending.remove(future)
            yield future, result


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
