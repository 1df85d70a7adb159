"""The records that array code and kernels share.

N rows, F features, T trees, B bins over all features, P planes, S statistics, O outputs.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

type Array = Any  # of the backend's namespace
type Reduction = Literal["sum", "max"]

MAX_CODES = 256
MAX_LEVEL_CODES = 2**15  # of an unbundled feature, which bounds the histograms
# As an input of a formula, this stands for each row's number.
ROW_NUMBER = None

# The columns of a node table, int64[nodes, N_FIELDS].
TREE = 0
KEY = 1  # seeds the node's random choices
DEPTH = 2
BEGIN, END = 3, 4  # its positions in Growth.rows; an idle node has none
PARENT = 5
CHILD = 6  # its left child, which the right one follows; 0 until it is expanded
# Its histogram; on the sorted route, where in Growth.sets its set may go; on a sparse table, its
# feature while the tree grows.
SLOT = 7
GAIN = 8  # float64 bits, or NO_GAIN if it has no split; then the fields below are 0
FEATURE = 9
CUT = 10  # the last code that goes left; 0 for a split on levels
MISSING_LEFT = 11
THRESHOLD = 12  # float64 bits
N_FIELDS = 13

# The columns of Growth.limits, in the units of the tree's statistics.
L2, MIN_LEAF, MIN_SPLIT, MIN_WEIGHT, MIN_GAIN = 0, 1, 2, 3, 4
L1, MAX_VALUE = 5, 6  # only where Constraints.confines; a MAX_VALUE of 0 is none
# If not 0, a dense table's histograms offer this many random cuts a feature.
# All trees of a batch have the same.
N_CUTS = 7
N_LIMITS = 8

# The columns of Constraints.paths. First, as float64 bits, the bounds on the node's value, and the
# bound between its children if it splits on a monotone feature.
LOWER, UPPER, MIDDLE = 0, 1, 2
FIRST_FEATURE, SECOND_FEATURE = 3, 4  # see formulas/confining.py
PATH_GROUPS = 5  # from here on, a bit for each group that has all the features split on so far
# The columns of Constraints.traits: a feature's sign, and then a bit for each group that it is in.
SIGN, TRAIT_GROUPS = 0, 1

# A leaf's threshold is a NaN: these bits plus the leaf's number within its tree.
LEAF_BITS = 0x7FF8 << 48
# That of a split on levels is a negative NaN: these bits plus where its set starts. A set is a
# count and then that many words ``block << 32 | mask``, in rising order, for the members
# ``32 * block + bit``. They go to the side that missing values and all other levels do not.
SET_BITS = -1 << 51


class Bins(NamedTuple):
    """The training values behind each code. Code 0 is for missing values."""

    offsets: Array  # int64[F + 1]: where each feature's codes start in a histogram
    lowest: Array  # float64[F, MAX_CODES]; NaN past a feature's last code
    highest: Array  # float64[F, MAX_CODES]; infinity past a feature's last code
    categorical: Array  # uint8[F]: 1 if the feature's codes are levels, which have no order


class Codes(NamedTuple):
    """An encoded table, held both ways: histogram kernels read whole rows, partitions one column.

    In a row, the features of a bundle share a byte: the sum of their codes times their places.
    A streamed table has a byte for each feature, so that ``by_feature`` is a view of ``by_row``.
    """

    by_row: Array  # uint8[N, padded_width(bundles)]
    by_feature: Array  # uint8[F, N]; uint16 if any is unbundled
    bundles: Array  # int64[bundles + 1]: where each starts in ``digits``
    digits: Array  # int64[any, 2]: a feature and its place, which rises from 1 within a bundle
    unbundled: Array  # int64[any]: features of too many levels for a byte, which no row holds
    # Whether a histogram ends with one more bin: the sum of squared gradients, and their number.
    has_spread: bool = False


class Statistics(NamedTuple):
    """What each row adds to a histogram: gradient, hessian and perhaps a count.

    The last statistic serves as the count. A row outside the bag is all zeros.
    """

    planes: Array  # int64[T, P, N]
    packed: bool  # whether plane 0 holds the gradient and the hessian, so that S = P + 1
    targets: Array  # float64[T, N]: a node is pure if its rows agree on these


class Ranks(NamedTuple):
    """An encoded table for the sorted route, whose features may have any number of codes."""

    by_feature: Array  # uint8 or int32 [F, N]; code 0 is missing
    offsets: Array  # int64[F + 1]: where each feature's codes start in the next two
    lowest: Array  # float64[codes]: the training values behind each code; NaN at code 0
    highest: Array  # float64[codes]
    by_row: Array  # the transpose of by_feature, in the order that the backend prefers
    X: Array | None  # the table itself, if each code stands for one value
    categorical: Array  # as in Bins
    levels: Any  # the CodeLevels of a table with categories, on the host; or None


class Entries(NamedTuple):
    """A sparse table's E entries, held both ways. The cells in a zero bin are left out."""

    row_starts: Array  # int64[N + 1]
    row_features: Array  # int32[E], rising within a row
    row_bins: Array  # int32[E]
    column_starts: Array  # int64[F + 1]
    column_rows: Array  # int32[E]
    column_bins: Array  # int32[E], never falling
    offsets: Array  # int64[F + 1]: each feature's first bin, which is for missing values
    zero_bins: Array  # int64[F]: the bin that the value 0 falls in
    lowest: Array  # float64[B], as in Bins
    highest: Array  # float64[B]
    binned: bool  # whether ``max_bins`` was set, so that boosting takes the histogram route

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_starts.shape[0] - 1, self.zero_bins.shape[0]


class Draws(NamedTuple):
    """One tree's features, of which a node draws some. A feature may have several places."""

    features: Array  # int64[places]: as in Rule
    starts: Array  # int64[F + 1]: where each feature's places start in the next
    places: Array  # int64[places]
    n_drawn: int


class Targets(NamedTuple):
    """What the sorted route fits. A node is pure if its rows agree on every output."""

    weights: Array  # float64[T, N]; 0 outside the bag
    values: Array  # float64[T or 1, O, N]
    channels: Array  # int64[O + 1]: where each output's channels start
    labelled: bool  # whether a value is the number of its class's channel, and not an amount
    centred: bool  # whether adding a constant to the values leaves the gains as they are
    n_channels: int  # the last of ``channels``, which would cost a GPU a sync to read


class Rule(NamedTuple):
    """Which splits the sorted route considers."""

    features: Array  # int64[T, any]: each tree's columns; a place in this sets the priority
    n_drawn: int
    random: bool  # whether a feature offers one random threshold, and not all of them
    min_leaf: int  # rows of positive weight
    min_split: int


class Constraints(NamedTuple):
    """A feature is *open* to a node if they share a group and the path has room for it."""

    traits: Array  # int64[T, F, any]; a feature that a tree has not drawn is in no group
    paths: Array  # int64[capacity, any]: a line for each node
    most_features: int  # on a path: 1, 2, or 0 for any number
    confines: bool  # whether gains heed L1, bounds and signs, for which there must be one output
    closes: bool  # whether any feature may be closed
    feature_field: int  # of the node table: FEATURE, or SLOT on a sparse table

    @property
    def n_words(self) -> int:
        return int(self.paths.shape[1]) - PATH_GROUPS


class Growth(NamedTuple):
    """The state of the trees being grown."""

    nodes: Array  # int64[capacity, N_FIELDS]; the first T are the roots
    # int32[2 * T * N]. A child's rows lie in the other half from its parent's. Root t has
    # positions t * N onwards. A root of all N rows has them in order, and does not store them.
    rows: Array
    histograms: Array  # int64[slots, B, S]
    limits: Array  # float64[T, N_LIMITS]
    # int64: sets of codes. By histograms, node i's starts at ``i * set_words`` and has every block
    # of its feature. On the sorted route it has the blocks of the node's rows.
    sets: Array
    set_words: int  # the most that one takes; 0 if no feature is categorical
    constraints: Constraints | None = None
    n_all_rows: int = 0  # if the table has other shards; it sets the units of a category's sums

    @property
    def confines(self) -> bool:
        return self.constraints is not None and self.constraints.confines

    @property
    def closes(self) -> bool:
        return self.constraints is not None and self.constraints.closes


class Work(NamedTuple):
    """Consecutive nodes to evaluate, as jobs. Job j builds one histogram, in ``first_slot + j``.

    If ``paired``, a job is two siblings: the one with fewer rows is built (the left on a tie),
    and the other is what remains in their parent's slot once that is subtracted.
    """

    first_node: int
    n_jobs: int
    paired: bool
    first_slot: int

    @property
    def n_nodes(self) -> int:
        return self.n_jobs * (2 if self.paired else 1)


class Routes(NamedTuple):
    """Fitted trees, laid out for prediction. They take turns to add to ``width`` outputs each."""

    # int64[nodes, 2]: threshold bits, and ``left << 32 | feature << 1 | missing_left``, where
    # ``left`` counts from the tree's root. A leaf sends every row left, to itself.
    links: Array
    values: Array  # float64[leaves * width]; tree t's start at leaf ``(roots[t] + t) / 2``
    roots: Array  # int64[trees]
    depths: Array  # int64[trees]
    baseline: Array  # float64[outputs]
    sets: Array  # int64: sets of levels. A tree's thresholds count from its first word.
    set_roots: Array  # int64[trees + 1]: where each tree's sets start
    width: int

    @property
    def sizes(self) -> Array:
        """The nodes of each tree, on the host."""
        return np.diff(self.roots, append=len(self.links))


def is_set(threshold_bits: Any) -> Any:
    return threshold_bits & SET_BITS == SET_BITS


def padded_width(n_bundles: int) -> int:
    """Bytes in a row of codes: 4, 8, 16 or a multiple of 32, so that rows keep to cache lines."""
    if n_bundles > 16:
        return -(-n_bundles // 32) * 32
    return max(4, 1 << (n_bundles - 1).bit_length())


def key_limits(itemsize: int) -> tuple[int, int]:
    """For floats of 4 or 8 bytes: the sort key of infinity, and that of NaN."""
    return (0x7F800000, 2**31 - 1) if itemsize == 4 else (0x7FF << 52, 2**63 - 1)
