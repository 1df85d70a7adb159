"""The threads of one call. They take tasks in compiled code, without the GIL.

Handing work to a Python thread costs tens of microseconds, and a tree does it dozens of times. So
helpers watch a board in memory while work keeps coming, and sleep once it stops. The caller takes
tasks too and never waits for a helper to arrive, so a busy machine costs little. No thread
outlives the call, which makes ``fork`` and concurrent calls safe.

Each thread is dealt a run of tasks, and helps with the others' only after its own. It therefore
meets the same rows in kernel after kernel, and finds them in its own cache.
"""

import sys
from collections import deque
from threading import Event, Thread
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuboost.backends.cpu.compiling import intrinsic, kernel, routine
from gpuboost.backends.cpu.memory import (
    INT64,
    atomic_add,
    atomic_load,
    atomic_replace,
    atomic_store,
)
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array

# The words of the board. Those that threads contend for have a pair of cache lines to themselves.
CLOSED, N_THREADS, FUNCTION, ARGUMENTS, UNFINISHED, RUNS = 0, 1, 16, 17, 32, 48
RUN_WORDS = 16  # a thread's run is one word: its first unclaimed task << 32 | how many are left
TASKS_PER_CLAIM = 32  # a claim takes one more task for each this many that are left
SCRATCH_WORDS = 80 * 1024
# How often a thread looks at the board between yields, and before it sleeps (a few milliseconds).
LOOKS_PER_YIELD = 2**12
LOOKS_BEFORE_SLEEP = 2**22

_TASK = ir.FunctionType(ir.VoidType(), [INT64, INT64, INT64])
yield_core = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


class Team:
    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self._board = HOST.empty((RUNS + n_threads * RUN_WORDS,), np.int64)
        self._board[:] = 0
        self._board[N_THREADS] = n_threads
        if n_threads > 1:  # compile now, so that closing never waits for a helper to do it
            _serve(self._board, 0, 0)
        # A line for each thread, for use inside one task.
        self.scratch = HOST.empty((n_threads, SCRATCH_WORDS), np.int64)
        self._awake = Event()
        self._helpers: list[Thread] = []

    @staticmethod
    def hire(n_threads: int) -> Team:
        """A team that no other call has until it is dismissed."""
        try:
            return _IDLE.pop() if n_threads == 1 else Team(n_threads)
        except IndexError:
            return Team(1)

    def dismiss(self) -> None:
        if self.n_threads == 1:
            _IDLE.append(self)
            return
        self._board[CLOSED] = 1
        self._awake.set()
        for helper in self._helpers:
            helper.join()

    def summon(self) -> Array:
        """Wake the helpers, and return the board for a kernel to ``share`` its tasks on."""
        if not self._awake.is_set():
            self._awake.set()
            for thread in range(len(self._helpers) + 1, self.n_threads):
                helper = Thread(target=self._help, args=(thread,), daemon=True)
                helper.start()
                self._helpers.append(helper)
        return self._board

    def _help(self, thread: int) -> None:
        while not self._board[CLOSED]:
            self._awake.wait()
            _serve(self._board, thread, LOOKS_BEFORE_SLEEP)
            self._awake.clear()
        self._awake.set()  # another helper may be waiting on what this one cleared


# Teams of one, which take longer to make than a row to predict.
_IDLE: deque[Team] = deque(maxlen=8)


@intrinsic
def share(typing: Any, board: Any, n_tasks: Any, task: Any, arguments: Any) -> Any:
    """Call ``task(index, thread, *arguments)`` for each index below ``n_tasks``, on any threads."""
    compiled = task.dispatcher.get_compile_result(
        types.none(types.int64, types.int64, *map(types.unliteral, arguments))
    )
    arguments = types.Tuple(compiled.signature.args[2:])

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = cgutils.alloca_once_value(builder, values[3])
        entry = ir.Function(builder.module, _TASK, builder.module.get_unique_name("task"))
        entry.linkage = "internal"
        inner = ir.IRBuilder(entry.append_basic_block())
        loaded = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(entry.args[2], stored.type)))
        context.add_linking_libs([compiled.library])
        context.call_internal_no_propagate(
            inner, compiled.fndesc, compiled.signature, [*entry.args[:2], *loaded]
        )
        inner.ret_void()

        posting = types.none(board, types.int64, types.int64, types.int64)
        addresses = builder.ptrtoint(entry, INT64), builder.ptrtoint(stored, INT64)
        post = context.get_function(typing.resolve_value_type(_post), posting)
        return post(builder, [*values[:2], *addresses])

    _post.compile((board, types.int64, types.int64, types.int64))
    return types.none(board, types.int64, task, arguments), generate


@intrinsic
def _call(typing: Any, function: Any, index: Any, thread: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.call(builder.inttoptr(values[0], _TASK.as_pointer()), values[1:])

    return types.none(*[types.int64] * 4), generate


@routine
def _take_tasks(board: Array, thread: int) -> None:
    """Work through this thread's run from the front, then the others' from the back."""
    for turn in range(board[N_THREADS]):
        at, n_done = RUNS + (thread + turn) % board[N_THREADS] * RUN_WORDS, 0
        run = atomic_load(board, at)
        while run & 0xFFFFFFFF:
            n_claimed = 1 + (run & 0xFFFFFFFF) // TASKS_PER_CLAIM
            first = (run >> 32) + ((run & 0xFFFFFFFF) - n_claimed if turn else 0)
            # The posting cannot change while a claimed task is unfinished.
            if atomic_replace(board, at, run, run + n_claimed * (-1 if turn else 2**32 - 1)):
                for task in range(first, first + n_claimed):
                    _call(board[FUNCTION], task, thread, board[ARGUMENTS])
                n_done += n_claimed
            run = atomic_load(board, at)
        if n_done:
            atomic_add(board, UNFINISHED, -n_done)


@routine
def _post(board: Array, n_tasks: int, function: int, arguments: int) -> None:
    if n_tasks == 1:
        _call(function, 0, 0, arguments)
        return
    board[FUNCTION], board[ARGUMENTS], board[UNFINISHED] = function, arguments, n_tasks
    n_threads = board[N_THREADS]
    for thread in range(n_threads):
        first, last = thread * n_tasks // n_threads, (thread + 1) * n_tasks // n_threads
        atomic_store(board, RUNS + thread * RUN_WORDS, first << 32 | last - first)
    _take_tasks(board, 0)
    looks = 0
    while atomic_load(board, UNFINISHED) > 0:
        looks += 1
        if looks > 64 * LOOKS_PER_YIELD:
            yield_core()


@kernel
def _serve(board: Array, thread: int, patience: int) -> None:
    """Take tasks until none has come for ``patience`` looks."""
    looks = 0
    while looks < patience and not atomic_load(board, CLOSED):
        looks += 1
        if atomic_load(board, RUNS + thread * RUN_WORDS) & 0xFFFFFFFF:
            _take_tasks(board, thread)
            looks = 0
        elif looks % LOOKS_PER_YIELD == 0:
            yield_core()
