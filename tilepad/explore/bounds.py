"""What no mapping can beat. docs/exploring.md says what it counts."""

import functools
import threading
from collections.abc import Iterable, Mapping

import attrs
import cachetools
import numpy as np

from tilepad.compiler.overflow import too_large
from tilepad.errors import TileMemoryError
from tilepad.explore.floors import floor_cycles
from tilepad.planning.placement import Placement
from tilepad.primitives.copy import Copy, Streaming
from tilepad.primitives.elementwise import Elementwise
from tilepad.program import Buffer, Op, Program
from tilepad_simulator import Target


def least_cycles(program: Program) -> int:
    """Streams may overlap the tiles' work, and each other if they go different ways."""
    return max(_on_tiles(program), *(_streaming(program, way) for way in (False, True)))


def _streaming(program: Program, to_host: bool) -> int:
    size_bytes = sum(
        runs * op.outputs[0].size * op.outputs[0].dtype.itemsize
        for op, runs in program.runs.items()
        if isinstance(op.primitive, Streaming) and op.primitive.to_host == to_host
    )
    return int(size_bytes / program.target.host_bytes_per_second * program.target.clock_hz)


def _on_tiles(program: Program) -> int:
    target, runs = program.target, program.runs
    if program.fuses:  # Ops may share a step, so only their work is sure to remain.
        return (
            sum(count * _fused_work(op, target) for op, count in runs.items()) // target.num_tiles
        )
    # On one IPU, steps follow one another, and each waits for its slowest tile.
    on_one = one_after_another(runs, attrs.evolve(target, ipus=1))
    if target.ipus == 1:
        return on_one
    # Several can overlap, but together they are busy for no less.
    return max([on_one // target.ipus, *map(functools.partial(_floor, target), runs)])


def one_after_another(runs: Mapping[Op, int], target: Target) -> int:
    """The least that ops take if none overlaps another."""
    return sum(count * _floor(target, op) for op, count in runs.items())


@cachetools.cached(cachetools.LRUCache(1024), lambda target, op: (target, op.key), threading.Lock())
def _floor(target: Target, op: Op) -> int:
    return floor_cycles(op, target)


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
