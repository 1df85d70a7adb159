"""Carries the shards' messages from worker to worker, over connections that Dask makes."""

import asyncio
import logging
import pickle
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from distributed import Status, Worker
from distributed.comm import Comm, connect
from distributed.protocol import to_serialize

from gpuboost.cluster.peers import Mailbox

_NAME = "gpuboost_mail"
# A smaller message is quicker inside Dask's envelope, and a larger one beside it.
_LARGE_BYTES = 2**16

type _Outbox = asyncio.Queue[bytes | None]


class PostOffice:
    """A worker's mailboxes, by the name of their session."""

    def __init__(self) -> None:
        self.boxes: dict[str, Mailbox] = {}

    async def listen(self, comm: Comm, session: str) -> Any:
        try:
            while (body := (await comm.read())["body"]) is not None:
                if session in self.boxes:  # or else it has ended
                    self.boxes[session].post(*pickle.loads(body))
        except OSError as error:
            self.break_off(session, error)
        return Status.dont_reply

    def break_off(self, session: str, error: OSError) -> None:
        """The scheduler knows nothing of a broken connection, so the shard here must report it."""
        if session in self.boxes:
            logging.getLogger(__name__).warning("A connection between shards failed: %s", error)
            self.boxes[session].close()


def open_mailbox(session: str, dask_worker: Worker) -> None:
    office = dask_worker.extensions.setdefault(_NAME, PostOffice())
    dask_worker.handlers[_NAME], office.boxes[session] = office.listen, Mailbox()


def close_mailbox(session: str, dask_worker: Worker) -> None:
    """A shard that still runs stops at its next exchange."""
    if box := dask_worker.extensions[_NAME].boxes.pop(session, None):
        box.close()


def mailbox_of(worker: Worker, session: str) -> Mailbox | None:
    office: PostOffice = worker.extensions[_NAME]
    return office.boxes.get(session)


@contextmanager
def sender(
    worker: Worker, session: str, addresses: Sequence[str]
) -> Iterator[Callable[[int, Hashable, Any], None]]:
    """Each peer gets a one-way stream, since a reply to every message would double the cost."""
    outboxes: dict[int, _Outbox] = {}

    def send(rank: int, label: Hashable, value: Any) -> None:
        if rank not in outboxes:
            outboxes[rank] = asyncio.Queue()
            worker.loop.add_callback(_carry, worker, session, addresses[rank], outboxes[rank])
        # Pickled now, since the caller may go on to overwrite an array.
        worker.loop.add_callback(outboxes[rank].put_nowait, pickle.dumps((label, value)))

    try:
        yield send
    finally:
        for outbox in outboxes.values():
            worker.loop.add_callback(outbox.put_nowait, None)


async def _carry(worker: Worker, session: str, address: str, outbox: _Outbox) -> None:
    try:
        comm = await connect(address, **worker.connection_args)
        try:
            await comm.write({"op": _NAME, "session": session, "reply": False})
            while (body := await outbox.get()) is not None:
                await comm.write({"body": to_serialize(body) if len(body) > _LARGE_BYTES else body})
            await comm.write({"body": None})  # which tells the end from a break
        finally:
            await comm.close()
    except OSError as error:
        worker.extensions[_NAME].break_off(session, error)
