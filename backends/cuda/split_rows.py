"""Launches split_rows.cu: which blocks take a node of each size, and the memory that they get."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.constraints import rules_of
from gpuboost.backends.cuda.launcher import DEFAULT_SHARED_BYTES, Kernel, kernel
from gpuboost.backends.cuda.translate import criterion_source
from gpuboost.backends.layout import Array, Growth, Ranks, Rule, Targets, Work
from gpuboost.formulas.criteria import Criterion
from gpuboost.formulas.fixed_point import wide_bits
from gpuboost.formulas.levels import BLOCK_BITS


class Tier(NamedTuple):
    threads: int
    n_tallies: int  # 32-bit words of shared memory, and at least 256 for each warp


# The first tier takes nodes of up to FIRST_TIER_ROWS, each next one 2**TIER_BITS times as many,
# and the last all the rest. Those two differ only in how many workspaces the memory can hold.
TIERS = Tier(32, 1024), Tier(128, 3072), Tier(512, 11264), Tier(512, 11264)
FIRST_TIER_ROWS, TIER_BITS = 128, 4
THREADS_PER_MULTIPROCESSOR = 512  # all that fit, at the 128 registers that each takes
JOBS_PER_BLOCK = 4
SPLIT_WORDS, LEVEL_WORDS = 4, 5
STATIC_SHARED_BYTES = 1024  # at most
LISTING_THREADS = 256

_CONSTANTS = (
    ("N_TIERS", len(TIERS)),
    ("FIRST_TIER_ROWS", FIRST_TIER_ROWS),
    ("TIER_BITS", TIER_BITS),
    ("SPLIT_WORDS", SPLIT_WORDS),
    ("LEVEL_WORDS", LEVEL_WORDS),
)


def source_for(
    criterion: Criterion, has_levels: bool = False, confines: bool = False, closes: bool = False
) -> str:
    return criterion_source(criterion, has_levels, confines, closes, _CONSTANTS)


def most_codes(growth: Growth) -> int:
    """No categorical feature has more codes. The exact number would cost a sync."""
    return max(0, growth.set_words - 1) << BLOCK_BITS


def split_rows(
    backend: CudaBackend,
    ranks: Ranks,
    targets: Targets,
    growth: Growth,
    work: Work,
    rule: Rule,
    criterion: Criterion,
) -> None:
    source, cupy = (
        source_for(criterion, growth.set_words > 0, growth.confines, growth.closes),
        backend.cupy,
    )
    n_lines, n_outputs, n_rows = targets.values.shape
    n_features = rule.features.shape[1]
    n_drawn = min(rule.n_drawn, n_features)
    problem = (
        *(ranks.by_feature, ranks.by_feature.itemsize, n_rows, *ranks[1:4], ranks.categorical),
        *(cupy.ascontiguousarray(targets.weights), wide_bits(n_rows)),
        *(cupy.ascontiguousarray(targets.values), n_outputs * n_rows if n_lines > 1 else 0),
        *(targets.channels, n_outputs, targets.n_channels, targets.labelled, targets.centred),
        *(rule.features, n_features, n_drawn, rule.random, rule.min_leaf, rule.min_split),
        *(growth.nodes, growth.rows, growth.limits, growth.sets),
        *(*rules_of(growth)[:3], growth.closes, ranks.by_feature.shape[0]),
    )
    # Three lines of sums over the count, the weight and the channels, and the outputs' centres.
    n_sums = 3 * (2 + targets.n_channels) + n_outputs
    launch = kernel(backend, source, "search_nodes")
    search = _Search(backend, launch, problem, n_sums, most_codes(growth))

    # The lists take up to an eighth of the budget.
    step = max(1, backend.batch_bytes // (8 * 8 * len(TIERS)))
    for done in range(0, work.n_nodes, step):
        n_nodes = min(step, work.n_nodes - done)
        counters = cupy.zeros((3, len(TIERS)), np.int64)  # lengths, and two launches' tickets
        lists = backend.empty((len(TIERS), n_nodes), np.int64)
        span = growth.nodes, work.first_node + done, n_nodes
        grid = (-(-n_nodes // LISTING_THREADS),)
        listing = kernel(backend, source, "list_nodes")
        listing(grid, LISTING_THREADS, *span, rule.min_split, counters[0], lists)
        for at, tier in enumerate(TIERS):
            most = n_rows if at + 1 == len(TIERS) else FIRST_TIER_ROWS << at * TIER_BITS
            own = [line[at : at + 1] for line in (counters[0], counters[1], counters[2])]
            search.run(tier, min(most, n_rows), n_nodes * n_drawn, lists[at], *own)
            if most >= n_rows:
                break


class _Search(NamedTuple):
    backend: CudaBackend
    launch: Kernel
    problem: tuple[Any, ...]
    n_sums: int
    most_levels: int

    def run(
        self, tier: Tier, n_rows: int, n_pairs: int, listed: Array, length: Array, *tickets: Array
    ) -> None:
        """Search the ``listed`` nodes, of up to ``n_rows`` each.

        There is always one block, even if its workspace alone exceeds the budget.
        """
        backend, most_levels = self.backend, min(n_rows, self.most_levels)
        n_words, shared = self.n_sums + 2 * n_rows, 4 * tier.n_tallies
        n_global, shared = _off_chip(n_words, shared)
        n_for_levels, shared = _off_chip(LEVEL_WORDS * most_levels, shared)
        block_bytes = 8 * (n_global + n_for_levels + JOBS_PER_BLOCK * SPLIT_WORDS)
        filling = backend.multiprocessors * THREADS_PER_MULTIPROCESSOR // tier.threads
        n_blocks = max(1, min(filling, n_pairs, backend.batch_bytes * 7 // 8 // block_bytes))
        n_jobs = JOBS_PER_BLOCK * n_blocks
        jobs = listed, length, n_jobs, backend.empty((n_jobs, SPLIT_WORDS), np.int64)
        spaces = backend.empty((max(1, n_blocks * (n_global + n_for_levels)),), np.int64)
        workspaces = spaces, n_words, not n_global, tier.n_tallies
        levels = spaces[n_blocks * n_global :], most_levels, not n_for_levels
        arguments = *self.problem, *jobs, *workspaces, *levels
        for last, ticket in enumerate(tickets):
            self.launch((n_blocks,), tier.threads, *arguments, last, ticket, shared=shared)


def _off_chip(n_words: int, shared: int) -> tuple[int, int]:
    """Put words after ``shared`` bytes if they fit. Returns those that do not, and the bytes."""
    fits = shared + 8 * n_words + STATIC_SHARED_BYTES <= DEFAULT_SHARED_BYTES
    return (0, shared + 8 * n_words) if fits else (n_words, shared)
