"""Seeded queries, and the operations of ranking run on them."""

import numpy as np

from gpuboost.ensemble.ranking import LambdaMart


def make_queries(sizes, n_features=4, seed=0):
    """X, grades from 0 to 3, and qid. A query's rows lie together."""
    random = np.random.default_rng([seed, len(sizes)])
    qid = np.repeat(np.arange(len(sizes)), sizes)
    X = random.normal(size=(len(qid), n_features))
    merit = X[:, 0] + np.abs(X[:, 1]) + random.normal(size=len(qid)) / 2
    return X, np.searchsorted([0.8, 1.7, 2.5], merit), qid


def derive_on(backend, relevance, qid, raw, truncation=30, ndcg_at=10, gain="exponential"):
    """The rows in ranked order, their gradients and hessians, and the NDCG."""
    y, raw = (backend.from_host(np.array(each, float)) for each in ([relevance, qid], [raw]))
    loss = LambdaMart(gain, truncation, ndcg_at).for_rows(backend, y, None)
    derivatives = loss.gradient_inputs(backend, raw, y, backend.xp.ones_like(raw))
    arrays = loss.lists.ranking(raw[0, :]).rows, *(each[0, :] for each in derivatives)
    return *(backend.to_host(each).copy() for each in arrays), loss.ndcg(raw)
