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

from tilepad.host import kernels
from tilepad.jit import direct

_DEFAULT_THREADS = 8  # More than this seldom find any memory bandwidth left.
_PATIENCE = 300_000  # Looks at the board: about 0.1 ms.
_LEAST_PART_BYTES = 48 << 10
_MOST_PART_BYTES = 4 << 20

_run_alone, _lead = direct(kernels.run), direct(kernels.lead)


class _Follower(threading.Thread):
    def __init__(self, board: object) -> None:
        super().__init__(name="tilepad", daemon=True)
        self.board = board
        self.bell = threading.Lock()
        """Released to wake the thread."""
        self.start()

    def run(self) -> None:
        while self.bell.acquire():
            kernels.follow(id(self.board), _PATIENCE)


class Pool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.reset()

    def reset(self) -> None:
        self._board = np.zeros(kernels.BOARD_WORDS, np.int64)
        self._followers: list[_Follower] = []
        self._busy = threading.Lock()

    def launcher(self, size_bytes: int) -> Callable[[int, int, int], None]:
        """A function like `kernels.run`, which uses threads if the size is worth them."""
        if size_bytes < 2 * _LEAST_PART_BYTES:
            return _run_alone
        return functools.partial(self._run, size_bytes)

    def guarded(self, size_bytes: int) -> Callable[[int, int, int, int], bool] | None:
        """`kernels.run_if_alike`, if the size is not worth threads."""
        return direct(kernels.run_if_alike) if size_bytes < 2 * _LEAST_PART_BYTES else None

    def _run(self, size_bytes: int, table_id: int, source_id: int, target_id: int) -> None:
        threads = min(self.threads, size_bytes // _LEAST_PART_BYTES)
        if threads < 2 or self._busy.locked():  # Another caller has the cores.
            _run_alone(table_id, source_id, target_id)
            return
        with self._busy:
            self._wake(threads - 1)
            parts = threads * (1 + size_bytes // (threads * _MOST_PART_BYTES))
            _lead(id(self._board), table_id, source_id, target_id, parts)

    def _wake(self, count: int) -> None:
        while len(self._followers) < count:
            kernels.follow(id(self._board), 0)  # So that no follower has to compile it.
            self._followers.append(_Follower(self._board))
        for follower in self._followers[:count]:
            if follower.bell.locked():
                follower.bell.release()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


pool = Pool(min(_cores(), _DEFAULT_THREADS))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.reset)
