"""Where a model's weights go, when nobody has said."""

from collections.abc import Iterable

from tilepad.mapping import Linear, Planned
from tilepad.passes.mappings import remap
from tilepad.primitives.contraction import Contraction
from tilepad.primitives.indexing import Indexing
from tilepad.program import Assignment, Buffer, Program

_LAY_OUT = Contraction, Indexing
_BYTES_A_TILE = 128  # The least that `Linear` gives a tile.


def place_weights(program: Program, weights: Iterable[Buffer]) -> Program:
    """Leave each of `weights` to the first op to read it, if that reads all of it and lays it out.

    The others are linear, and each starts on the tile where the last one ended, so that small ones do
    not pile up on tile 0. Any that has been re-mapped stays where it is.
    """
    changes, tile = [], 0
    for buffer in (buffer for buffer in weights if buffer not in program.assignments):
        _, reader = program.first_users.get(buffer, (0, None))
        if reader and isinstance(reader.primitive, _LAY_OUT) and buffer in reader.whole_buffers:
            changes.append(Assignment(buffer.view, Planned()))
        else:
            layout = Linear(offset=tile).place(buffer.shape, buffer.dtype, program.target)
            changes.append(Assignment(buffer.view, layout))
            tile += min(max(1, buffer.size_bytes // _BYTES_A_TILE), program.target.num_tiles)
    return remap(program, changes)
