"""Rounds that add one tree, whose leaves have a value for each output."""

from gpuboost.ensemble.rounds import Rounds


class VectorRounds(Rounds):
    """Abstract so far, so that no estimator can make one."""
