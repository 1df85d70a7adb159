"""What to try, from the size of the table and the effort alone."""

import math
from typing import NamedTuple

MAX_EFFORT = 5
N_FOLDS = 10
ROUNDS_PER_EFFORT = 500
# Each output has its own trees, so tables with more get a leaner plan.
FEW_OUTPUTS = 5
MAX_LEARNING_RATE = 0.35


class Member(NamedTuple):
    """One kind of booster, which is fitted once for each fold."""

    max_depth: int
    n_cuts: int  # random thresholds that a node tries in each column; 0 is every one
    max_features: float  # the share of the columns that a node chooses among
    subsample: float
    l2_rows: float  # the penalty, as the hessians of this many ordinary rows
    learning_rate: float
    max_bins: int

    def hastened(self, factor: float) -> Member:
        return self._replace(learning_rate=min(self.learning_rate * factor, MAX_LEARNING_RATE))


class Plan(NamedTuple):
    n_folds: int
    n_boosters: int  # each holds out one fold
    members: tuple[Member, ...]
    n_plain: int  # members that come before any target statistics
    n_per_tree: int  # the most columns that a tree draws
    n_keys: int  # the most combinations of columns that get target statistics
    max_rounds: int

    def pace_after(self, n_rounds: int) -> float:
        """A factor on the later members' rates. A table that took many rounds has little noise."""
        return min(max(math.sqrt(8 * n_rounds / self.max_rounds), 0.5), 2.0)


class _Effort(NamedTuple):
    n_members: int
    pace: float  # a factor on the learning rates
    n_rows: int  # that a member's boosters may have in all


_MEMBERS = (
    Member(4, 1, 1.0, 1.0, 3.0, 0.1, 255),
    Member(3, 0, 0.3, 0.6, 10.0, 0.15, 255),
    Member(7, 2, 0.5, 1.0, 10.0, 0.15, 63),
    Member(6, 1, 0.7, 0.7, 10.0, 0.12, 255),
    Member(9, 0, 0.3, 0.7, 30.0, 0.12, 255),
)
_EFFORTS = (
    _Effort(1, 2.0, 30_000),
    _Effort(2, 1.5, 100_000),
    _Effort(3, 1.0, 200_000),
    _Effort(4, 0.6, 600_000),
    _Effort(5, 0.3, 3_000_000),
)


def plan_for(n_rows: int, n_columns: int, n_outputs: int, effort: int) -> Plan:
    n_members, pace, most_rows = _EFFORTS[effort - 1]
    # Square roots round alike on every machine, and other powers do not.
    pace *= min(max(math.sqrt(math.sqrt(n_rows / 5000)), 0.6), 1.6)
    n_folds, max_bins, max_rounds = N_FOLDS, 255, ROUNDS_PER_EFFORT * effort
    if n_outputs > FEW_OUTPUTS:
        n_folds, max_bins, max_rounds, pace = (
            max(2, N_FOLDS // 2),
            63,
            math.ceil(max_rounds / 5),
            1.5 * pace,
        )
    members = tuple(
        member.hastened(pace)._replace(max_bins=min(member.max_bins, max_bins))
        for member in _MEMBERS[:n_members]
    )
    n_boosters = max(1, min(n_folds, most_rows // n_rows))
    n_per_tree = max(n_columns // 4, 50 * effort)
    return Plan(n_folds, n_boosters, members, 2, n_per_tree, 8, max_rounds)
