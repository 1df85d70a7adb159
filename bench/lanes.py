"""Where contenders run. A lane is one contender, ready to be measured on one table."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import memory
from bench.measure import TINY_WARM_UP_ROWS, Measurement, measure, rehearse
from bench.settings import Settings
from bench.tables import Table

# CatBoost's own allocator keeps what it frees, so only a process's first large fit shows its
# memory. It gets a new process for every fit and, as it compiles nothing, a tiny warm-up.
KEEPS_FREED_MEMORY = ("catboost",)


@dataclass(frozen=True)
class Lane:
    contender: str
    data: str  # where the table is when the clock starts: "host" or "device"
    measure: Callable[..., Measurement]  # takes (settings, warm_up=...)


@contextmanager
def lasting_processes(contenders: Sequence[str]) -> Iterator[dict[str, ProcessPoolExecutor]]:
    """For many tables in turn, where memory is not reported. Each starts on its first use."""
    with ExitStack() as stack:
        yield {contender: stack.enter_context(_new_process()) for contender in contenders}


@contextmanager
def cpu_lanes(
    contenders: Sequence[str],
    table: Table,
    processes: Mapping[str, ProcessPoolExecutor] | None = None,
) -> Iterator[list[Lane]]:
    """A process for each contender, so that none shares memory or threads with another."""
    with ExitStack() as stack:
        path = Path(stack.enter_context(TemporaryDirectory()), "table.pickle")
        with path.open("wb") as file:
            pickle.dump(table, file, protocol=5)
        lanes = []
        for contender in contenders:
            if processes is not None:
                ask = partial(_ask, processes[contender], contender, path)
            elif contender in KEEPS_FREED_MEMORY:
                ask = partial(_ask_new_process, contender, path)
            else:
                ask = partial(_ask, stack.enter_context(_new_process()), contender, path)
            lanes.append(Lane(contender, "host", ask))
        yield lanes


@contextmanager
def cuda_lanes(contenders: Sequence[str], table: Table) -> Iterator[list[Lane]]:
    """Each contender from host data and from device data, all in this process."""
    yield [
        Lane(contender, data, partial(measure, contender, placed))
        for data, placed in (("host", table), ("device", table.on_gpu()))
        for contender in contenders
        if (contender, data) != ("xgboost-upload", "device")  # there it is plain XGBoost
    ]


def _new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def _ask_new_process(
    contender: str, path: Path, settings: Settings, *, warm_up: bool
) -> Measurement:
    with _new_process() as process:
        return _ask(process, contender, path, settings, warm_up=warm_up)


def _ask(
    process: ProcessPoolExecutor, contender: str, path: Path, settings: Settings, *, warm_up: bool
) -> Measurement:
    measurement = process.submit(_load_and_measure, contender, path, settings, warm_up).result()
    process.submit(memory.release).result()
    return measurement


def _load_and_measure(contender: str, path: Path, settings: Settings, warm_up: bool) -> Measurement:
    settings = replace(settings, device="cpu")  # though other lanes of the race are on a GPU
    # Loaded anew each time, so that the processes that wait hold no copy of a large table.
    with path.open("rb") as file:
        table = pickle.load(file)
    # NumPy puts its own large arrays on huge pages, as a user's would be, but not unpickled ones.
    table = table.head(len(table.X))
    if contender in KEEPS_FREED_MEMORY:
        rehearse(contender, table.head(TINY_WARM_UP_ROWS), settings)
        warm_up = False
    return measure(contender, table, settings, warm_up=warm_up)
