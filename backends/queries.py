"""The records that the array code and the kernels of ranking share. N rows, Q queries."""

from typing import NamedTuple

from gpuboost.backends.layout import Array


class Queries(NamedTuple):
    """Rows grouped by query. Each query has a stretch of the N positions, and at least one."""

    starts: Array  # int64[Q + 1]
    owners: Array  # int32[N]: each position's query
    rows: Array  # int32[N]: each position's row. Rows of equal score keep this order.
    gains: Array  # float64[N], by row: whole steps, up to ``top_gain`` for a query's best row
    longest: int  # the most rows in a query


class Ranking(NamedTuple):
    """Each query's rows from the highest score down, in the positions of ``Queries``."""

    rows: Array  # int32[N]
    scores: Array  # float64[N]
