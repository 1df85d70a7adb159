"""How many cycles the CPU's histogram kernel takes for one update, on one thread of a real fit.

An update adds a row to one bundle's cell. A load and a store make the floor about one cycle.
"""

from collections import Counter
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numba

import gpuboost
from bench.calls import seconds_per_call
from bench.contenders import CONTENDERS
from bench.options import load_table, new_parser
from bench.report import print_row
from bench.settings import SHAPES, Settings
from gpuboost.backends.cpu import kernels
from gpuboost.backends.layout import BEGIN, END

CHAIN = 10**8


@numba.njit
def _chain(value: int) -> int:
    """Each turn is two steps of one cycle, and each waits for the last."""
    for turn in range(CHAIN):
        value = (value ^ turn) + turn
    return value


def _fit(table: Any) -> tuple[Counter[bool], Counter[bool]]:
    """Seconds and updates, by whether they were at a root."""
    seconds, updates, histogram = Counter[bool](), Counter[bool](), kernels.histogram

    def timed(backend: Any, codes: Any, bins: Any, statistics: Any, growth: Any, work: Any) -> None:
        nodes = growth.nodes[work.first_node : work.first_node + work.n_nodes]
        n_rows = (nodes[:, END] - nodes[:, BEGIN]).reshape(work.n_jobs, -1).min(axis=1).sum()
        updates[not work.first_node] += n_rows * (len(codes.bundles) - 1)
        start = perf_counter()
        histogram(backend, codes, bins, statistics, growth, work)
        seconds[not work.first_node] += perf_counter() - start

    settings = Settings(SHAPES["depth6"], table.n_classes, 30, 1, "cpu")
    with patch.object(kernels, "histogram", timed), gpuboost.config_context(kernels=True):
        CONTENDERS["gpuboost-newton"](settings).fit(table.X, table.y)
    return seconds, updates


def main() -> None:
    tables = ["medium", "tall", "narrow", "skewed", "wide"]
    options = new_parser("bench.histogram_floor", __doc__, tables).parse_args()
    rate = 2 * CHAIN / seconds_per_call(_chain, 1)
    print(f"{rate / 1e9:.2f} GHz", end="\n\n")
    print_row(["Table", "At the root", "Below it"])
    print_row(["---"] * 3)
    for name in options.tables:
        _fit((table := load_table(name, options.threads)).head(20_000))  # it may compile
        seconds, updates = _fit(table)
        print_row([name, *(f"{rate * seconds[at] / updates[at]:.2f}" for at in (True, False))])


if __name__ == "__main__":
    main()
