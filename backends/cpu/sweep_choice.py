"""Whether to sweep a batch or to walk it. The result is the same.

Trees are planned once the walks that they have had would have paid for it, and keep their plan.
"""

import weakref

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.sweep import N_LANES, fill_sides
from gpuboost.backends.cpu.sweep_plan import MAX_LEAVES, Plan, plan_of
from gpuboost.backends.layout import Routes

# Costs in about cycles: for each row, and then for making the plan.
WALK_STEP, WALK_STEP_WITH_SETS, TEST, SET_LINE = 4.0, 12.0, 0.05, 1.5
COLUMN, THRESHOLD, MOST_THRESHOLDS = 4.0, 0.125, 56
# A step waits for its value as a block of rows outgrows the cache, as it has at so many columns.
CACHE_MISS, WIDE = 6.0, 600
PLAN, PLAN_SPLIT, PLAN_SET_WORD = 750_000, 375, 32
MIN_ROWS = 32


class _Account:
    """Threads may share one. At worst they both make the plan."""

    def __init__(self, routes: Routes) -> None:
        n_splits = (len(routes.links) - len(routes.roots)) // 2
        step = np.where(np.diff(routes.set_roots) > 0, WALK_STEP_WITH_SETS, WALK_STEP)
        self.walking, self.n_steps = float(step @ routes.depths), int(routes.depths.sum())
        self.testing, self.reading = TEST * n_splits, 0.0
        self.unpaid = PLAN + PLAN_SPLIT * n_splits + PLAN_SET_WORD * len(routes.sets) + 0.0
        self.can_sweep = routes.sizes.max() < 2 * MAX_LEAVES
        self.plan: Plan | None = None

    def gain(self, n_rows: int, n_columns: int) -> float:
        """What the rows cost to read is known only once there is a plan."""
        walking = self.walking + self.n_steps * CACHE_MISS * min(1, n_columns / WIDE)
        return n_rows * (walking - self.reading) - max(n_rows, N_LANES) * self.testing

    def make_plan(self, backend: CpuBackend, routes: Routes) -> None:
        if (plan := plan_of(routes)) is None:
            self.can_sweep = False
            return
        fill_sides(backend, routes, plan)
        ranking = COLUMN + THRESHOLD * np.minimum(plan.columns[:, 1], MOST_THRESHOLDS)
        self.reading, self.plan = float(ranking.sum()) + SET_LINE * len(plan.set_splits), plan


# By the id of the trees' links, which never change, for as long as those live.
_ACCOUNTS: dict[int, _Account] = {}


def plan_if_quicker(backend: CpuBackend, routes: Routes, shape: tuple[int, int]) -> Plan | None:
    if shape[0] < MIN_ROWS:
        return None
    if (account := _ACCOUNTS.get(key := id(routes.links))) is None:
        account = _ACCOUNTS[key] = _Account(routes)
        weakref.finalize(routes.links, _ACCOUNTS.pop, key, None)
    if account.can_sweep and account.plan is None:
        account.unpaid -= max(0.0, account.gain(*shape)) / backend.team.n_threads
        if account.unpaid <= 0:
            account.make_plan(backend, routes)
    return account.plan if account.gain(*shape) >= 0 else None
