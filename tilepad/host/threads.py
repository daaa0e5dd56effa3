"""Threads that share large copies.

The caller posts its job on a board in shared memory and starts on it at once, and followers claim
parts of it. It never waits for a follower to wake, so threads cannot make a call much slower.
Waking takes longer than copying a megabyte, so after a job a follower keeps looking for a moment.

Numba's `prange` would be less code, but with OpenMP a forked child dies, and its own work queue
aborts when two threads call at once.
"""

import functools
import os
import threading
from collections.abc import Callable

import numpy as np

from tilepad.dtypes import Array
from tilepad.host import jobs
from tilepad.host.unsafe import BOARD_WORDS, taking_arrays

_DEFAULT_THREADS = 8  # More than this seldom find any memory bandwidth left.
_PATIENCE = 300_000  # Looks at the board: about 0.1 ms.
_LEAST_PART_BYTES = 128 << 10
_MOST_PART_BYTES = 4 << 20


class Pool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.reset()

    def reset(self) -> None:
        self._board = np.zeros(BOARD_WORDS, np.int64)
        self._bells: list[threading.Lock] = []
        """One for each follower, which is woken by releasing it."""
        self._busy = threading.Lock()

    def launcher(self, size_bytes: int) -> Callable[[Array, Array, Array], None]:
        """A function like `jobs.run`, which uses threads if the size is worth them."""
        if size_bytes < 2 * _LEAST_PART_BYTES:
            return taking_arrays(jobs.run)
        return functools.partial(self._run, size_bytes)

    def _run(self, size_bytes: int, table: Array, source: Array, target: Array) -> None:
        threads = min(self.threads, size_bytes // _LEAST_PART_BYTES)
        if threads < 2 or self._busy.locked():  # Another caller has the cores.
            taking_arrays(jobs.run)(table, source, target)
            return
        with self._busy:
            self._wake(threads - 1)
            parts = threads * (1 + size_bytes // (threads * _MOST_PART_BYTES))
            taking_arrays(jobs.lead)(self._board, table, source, target, parts)

    def _wake(self, count: int) -> None:
        while len(self._bells) < count:
            self._bells.append(threading.Lock())
            arguments = taking_arrays(jobs.follow), self._board, self._bells[-1]
            threading.Thread(target=_serve, args=arguments, name="tilepad", daemon=True).start()
        for bell in self._bells[:count]:
            if bell.locked():
                bell.release()


def _serve(follow: Callable[[Array, int], None], board: Array, bell: threading.Lock) -> None:
    while bell.acquire():
        follow(board, _PATIENCE)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


pool = Pool(min(_cores(), _DEFAULT_THREADS))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.reset)
