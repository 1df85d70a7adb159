"""Two passes over the rows narrow each group down to one coarse bin, whose rows are candidates.

The first sums the weight by group and bin, and the second lists the candidates. They are then
put in order of group, and a task selects among one group's. The bins never affect a result.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.team import SCRATCH_WORDS, share
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import Array
from gpuboost.formulas import elementary, quantiles
from gpuboost.formulas.quantiles import SAMPLED_ROWS, weight_scale_for

BLOCK_ROWS = 2048
ROWS_PER_BIN = 8
MAX_BIN_BITS = 12
MAX_DIGITS = 1024
# A product with this gathers the lowest bits of eight bytes in the highest byte.
BYTES_TO_BITS = 0x0102040810204080
# The lines of ``_Work.by_group``. Each share's candidates follow: their number, then their place.
BIN, RANK, BEGIN, END, SHARES = range(5)

Cells = tuple[Pointer, Pointer, Pointer, int]  # groups by label; labels and bins by row; bits

coarse_bin = inline(quantiles.coarse_bin)
exponent_of = inline(quantiles.exponent_of)
key_of = inline(quantiles.key_of)
rank_at = inline(quantiles.rank_at)
residual_of = inline(quantiles.residual_of)
steps_in_bag = inline(quantiles.steps_in_bag)
value_of_key = inline(elementary.value_of_key)


class _Rows(NamedTuple):
    y: Array
    raw: Array
    weights: Array  # empty if all are 1
    weight_scale: float
    leaves: Array
    group_of: Array
    absolute: int


class _Work(NamedTuple):
    bits: int
    usual: Array  # int64[T]: the mean exponent of each line's residuals
    sums: Array  # int64[shares, groups << bits]
    by_group: Array  # int64[SHARES + shares, groups]
    bin_of: Array  # uint16[labels]: the bin of the candidates
    n_listed: Array  # int64[shares]
    bins: Array  # uint16[T * N]
    listed: Array  # int64[T * N, 3]: keys, steps and groups. A share's start at its first row.
    placed: Array  # int64[T * N, 2]: keys and steps


def residual_quantiles(
    backend: CpuBackend,
    y: Array,
    raw: Array,
    weights: Array | None,
    leaves: Array,
    group_of: Array,
    levels: Array,
    absolute: bool,
) -> Array:
    team, size, n_groups = backend.team, raw.size, len(levels)
    bits = min((size // (ROWS_PER_BIN * n_groups) | 2).bit_length() - 1, MAX_BIN_BITS)
    # Each share of the rows has sums of its own, which must not outgrow the table.
    n_shares = max(1, min(team.n_threads, size // BLOCK_ROWS, size // (n_groups << bits)))
    spare = backend.spare_words(5 * size + size // 4 + 1)
    work = _Work(
        bits,
        np.empty(len(raw), np.int64),
        np.empty((n_shares, n_groups << bits), np.int64),
        np.zeros((SHARES + n_shares, n_groups), np.int64),
        np.empty(len(group_of), np.uint16),
        np.empty(n_shares, np.int64),
        spare[5 * size :].view(np.uint16),
        spare[: 3 * size],
        spare[3 * size : 5 * size],
    )
    weights = np.empty((1, 0)) if weights is None else weights
    y, raw, weights, leaves = map(np.ascontiguousarray, (y, raw, weights, leaves))
    scale, found = weight_scale_for(raw.shape[1]), np.empty(n_groups)
    rows = _Rows(y, raw, weights, scale, leaves, group_of, int(absolute))
    _residual_quantiles(team.summon(), team.scratch, rows, work, levels, found)
    return found


@kernel
def _residual_quantiles(
    board: Array, scratch: Array, rows: Any, work: Any, levels: Array, found: Array
) -> None:
    n_shares, by_group = len(work.sums), work.by_group
    for line in range(len(rows.raw)):
        work.usual[line] = _usual_exponent(rows, line)
    share(board, n_shares, _sum_by_bin, (rows, work, scratch))
    share(board, len(levels), _choose_bin, (work, levels))
    for label in range(len(rows.group_of)):
        work.bin_of[label] = by_group[BIN, rows.group_of[label]]
    share(board, n_shares, _list_candidates, (rows, work, scratch))
    end = 0
    for group in range(len(levels)):
        by_group[BEGIN, group] = end
        for own in range(SHARES, SHARES + n_shares):
            by_group[own, group], end = end, end + by_group[own, group]
        by_group[END, group] = end
    share(board, n_shares, _place_candidates, (work, rows.raw.size))
    share(board, len(levels), _select, (work, scratch, found))


@routine
def _block_at(rows: _Rows, first: int, end: int) -> tuple[Pointer, Pointer, Pointer, int]:
    """The targets, scores and weights from one position of [T, N], and how many rows they have."""
    n_rows = rows.raw.shape[1]
    row = first % n_rows
    y = pointer(rows.y, first if len(rows.y) > 1 else row)
    size = min(BLOCK_ROWS, end - first, n_rows - row)
    return y, pointer(rows.raw, first), pointer(rows.weights, row), size


@routine
def _usual_exponent(rows: _Rows, line: int) -> int:
    n_rows, total, count = rows.raw.shape[1], 0, 0
    y, raw, _, _ = _block_at(rows, line * n_rows, rows.raw.size)
    for row in range(0, n_rows, n_rows // SAMPLED_ROWS + 1):
        exponent = exponent_of(residual_of(y[row], raw[row], 0))
        total, count = total + exponent, count + (exponent > 0)
    return total // max(count, 1)


@routine
def _span(task: int, work: _Work, size: int) -> tuple[int, int]:
    return task * size // len(work.sums), (task + 1) * size // len(work.sums)


@routine
def _sum_by_bin(task: int, thread: int, rows: _Rows, work: _Work, scratch: Array) -> None:
    (first, end), bits = _span(task, work, rows.raw.size), work.bits
    sums, group_of = pointer(work.sums, task * work.sums.shape[1]), pointer(rows.group_of, 0)
    for at in range(work.sums.shape[1]):
        sums[at] = 0
    steps = pointer(scratch, thread * SCRATCH_WORDS)
    for at in range(BLOCK_ROWS):
        steps[at] = 1
    while first < end:
        y, raw, weights, size = _block_at(rows, first, end)
        bins, labels = pointer(work.bins, first), pointer(rows.leaves, first)
        usual = work.usual[first // rows.raw.shape[1]]
        for at in range(size):
            bins[at] = coarse_bin(residual_of(y[at], raw[at], rows.absolute), usual, bits)
        for at in range(size if rows.weights.size else 0):
            steps[at] = steps_in_bag(weights[at], rows.weight_scale)
        _add_steps(sums, (group_of, labels, bins, bits), steps, size)
        first += size


@routine
def _cell(cells: Cells, at: int) -> int:
    group_of, labels, bins, bits = cells
    cell: int = (group_of[np.int64(labels[at])] << bits) + bins[at]
    return cell


@routine
def _add_steps(sums: Pointer, cells: Cells, steps: Pointer, size: int) -> None:
    """Finds eight cells before adding to any, as a load may wait for earlier stores' addresses."""
    for first in range(0, size - 7, 8):
        found = (
            _cell(cells, first),
            _cell(cells, first + 1),
            _cell(cells, first + 2),
            _cell(cells, first + 3),
            _cell(cells, first + 4),
            _cell(cells, first + 5),
            _cell(cells, first + 6),
            _cell(cells, first + 7),
        )
        for at in range(8):
            sums[found[at]] += steps[first + at]
    for at in range(size & -8, size):
        sums[_cell(cells, at)] += steps[at]


@routine
def _choose_bin(group: int, thread: int, work: _Work, levels: Array) -> None:
    sums, total = pointer(work.sums, group << work.bits), 0
    for other in range(1, len(work.sums)):
        addends = pointer(sums, other * work.sums.shape[1])
        for at in range(1 << work.bits):
            sums[at] += addends[at]
    for at in range(1 << work.bits):
        total += sums[at]
    chosen, rank = _find_rank(sums, rank_at(total, levels[group]))
    work.by_group[BIN, group], work.by_group[RANK, group] = chosen, rank


@routine
def _find_rank(sums: Pointer, rank: int) -> tuple[int, int]:
    """The first place at which the sums reach ``rank``, and the rank within it."""
    at = 0
    while sums[at] < rank:
        at, rank = at + 1, rank - sums[at]
    return at, rank


@routine
def _list_candidates(task: int, thread: int, rows: _Rows, work: _Work, scratch: Array) -> None:
    (first, end), n_groups = _span(task, work, rows.raw.size), work.by_group.shape[1]
    counts, group_of = pointer(work.by_group, (SHARES + task) * n_groups), pointer(rows.group_of, 0)
    hits = pointer(scratch, thread * SCRATCH_WORDS)
    listed, n_listed = pointer(work.listed, 3 * first), 0
    while first < end:
        y, raw, weights, size = _block_at(rows, first, end)
        bins, labels = pointer(work.bins, first), pointer(rows.leaves, first)
        n_hits = _find_hits(pointer(work.bin_of, 0), labels, bins, size, hits)
        for hit in range(n_hits):
            at = hits[hit]
            group, entry = group_of[np.int64(labels[at])], pointer(listed, 3 * (n_listed + hit))
            entry[0], entry[2] = key_of(residual_of(y[at], raw[at], rows.absolute)), group
            entry[1] = steps_in_bag(weights[at], rows.weight_scale) if rows.weights.size else 1
        n_listed += n_hits
        first += size
    for at in range(n_listed):
        counts[listed[3 * at + 2]] += 1
    work.n_listed[task] = n_listed


@routine
def _find_hits(bin_of: Pointer, labels: Pointer, bins: Pointer, size: int, hits: Pointer) -> int:
    """Lists the rows that lie in their label's bin. They are few, so bits mark them first."""
    marks, n_hits = recast(pointer(hits, BLOCK_ROWS), np.uint8), 0
    for at in range(size):
        marks[at] = bins[at] == bin_of[np.int64(labels[at])]
    for at in range(size, size + 64):
        marks[at] = 0
    for first in range(0, size, 64):
        words, mask = recast(pointer(marks, first), np.int64), 0
        for word in range(8):
            mask |= (words[word] * BYTES_TO_BITS >> 56 & 255) << 8 * word
        while mask:
            hits[n_hits] = first + trailing_zeros(mask)
            n_hits, mask = n_hits + 1, mask & mask - 1
    return n_hits


@routine
def _place_candidates(task: int, thread: int, work: _Work, size: int) -> None:
    places = pointer(work.by_group, (SHARES + task) * work.by_group.shape[1])
    first = _span(task, work, size)[0]
    for at in range(first, first + work.n_listed[task]):
        entry = pointer(work.listed, 3 * at)
        target = pointer(work.placed, 2 * places[entry[2]])
        target[0], target[1] = entry[0], entry[1]
        places[entry[2]] += 1


@routine
def _select(group: int, thread: int, work: _Work, scratch: Array, found: Array) -> None:
    """Each turn cuts the candidates' range of keys into digits, and keeps one digit's."""
    begin, end = work.by_group[BEGIN, group], work.by_group[END, group]
    pairs, size, rank = pointer(work.placed, 2 * begin), end - begin, work.by_group[RANK, group]
    sums = pointer(scratch, thread * SCRATCH_WORDS)
    while rank and size > 1:
        least = greatest = pairs[0]
        for at in range(size):
            least, greatest = min(least, pairs[2 * at]), max(greatest, pairs[2 * at])
        if least == greatest:
            break
        shift, n_digits = 63, min(2 * size, MAX_DIGITS)
        while shift and (greatest >> shift - 1) - (least >> shift - 1) < n_digits:
            shift -= 1
        for digit in range(n_digits):
            sums[digit] = 0
        for at in range(size):
            sums[(pairs[2 * at] >> shift) - (least >> shift)] += pairs[2 * at + 1]
        digit, rank = _find_rank(sums, rank)
        n_kept = 0
        for at in range(size):
            key = pairs[2 * at]
            pairs[2 * n_kept], pairs[2 * n_kept + 1] = key, pairs[2 * at + 1]
            n_kept += (key >> shift) - (least >> shift) == digit
        size = n_kept
    found[group] = value_of_key(pairs[0]) if rank else 0.0
