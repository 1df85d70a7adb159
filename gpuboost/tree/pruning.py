"""Cost-complexity pruning: the weakest-link sequence of subtrees, and the choice of one."""

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array
from gpuboost.formulas.fixed_point import magnitude, scale_for, to_wide, wide_bits
from gpuboost.formulas.impurities import ROW_LOSSES, degree_of
from gpuboost.model.nodes import Nodes


class Path(NamedTuple):
    """Step 0 is the whole tree. Each later step makes one more of ``nodes`` a leaf."""

    nodes: NDArray[np.int64]
    alphas: NDArray[np.float64]  # the least at which each step's subtree is the best
    impurities: NDArray[np.float64]  # of the leaves, weighted
    losses: NDArray[np.int64]
    # Whether the next step has a larger alpha, as seen before the unit of y could overflow them.
    is_selectable: NDArray[np.bool_]

    def nodes_up_to(self, alpha: float) -> NDArray[np.int64]:
        return self.nodes[: self.alphas.searchsorted(alpha, side="right") - 1]

    def nodes_for_least_loss(self) -> tuple[NDArray[np.int64], float]:
        """The nodes to collapse and their alpha. The smaller subtree wins a tie."""
        steps = np.append(0, np.flatnonzero(self.is_selectable))[::-1]
        best = steps[self.losses[steps].argmin()]
        return self.nodes[:best], float(self.alphas[best])


class Losses(NamedTuple):
    """What each node would add to the mean loss of some rows if it were a leaf."""

    steps: NDArray[np.int64]  # integers, so that ties between subtrees are exact
    unit: float


def weakest_links(backend: Backend, nodes: Nodes, losses: NDArray[np.int64] | None = None) -> Path:
    """``losses`` is what each node would add to a validation loss if it were a leaf."""
    risk, losses = nodes.risk, np.zeros_like(nodes.parent) if losses is None else losses
    is_leaf = nodes.is_leaf
    branches = (nodes.add_up(each[is_leaf]) for each in (risk, losses, is_leaf.astype(np.int64)))
    order, alphas, risks, totals = backend.compiled(_cut_weakest)(
        nodes.parent, risk, losses, *branches
    )
    with np.errstate(over="ignore"):
        in_units = (np.ldexp(each, nodes.impurity_exponent) for each in (alphas, risks))
        is_selectable = np.append(alphas[1:] > alphas[:-1], True)
        return Path(order[1:], next(in_units), next(in_units), totals, is_selectable)


def validation_losses(
    nodes: Nodes, leaves: NDArray[np.int32], y: NDArray[np.float64], weights: NDArray[np.float64]
) -> Losses:
    """On rows that reach ``leaves``.

    ``y`` [N, O] holds values, or class numbers, for which the loss is the wrong rows' weight.
    """
    exponent = 0
    if nodes.n_classes:
        shares = np.split(nodes.value, np.cumsum(nodes.n_classes[:-1], dtype=int), axis=1)
        predicted = np.stack([each.argmax(axis=1) for each in shares], axis=1)
    else:
        exponent = max(nodes.exponent, np.frexp(np.abs(y).max())[1])
        predicted, y = np.ldexp(nodes.value, -exponent), np.ldexp(y, -exponent)
    ends = np.flatnonzero(nodes.is_leaf)[leaves]

    def on_paths() -> Iterator[tuple[Array, Array]]:
        rows, at = np.arange(len(ends)), ends
        while len(rows):
            own = y[rows], predicted[at]
            loss = (
                own[0] != own[1]
                if nodes.n_classes
                else HOST.evaluate(ROW_LOSSES[nodes.criterion], *own)
            )
            yield at, loss.sum(axis=1) * weights[rows]
            rows, at = rows[at > 0], nodes.parent[at[at > 0]]

    sums = np.zeros_like(nodes.parent)
    with np.errstate(all="ignore"):
        peak = max(HOST.evaluate(magnitude, loss).max() for _, loss in on_paths())
        scale = HOST.evaluate(scale_for, np.asarray(peak), wide_bits(len(ends)))
        for at, loss in on_paths():
            np.add.at(sums, at, HOST.evaluate(to_wide, loss * scale))
        unit = 1 / scale / (weights.sum() * y.shape[1])
        return Losses(sums, float(np.ldexp(unit, exponent * degree_of(nodes.criterion))))


def _cut_weakest(
    parent: Array, risk: Array, loss: Array, risk_below: Array, loss_below: Array, n_leaves: Array
) -> tuple[Array, Array, Array, Array]:
    """Overwrites the last three, which are sums over each node's leaves.

    A cut only strengthens the links above it, so their places in the queue are put right late.
    """
    size = len(parent) // 2 + 1
    order, losses = np.zeros(size, np.int64), np.zeros(size, np.int64)
    alphas, risks, step = np.zeros(size), np.zeros(size), 0
    risks[0], losses[0], queue = risk_below[0], loss_below[0], [(-np.inf, 0)]
    for node in range(1, len(parent)):
        if n_leaves[node] > 1:
            heappush(queue, (-np.inf, node))
    while n_leaves[0] > 1:
        queued, node = heappop(queue)
        extra_risk = risk[node] - risk_below[node]
        if extra_risk / (n_leaves[node] - 1) > queued:
            heappush(queue, (extra_risk / (n_leaves[node] - 1), node))
            continue
        above = parent[node]
        while above and n_leaves[above] > 1:
            above = parent[above]
        if above:  # it went with an earlier cut
            continue
        above, extra_loss, fewer = node, loss[node] - loss_below[node], n_leaves[node] - 1
        while True:
            risk_below[above] += extra_risk
            loss_below[above] += extra_loss
            n_leaves[above] -= fewer
            if above == 0:
                break
            above = parent[above]
        step += 1
        order[step], alphas[step] = node, max(alphas[step - 1], queued)
        risks[step], losses[step] = risk_below[0], loss_below[0]
    return order[: step + 1], alphas[: step + 1], risks[: step + 1], losses[: step + 1]
