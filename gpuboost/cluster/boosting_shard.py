"""A worker's share of a booster's fit: the ordinary fit, on its own parts of the table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker, secede

from gpuboost.backends.chunks import Chunks
from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.shard import EmptyShardError, ShardLostError
from gpuboost.cluster import mail
from gpuboost.cluster.parts import Part, join
from gpuboost.cluster.peers import Peer
from gpuboost.cluster.schemas import Survey
from gpuboost.cluster.stages import Stage
from gpuboost.cluster.streaming import Streamed, fingerprint, unchanged
from gpuboost.config import default_threads
from gpuboost.estimators import notices
from gpuboost.estimators.boosted_rows import Given
from gpuboost.estimators.handover import ReadTable

COLUMNS = "y", "sample_weight", "offset"
# So many shards hand the model back, in case the first dies just as the fit ends.
N_COPIES = 2


@dataclass(frozen=True)
class Job:
    """What every shard is told."""

    session: str
    addresses: Sequence[str]
    parts: Sequence[Sequence[int]]  # by shard
    parts_val: Sequence[Sequence[int]]
    survey: Survey
    survey_val: Survey | None
    shares_val: bool  # whether every shard gets all the validation parts, and takes some rows
    stage: Stage


class Report(NamedTuple):
    is_complete: bool = False
    fitted: Any = None
    warnings: Sequence[notices.Notice] = ()
    reached: Stage | None = None  # when a worker or a connection was lost
    empty_shards: Sequence[int] = ()


def run_shard(job: Job, rank: int, parts: Any, parts_val: Any) -> Report:
    worker = get_worker()
    task, mailbox = worker.get_current_task(), mail.mailbox_of(worker, job.session)
    if mailbox is None:
        return Report()
    secede()  # it waits for other tasks, which need the worker's threads

    def is_wanted() -> bool:
        state = worker.state.tasks.get(task)
        return state is not None and state.state != "cancelled"

    default_threads.set(worker.state.nthreads)  # until ``as_task`` puts it back
    with mail.sender(worker, job.session, job.addresses) as send:
        shard = Peer(rank, job.parts, job.survey.n_rows, mailbox, send, is_wanted)
        return _fit(job, shard, parts, parts_val)


def _fit(job: Job, shard: Peer, parts: Any, parts_val: Any) -> Report:
    rank = shard.rank
    given, given_val = _given(parts, job.survey, slice(None), "", job.parts[rank]), None
    if job.survey_val is not None:
        rows = slice(rank, None, shard.n_shards) if job.shares_val else slice(None)
        given_val = _given(parts_val, job.survey_val, rows, "_val", job.parts_val[rank])
    try:
        with notices.withheld() as warnings:
            fitted = job.stage.complete(shard, given, given_val)
    except EmptyShardError as error:
        return Report(empty_shards=error.args[0])
    except ShardLostError as error:
        return Report(reached=job.stage.reached(error))
    return Report(True, fitted if rank < N_COPIES else None, warnings)


def _given(parts: Any, survey: Survey, rows: slice, suffix: str, numbers: Sequence[int]) -> Given:
    def matrix_of(part: Part) -> Any:
        return on_host(survey.matrix(_cut(part["X"], rows)))

    def read() -> Iterator[Any]:
        if not is_streamed:
            return iter(kept)
        return map(unchanged, map(matrix_of, parts), kept, strict=True)

    is_streamed, kept = isinstance(parts, Streamed), list[Any]()
    columns, n_rows = {name: list[Any]() for name in COLUMNS}, 0
    for part, number in zip(parts, numbers, strict=True):
        if len(part["X"]) != survey.n_rows[number]:
            raise ValueError(
                f"Partition {number} of X{suffix} had {survey.n_rows[number]} rows when it was "
                f"first read, and now has {len(part['X'])}. Call persist() on a table that is "
                "random or changing."
            )
        n_rows += len(matrix := matrix_of(part))
        kept.append(fingerprint(matrix) if is_streamed else matrix)
        for name, own in columns.items():
            own.append(_cut(on_host(part[name]), rows, copies=True))
    shape = n_rows, survey.schema.n_columns
    X = ReadTable(Chunks(read, shape, survey.dtype, is_streamed), survey.schema)
    y, weights, offset = (
        own[0] if own[0] is None or np.isscalar(own[0]) else join(own) for own in columns.values()
    )
    return Given(X, y, weights, offset, None, suffix)


def _cut(block: Any, rows: slice, copies: bool = False) -> Any:
    """A column that is a view would keep its whole part in memory."""
    if block is None or np.isscalar(block):
        return block
    own = getattr(block, "iloc", block)[rows]
    return own.copy() if copies else own
