"""What the benchmarks share."""

import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from tilepad import memo
from tilepad.mapping import grids, strategies
from tilepad.planning import products
from tilepad.report.tables import Table


def side_by_side(*calls, rounds=5, least_seconds=0.0, rest_seconds=0.0):
    """The median seconds that each call takes, after a warm-up.

    The calls take turns, so that noise falls on all alike. A quick call is repeated until a
    sample lasts `least_seconds`. A rest before each lets the last call's threads stop spinning.
    """
    repeats = []
    for call in calls:
        _time(call, 2)
        repeats.append(max(1, int(least_seconds / _time(call, 1))) if least_seconds else 1)
    turns = list(zip(calls, repeats, strict=True))
    samples = [[_time(*turn, rest_seconds) for turn in turns] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def _time(call, repeats, rest_seconds=0.0):
    time.sleep(rest_seconds)
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def peak_megabytes(function, *args):
    """The peak resident memory of a new interpreter that makes this one call."""
    # A fork server, because a child of this process would inherit its peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_measured, function, args).result()


def _measured(function, args):
    function(*args)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def show(headers, rows, text_columns=1):
    print(Table(headers, [[str(cell) for cell in row] for row in rows], text_columns).to_text())
    print()


def forget_everything():
    """So that a simulation is timed as if its ops had never been seen."""
    memo.forget()
    for cached in (products._shortlist, strategies._linear, grids.balanced_grid):
        cached.cache_clear()
