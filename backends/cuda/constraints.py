"""Launches constraints.cu, and hands Constraints to the other kernels."""

from typing import Any

from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.launcher import kernel
from gpuboost.backends.cuda.translate import fixed_source
from gpuboost.backends.layout import Array, Growth

THREADS = 128


def rules_of(growth: Growth) -> tuple[Any, ...]:
    """The traits, paths, words and flags. Without constraints, any array stands in."""
    if (rules := growth.constraints) is None:
        return growth.nodes, growth.nodes, 0, False, False
    return rules.traits, rules.paths, rules.n_words, rules.confines, rules.closes


def extend_paths(backend: CudaBackend, growth: Growth, parents: Array, first_child: int) -> None:
    if (rules := growth.constraints) is None:
        return
    given = rules.traits, rules.paths, rules.traits.shape[1], rules.n_words, rules.most_features
    family, grid = (parents, parents.shape[0], first_child), (-(-2 * parents.shape[0] // THREADS),)
    launch = kernel(backend, fixed_source(growth.set_words > 0, True), "extend_paths")
    launch(grid, THREADS, growth.nodes, *given, rules.feature_field, *family)
