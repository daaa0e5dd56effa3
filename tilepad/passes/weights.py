"""Where a model's inputs and weights go, when nobody has said."""

import math
from collections.abc import Iterable

from tilepad.mapping import Linear, Planned
from tilepad.passes.mappings import remap
from tilepad.primitives.contraction import Contraction
from tilepad.primitives.convolution import Convolution
from tilepad.primitives.indexing import Indexing
from tilepad.program import Assignment, Buffer, Program

_LAY_OUT = Contraction, Indexing
_BYTES_A_TILE = 128  # The least that `Linear` gives a tile.
_PILE_SHARE = 0.01  # Of a tile.


def place_inputs(program: Program, inputs: Iterable[Buffer]) -> Program:
    """Leave each of `inputs` to the first op to read it, if that is a conv that reads all of it."""
    unmapped = (buffer for buffer in inputs if buffer not in program.assignments)
    planned = (buffer for buffer in unmapped if _is_first_read_by((Convolution,), buffer, program))
    return remap(program, [_planned(buffer) for buffer in planned])


def place_weights(program: Program, weights: Iterable[Buffer]) -> Program:
    """Leave each of `weights` to the first op to read it, if that reads all of it and lays it out.

    The others are linear. Those of one size share their tiles, up to a small pile, so that repeated
    layers lie alike and share their code. Each pile starts on the tile where the last one ended. Any
    weights that have been re-mapped stay where they are.
    """
    changes, next_tile = [], 0
    piles: dict[int, tuple[int, float]] = {}  # By size: its first tile, and the bytes on each.
    for buffer in (buffer for buffer in weights if buffer not in program.assignments):
        if _is_first_read_by(_LAY_OUT, buffer, program):
            changes.append(_planned(buffer))
            continue
        size_bytes, site = buffer.size_bytes, program.site_of(buffer)
        tiles = min(max(1, size_bytes // _BYTES_A_TILE), site.tiles_per_ipu)
        first, piled = piles.get(size_bytes, (0, math.inf))
        if piled + size_bytes // tiles > _PILE_SHARE * program.target.bytes_per_tile:
            first, piled, next_tile = next_tile, 0, next_tile + tiles
        piles[size_bytes] = first, piled + size_bytes // tiles
        layout = site.place(strategy := Linear(offset=first), buffer.view, buffer.dtype, "")
        changes.append(Assignment(buffer.view, layout, buffer.site, strategy))
    return remap(program, changes)


def _planned(buffer: Buffer) -> Assignment:
    return Assignment(buffer.view, Planned(), buffer.site)


def _is_first_read_by(kinds: tuple[type, ...], buffer: Buffer, program: Program) -> bool:
    _, reader = program.first_users.get(buffer, (0, None))
    return bool(reader and isinstance(reader.primitive, kinds) and buffer in reader.whole_buffers)
