"""Encodes a sparse table on the host, all columns at once, into the bins of its dense copy.

A *run* is one distinct value of one column. Every column has a run of NaN, which comes first, and
a run of 0. Those two, and the runs of rows without weight, may weigh nothing.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array, Entries, key_limits
from gpuboost.backends.sparse import SparseTable
from gpuboost.data.bins import PROBES_PER_BIN, WEIGHT_BITS
from gpuboost.data.sparse_tables import check_size, refuse_categories
from gpuboost.formulas.elementary import sort_key

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


class _Runs(NamedTuple):
    """Column after column, each in order of value."""

    starts: Ints  # [F + 1]: each column's first run
    bounds: Ints  # [runs + 1]: each run's first cell in the next two
    rows: NDArray[Any]  # the cells in order. Row N stands for no rows, and N + 1 for the unstored
    sources: NDArray[Any]  # each cell's place in the table's data, or one past those
    values: NDArray[Any]  # [runs]

    def sums(self, by_row: Ints) -> Ints:
        """Over each run's rows, stored or not."""
        sums = np.add.reduceat(np.append(by_row, [0, 0]).take(self.rows), self.bounds[:-1])
        sums[self.values == 0] += by_row.sum() - self.by_column(sums)
        return sums

    def by_column(self, by_run: NDArray[Any]) -> Ints:
        return np.add.reduceat(by_run, self.starts[:-1], dtype=np.int64)


def encode_entries(
    backend: Backend,
    X: SparseTable,
    weights: Array | None,
    max_bins: int | None,
    is_categorical: Flags,
    outliers: Array | None = None,
) -> Entries:
    """As ``encode_table`` and ``rank_table`` do for a dense table."""
    check_size(X)
    refuse_categories(is_categorical)
    X = X if X.has_sorted_indices else X.sorted_indices()  # a choice of columns may not be
    runs = _sort_columns(X)
    steps = np.ones(X.shape[0], np.int64)
    if weights is not None and max_bins is not None:
        shares = backend.to_host(weights)
        scale = 2.0 ** (WEIGHT_BITS - 1 - int(np.count_nonzero(shares)).bit_length())
        steps = np.ceil(shares * scale).astype(np.int64)
    run_weights = runs.sums(steps)
    run_weights[runs.starts[:-1]] = 0
    is_present = run_weights > 0
    ends_bin = is_present.copy()
    if max_bins is not None and (crowded := runs.by_column(is_present) > max_bins).any():
        is_apart = np.zeros_like(is_present)
        if outliers is not None:
            marks = np.bincount(backend.to_host(outliers), minlength=X.shape[0])
            is_apart = runs.sums(marks) > 0
        (chosen,) = (is_present & crowded.repeat(np.diff(runs.starts))).nonzero()
        sizes = runs.by_column(is_present)[crowded], runs.by_column(is_apart)[crowded]
        ends_bin[chosen] = _quantile_cuts(run_weights[chosen], is_apart[chosen], *sizes, max_bins)
    del run_weights
    arrays = _lay_out(X, runs, is_present, ends_bin)[:-1]
    return Entries._make([*map(backend.from_host, arrays), max_bins is not None])


def _sort_columns(X: SparseTable) -> _Runs:
    """Sorts all the cells by value, and then stably by column."""
    n_rows, n_features = X.shape
    every, width = np.arange(n_features, dtype=np.int32), X.dtype.itemsize
    values = np.concat([X.data, np.repeat(np.array([np.nan, 0], X.dtype), n_features)])
    keys = HOST.evaluate(sort_key, values.view(f"i{width}"), *key_limits(width))
    keys += 1  # NaN's key wraps round to the front
    if width == 4:  # sorting words that carry their place is several times as fast as argsort
        order = HOST.sort_spare(keys.astype(np.int64) << 32 | np.arange(len(keys))).astype(np.int32)
    else:
        order = keys.argsort().astype(np.int32)
    columns = np.concat([X.indices, every, every], dtype=np.int32).take(order)
    by_column = sparse.csr_array((order, columns, [0, len(order)]), (1, n_features)).tocsc()
    sources, firsts = by_column.data, by_column.indptr

    keys = keys.take(sources)
    is_new = np.concat([[True], keys[1:] != keys[:-1], [True]])
    (bounds,) = is_new.nonzero()
    sizes = np.append(np.diff(X.indptr), [n_features, n_features])
    rows = np.arange(n_rows + 2, dtype=np.int32).repeat(sizes).take(sources)
    distinct = values.take(sources.take(bounds[:-1]))
    return _Runs(bounds.searchsorted(firsts), bounds, rows, sources, distinct)


def _quantile_cuts(
    weights: Ints, is_apart: Flags, sizes: Ints, n_apart: Ints, max_bins: int
) -> Flags:
    """Which runs end a bin, by the rules of ``bins.py``. Each column has ``sizes`` of them."""
    starts = sizes.cumsum() - sizes

    def total(by_run: NDArray[Any]) -> Ints:
        return np.add.reduceat(by_run, starts, dtype=np.int64).repeat(sizes)

    def count_ranks(weights: Ints, n_parts: Ints | int) -> Ints:
        """How many ends of equal parts of its column's weight each run holds."""
        ends, whole = weights.cumsum(), total(weights)
        ends -= (ends - weights)[starts].repeat(sizes)
        return np.asarray(ends * n_parts // whole - (ends - weights) * n_parts // whole)

    is_common = count_ranks(weights, PROBES_PER_BIN * max_bins) > 2 * PROBES_PER_BIN
    room = np.minimum(max_bins // 16, (max_bins - 1) // 2 - total(is_common))
    is_common |= is_apart & (n_apart.repeat(sizes) <= room)
    is_fixed = is_common | np.roll(is_common, -1)
    is_fixed[starts + sizes - 1] = True
    rest = np.where(is_common, 0, weights)
    return is_fixed | (count_ranks(rest, max_bins - total(is_fixed) + 1) > 0)


def _lay_out(X: SparseTable, runs: _Runs, is_present: Flags, ends_bin: Flags) -> Entries:
    """A run without weight joins the next bin, or an empty one past the last."""
    ends_bin[runs.starts[:-1]] = ends_bin[runs.starts[1:] - 1] = True
    bin_of = np.cumulative_sum(ends_bin, dtype=np.int32, include_initial=True)
    offsets, bin_of = bin_of[runs.starts].astype(np.int64), bin_of[:-1]
    lowest, highest = np.full(offsets[-1], np.nan), np.full(offsets[-1], np.inf)
    bins, values = bin_of[is_present], runs.values[is_present].astype(np.float64) + 0.0
    changes = np.diff(bins, prepend=-1, append=-1) != 0
    for bound, is_edge in ((lowest, changes[:-1]), (highest, changes[1:])):
        bound[bins[is_edge]] = values[is_edge]
    del bins, values

    zero_bins = bin_of[runs.values == 0]
    is_zero = np.zeros(offsets[-1], np.bool_)
    is_zero[zero_bins] = True
    cell_bins = bin_of.repeat(np.diff(runs.bounds))
    row_bins = np.empty_like(cell_bins)
    row_bins[runs.sources] = cell_bins
    kept = ~is_zero.take(cell_bins) & (runs.rows < X.shape[0])
    column_rows, column_bins = runs.rows[kept], cell_bins[kept]
    kept = ~is_zero.take(row_bins[: X.nnz])
    return Entries(
        row_starts=X.indptr - np.flatnonzero(~kept).searchsorted(X.indptr),
        row_features=X.indices[kept].astype(np.int32, copy=False),
        row_bins=row_bins[: X.nnz][kept],
        column_starts=column_bins.searchsorted(offsets.astype(np.int32)),
        column_rows=column_rows,
        column_bins=column_bins,
        offsets=offsets,
        zero_bins=zero_bins.astype(np.int64),
        lowest=lowest,
        highest=highest,
        binned=False,
    )
