"""What no mapping can beat. docs/exploring.md has the derivation."""

from collections.abc import Iterable

import numpy as np

from tilepad.compiler.overflow import tensor_bytes, too_large
from tilepad.compiler.selection import select
from tilepad.errors import TileMemoryError
from tilepad.graph import Graph
from tilepad.graph.buffer import Buffer
from tilepad.graph.program import with_runs
from tilepad.ops.base import Op


def least_cycles(graph: Graph) -> int:
    target, tiles = graph.target, graph.target.num_tiles
    ops = [(op, runs) for op, runs in with_runs(graph.program) if isinstance(op, Op)]
    shares = [(op.least_cycles(target, tiles), runs) for op, runs in ops]
    steps = [(target.sync_cycles + cycles, runs) for cycles, runs in shares if cycles]
    if target.ipus == 1:  # Steps follow one another, and each waits for its slowest tile.
        return sum(runs * cycles for cycles, runs in steps)
    # IPUs can overlap, but all the work has to be done by some tile.
    work = sum(runs * op.least_cycles(target, 1) for op, runs in ops)
    return max([work // tiles, *(cycles for cycles, _ in steps)])


def check_can_fit(graph: Graph, fixed: Iterable[Buffer]) -> None:
    """Refuse a graph whose tensors are too large, or whose fixed ones overfill a tile."""
    target = graph.target
    if reason := too_large(tensor_bytes(select(graph, None)), target):
        raise TileMemoryError(reason)
    held = np.zeros(target.num_tiles, np.int64)
    for buffer in fixed:
        if buffer.is_resident:
            held += graph.placement().bytes_per_tile(buffer)
    if held.max() > target.bytes_per_tile:
        raise TileMemoryError(
            f"no mapping can fit, since the fixed tensors take {held.max():,} bytes on tile "
            f"{held.argmax()}, which has {target.bytes_per_tile:,}; fix fewer of them"
        )
