"""What no mapping can beat. docs/exploring.md has the derivation."""

from collections.abc import Iterator, Sequence

import numpy as np

from tilepad.graph import Graph
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.program import Loop, Node, live_result_bytes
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

    live = live_result_bytes([op for op, _ in _with_runs(graph.program)])
    total = max(live, default=0) + sum(buffer.size_bytes for buffer in resident)
    return max(-(-total // tiles), int(pinned.max()))


def _with_runs(program: Sequence[Node | Loop], runs: int = 1) -> Iterator[tuple[Op, int]]:
    for item in program:
        if isinstance(item, Loop):
            yield from _with_runs(item.body, runs * item.count) if item.count else ()
        elif isinstance(item, Op):
            yield item, runs
