"""Running a table, alone or with other threads.

The first word of every table is the address of its *runner*: a kernel that takes the addresses of
the table, the source and the target, and then which part to run, of how many. So a process
compiles only the runners that it uses. Python calls these through `unsafe.taking_arrays`.
"""

from tilepad.dtypes import Array
from tilepad.host import unsafe
from tilepad.host.unsafe import JOB, call, data_of, words_at
from tilepad.jit import inline, kernel


@kernel
def run(table: Array, source: Array, target: Array) -> None:
    """Run a table on this thread."""
    _run_part(data_of(table), data_of(source), data_of(target), 0, 1)


@kernel
def lead(board: Array, table: Array, source: Array, target: Array, parts: int) -> None:
    """Post a table on the board, and run whichever parts no follower claims first."""
    job = words_at(data_of(board) + JOB)
    job[0], job[1], job[2], job[3] = data_of(table), data_of(source), data_of(target), parts
    unsafe.offer(data_of(board), parts - 1)
    _run_part(job[0], job[1], job[2], 0, parts)
    _take_parts(data_of(board), 1)
    unsafe.wait_for(data_of(board), parts - 1)


@kernel
def follow(board: Array, patience: int) -> None:
    """Run parts of whatever is posted, until `patience` looks in a row have found nothing."""
    _take_parts(data_of(board), patience)


@inline
def _take_parts(board: int, patience: int) -> None:
    job, looks = words_at(board + JOB), 0
    while looks < patience:
        left = unsafe.claim(board)
        looks = 0 if left > 0 else looks + 1
        if left > 0:  # The job cannot change until this part is finished: its leader is waiting.
            _run_part(job[0], job[1], job[2], job[3] - left, job[3])
            unsafe.finish(board)


@inline
def _run_part(table: int, source: int, target: int, part: int, parts: int) -> None:
    call(words_at(table)[0], (table, source, target, part, parts))
