"""Proof of the kernels with no GPU: they compile, need every guard they have, and rarely sync."""

import dataclasses
import itertools
import re
import weakref
from functools import cache, partial
from importlib.resources import files

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends.cuda.launcher import OPTIONS, declared_kernels
from gpuboost.backends.cuda.split_rows import source_for
from gpuboost.backends.cuda.translate import fixed_source
from gpuboost.ensemble import derivatives
from gpuboost.formulas.criteria import SQUARES
from gpuboost.ops.split_rows import split_rows
from gpuboost.tree.grower import Grower

from ...emulator import KernelError
from ...emulator.nvrtc import compile_for
from ...model.test_shap import chain, explain
from ...ops.levels import CRITERIA, call_of, make_level
from ...ops.test_quantiles import SHAPES, check_selection
from ...ops.watching import VECTOR_OPERATIONS, arguments_on, compare_on, watched
from ...ranking import make_queries
from ...support import assert_same_bits, fit, make_level_table, make_table, predictions
from ...targets import NUMPY, TARGETS, emulated_gpu

pytestmark = pytest.mark.emulated

FILES = {
    file.name: file.read_text(encoding="utf-8")
    for file in sorted(files("gpuboost.backends.cuda").iterdir(), key=lambda file: file.name)
    if file.name.endswith((".cu", ".cuh"))
}
# Comments are matched only so that what they mention is passed over.
GUARD = re.compile(r"//.*|\b(__syncthreads|__syncwarp|atomic[A-Z]\w*)\s*\(")
UNGUARDED = """
#define no__syncthreads()
#define no__syncwarp(...)
#define UNGUARDED(name, updated) template <class T, class U> \\
  __device__ T no##name(T* at, U value) { const T old = *at; *at = updated; return old; }
UNGUARDED(atomicAdd, old + value)
UNGUARDED(atomicOr, old | value)
UNGUARDED(atomicExch, value)
UNGUARDED(atomicMax, old > value ? old : value)
UNGUARDED(atomicMin, old < value ? old : value)
"""
KERNELS = TARGETS["emulated-kernels"]
ONE_ROUND = partial(gb.GradientBoostingClassifier, n_estimators=1, max_depth=2)


def guards_in(text):
    return [match for match in GUARD.finditer(text) if match[1]]


GUARDS = {
    f"{name}:{text.count(chr(10), 0, match.start()) + 1}-{match[1]}": (text, number)
    for name, text in FILES.items()
    for number, match in enumerate(guards_in(text))
}


def forests(device):
    """Fits with wide and narrow statistics, in which blocks share nodes and handle several."""
    for n_rows in (6000, derivatives.MIN_NARROW_ROWS):
        yield fit(*make_table(n_rows, 3), device=device, max_depth=4, n_estimators=1).forest_


@cache
def expected_forests():
    with NUMPY.active():
        return list(forests("cpu"))


def boost():
    assert list(forests("cuda")) == expected_forests()


@cache
def call_of_every_route():
    """More nodes than one block lists, which are ranked, radix sorted and counted."""
    return call_of(make_level([500, 40, *[2] * 260], n_features=3, n_drawn=3))


def split_a_level():
    replay([call_of_every_route()])


@cache
def calls_with_levels(kind, n_rows, *names):
    """Of a tree on a category that a byte holds and one that it does not."""
    calls, parameters = [], {"categorical_features": [1, 2], "random_state": 0, "device": "cpu"}
    with watched(calls.append):
        kind(**parameters).fit(*make_level_table(n_rows, (12, 300), n_classes=3))
    return [call for call in calls if call.name in names]


def replay(calls):
    with KERNELS.backend() as backend:
        for call in calls:
            compare_on(backend, call)


def place_levels():
    replay(calls_with_levels(ONE_ROUND, 3000, "histogram", "split_histograms"))


def order_levels():
    replay(calls_with_levels(gb.DecisionTreeClassifier, 300, "split_rows"))


@cache
def calls_of_vector_leaves():
    calls, parameters = [], {"multi_strategy": "multi_output_tree", "device": "cpu"}
    with watched(calls.append):
        ONE_ROUND(random_state=0, sketch_size=2, **parameters).fit(*make_table(300, 2, 3))
    return [call for call in calls if call.name in VECTOR_OPERATIONS]


def add_a_vector_tree():
    replay(calls_of_vector_leaves())


def select_quantiles():
    with KERNELS.backend() as backend:
        check_selection(backend, "one bin", SHAPES[-1])


def job_for(file):
    """The quickest job that runs this file's code."""
    if file == "vector_leaves.cu":
        return add_a_vector_tree
    if file == "quantiles.cu":
        return select_quantiles
    if file.startswith("level_"):
        return order_levels if FILES[file] in source_for(SQUARES) else place_levels
    is_sorted_route = FILES[file] in source_for(SQUARES) and FILES[file] not in fixed_source()
    return split_a_level if is_sorted_route else boost


def goes_wrong(job, edit):
    with emulated_gpu(edit=edit), KERNELS.active():
        try:
            job()
        except KernelError, AssertionError:
            return True
    return False


@pytest.mark.parametrize(
    "job", [boost, split_a_level, place_levels, order_levels, add_a_vector_tree, select_quantiles]
)
def test_the_unedited_kernels_pass_what_the_edited_ones_must_fail(job):
    assert {"__syncthreads", "atomicAdd"} <= {name.split("-")[-1] for name in GUARDS}
    assert not goes_wrong(job, lambda source: UNGUARDED + source)


@pytest.mark.parametrize("name", GUARDS)
def test_taking_out_a_barrier_or_an_atomic_is_caught(name):
    text, number = GUARDS[name]

    def take_out(source):
        # A file is found by its opening, since parameters are filled in further down.
        before, opening, after = source.partition(text[:80])
        if not opening:
            return UNGUARDED + source
        rest = opening + after
        at = guards_in(rest)[number].start()
        return f"{UNGUARDED}{before}{rest[:at]}no{rest[at:]}"

    assert goes_wrong(job_for(name.split(":")[0]), take_out)


@pytest.fixture(scope="module")
def sources():
    """The source of every module that some fit or prediction builds."""
    pytest.importorskip("cuda.bindings.nvrtc")
    found = {}
    variants = itertools.product([0, 2, 3], ["gradient", "newton"], [False, True], [False, True])
    with (
        emulated_gpu(edit=lambda source: found.setdefault(source, source)) as gpu,
        KERNELS.active(),
        pytest.MonkeyPatch.context() as patch,
    ):
        for n_classes, update, weighted, narrow in variants:
            patch.setattr(derivatives, "MIN_NARROW_ROWS", 0 if narrow else 1000)
            X, y = make_table(30, 1, n_classes)
            options = {"update": update, "n_estimators": 1, "max_depth": 2, "device": "cuda"}
            for extra in ({}, {"min_samples_leaf": 2, "subsample": 0.9 if weighted else 1}):
                weights = np.linspace(1, 2, 30) if weighted else None
                predictions(fit(X, y, weights, **options, **extra), X)
        gb.DecisionTreeClassifier(device="cuda").fit(X, y).apply(X)
        for trees, rows in map(chain, (2, 9, 17)):
            with KERNELS.backend() as backend:
                explain(backend, trees, rows)
        place_levels(), order_levels(), add_a_vector_tree(), select_quantiles()
        X, y, qid = make_queries([200])
        gb.GradientBoostingRanker(n_estimators=1, max_depth=1, device="cuda").fit(X, y, qid=qid)
        constraints = {"monotonic_cst": [1, 0], "interaction_cst": "no_interactions"}
        for max_bins in (255, None):
            fit(*make_table(30, 2), max_bins=max_bins, device="cuda", **constraints)
    assert set(gpu.counts.kernels) == set(declared_kernels("".join(FILES.values())))
    return list(found)


def check_build(source, architecture):
    ptx, _ = compile_for(source, architecture, OPTIONS)
    assert ptx.count(".entry ") == source.count("__global__")
    # The assembler is free to fuse arithmetic that names no rounding mode.
    assert not re.findall(r"\b(?:fma\.\S+|(?:add|sub|mul)\.f64)", ptx)


@pytest.mark.xdist_group("sources")
@pytest.mark.parametrize("architecture", [75, 80, 90])
def test_nvrtc_builds_every_kernel_and_leaves_nothing_to_fuse(sources, architecture):
    for source in sources:
        check_build(source, architecture)


@pytest.mark.parametrize(
    "name", [name for name, (criterion, _) in CRITERIA.items() if criterion != SQUARES]
)
def test_nvrtc_builds_the_other_criteria(name):
    """Only their formulas differ, so one architecture will do."""
    pytest.importorskip("cuda.bindings.nvrtc")
    check_build(source_for(CRITERIA[name][0]), 90)


def cost_of_a_tree(n_rows, max_depth, n_levels=()):
    """What one more round adds to the counts, once the first have compiled and allocated."""
    totals = []
    for n_estimators in (2, 3):
        with emulated_gpu() as gpu, KERNELS.active():
            X, y = make_level_table(n_rows, n_levels) if n_levels else make_table(n_rows, 2)
            options = {"categorical_features": range(1, 1 + len(n_levels)), "device": "cuda"}
            fit(X, y, n_estimators=n_estimators, max_depth=max_depth, **options)
        totals.append(dataclasses.replace(gpu.counts, kernels=gpu.counts.kernels.total()))
    return {name: vars(totals[1])[name] - before for name, before in vars(totals[0]).items()}


@pytest.mark.parametrize("n_levels", [(), (12, 900)], ids=["numbers", "levels"])
def test_a_deeper_tree_syncs_no_more_and_is_still_one_graph(n_levels):
    shallow, deep = cost_of_a_tree(500, 2, n_levels), cost_of_a_tree(500, 7, n_levels)
    assert deep["kernels"] > shallow["kernels"]
    assert deep["graph_launches"] == 1
    for name in ("syncs", "launches", "operations"):
        assert deep[name] == shallow[name], name


def test_more_rows_cost_a_tree_no_more_launches_syncs_or_transfers():
    assert cost_of_a_tree(derivatives.MIN_NARROW_ROWS, 3) == cost_of_a_tree(70_000, 3)


def test_a_table_on_the_gpu_never_crosses_to_the_host():
    X, y = make_table(40_000, 4)
    with emulated_gpu() as gpu, KERNELS.active():
        table = gpu.cupy.asarray(X), gpu.cupy.asarray(y)
        gpu.counts.reset()
        fit(*table, device="auto").predict(table[0])
    assert gpu.counts.bytes_to_host + gpu.counts.bytes_to_device < y.nbytes


def test_a_level_of_cart_takes_a_few_launches_and_never_syncs():
    call = call_of(make_level([3000, 200, *[5] * 50], n_features=6, n_drawn=2))
    with emulated_gpu() as gpu, KERNELS.active(), KERNELS.backend() as backend:
        arguments = arguments_on(backend, call).values()
        gpu.counts.reset()
        split_rows(backend, *arguments)
    assert 0 < gpu.counts.launches <= 7
    assert gpu.counts.syncs == gpu.counts.bytes_to_device == 0


@pytest.mark.parametrize("n_classes", [3, 2000])
def test_a_level_of_cart_keeps_to_its_memory(n_classes, monkeypatch):
    """The nodes are listed in several turns. So many classes push even small nodes off the chip."""
    sizes = [2100, *[3] * 1100] if n_classes == 3 else [20, 3, 3, 3]
    call = call_of(make_level(sizes, "gini", n_classes=[n_classes], n_features=2, n_drawn=2))
    check_keeps_to_its_memory(call, monkeypatch)


def test_ordering_levels_keeps_to_the_same_memory(monkeypatch):
    roots = partial(gb.RandomForestClassifier, 2, max_depth=1)
    check_keeps_to_its_memory(calls_with_levels(roots, 3600, "split_rows")[0], monkeypatch)


def check_keeps_to_its_memory(call, monkeypatch):
    with emulated_gpu(), KERNELS.active(), KERNELS.backend() as backend:
        arguments = arguments_on(backend, call)
        backend.batch_bytes, allocate, living, peaks = 2**17, backend.empty, [], []

        def empty(shape, dtype):
            living.append(weakref.ref(array := allocate(shape, dtype)))
            peaks.append(sum(each().nbytes for each in living if each() is not None))
            return array

        monkeypatch.setattr(backend, "empty", empty)
        split_rows(backend, *arguments.values())
        assert_same_bits(backend.to_host(arguments["growth"].nodes), call.after.growth.nodes)
    assert backend.batch_bytes // 2 < max(peaks) <= backend.batch_bytes


def test_graphs_keep_their_memory_when_batches_need_labels_of_different_widths(monkeypatch):
    start = Grower.__init__

    def start_with_uneven_batches(self, backend, *arguments):
        backend.batch_bytes = 33 * (128 * 4 * 16 + 10 * len(X))
        start(self, backend, *arguments)
        assert self.batch_size == 33  # the fewest trees of depth 10 that need int32 labels

    X, y = np.arange(130)[:, None] % 3, np.arange(130) % 65  # batches of 33 and 32 trees
    expected = fit(X, y, max_depth=10)
    monkeypatch.setattr(Grower, "__init__", start_with_uneven_batches)
    with emulated_gpu(), KERNELS.active():
        assert fit(X, y, max_depth=10, device="cuda").forest_ == expected.forest_


def test_rows_are_sent_on_alike_when_their_nodes_are_sliced(monkeypatch):
    monkeypatch.setattr("gpuboost.backends.cuda.kernels.JOBS_PER_SLICE", 3)
    with emulated_gpu(), KERNELS.active():
        boost()
