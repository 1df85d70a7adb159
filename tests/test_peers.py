"""The page that translates the peers' parameters, and the metrics that compare us with them."""

import ast
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as reference

import gpuboost as gb
from bench.features import metrics

PAGE = (Path(__file__).parents[1] / "docs" / "peers.md").read_text()
BOOSTERS = gb.GradientBoostingRegressor, gb.GradientBoostingClassifier, gb.GradientBoostingRanker
X, Y = [[0], [1], [2], [3]], [0, 0, 1, 1]


def test_every_name_and_value_in_our_column_exists():
    known = set(dir(gb.GradientBoostingRegressor(n_estimators=1).fit(X, Y)))
    for booster in BOOSTERS:
        known |= {*booster().get_params(), *inspect.signature(booster.fit).parameters}
    cells = re.findall(r"^\|([^|]*)\|", PAGE, re.MULTILINE)
    entries = [entry.partition("=") for cell in cells for entry in re.findall("`(.+?)`", cell)]
    assert len(entries) > 50
    assert not {name.removesuffix("()") for name, _, _ in entries} - known
    for name, _, value in entries:
        rules = [booster._rules[name] for booster in BOOSTERS if name in booster._rules]
        assert not value or any(rule.accepts(ast.literal_eval(value)) for rule in rules), name


@pytest.mark.parametrize(
    ("metric", "expected", "options"),
    [
        (metrics.POISSON, reference.mean_poisson_deviance, {}),
        (metrics.GAMMA, reference.mean_gamma_deviance, {}),
        (metrics.TWEEDIE, reference.mean_tweedie_deviance, {"power": metrics.TWEEDIE_POWER}),
        (metrics.PINBALL, reference.mean_pinball_loss, {"alpha": metrics.QUANTILE}),
    ],
)
def test_the_benchmarks_losses_are_scikit_learns(metric, expected, options):
    y, predicted = np.random.default_rng(0).gamma(2, size=(2, 50))
    assert np.mean(metric.losses(y, predicted)) == pytest.approx(expected(y, predicted, **options))


def test_the_benchmarks_ndcg_is_scikit_learns():
    rng, qid = np.random.default_rng(0), np.arange(3).repeat([7, 30, 12])
    y, scores = rng.integers(4, size=len(qid)).astype(float), rng.normal(size=len(qid))
    expected = [
        reference.ndcg_score([2 ** y[qid == each] - 1], [scores[qid == each]], k=metrics.NDCG_AT)
        for each in range(3)
    ]
    assert 1 - metrics.NDCG.losses(y, scores, qid) == pytest.approx(expected)
