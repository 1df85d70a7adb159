"""The numbers by which Treelite's format, version 4, tells kinds of nodes and comparisons."""

LEAF_NODE, THRESHOLD_NODE, LIST_NODE = range(3)
NO_COMPARISON, EQUAL, BELOW, AT_MOST, ABOVE, AT_LEAST = range(6)
EVERY = -1  # the target or class of a tree whose leaves have a value for each
