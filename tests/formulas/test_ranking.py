import numpy as np

from gpuboost.backends.host import HOST
from gpuboost.formulas import ranking


def test_a_pairs_terms_are_the_derivatives_of_its_cost():
    random, step, steps = np.random.default_rng(0), 1e-4, 2.0**40
    upper, lower = random.normal(size=(2, 200)) * 2
    gains, discounts = random.random((2, 200)), (0.6, 0.25)
    weight = np.abs(gains[0] - gains[1]) * 0.35 / (np.abs(upper - lower) + ranking.LEAST_DISTANCE)

    def cost(shift):
        return weight * np.logaddexp(0, np.sign(gains[0] - gains[1]) * (lower + shift - upper))

    rows = zip((upper, lower), gains * steps, discounts, strict=True)
    pair = [
        part for own, *rest in rows for part in (own, HOST.evaluate(ranking.odds, own, 3.0), *rest)
    ]
    slope, curvature = (each / steps for each in HOST.evaluate(ranking.pair_terms, *pair))
    np.testing.assert_allclose(slope, (cost(step) - cost(-step)) / (2 * step), atol=1e-8)
    np.testing.assert_allclose(
        curvature, (cost(step) - 2 * cost(0) + cost(-step)) / step**2, atol=1e-6
    )


def test_gains_are_exact_for_whole_grades_and_close_between():
    whole, between = np.arange(32.0), np.linspace(0.01, 31, 500)
    assert HOST.evaluate(ranking.exponential_gain, whole).tolist() == [2**y - 1 for y in range(32)]
    np.testing.assert_allclose(HOST.evaluate(ranking.exponential_gain, between), 2**between - 1)


def test_no_query_overflows_its_sums():
    discounts = HOST.evaluate(ranking.discount, np.arange(float(ranking.MAX_TRUNCATION)))
    for longest in (2, 255, 2**20 - 1, 2**31 - 1):
        largest_term = ranking.top_gain(longest) / ranking.LEAST_DISTANCE
        assert largest_term < 2**51
        assert largest_term * longest * discounts.sum() < 2**63
