"""What no mapping can beat. docs/exploring.md has the derivation."""

import collections
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from tilepad.graph import Graph
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.program import Loop, Node, buffers_of
from tilepad.ops.base import Op


def least_cycles(graph: Graph) -> int:
    target = graph.target
    if target.ipus == 1:  # Steps follow one another, and each waits for its slowest tile.
        steps = (
            (op.least_cycles(target, target.num_tiles), n) for op, n in _with_runs(graph.program)
        )
        return sum(runs * (target.sync_cycles + cycles) for cycles, runs in steps if cycles)
    # IPUs can overlap, but all the work has to be done by some tile.
    work = sum(runs * op.least_cycles(target, 1) for op, runs in _with_runs(graph.program))
    steps = ((op.least_cycles(target, target.num_tiles), n) for op, n in _with_runs(graph.program))
    longest = max((target.sync_cycles + cycles for cycles, _ in steps if cycles), default=0)
    return max(work // target.num_tiles, longest)


def least_peak_bytes(graph: Graph, fixed: set[Buffer]) -> int:
    """What the fullest tile needs at least: an even share of what is live, or what is fixed on it."""
    tiles = graph.target.num_tiles
    resident = [b for b in graph.declared.values() if b.kind in (Kind.VARIABLE, Kind.CONSTANT)]
    pinned = np.zeros(tiles, np.int64)
    for buffer in fixed.intersection(resident):
        pinned += graph.placement().layout(buffer).elements_per_tile(tiles) * buffer.dtype.itemsize

    # Between two ops, every result that is still to be read, or that nothing reads, is live.
    ops = [op for op, _ in _with_runs(graph.program)]
    last_read = {buffer: i for i, op in enumerate(ops) for buffer in buffers_of(*op.inputs)}
    made = {b: i for i, op in reversed(list(enumerate(ops))) for b in buffers_of(*op.outputs)}
    changes: collections.Counter[int] = collections.Counter()
    for buffer in (buffer for buffer in made if buffer.kind is Kind.RESULT):
        changes[made[buffer]] += buffer.size * buffer.dtype.itemsize
        changes[last_read.get(buffer, len(ops))] -= buffer.size * buffer.dtype.itemsize
    live = max(itertools.accumulate(changes[i] for i in range(len(ops) + 1)))
    total = live + sum(buffer.size * buffer.dtype.itemsize for buffer in resident)
    return max(-(-total // tiles), int(pinned.max()))


def _with_runs(program: Sequence[Node | Loop], runs: int = 1) -> Iterator[tuple[Op, int]]:
    for item in program:
        if isinstance(item, Loop):
            yield from _with_runs(item.body, runs * item.count) if item.count else ()
        elif isinstance(item, Op):
            yield item, runs
