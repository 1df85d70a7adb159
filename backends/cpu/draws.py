"""The features that a node draws on the sorted route."""

import numpy as np

from gpuboost.backends.cpu import desk as on
from gpuboost.backends.cpu.compiling import keep_loops_plain, routine
from gpuboost.backends.cpu.constraints import is_open
from gpuboost.backends.cpu.desk import longs, shorts
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.node_rows import guide_on
from gpuboost.backends.cpu.sorting import (
    FEW_KEYS,
    PLACE_BITS,
    PLACE_MASK,
    count_below,
    sort_codes,
)
from gpuboost.backends.cpu.split import feature_priority
from gpuboost.formulas.hashing import KEY_RANGE


@routine
def count_open(desk: Pointer) -> int:
    n_open: int = desk[on.N_COLUMNS]
    for place in range(n_open if desk[on.CLOSES] else 0):
        n_open -= not is_open(guide_on(desk), columns_on(desk)[place])
    return n_open


@routine
def columns_on(desk: Pointer) -> Pointer:
    return pointer(longs(desk, on.FEATURES), desk[on.TREE] * desk[on.N_COLUMNS])


@routine
def order_features(desk: Pointer, key: int, n_wanted: int) -> Pointer:
    """Keys of priority and open place, the ``n_wanted`` lowest first unless all are drawn."""
    order, counters, n_columns = longs(desk, on.ORDER), shorts(desk, on.DIGITS), desk[on.N_COLUMNS]
    for place in range(n_columns):
        order[place] = feature_priority(key, place) << PLACE_BITS | place
    if desk[on.CLOSES]:
        n_columns = 0
        for place in range(desk[on.N_COLUMNS]):
            order[n_columns] = order[place]
            n_columns += is_open(guide_on(desk), columns_on(desk)[place])
    if desk[on.N_DRAWN] >= n_columns:
        return order
    return _lowest_first(order, n_columns, n_wanted, counters)


@routine
def _lowest_first(keys: Pointer, n_keys: int, n_wanted: int, counters: Pointer) -> Pointer:
    """Sorts only the keys that are likely to be wanted, in the memory that follows them."""
    keep_loops_plain()
    low, spare = pointer(keys, n_keys), pointer(keys, 2 * n_keys + 1)
    size, bound = 0, KEY_RANGE // n_keys * (2 * n_wanted + 2)
    while size < n_wanted:
        size = 0
        for place in range(n_keys):
            low[size] = keys[place]
            size += keys[place] >> PLACE_BITS < bound
        bound *= 2
    priorities = recast(pointer(spare, n_keys), np.int32)
    for at in range(size):
        priorities[at] = (low[at] >> PLACE_BITS) - KEY_RANGE // 2
    if size > FEW_KEYS:
        order = sort_codes(priorities, -KEY_RANGE // 2, size, KEY_RANGE - 1, keys, spare, counters)
        for at in range(size):
            keys[at] = low[order[at] & PLACE_MASK]
        return keys
    count_below(priorities, size, counters)
    for at in range(size):
        keys[counters[at]] = low[at]
    return keys
