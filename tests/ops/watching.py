"""Shows a test each operation of a fit, so that few tests need to know their signatures."""

import importlib
import inspect
import pkgutil
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import gpuboost.ops
from gpuboost.backends import layout
from gpuboost.backends.host import HostBackend
from gpuboost.ensemble import derivatives
from gpuboost.estimators import placement

from ..support import assert_same_bits, fit


def _is_dispatch(function):
    return function.__code__.co_name == "dispatch"


OPERATIONS = {
    name: dispatch
    for module in pkgutil.iter_modules(gpuboost.ops.__path__)
    for name, function in vars(importlib.import_module(f"gpuboost.ops.{module.name}")).items()
    if inspect.isfunction(function)
    and _is_dispatch(dispatch := inspect.unwrap(function, stop=_is_dispatch))
}
# Those that boosting does not use.
CART_OPERATIONS = {"split_rows", "find_leaves"}
# Those that boosting does not use either, and that only the CPU has kernels for.
LEAF_AND_DRAW_OPERATIONS = {"weigh_leaves", "leaf_means", "rows_at_points"}
# tests/test_sparse_parity.py holds these to the dense operations.
SPARSE_OPERATIONS = {"split_sparse_bins", "split_sparse_rows", "spread_splits", "walk_sparse"}
# tests/ops/test_ranking.py holds these to their definitions.
RANKING_OPERATIONS = {"rank_rows", "discounted_gains", "lambdas"}
# tests/ops/test_vector_leaves.py checks these.
VECTOR_OPERATIONS = {"sum_outputs", "sum_by_shared_leaf", "add_vector_leaves"}
# tests/ops/test_quantiles.py holds this to a sort.
QUANTILE_OPERATIONS = {"residual_quantiles"}
# tests/model/test_shap.py holds this to the definition of Shapley values.
SHAP_OPERATIONS = {"credit_players"}
# tests/ops/test_probabilities.py checks these.
LINK_OPERATIONS = {"sigmoids", "softmax"}


class Call(NamedTuple):
    """One operation, with its arguments by name. `after` also holds the `result`."""

    name: str
    before: SimpleNamespace
    after: SimpleNamespace


class Watcher(HostBackend):
    """Runs the array code, and passes each `Call` to `check`."""

    def __init__(self, check):
        self.check = check
        self.kernels = SimpleNamespace(**{name: partial(self._run, name) for name in OPERATIONS})

    def empty(self, shape, dtype):
        array = super().empty(shape, dtype)
        array.view(np.uint8)[...] = 0x5A  # a kernel that relies on zeros must fail
        return array

    def _run(self, name, backend, *values, **keywords):
        definition = OPERATIONS[name].__wrapped__
        bound = inspect.signature(definition).bind(backend, *values, **keywords)
        bound.apply_defaults()
        arguments = dict(list(bound.arguments.items())[1:])
        before = _convert(arguments, np.ndarray, np.copy)
        result = definition(backend, *values, **keywords)
        after = _convert(arguments | {"result": result}, np.ndarray, np.copy)
        self.check(Call(name, SimpleNamespace(**before), SimpleNamespace(**after)))
        return result


@contextmanager
def watched(check):
    """Inside, estimators run on a `Watcher`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(placement, "open_backend", lambda *_: Watcher(check))
        yield patch


def watch_fit(check, X, y, weights=None, *, narrow=False, **parameters):
    """Fit and predict under a `Watcher`. `narrow` allows packed statistics on a small table."""
    with watched(check) as patch:
        if narrow:
            patch.setattr(derivatives, "MIN_NARROW_ROWS", 0)
        fit(X, y, weights, **{"n_estimators": 2} | parameters).predict(X)


def compare_on(backend, call):
    """Repeat the call on `backend`: its result and all its arguments must end up the same."""
    arguments = arguments_on(backend, call)
    result = OPERATIONS[call.name](backend, *arguments.values())
    array_type = type(backend.xp.zeros(1))
    after = _convert(
        arguments | {"result": result}, array_type, lambda array: backend.to_host(array).copy()
    )
    actual, expected = (
        _defined_arrays(call.name, state) for state in (SimpleNamespace(**after), call.after)
    )
    assert actual.keys() == expected.keys()
    for path, array in actual.items():
        assert_same_bits(array, expected[path], f"{call.name}: {path}")


def arguments_on(backend, call):
    """Copies of what the call was given, by name."""
    return _convert(vars(call.before), np.ndarray, partial(place, backend))


def place(backend, array):
    """A C-ordered copy on the backend's device, allocated as the engine would."""
    placed = backend.empty(array.shape, getattr(backend.xp, array.dtype.name))
    if array.size:
        backend.assign(placed, array)
    return placed


def rows_of(growth, node):
    """The rows of one line of the node table."""
    if node[layout.DEPTH] == 0:
        return np.arange(node[layout.END] - node[layout.BEGIN])
    return growth.rows[node[layout.BEGIN] : node[layout.END]]


def statistics_by_row(statistics, tree):
    """int64[N, S]"""
    planes = list(statistics.planes[tree])
    if statistics.packed:
        planes[:1] = divmod(planes[0], 2**32)
    return np.stack(planes, axis=1)


def jobs_of(growth, work):
    """Each job's lines of the node table, [jobs, 1 or 2, fields]."""
    nodes = growth.nodes[work.first_node : work.first_node + work.n_nodes]
    return nodes.reshape(work.n_jobs, -1, layout.N_FIELDS)


def _defined_arrays(name, state):
    """The arrays by path, once what an operation leaves undefined is blanked."""
    if name == "partition":
        nodes = state.growth.nodes[: state.first_child + 2 * len(state.parents)]
        rows = np.zeros_like(state.growth.rows)
        for node in nodes[(nodes[:, layout.CHILD] == 0) & (nodes[:, layout.DEPTH] > 0)]:
            rows[node[layout.BEGIN] : node[layout.END]] = np.sort(rows_of(state.growth, node))
        state.growth = state.growth._replace(rows=rows)
    if name in ("histogram", "split_histograms"):
        jobs = jobs_of(state.growth, state.work)
        idle = (jobs[..., layout.BEGIN] == jobs[..., layout.END]).all(axis=1)
        state.growth.histograms[state.work.first_slot + np.flatnonzero(idle)] = 0
    return dict(_flatten("", vars(state)))


def _flatten(path, value):
    if isinstance(value, np.ndarray):
        yield path, value
    elif isinstance(value, dict | tuple):
        keys = value if isinstance(value, dict) else getattr(value, "_fields", range(len(value)))
        parts = value.values() if isinstance(value, dict) else value
        for key, part in zip(keys, parts, strict=True):
            yield from _flatten(f"{path}.{key}".lstrip("."), part)


def _convert(arguments, array_type, function):
    """Apply `function` to every array, inside tuples too. One that is passed twice stays one."""
    converted = {}

    def visit(value):
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(visit, value))
        if isinstance(value, array_type) and id(value) not in converted:
            converted[id(value)] = function(value)
        return converted.get(id(value), value)

    return {name: visit(value) for name, value in arguments.items()}
