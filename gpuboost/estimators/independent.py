"""The fit of an ensemble whose members do not depend on each other."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.ensemble.sampling import Sampling, member_seeds
from gpuboost.estimators import parameters
from gpuboost.estimators.outputs import Classes


class Findings(NamedTuple):
    """What the ensemble keeps of its training rows."""

    sampling: Sampling | None  # None if every member gets all of them
    n_rows: int
    n_outputs: int
    classes: Classes | None


class Share(NamedTuple):
    """Some of the members."""

    numbers: range
    seeds: Array

    def part(self, span: slice) -> Share:
        return Share(self.numbers[span], self.seeds[span])


class Independent(ABC):
    """``_fit`` takes the steps in one process, and ``cluster/forests.py`` spreads them out.

    The steps that get a backend set no attribute, so any copy of the ensemble may take them.
    """

    n_estimators: int
    oob_score: Any
    random_state: parameters.Seed
    _check_table: Any  # as inputs.check_table

    def _fit(self, X: Any, y: Any, sample_weight: Any, **fit_params: Any) -> None:
        kept, metadata = self._start_fit(sample_weight, fit_params)
        X = self._check_table(X, fitting=not kept, sample_weight=sample_weight)
        y, share = self._check_targets(y, X.shape[0]), self._new_members(len(kept))
        with self._members_backend(X, len(share.numbers)) as backend:
            data, found = self._prepare_members(backend, X, y, sample_weight, bool(kept))
            new = self._fit_members(backend, data, found, share, metadata) if share.numbers else []
            self._add_members(kept, new, found, share, backend.name)
            if self.oob_score:
                vars(self).update(self._out_of_bag(backend, data, found))

    def _new_members(self, n_kept: int) -> Share:
        numbers = range(n_kept, int(self.n_estimators))
        seed = parameters.resolve_seed(self.random_state) if numbers else 0
        return Share(numbers, member_seeds(seed, numbers.start, numbers.stop))

    @abstractmethod
    def _start_fit(
        self, sample_weight: Any, fit_params: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Sets ``estimator_``. Returns the members that stay, and metadata for the new ones."""

    @abstractmethod
    def _check_targets(self, y: Any, n_rows: int) -> list[Array]: ...

    @abstractmethod
    def _members_backend(self, X: Any, n_members: int) -> Backend: ...

    @abstractmethod
    def _prepare_members(
        self, backend: Backend, X: Any, y: list[Array], sample_weight: Any, resumed: bool
    ) -> tuple[Any, Findings]:
        """The data is ``Prepared`` for our trees, and ``HostData`` for other members."""

    @abstractmethod
    def _fit_members(
        self, backend: Backend, data: Any, found: Findings, share: Share, metadata: dict[str, Any]
    ) -> list[Any]:
        """A Grove for each of our trees, and otherwise fitted estimators."""

    @abstractmethod
    def _add_members(
        self, kept: list[Any], new: list[Any], found: Findings, share: Share, device: str
    ) -> None:
        """Sets every fitted attribute, and drops the out-of-bag ones."""

    @abstractmethod
    def _out_of_bag(self, backend: Backend, data: Any, found: Findings) -> dict[str, Any]:
        """Those attributes, by name."""
