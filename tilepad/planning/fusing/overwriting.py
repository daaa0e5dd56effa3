"""A kernel's result takes the place of an input that nothing reads afterwards.

That holds for a shifted input too, since the result can start a few rows before it (assumed).
"""

import attrs

from tilepad.planning.compiled import Compiled
from tilepad.primitives.elementwise import Pointwise
from tilepad.program import Kind, buffers_of
from tilepad.views.nodes import Leaf
from tilepad.views.shifts import unshifted


def with_overwriting(compiled: Compiled) -> Compiled:
    memory = compiled.memory
    lives, layouts, lifetimes = dict(memory.lives), memory.layouts, compiled.program.lifetimes
    for place, (op, _) in enumerate(memory.steps):
        if not isinstance(op.primitive, Pointwise):
            continue
        ending = [b for b in op.reads if b in lifetimes and lifetimes[b].ends_with is op]
        for x in op.inputs if ending else ():
            if x.shape != op.outputs[0].shape or not isinstance(unshifted(x.view), Leaf):
                ending = [b for b in ending if b not in buffers_of(x)]
        for new in (b for b in op.writes if b.kind is Kind.RESULT and lives[b].start == place):
            for old in ending:
                is_roomy = old.dtype.itemsize >= new.dtype.itemsize
                if is_roomy and layouts[old].digest == layouts[new].digest:
                    lives[old] = range(lives[old].start, place)
                    ending.remove(old)
                    break
    return attrs.evolve(compiled, fused_memory=attrs.evolve(memory, lives=lives))
