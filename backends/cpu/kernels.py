"""The operations of gpuboost.ops as Numba kernels, from the modules of the same names."""

from gpuboost.backends.cpu.compiling import is_cached, was_missed_before
from gpuboost.backends.cpu.elementwise import add_leaves, map_rows, sum_by_leaf
from gpuboost.backends.cpu.encode import column_keys, encode
from gpuboost.backends.cpu.histogram import _histogram, histogram
from gpuboost.backends.cpu.leaves import leaf_means, weigh_leaves
from gpuboost.backends.cpu.partition import assign_leaves, partition
from gpuboost.backends.cpu.probabilities import sigmoids, softmax
from gpuboost.backends.cpu.quantiles import residual_quantiles
from gpuboost.backends.cpu.ranking import discounted_gains, lambdas, rank_rows
from gpuboost.backends.cpu.shap import credit_players
from gpuboost.backends.cpu.sparse_bins import _split_sparse_bins, split_sparse_bins
from gpuboost.backends.cpu.sparse_rows import _split_sparse_rows, split_sparse_rows
from gpuboost.backends.cpu.sparse_spread import spread_splits
from gpuboost.backends.cpu.sparse_walk import walk_sparse
from gpuboost.backends.cpu.split import split_histograms
from gpuboost.backends.cpu.split_rows import _split_rows, split_rows
from gpuboost.backends.cpu.team import Team
from gpuboost.backends.cpu.traverse import find_leaves, traverse
from gpuboost.backends.cpu.vector_leaves import add_vector_leaves, sum_by_shared_leaf, sum_outputs
from gpuboost.backends.cpu.weighted_draws import rows_at_points

__all__ = [
    "Team",
    "add_leaves",
    "add_vector_leaves",
    "assign_leaves",
    "column_keys",
    "credit_players",
    "discounted_gains",
    "encode",
    "find_leaves",
    "histogram",
    "lambdas",
    "leaf_means",
    "map_rows",
    "partition",
    "rank_rows",
    "residual_quantiles",
    "rows_at_points",
    "sigmoids",
    "softmax",
    "split_histograms",
    "split_rows",
    "split_sparse_bins",
    "split_sparse_rows",
    "spread_splits",
    "sum_by_leaf",
    "sum_by_shared_leaf",
    "sum_outputs",
    "traverse",
    "walk_sparse",
    "weigh_leaves",
]


def are_due(route: str | None, is_slow_without: bool) -> bool:
    """Whether this route's kernels, or any route's, are compiled or have been missed twice."""
    slowest = {"histogram": _histogram, "sorted": _split_rows}
    slowest |= {"sparse bins": _split_sparse_bins, "sparse rows": _split_sparse_rows}
    if route is None:
        return any(map(is_cached, slowest.values()))
    return is_cached(slowest[route]) or (is_slow_without and was_missed_before(slowest[route]))
