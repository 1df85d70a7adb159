"""Importances, learning curves, the pruning path and margins."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter
from numpy.typing import NDArray

from gpuboost.explain.plots.style import BLUE, GREY, LITERAL, ORANGE, axes_or_new, shortened, tidy
from gpuboost.explain.subtrees import Subtrees
from gpuboost.explain.wording import amount_text, column_text

Floats = NDArray[np.float64]


class Curve(NamedTuple):
    """A score after each round. NaN is unknown."""

    name: str
    scores: Floats
    measure: str
    higher_is_better: bool = False


def plot_importances(
    shares: Mapping[str | int, float], kind: str, max_columns: int | None, ax: Axes | None
) -> Axes:
    ranked = sorted(shares, key=lambda key: -shares[key])
    shown, rest = ranked[:max_columns], ranked[max_columns or len(ranked) :]
    names = [shortened(column_text(key), 40) for key in shown]
    lengths, label = [shares[key] for key in shown], f"share of the {kind}"
    if rest:  # a bar for them all would dwarf the others in a wide table
        label += f" ({len(rest):,} not shown: {sum(shares[key] for key in rest):.1%})"
    ax = axes_or_new(ax, (6.4, 0.8 + 0.27 * len(names)))
    bars = ax.barh(range(len(names)), lengths, height=0.7, color=BLUE)
    ax.bar_label(bars, [f"{length:.1%}" for length in lengths], padding=3, fontsize="small")
    ax.set_yticks(range(len(names)), names, **LITERAL)
    ax.set(xlim=(0, 1.13 * max(lengths) or 1), ylim=(len(names) - 0.4, -0.6))
    ax.set_xlabel(label)
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.tick_params(axis="y", length=0)
    tidy(ax, grid="x")
    return ax


def plot_learning_curves(
    training: Curve, held_out: Curve | None, n_kept: int, ax: Axes | None
) -> Axes:
    """The best round is that of ``held_out``. Training in another measure gets a second scale."""
    ax, n_rounds = axes_or_new(ax), len(training.scores)
    rounds, main = np.arange(1, n_rounds + 1), held_out or training
    training_ax = ax if training.measure == main.measure else ax.twinx()
    marker = "o" if n_rounds == 1 else None
    keys: list[object] = []
    keys += training_ax.plot(rounds, training.scores, c=BLUE, marker=marker, label=training.name)
    if held_out is not None:
        scores = held_out.scores
        keys += ax.plot(rounds, scores, c=ORANGE, marker=marker, label=held_out.name)
        best = int(np.nanargmax(scores if held_out.higher_is_better else -scores))
        label = f"best: round {best + 1:,}, {amount_text(scores[best])}"
        keys += _mark(ax, best + 1, scores[best], label)
    if n_kept < n_rounds:
        keys.append(ax.axvspan(n_kept, n_rounds, color=GREY, alpha=0.12, lw=0, label="dropped"))
    ax.set_xlabel("round")
    ax.set_ylabel(main.measure, **LITERAL)
    ax.xaxis.set_major_locator(
        MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    )
    tidy(ax)
    if training_ax is not ax:
        ax.set_ylabel(f"{main.name} {main.measure}", color=ORANGE, **LITERAL)
        training_ax.set_ylabel(f"{training.name} {training.measure}", color=BLUE)
        training_ax.spines["top"].set_visible(False)
    ax.legend(handles=keys, frameon=False, loc="best" if training_ax is ax else "center right")
    return ax


def plot_member_curves(curves: Mapping[str, Floats], step: int, ax: Axes | None) -> Axes:
    """Each curve has a loss before the first round, and after every ``step`` more."""
    ax = axes_or_new(ax)
    for name, losses in curves.items():
        (line,) = ax.plot(step * np.arange(len(losses)), losses, label=name)
        best = int(losses.argmin())
        ax.plot([step * best], [losses[best]], "o", color=line.get_color(), markeredgecolor="black")
    ax.set(xlabel="round", ylabel="held-out loss")
    tidy(ax)
    ax.legend(frameon=False, title="member")
    return ax


def plot_pruning_path(subtrees: Subtrees, measure: str, ax: Axes | None) -> Axes:
    n_leaves, alphas, training, validation, best = subtrees
    ax, marker = axes_or_new(ax), "." if len(n_leaves) <= 40 else None
    ax.plot(n_leaves, training, color=BLUE, marker=marker, label="training")
    if validation is not None and best is not None:
        ax.plot(n_leaves, validation, color=ORANGE, marker=marker, label="validation")
        size = f"{n_leaves[best]:,} {'leaf' if n_leaves[best] == 1 else 'leaves'}"
        label = f"best: {size}, ccp_alpha={subtrees.alpha_for(best)}"
        _mark(ax, n_leaves[best], validation[best], label)
    ax.set(xscale="log", xlabel="leaves", ylabel=measure)
    ax.yaxis.set_major_formatter("{x:g}")  # a shared power of ten would stand among the alphas
    # Ticks stand at subtrees that exist, so that each has an alpha, and not too close.
    wanted = np.linspace(0, np.log(n_leaves[0]), 5)
    ticks = np.unique(np.abs(np.log(n_leaves) - wanted[:, None]).argmin(axis=1))
    ticks = ticks[-np.diff(np.log(n_leaves[ticks]), prepend=np.inf) > wanted[-1] / 6]
    top = ax.secondary_xaxis("top", xlabel="ccp_alpha")
    for axis, labels, form in ((ax.xaxis, n_leaves, ","), (top.xaxis, alphas, ".2g")):
        axis.set_ticks(n_leaves[ticks], [format(each, form) for each in labels[ticks]])
        axis.set_minor_locator(NullLocator())
    tidy(ax)
    ax.legend(frameon=False)
    return ax


def plot_margins(margins_by_round: Mapping[int, Floats], ax: Axes | None) -> Axes:
    """The cumulative distribution after each of these rounds, the last in the fullest colour."""
    ax, n_curves = axes_or_new(ax), len(margins_by_round)
    for at, (number, margins) in enumerate(sorted(margins_by_round.items())):
        distinct, counts = np.unique(margins, return_counts=True)
        shares = np.cumulative_sum(counts, include_initial=True) / len(margins)
        label = f"round {number:,}: {(margins <= 0).mean():.1%} at or below 0"
        color = (ORANGE, 1.0) if at == n_curves - 1 else (BLUE, (at + 2) / n_curves)
        ax.step([distinct[0], *distinct], shares, where="post", color=color, label=label)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set(xlabel="margin", ylabel="rows with at most this margin", ylim=(-0.02, 1.02))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    tidy(ax)
    ax.legend(frameon=False, loc="best")
    return ax


def _mark(ax: Axes, x: float, y: float, label: str) -> list[object]:
    ax.axvline(x, color=GREY, linewidth=0.8, linestyle=":")
    return list(ax.plot([x], [y], "o", color=ORANGE, markeredgecolor="black", label=label))
