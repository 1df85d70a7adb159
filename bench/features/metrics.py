"""Held-out losses, worked out here in the same way for every contender."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import rel_entr

from bench.tables import Targets

HUBER_DELTA = 1.5  # about the 0.9 quantile of the errors on the synthetic table
QUANTILE, QUANTILES = 0.9, [0.1, 0.5, 0.9]
TWEEDIE_POWER = 1.5
POSITIVE_WEIGHT = 10.0
UNDERESTIMATE_WEIGHT = 4.0
NDCG_AT = 10
LEAST_PROBABILITY = 1e-15


class Metric(NamedTuple):
    name: str
    # From the targets, the predictions and any ``qid``, to losses whose mean is taken.
    losses: Callable[..., Any]


def _absolute(y: Targets, predicted: Targets) -> Any:
    return np.abs(y - predicted)


def _huber(y: Targets, predicted: Targets) -> Any:
    errors = np.abs(y - predicted)
    squared_part = np.minimum(errors, HUBER_DELTA)
    return squared_part * (errors - squared_part / 2)


def _pinball(y: Targets, predicted: Targets) -> Any:
    levels = np.array(QUANTILE if predicted.ndim == 1 else QUANTILES)
    errors = y[:, None] - predicted.reshape(len(y), -1)
    return np.maximum(levels * errors, (levels - 1) * errors)


def _poisson(y: Targets, means: Targets) -> Any:
    return 2 * (rel_entr(y, means) - y + means)


def _gamma(y: Targets, means: Targets) -> Any:
    return 2 * (y / means - 1 - np.log(y / means))


def _tweedie(y: Targets, means: Targets) -> Any:
    one, two = 1 - TWEEDIE_POWER, 2 - TWEEDIE_POWER
    return 2 * (y**two / (one * two) - y * means**one / one + means**two / two)


def _of_second_class(y: Targets, probabilities: Targets) -> Targets:
    return probabilities[:, 1] if probabilities.ndim > y.ndim else probabilities


def _divergence(y: Targets, probabilities: Targets) -> Any:
    """Cross entropy less the targets' own entropy, which no model can lower. Labels have none."""
    second = np.clip(_of_second_class(y, probabilities), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    return rel_entr(y, second) + rel_entr(1 - y, 1 - second)


def _weighted_log_loss(y: Targets, probabilities: Targets) -> Any:
    weights = np.where(y == 1, POSITIVE_WEIGHT, 1)
    return np.average(_divergence(y, probabilities), weights=weights)


def _missed_auc(y: Targets, probabilities: Targets) -> Any:
    from sklearn.metrics import roc_auc_score

    return 1 - roc_auc_score(y, _of_second_class(y, probabilities))


def lopsided_derivatives(y: Any, raw: Any) -> tuple[Any, Any]:
    """The custom loss: squared error that weighs underestimates more. For NumPy or CuPy."""
    hessians = 1 + (UNDERESTIMATE_WEIGHT - 1) * (raw < y)
    return hessians * (raw - y), hessians


def _lopsided(y: Targets, predicted: Targets) -> Any:
    return np.where(predicted < y, UNDERESTIMATE_WEIGHT, 1) * (y - predicted) ** 2 / 2


def _missed_ndcg(y: Targets, scores: Targets, qid: Targets) -> Any:
    """For sorted ``qid``. Ties keep the rows' order. Queries with nothing relevant are left out."""
    starts = np.flatnonzero(np.diff(qid, prepend=-1))
    places = np.arange(len(y)) - starts.repeat(np.diff(starts, append=len(y)))
    discounts = (places < NDCG_AT) / np.log2(places + 2)
    found, best = (
        np.add.reduceat((2 ** y[np.lexsort((-key, qid))] - 1) * discounts, starts)
        for key in (scores, y)
    )
    return 1 - found[best > 0] / best[best > 0]


ABSOLUTE = Metric("absolute error", _absolute)
HUBER = Metric("Huber", _huber)
PINBALL = Metric("pinball", _pinball)
POISSON = Metric("Poisson deviance", _poisson)
GAMMA = Metric("gamma deviance", _gamma)
TWEEDIE = Metric("Tweedie deviance", _tweedie)
DIVERGENCE = Metric("Kullback-Leibler divergence", _divergence)
LABEL_LOG_LOSS = Metric("log loss", _divergence)
WEIGHTED_LOG_LOSS = Metric("weighted log loss", _weighted_log_loss)
AUC = Metric("1 - AUC", _missed_auc)
LOPSIDED = Metric("lopsided squared error", _lopsided)
NDCG = Metric(f"1 - NDCG@{NDCG_AT}", _missed_ndcg)
