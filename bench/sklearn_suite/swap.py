"""A pytest plugin that puts gpuboost's classes under scikit-learn's names."""

from collections.abc import Callable
from typing import Any

import pytest
import sklearn.ensemble
import sklearn.tree

import gpuboost
from gpuboost.estimators.base import Estimator


class Swap:
    """``is_used`` says whether the present test has built or fitted one of ours.

    Both libraries are imported first, so that each keeps its own classes inside.
    """

    def __init__(self) -> None:
        self.is_used = False
        self._patch = pytest.MonkeyPatch()

    def pytest_configure(self) -> None:
        for module in (sklearn.tree, sklearn.ensemble):
            for name in set(module.__all__) & set(gpuboost.__all__):
                self._patch.setattr(module, name, getattr(gpuboost, name))
        build = self._noting(lambda cls, *arguments, **options: object.__new__(cls))
        self._patch.setattr(Estimator, "__new__", staticmethod(build))
        self._patch.setattr(Estimator, "_fit_or_restore", self._noting(Estimator._fit_or_restore))

    def pytest_unconfigure(self) -> None:
        self._patch.undo()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self.is_used = False

    def _noting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*arguments: Any, **options: Any) -> Any:
            self.is_used = True
            return function(*arguments, **options)

        return noted
