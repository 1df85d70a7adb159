"""Fits on shards that are threads."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from copy import deepcopy

import numpy as np

from gpuboost.backends.chunks import Chunks
from gpuboost.backends.shard import EmptyShardError, ShardLostError
from gpuboost.cluster.peers import Mailbox, Peer
from gpuboost.cluster.stages import GradientStage
from gpuboost.estimators import inputs
from gpuboost.estimators.boosted_rows import Given
from gpuboost.estimators.handover import ReadTable

from ..support import make_table

N_ROWS = 900
BOUNDS = [0, 1, 300, 340, 700, N_ROWS]
SHARES = [[0, 3], [1, 4], [2]]
WEIGHTS = np.random.default_rng(0).uniform(-0.3, 3, N_ROWS).clip(0)


def sorted_table(n_classes=0):
    """So that whole nodes, and whole classes, lie in one shard."""
    X, y = make_table(N_ROWS, 5, n_classes)
    return X[order := y.argsort(stable=True)], y[order]


def fit_in_shards(
    model, X, y, weights, shares=SHARES, n_merges=np.inf, stage=GradientStage, is_streamed=False
):
    """Each shard's model, or the error that ended it. The first stops after `n_merges`."""
    boxes, model = [Mailbox() for _ in shares], deepcopy(model)
    matrix = inputs.check_table(model, X, not hasattr(model, "forest_"), weights)

    def send(rank, label, value):
        if label[0] >= n_merges:
            return [box.close() for box in boxes]
        return boxes[rank].post(label, deepcopy(value))

    def run(rank):
        parts = [np.arange(*BOUNDS[at : at + 2]) for at in shares[rank]]
        rows = np.concat(parts)
        shape = matrix[rows].shape
        table = Chunks(lambda: (matrix[at] for at in parts), shape, matrix.dtype, is_streamed)
        given = ReadTable(table, model._schema), y[rows], None if weights is None else weights[rows]
        shard = Peer(rank, shares, np.diff(BOUNDS), boxes[rank], send)
        try:
            return stage(deepcopy(model)).complete(shard, Given(*given), None)
        except (ShardLostError, EmptyShardError) as error:
            return error
        except BaseException:
            send(0, (np.inf,), None)
            raise

    with ThreadPoolExecutor(len(shares)) as pool:
        started = [pool.submit(copy_context().run, run, rank) for rank in range(len(shares))]
        return [each.result() for each in started]
