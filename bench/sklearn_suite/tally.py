"""A pytest plugin that applies the list of reasons, and counts outcomes by module."""

from collections import Counter, defaultdict
from collections.abc import Generator

import pytest

from bench.sklearn_suite.reasons import Reason, Reasons, first_covering
from bench.sklearn_suite.swap import Swap

OUTCOMES = ("passed", "known failures", "unlisted failures", "left out", "not ours", "skipped")


class Tally:
    """A test that passes without using one of our classes proves nothing: it is "not ours"."""

    def __init__(self, reasons: Reasons, swap: Swap) -> None:
        self.reasons, self.swap = reasons, swap
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.was_needed: dict[Reason, bool] = defaultdict(bool)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in items.copy():
            if first_covering(self.reasons.left_out, item.path.stem, item.name):
                self.counts[item.path.stem]["left out"] += 1
                items.remove(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.passed and report.when != "call":
            return report
        if reason := first_covering(self.reasons.fails, item.path.stem, item.name):
            self.was_needed[reason] |= report.failed
        if report.failed and reason:
            outcome, report.outcome, report.wasxfail = "known failures", "skipped", reason.text
        elif report.passed:
            outcome = "passed" if self.swap.is_used else "not ours"
        else:
            outcome = "unlisted failures" if report.failed else "skipped"
        self.counts[item.path.stem][outcome] += 1
        return report

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("gpuboost in scikit-learn's place")
        for module, counts in {**self.counts, "all": sum(self.counts.values(), Counter())}.items():
            figures = ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES)
            terminalreporter.line(f"{module}: {figures}")
        for reason, was_needed in self.was_needed.items():
            if not was_needed:
                terminalreporter.line(f"Listed, but did not fail: {reason.module} {reason.pattern}")
