"""One tree as the conditions that lead to its nodes, from which text and pictures are made."""

import math
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.columns import Kind
from gpuboost.data.schema import Schema
from gpuboost.explain import wording
from gpuboost.explain.node_table import NO_NODE, NodeTable
from gpuboost.explain.outputs import Outputs
from gpuboost.model.tree_sum import TreeSum

# A side with up to this many levels lists them, even where the other side has fewer.
_FEW_LEVELS = 8


class Condition(NamedTuple):
    """What takes a row from a node's parent to the node."""

    column: str
    relation: str
    operand: str | list[str] = ""  # a threshold, or levels
    or_missing: bool = False

    def test(self, max_levels: int | None, shorten: Callable[[str], str] = str) -> str:
        """What follows the column's name."""
        if isinstance(self.operand, str):
            return f"{self.relation} {shorten(self.operand)}".rstrip()
        listed = list(map(shorten, self.operand[:max_levels]))
        if n_more := len(self.operand) - len(listed):
            listed.append(shorten(f"… {n_more:,} more"))
        return f"{self.relation} {{{', '.join(listed)}}}"


class Entry(NamedTuple):
    """One node."""

    number: int
    depth: int  # below the first entry
    condition: Condition | None  # None at a root
    value: NDArray[np.float64]
    summary: str  # of its value
    rows: str  # empty if the model does not tell
    share: float  # of the first entry's cover
    n_hidden: int  # leaves below it, if the depth limit ends the outline here


class Outline:
    """``entries`` go depth first, from ``node`` to ``max_depth`` splits below it."""

    def __init__(
        self,
        trees: TreeSum,
        schema: Schema,
        outputs: Outputs,
        tree: int,
        node: int,
        max_depth: int | None,
        digits: int = 6,
    ) -> None:
        tree = _checked_place("tree", tree, trees.n_trees)
        self._nodes = nodes = NodeTable(trees, tree, tree + 1)
        node = _checked_place("node", node, len(nodes.left))
        self._schema, self._keys = schema, wording.column_keys(schema)
        self._levels, self._least_digits = schema.levels_by_column(), digits
        self._digits, self._level_text = cache(self._digits_for), cache(self._text_of_level)
        self._levels_apart = lru_cache(64)(self._mark_levels_apart)  # room for the present path
        self.outputs, self.title = outputs, outputs.title(trees, tree)
        top = int((nodes.number == node).argmax())
        self.entries = list(self._walk(top, math.inf if max_depth is None else max_depth))

    def text(self, max_levels: int | None) -> str:
        lines = [self.title] if self.title else []
        for entry in self.entries:
            head, condition = "all rows", entry.condition
            if condition is not None:
                head = f"{condition.column} {condition.test(max_levels)}"
                head += " or missing" * condition.or_missing
            facts = [
                entry.summary,
                entry.rows,
                entry.n_hidden and f"{entry.n_hidden:,} leaves below",
            ]
            details = "; ".join(fact for fact in facts if fact)
            lines.append(f"{'|  ' * entry.depth}[{entry.number}] {head}: {details}")
        return "\n".join(lines)

    def _walk(self, top: int, max_depth: float) -> Iterator[Entry]:
        nodes, waiting = self._nodes, [top]
        while waiting:
            line = waiting.pop()
            depth, count = int(nodes.depth[line] - nodes.depth[top]), int(nodes.count[line])
            is_cut = depth >= max_depth and not nodes.is_leaf[line]
            if not (is_cut or nodes.is_leaf[line]):
                waiting += [nodes.left[line] + 1, nodes.left[line]]
            yield Entry(
                number=int(nodes.number[line]),
                depth=depth,
                condition=None if nodes.parent[line] == NO_NODE else self._condition(line),
                value=nodes.value[line],
                summary=self.outputs.describe(self._shown_value(line)),
                rows=f"{count:,} row{'s' * (count != 1)}" if nodes.count[0] else "",
                share=float(nodes.cover[line] / (nodes.cover[top] or 1.0)),
                n_hidden=int(nodes.n_leaves[line]) if is_cut else 0,
            )

    def _shown_value(self, line: int) -> NDArray[np.float64]:
        """Where a split's sides cancel, as at a booster's roots, what is left is rounding."""
        nodes, value = self._nodes, self._nodes.value[line]
        if nodes.is_leaf[line]:
            return np.asarray(value)
        return np.where(np.abs(value) < 1e-12 * np.abs(nodes.value[nodes.left[line]]), 0.0, value)

    def _condition(self, line: int) -> Condition:
        nodes = self._nodes
        split = int(nodes.parent[line])
        feature, threshold = int(nodes.feature[split]), float(nodes.threshold[split])
        name, is_left = wording.column_text(self._keys[feature]), line == nodes.left[split]
        if nodes.has_set[split]:
            return self._level_condition(name, line)
        if threshold == math.inf and not nodes.missing_left[split]:
            return Condition(name, "is present" if is_left else "is missing")
        operand = self._threshold_text(feature, threshold)
        return Condition(name, "<=" if is_left else ">", operand, self._gets_missing(line))

    def _level_condition(self, name: str, line: int) -> Condition:
        """Of the levels that can reach the split, it lists this side's or else the other's."""
        split, or_missing = self._nodes.parent[line], self._gets_missing(line)
        feature, sibling = int(self._nodes.feature[split]), 2 * self._nodes.left[split] + 1 - line
        own, other = (np.flatnonzero(self._open_levels(int(side))) for side in (line, sibling))
        if not len(own) and or_missing:
            return Condition(name, "is missing")
        if not len(other) and not or_missing:
            return Condition(name, "is present")
        lists_own = len(own) <= max(len(other), _FEW_LEVELS) or not len(other)
        texts = [self._level_text(feature, at) for at in (own if lists_own else other).tolist()]
        return Condition(name, "in" if lists_own else "not in", texts, or_missing)

    def _sides_on_column(self, line: int) -> Iterator[int]:
        """This node, and then those above it whose conditions are on the same column."""
        nodes = self._nodes
        feature = nodes.feature[nodes.parent[line]]
        while (split := int(nodes.parent[line])) != NO_NODE:
            if nodes.feature[split] == feature:
                yield line
            line = split

    def _gets_missing(self, line: int) -> bool:
        return all(map(self._is_missing_side, self._sides_on_column(line)))

    def _is_missing_side(self, line: int) -> bool:
        split = self._nodes.parent[line]
        return bool(self._nodes.missing_left[split] == (line == self._nodes.left[split]))

    def _open_levels(self, line: int) -> NDArray[np.bool_]:
        """Which levels of the column in its condition reach this node."""
        nodes = self._nodes
        is_open = np.ones(len(self._levels[nodes.feature[nodes.parent[line]]].values), bool)
        for side in self._sides_on_column(line):
            is_open &= self._levels_apart(int(nodes.parent[side])) != self._is_missing_side(side)
        return is_open

    def _mark_levels_apart(self, split: int) -> NDArray[np.bool_]:
        n_levels = len(self._levels[self._nodes.feature[split]].values)
        return np.bincount(self._nodes.levels_apart(split), minlength=n_levels)[:n_levels] > 0

    def _text_of_level(self, feature: int, place: int) -> str:
        kind, level = Kind(self._schema.kinds[feature]), self._levels[feature].values[place]
        if kind >= Kind.DATES:
            return wording.time_text(kind, float(level))
        return wording.level_text(level)

    def _threshold_text(self, feature: int, threshold: float) -> str:
        kind = Kind(self._schema.kinds[feature])
        if feature in self._levels and 0 <= threshold < len(self._levels[feature].values):
            return self._level_text(feature, int(threshold))
        if kind >= Kind.DATES:
            return wording.time_text(kind, threshold)
        return wording.number_text(threshold, self._digits(feature))

    def _digits_for(self, feature: int) -> int:
        thresholds = self._nodes.threshold[self._nodes.feature == feature]
        return wording.digits_to_tell_apart(thresholds.tolist(), self._least_digits)


def _checked_place(name: str, place: Any, size: int) -> int:
    """It counts from the end if it is negative."""
    if isinstance(place, bool) or not isinstance(place, Integral) or not -size <= int(place) < size:
        raise ValueError(f"{name} must be an integer from 0 to {size - 1}; got {place!r}.")
    return int(place) % size
