import itertools

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from gpuboost.backends.host import HostBackend
from gpuboost.formulas.ranking import LEAST_DISTANCE

from ..ranking import derive_on, make_queries
from ..support import assert_same_bits
from ..targets import against_numpy

# Around the vectors, warps, runs and tasks of the kernels.
SIZES = [1, 2, 3, 4, 5, 16, 17, 31, 32, 33, 1, 64, 127, 128, 129, 192, 193, 385, 2500, 1, 7]
SCORES = {
    "distinct": lambda noise: noise,
    "some tied": lambda noise: np.round(noise * 2) / 2,  # with both zeros
    "all tied": lambda noise: noise * 0,
    "far apart": lambda noise: np.sinh(noise * 40),
}


def shuffled_case(sizes, scores):
    X, relevance, qid = make_queries(sizes)
    relevance[qid == 5], relevance[qid == 6] = 0, 2
    order = np.random.default_rng(0).permutation(len(qid))
    return relevance[order], 3 * qid[order], SCORES[scores](X[order, 0])


def by_definition(*case, **options):
    with HostBackend() as host:
        return derive_on(host, *case, **options)


@against_numpy
@pytest.mark.parametrize(
    ("scores", "truncation", "ndcg_at"),
    [("distinct", 30, 10), ("some tied", 5, None), ("all tied", 1, 1), ("far apart", 3, 200)],
)
def test_every_backend_gives_the_same_bits(backend, scores, truncation, ndcg_at):
    case = *shuffled_case(SIZES, scores), truncation, ndcg_at
    for actual, expected in zip(derive_on(backend, *case), by_definition(*case), strict=True):
        assert_same_bits(actual, expected)


def swapping_derivatives(gains, scores, truncation):
    """Of one query in ranked order, by swapping each pair and scoring the list again."""

    def dcg(listed):
        return (listed / np.log2(np.arange(len(listed)) + 2))[:truncation].sum()

    (gradients, hessians), total = np.zeros((2, len(gains))), 0.0
    for better, worse in itertools.permutations(range(len(gains)), 2):
        if gains[better] > gains[worse]:
            swapped, lead = gains.copy(), scores[better] - scores[worse]
            swapped[[better, worse]] = gains[[worse, better]]
            change = abs(dcg(swapped) - dcg(gains)) / dcg(np.sort(gains)[::-1])
            weight, wrong = change / (abs(lead) + LEAST_DISTANCE), np.exp(-np.logaddexp(0, lead))
            gradients[[better, worse]] += -weight * wrong, weight * wrong
            hessians[[better, worse]] += weight * wrong * (1 - wrong)
            total += 2 * weight * wrong
    return np.array([gradients, hessians]) * (np.log2(1 + total) / total if total else 0)


@pytest.mark.parametrize("scores", ["distinct", "some tied", "all tied"])
@pytest.mark.parametrize("truncation", [2, 5, 100])
def test_lambdas_are_those_of_swapping_each_pair(scores, truncation):
    relevance, qid, raw = shuffled_case([1, 2, 9, 40, 5, 6, 7], scores)
    raw = raw + 1000 * qid
    raw[np.flatnonzero(qid == 9)[0]] += 1e6  # a pinned row must not blur the others
    ranked, *derivatives, _ = by_definition(relevance, qid, raw, truncation)
    assert sorted(ranked) == [*range(len(qid))]
    for query in np.unique(qid):
        rows = ranked[qid[ranked] == query]
        assert (np.diff(raw[rows]) <= 0).all()
        expected = swapping_derivatives(2.0 ** relevance[rows] - 1, raw[rows], truncation)
        np.testing.assert_allclose(np.array(derivatives)[:, rows], expected, atol=1e-9)


@pytest.mark.parametrize("scores", SCORES)
@pytest.mark.parametrize("ndcg_at", [1, 10, None])
@pytest.mark.parametrize("gain", ["linear", "exponential"])
def test_ndcg_is_scikit_learns(scores, ndcg_at, gain):
    relevance, qid, raw = shuffled_case([2, 3, 9, 40, 300, 6, 7], scores)
    relevance = relevance * 1.5
    gains = relevance if gain == "linear" else 2**relevance - 1
    each = [ndcg_score([gains[qid == at]], [raw[qid == at]], k=ndcg_at) for at in np.unique(qid)]
    actual = by_definition(relevance, qid, raw, ndcg_at=ndcg_at, gain=gain)[-1]
    assert actual == pytest.approx(np.mean(each), abs=1e-9)


def test_rows_sorted_by_relevance_do_not_start_out_ranked():
    relevance, qid = np.arange(1000.0)[::-1], np.zeros(1000)
    ranked, *_ = by_definition(relevance, qid, np.zeros(1000), gain="linear")
    assert abs(np.corrcoef(ranked, np.arange(1000))[0, 1]) < 0.1
