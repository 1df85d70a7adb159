"""The subtrees on a CART tree's pruning path, with their sizes and mean losses."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.model.nodes import Nodes
from gpuboost.tree.pruning import Losses, weakest_links

_STEP = 2.0**-52  # of an error rate


class Subtrees(NamedTuple):
    """Those that some ``ccp_alpha`` selects, from the largest on."""

    n_leaves: NDArray[np.int64]
    alphas: NDArray[np.float64]
    training: NDArray[np.float64]
    validation: NDArray[np.float64] | None = None
    best: int | None = None  # on the validation rows

    def alpha_for(self, at: int) -> float:
        """A short ``ccp_alpha`` that selects this subtree. Its own, once rounded, might not."""
        low = float(self.alphas[at])
        if at == 0:
            return low
        high = float(self.alphas[at + 1]) if at + 1 < len(self.alphas) else 2 * low or 1.0
        rounded = (float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 17))
        return next((alpha for alpha in rounded if low < alpha < high), low)


def subtrees_of(backend: Backend, nodes: Nodes, validation: Losses | None) -> Subtrees:
    # A path sums any loss over each subtree's leaves, so a loss of 1 counts them.
    path = weakest_links(backend, nodes, np.ones_like(nodes.parent))
    steps, training = np.union1d(0, np.flatnonzero(path.is_selectable)), path.impurities
    if nodes.n_classes:
        training = weakest_links(backend, nodes, _wrong_steps(nodes)).losses.astype(float) * _STEP
    found = Subtrees(path.losses[steps], path.alphas[steps], training[steps])
    if validation is None:
        return found
    path = weakest_links(backend, nodes, validation.steps)
    best = int(steps.searchsorted(len(path.nodes_for_least_loss()[0])))
    return found._replace(validation=path.losses[steps].astype(float) * validation.unit, best=best)


def _wrong_steps(nodes: Nodes) -> NDArray[np.int64]:
    """The share of all the training weight that each node would misclassify as a leaf."""
    firsts = np.cumsum([0, *(nodes.n_classes or ())])[:-1]
    wrong = 1 - np.maximum.reduceat(nodes.value, firsts, axis=1).mean(axis=1)
    return np.asarray(np.round(wrong * (nodes.weight / nodes.weight[0]) / _STEP), np.int64)
