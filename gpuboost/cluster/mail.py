"""Carries the shards' messages over the connections that Dask's workers have to each other."""

import pickle
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

from distributed import Worker
from distributed.protocol import to_serialize

from gpuboost.cluster.peers import Mailbox

_NAME = "gpuboost_mail"


class PostOffice:
    """A worker's mailboxes, by the name of their session."""

    def __init__(self) -> None:
        self.boxes: dict[str, Mailbox] = {}

    def deliver(self, session: str, content: bytes) -> None:
        if session in self.boxes:  # or else it has ended
            self.boxes[session].post(*pickle.loads(content))


def open_mailbox(session: str, dask_worker: Worker) -> None:
    office = dask_worker.extensions.setdefault(_NAME, PostOffice())
    dask_worker.handlers[_NAME], office.boxes[session] = office.deliver, Mailbox()


def close_mailbox(session: str, dask_worker: Worker) -> None:
    """A shard that still runs stops at its next exchange."""
    if box := dask_worker.extensions[_NAME].boxes.pop(session, None):
        box.close()


def mailbox_of(worker: Worker, session: str) -> Mailbox | None:
    office: PostOffice = worker.extensions[_NAME]
    return office.boxes.get(session)


def sender(
    worker: Worker, session: str, addresses: Sequence[str]
) -> Callable[[int, Hashable, Any], None]:
    async def post(address: str, content: bytes) -> None:
        # The client hears of a lost worker from the scheduler, and ends the session.
        with suppress(OSError):
            await getattr(worker.rpc(address), _NAME)(
                session=session, content=to_serialize(content)
            )

    def send(rank: int, label: Hashable, value: Any) -> None:
        # Pickled now, since the caller may go on to overwrite an array.
        worker.loop.add_callback(post, addresses[rank], pickle.dumps((label, value)))

    return send
