"""The members of ensembles, whose trees are stored joined."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuboost.estimators.trees import Tree
from gpuboost.formulas.hashing import KEY_RANGE
from gpuboost.model.grove import Grove
from gpuboost.saving.records import Fields, Record, Writer, count_estimators

# A run that stays in cache is converted about twice as fast.
RUN_NODES = 2**16
# What may differ between the members of a run, or follows from the rest.
_OWN = {"random_state", "grove_", "_last", "n_classes_"}


def describe_members(members: list[Any], writer: Writer) -> list[Fields]:
    """A run of trees that differ only in their seeds is one tree's record, with all their trees."""
    records = []
    for run in _runs(members):
        if len(run) == 1:
            records.append(writer.estimator(run[0]))
            continue
        count_estimators(writer, len(run) - 1)
        joined = copy.copy(run[0])
        joined.grove_ = Grove.join([member.grove_ for member in run])
        seeds = np.array([member.random_state for member in run], np.int64)
        records.append(writer.estimator(joined) | {"seeds": seeds})
    return records


def read_members(ensemble: Record) -> list[Any]:
    members = []
    for record in ensemble.records("members"):
        record.require(record.has("fitted"), "a member must be fitted")
        if not record.has("seeds"):
            members.append(record.estimator())
            continue
        seeds = record.array("seeds", np.int64, None, within=(0, KEY_RANGE - 1))
        count_estimators(record.reader, len(seeds) - 1)
        joined = record.estimator(n_trees=len(seeds))
        record.require(isinstance(joined, Tree), "only trees have seeds")
        for seed, tree in zip(seeds.tolist(), joined.grove_.split(), strict=True):
            members.append(member := copy.copy(joined))
            member.random_state, member.grove_, member._last = seed, tree, copy.copy(joined._last)
    ensemble.require(members, "there must be a member")
    return members


def _runs(members: list[Any]) -> Iterator[list[Any]]:
    run, n_nodes = members[:1], 0
    for member in members[1:]:
        if (
            not _are_alike(run[0], member)
            or (n_nodes := n_nodes + len(member.grove_.links)) > RUN_NODES
        ):
            yield run
            run, n_nodes = [], 0
        run.append(member)
    yield run


def _are_alike(first: Any, other: Any) -> bool:
    if not isinstance(first, Tree) or type(other) is not type(first):
        return False
    ours, theirs = vars(first), vars(other)
    return (
        ours.keys() == theirs.keys()
        and type(first.random_state) is type(other.random_state) is int
        and all(_is_same(ours[name], theirs[name]) for name in ours.keys() - _OWN)
        # Joining would pad one of them.
        and bool(len(first.grove_.draws)) == bool(len(other.grove_.draws))
        and bool(len(first.grove_.inner)) == bool(len(other.grove_.inner))
    )


def _is_same(ours: Any, theirs: Any) -> bool:
    is_plain = type(ours) is type(theirs) and isinstance(ours, int | float | str)
    return ours is theirs or (is_plain and ours == theirs)
