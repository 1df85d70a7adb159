"""Cuts a Dask table, and the columns that go with it, into parts that hold the same rows."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask.dataframe.dispatch import concat
from dask.delayed import Delayed, delayed
from distributed import get_client

from gpuboost.cluster import waiting
from gpuboost.data.columns import TableError
from gpuboost.data.sources import is_dask
from gpuboost.data.sparse_tables import is_sparse
from gpuboost.estimators.labels import exact_array

Part = dict[str, Any]


def parts_of(X: Any, **columns: Any) -> list[Delayed]:
    """One for each partition of ``X``, in order: a dict of "X" and the same rows of each column.

    Rows are matched by position. None and scalars pass through. A column that is in memory, or is
    partitioned otherwise, is cut to match, which may take a pass over ``X`` to count its rows.
    """
    if getattr(X, "ndim", 2) != 2:
        raise TableError(f"X must be a frame or a 2D array; got a {X.ndim}D {type(X).__name__}.")
    blocks = {"X": blocks_of(X, "X")}
    lengths, n_parts = known_lengths(X), len(blocks["X"])
    for name, column in columns.items():
        if is_constant(column):
            blocks[name] = [column] * n_parts
            continue
        if is_dask(column):
            blocks[name], own = blocks_of(column, name), known_lengths(column)
            if len(blocks[name]) == n_parts and (own == lengths or None in (own, lengths)):
                continue
        lengths = lengths or _count_rows(blocks["X"])
        if is_dask(column):
            blocks[name] = _recut(blocks[name], own or _count_rows(blocks[name]), lengths, name)
        else:
            blocks[name] = _cut(column, lengths, name)
    return [
        delayed(_part)(number, list(blocks), *own)
        for number, own in enumerate(zip(*blocks.values(), strict=True))
    ]


def require_dask_table(X: Any, others: dict[str, Any]) -> None:
    """For a call in which something is a Dask collection."""
    if not is_dask(X):
        name = next(name for name, value in others.items() if is_dask(value))
        raise TypeError(
            f"{name} is a Dask collection, but X is not. Make X one, or call {name}.compute()."
        )


def is_constant(column: Any) -> bool:
    return column is None or bool(np.isscalar(column))


def blocks_of(collection: Any, name: str) -> list[Delayed]:
    """Its partitions, each with all of its columns."""
    if isinstance(collection, da.Array) and collection.ndim:
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    elif not isinstance(collection, dd.DataFrame | dd.Series):
        raise TableError(
            f"{name} must be a Dask array, frame or series with rows; got {collection!r}."
        )
    # Optimised apart, X and y would each get a shuffle of their own, with its own order of rows.
    blocks = collection.to_delayed(optimize_graph=False)
    return list(blocks.flat if isinstance(collection, da.Array) else blocks)


def known_lengths(collection: Any) -> tuple[int, ...] | None:
    if isinstance(collection, da.Array) and not any(map(math.isnan, collection.chunks[0])):
        return tuple(collection.chunks[0])
    return None


def join(blocks: Sequence[Any]) -> Any:
    """Arrays, series or frames, end to end. An empty one has no say in the type."""
    blocks = [block for block in blocks if len(block)] or blocks[:1]
    return concat(list(blocks)) if hasattr(blocks[0], "iloc") else np.concatenate(blocks)


def _count_rows(blocks: list[Delayed]) -> tuple[int, ...]:
    counts = [delayed(len)(block) for block in blocks]
    try:
        client = get_client()
    except ValueError:  # prediction needs none
        return tuple(dask.compute(*counts))
    return tuple(waiting.compute(client, counts))


def _spans(lengths: Sequence[int]) -> list[tuple[int, int]]:
    return list(pairwise(accumulate(lengths, initial=0)))


def _rows(block: Any, start: int, stop: int) -> Any:
    return getattr(block, "iloc", block)[start:stop]


def _check_total(n_values: int, lengths: Sequence[int], name: str) -> None:
    if n_values != sum(lengths):
        raise ValueError(f"X has {sum(lengths)} rows, but {name} has {n_values} values.")


def _cut(column: Any, lengths: Sequence[int], name: str) -> list[Delayed]:
    if is_sparse(column) or not hasattr(column, "__len__"):
        raise TableError(f"{name} must be a dense array or a series; got {type(column).__name__}.")
    column = exact_array(column) if isinstance(column, list | tuple) else column
    _check_total(len(column), lengths, name)
    return [delayed(_rows(column, *span), traverse=False) for span in _spans(lengths)]


def _recut(
    blocks: list[Delayed], own: Sequence[int], lengths: Sequence[int], name: str
) -> list[Delayed]:
    _check_total(sum(own), lengths, name)
    cut, spans = [], _spans(own)
    for start, stop in _spans(lengths):
        pieces = [
            delayed(_rows)(block, max(start - first, 0), stop - first)
            for block, (first, last) in zip(blocks, spans, strict=True)
            if first < stop and start < last
        ]
        cut.append(delayed(join)(pieces or [delayed(_rows)(blocks[0], 0, 0)]))
    return cut


def _part(number: int, names: list[str], *blocks: Any) -> Part:
    part = dict(zip(names, blocks, strict=True))
    for name, block in part.items():
        if is_sparse(block):
            raise TableError(f"{name} has sparse partitions, which are not supported on Dask.")
        if not is_constant(block) and len(block) != len(part["X"]):
            raise ValueError(
                f"Partition {number} of X has {len(part['X'])} rows, but that of {name} has "
                f"{len(block)}. Take both from one frame, or make them arrays of known chunk sizes."
            )
    return part
