"""What a model's leaf values stand for."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.explain.wording import amount_text, level_text
from gpuboost.model.tree_sum import TreeSum

_MOST_LISTED = 6


class Outputs(NamedTuple):
    """``groups`` has the labels of each of a classifier's targets, if each label has an output."""

    names: list[str]  # of the raw scores
    groups: list[list[str]]
    are_shares: bool = False
    favoured: str | None = None  # of two classes, the one that a score speaks for

    @staticmethod
    def of(trees: TreeSum, classes: Any) -> Outputs:
        """``classes`` is a classifier's ``classes_``, and else None."""
        numbered = [f"output {at}" for at in range(trees.n_outputs)]
        if classes is None:
            return Outputs(numbered, [])
        if isinstance(classes, np.ndarray) and classes.ndim == 2:  # a score for each label
            return Outputs(numbered, [], favoured=level_text(classes[0, -1]))
        targets = classes if isinstance(classes, list) else [classes]
        groups = [[level_text(label) for label in labels] for labels in targets]
        if sum(map(len, groups)) != trees.n_outputs:
            return Outputs(numbered, [], favoured=groups[0][-1] if trees.n_outputs == 1 else None)
        names = [
            f"{label} of output {at}" if len(groups) > 1 else label
            for at, labels in enumerate(groups)
            for label in labels
        ]
        return Outputs(names, groups, trees.link is not None and trees.link.name == "identity")

    def describe(self, value: NDArray[np.float64]) -> str:
        """A node's value [width]. For classes it tells only of the leading one."""
        if len(value) < len(self.names) or not self.groups:
            parts = list(map(amount_text, value[:_MOST_LISTED]))
            return "value " + ", ".join(parts + ["…"] * (len(value) > _MOST_LISTED))
        parts = []
        ends = np.cumsum([len(labels) for labels in self.groups])
        for labels, own in zip(self.groups, np.split(value, ends[:-1]), strict=True):
            amount = f"{own.max():.1%}" if self.are_shares else f"score {amount_text(own.max())}"
            parts.append(f"{labels[own.argmax()]} ({amount})")
        return "class " + ", ".join(parts[:_MOST_LISTED] + ["…"] * (len(parts) > _MOST_LISTED))

    def title(self, trees: TreeSum, tree: int) -> str:
        """What a reader needs in order to place one tree's values. It may be empty."""
        parts = [f"tree {tree} of {trees.n_trees}"] if trees.n_trees > 1 else []
        if np.ptp(trees.tree_weights) > 0:
            parts.append(f"{trees.tree_weights[tree]:.1%} of the vote")
        if trees.width < trees.n_outputs:
            name = self.names[trees.first_outputs[tree]]
            parts.append(f"scores class {name}" if self.groups else f"scores {name}")
        if self.favoured is not None:
            parts.append(f"values above 0 favour class {self.favoured}")
        text = ", ".join(parts)
        return text[:1].upper() + text[1:]
