"""A desk is one thread's memory for the sorted route: a head of numbers and addresses, then parts.

Routines take the desk alone, since Numba copies every field of every array that a call passes.
"""

from functools import lru_cache
from typing import Any

from numba import types

from gpuboost.backends.cpu.compiling import intrinsic
from gpuboost.backends.cpu.criteria import LINE
from gpuboost.backends.cpu.sorting import COUNTERS

# The head has the job's numbers,
N_ROWS, N_FEATURES, N_COLUMNS, N_OUTPUTS, N_CHANNELS, CODE_BYTES, LABELLED, CENTRED = range(8)
VALUES_BY_TREE, WIDE_BITS, DEGREE, N_DRAWN, RANDOM, MIN_LEAF, MIN_SPLIT = range(8, 15)
PRESORTED, X, X_ROW_BYTES, X_COLUMN_BYTES, X_ITEM_BYTES = range(15, 20)  # the first two may be 0
LEVEL_CODES = 20  # the most that a categorical feature has, or 0
GROUP_WORDS, CONFINES, CLOSES = range(21, 24)  # as in Constraints
# the addresses of its arrays,
BY_FEATURE, BY_ROW, OFFSETS, LOWEST, HIGHEST, WEIGHTS, VALUES, CHANNELS = range(24, 32)
NODES, ROWS, LIMITS, FEATURES, CATEGORICAL, SETS, TRAITS, PATHS = range(32, 40)
# the addresses of the desk's parts,
FIRST_PART = 40
CANDIDATES, DIGITS, TOTALS, RUNNING, MISSING, ENDS, NOTHING, ORDER, LEFTS = range(40, 49)
BINS, MEMBERS, CODES, RECORDS, KEYS, SPARE_KEYS, LEVELS = range(49, 56)
# and what is true of the node in hand. The last four are the fence of its feature in hand.
SIZE, N_PRESENT, WEIGHT, L2, MIN_WEIGHT, WEIGHT_SCALE, VALUE_SCALE = range(56, 63)
NUMBER, TREE, ANY_MISSING, L1, LOWER, UPPER, SIGN = range(63, 70)
HEAD_WORDS = 72

BIN_WORDS = 2**16
# Room past the end of each part for a last vector. It also keeps their starts in different sets.
PADDING = 40


@lru_cache(maxsize=16)
def part_sizes(
    n_rows: int, n_columns: int, n_outputs: int, n_channels: int, level_codes: int
) -> tuple[int, ...]:
    """The words in each part."""
    sizes = [
        5 * LINE,
        COUNTERS // 2,
        *[n_channels] * 5,
        4 * n_columns,
        n_channels * LINE,
        max(BIN_WORDS, 3 * (n_channels + 2)),
    ]
    sizes += [n_rows // 2, n_rows // 2, n_rows * (1 + n_outputs), n_rows, n_rows, 5 * level_codes]
    return tuple((size + PADDING) & -8 for size in sizes)


def _reader(dtype: Any) -> Any:
    """``read(desk, name)`` points to the items at the address of that name."""

    def read(typing: Any, desk: Any, name: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            address = builder.load(builder.gep(values[0], [values[1]]))
            return builder.inttoptr(address, context.get_value_type(signature.return_type))

        return types.CPointer(dtype)(desk, types.int64), generate

    return intrinsic(read)


longs, shorts, floats = map(_reader, (types.int64, types.int32, types.float64))
