"""Reads the list of tests that are left out or known to fail."""

import tomllib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple


class Reason(NamedTuple):
    module: str
    pattern: str
    text: str

    def covers(self, module: str, test: str) -> bool:
        """A bare name covers all of a test's cases. In a pattern, only * and ? are wild."""
        pattern = self.pattern.replace("[", "[[]")
        names = test, test.partition("[")[0]
        return module == self.module and any(fnmatchcase(name, pattern) for name in names)


class Reasons(NamedTuple):
    left_out: list[Reason]
    fails: list[Reason]

    @staticmethod
    def read(path: Path) -> Reasons:
        reasons = Reasons([], [])
        for module, kinds in tomllib.loads(path.read_text()).items():
            for kind, entries in kinds.items():
                getattr(reasons, kind).extend(Reason(module, *entry) for entry in entries.items())
        return reasons


def first_covering(reasons: Iterable[Reason], module: str, test: str) -> Reason | None:
    return next((reason for reason in reasons if reason.covers(module, test)), None)
