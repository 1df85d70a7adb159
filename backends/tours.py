"""The records that the array code and the kernels of SHAP share. See formulas/shap.py."""

from typing import NamedTuple

from gpuboost.backends.layout import Array

# A walk keeps numbers for each depth and point, so very deep trees are walked several times.
MAX_POINTS = 16


class Tour(NamedTuple):
    """The S splits of T trees, depth first. Edge ``2 * split + side`` leads to a child."""

    thresholds: Array  # int64[S]: float64 bits; a set's count from the start of ``sets``
    tests: Array  # int32[S]: ``column << 1 | missing_left``
    players: Array  # int32[S]
    shares: Array  # float64[S]: of the training weight, that which went right
    priors: Array  # float64[S]
    depths: Array  # int32[S]
    parents: Array  # int32[S]: the edge that leads here, or -1
    earlier: Array  # int32[S]: the last edge of the same player on the way here, or -1
    children: Array  # int32[2 * S]: by edge, a split, or ``~leaf``
    values: Array  # float64[width, leaves], scaled so that all credits fit in an int64
    sets: Array  # int64
    starts: Array  # int64[T + 1]: each tree's first split
    first_outputs: Array  # int64[T]: a tree adds to ``width`` outputs from this one on
    n_players: int
    n_outputs: int
    depth: int  # the most splits on a path

    def n_cells(self, pairs: bool) -> int:
        return self.n_players**2 if pairs else self.n_players
