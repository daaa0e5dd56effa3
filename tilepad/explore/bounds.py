"""What no mapping can beat. docs/exploring.md has the derivation."""

from collections.abc import Iterable

import numpy as np

from tilepad.compiler.overflow import too_large
from tilepad.errors import TileMemoryError
from tilepad.planning.placement import Placement
from tilepad.primitives.copy import Copy
from tilepad.primitives.elementwise import Elementwise
from tilepad.program import Buffer, Op, Program
from tilepad_simulator import Target


def least_cycles(program: Program) -> int:
    target, tiles, ops = program.target, program.target.num_tiles, program.runs.items()
    if program.fuses:  # Ops may share a step, so only their work is sure to remain.
        return sum(runs * _fused_work(op, target) for op, runs in ops) // tiles
    shares = [(op.primitive.least_cycles(op, target, tiles), runs) for op, runs in ops]
    steps = [(target.sync_cycles + cycles, runs) for cycles, runs in shares if cycles]
    if target.ipus == 1:  # Steps follow one another, and each waits for its slowest tile.
        return sum(runs * cycles for cycles, runs in steps)
    # IPUs can overlap, but all the work has to be done by some tile.
    work = sum(runs * op.primitive.least_cycles(op, target, 1) for op, runs in ops)
    return max([work // tiles, *(cycles for cycles, _ in steps)])


def _fused_work(op: Op, target: Target) -> int:
    """The cycles of all tiles that no fusing can save."""
    if isinstance(op.primitive, Elementwise):
        return op.outputs[0].size // (2 * target.datapath_bytes)  # Both pipelines, on bytes.
    return 0 if isinstance(op.primitive, Copy) else op.primitive.least_cycles(op, target, 1)


def check_can_fit(placement: Placement, fixed: Iterable[Buffer]) -> None:
    """Refuse a graph whose tensors are too large, or whose fixed ones overfill a tile."""
    target = placement.target
    if reason := too_large(max(placement.program.held_bytes), target):
        raise TileMemoryError(reason)
    held = np.zeros(target.num_tiles, np.int64)
    for buffer in fixed:
        if buffer.is_resident:
            held += placement.layouts([buffer]).bytes_per_tile(buffer)
    if held.max() > target.bytes_per_tile:
        raise TileMemoryError(
            f"no mapping can fit, since the fixed tensors take {held.max():,} bytes on tile "
            f"{held.argmax()}, which has {target.bytes_per_tile:,}; fix fewer of them"
        )
