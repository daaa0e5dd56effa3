"""A kernel's result takes the place of an input that nothing reads afterwards.

input       . . a b c d e f       If the input is shifted, the result starts that much before it,
result      A B C D E F           so it never reaches what has yet to be read (assumed).
"""

from collections.abc import Sequence

import attrs
import numpy as np

from tilepad.planning.compiled import Compiled
from tilepad.primitives.blocks import WorkBlocks
from tilepad.primitives.elementwise import Pointwise
from tilepad.program import Buffer, Kind, Layouts, Op, buffers_of
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Leaf, View
from tilepad.views.shifts import shift_of, unshifted


def with_overwriting(compiled: Compiled) -> Compiled:
    memory, lifetimes = compiled.memory, compiled.program.lifetimes
    lives, layouts, steps = dict(memory.lives), memory.layouts, list(memory.steps)
    for place, (op, held) in enumerate(memory.steps):
        if not isinstance(op.primitive, Pointwise):
            continue
        ending = [b for b in op.reads if b in lifetimes and lifetimes[b].ends_with is op]
        new = [b for b in op.writes if b.kind is Kind.RESULT and lives[b].start == place]
        for old, views in _in_step(op, ending if new else []).items():
            heirs = (b for b in new if b.dtype.itemsize <= old.dtype.itemsize)
            if heir := next((b for b in heirs if layouts[b].digest == layouts[old].digest), None):
                new.remove(heir)
                lives[old] = range(lives[old].start, place)
                ahead = _reach_bytes(old, views, layouts)
                steps[place] = op, (held := held._replace(buffer_bytes=held.buffer_bytes + ahead))
    return attrs.evolve(compiled, fused_memory=attrs.evolve(memory, steps=steps, lives=lives))


def _in_step(op: Op, buffers: Sequence[Buffer]) -> dict[Buffer, list[View]]:
    """Those that the op reads only element for element, shifts aside, and its views of them."""
    views: dict[Buffer, list[View]] = {buffer: [] for buffer in buffers}
    for x in op.inputs if buffers else ():
        for buffer in views.keys() & buffers_of(x):
            if x.shape == op.outputs[0].shape and isinstance(unshifted(x.view), Leaf):
                views[buffer].append(x.view)
            else:
                del views[buffer]
    return views


def _reach_bytes(buffer: Buffer, views: Sequence[View], layouts: Layouts) -> Ints:
    """On each tile: the rows, columns and so on by which the views are shifted."""
    elements = np.zeros(layouts.target.num_tiles, np.int64)
    shift = np.abs([shift_of(view) for view in views]).max(axis=0)
    for regions in layouts[buffer].regions(views[0].shape) if shift.any() else ():
        blocks = WorkBlocks.around(regions, len(shift))
        np.add.at(
            elements, blocks.tiles, blocks.sizes - (blocks.counts - shift).clip(0).prod(axis=1)
        )
    return ints(elements * buffer.dtype.itemsize)
