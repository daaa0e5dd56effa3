"""Running a kernel within the loop of the stencil, conv, matmul, pool or reduction beside it."""

import functools
from collections.abc import Sequence

from tilepad.planning.compiled import Compiled
from tilepad.primitives.contraction import Contraction
from tilepad.primitives.copy import Copy
from tilepad.primitives.elementwise import Elementwise, over_layout
from tilepad.primitives.fused import Fused, loop_cycles
from tilepad.primitives.normalization import Normalization
from tilepad.primitives.pool import Pool
from tilepad.primitives.reduction import Reduction
from tilepad.primitives.stencil import Stencil
from tilepad.program import Buffer, Op, buffers_of
from tilepad.views.boxes import Ints, ints

_KERNELS = Elementwise, Fused
_NEIGHBOURS = Contraction, Normalization, Pool, Reduction, Stencil


def find_link(first: Op, second: Op, compiled: Compiled, place: int) -> Buffer | None:
    """A result that `first` could hand to `second` in registers. `place` is that of `second`."""
    is_after = isinstance(first.primitive, _NEIGHBOURS) and is_kernel(second)
    is_before = isinstance(first.primitive, _KERNELS) and isinstance(second.primitive, _NEIGHBOURS)
    if not (is_after or is_before) or {*first.reads} & {*second.writes}:
        return None
    lifetimes, lives = compiled.program.lifetimes, compiled.memory.lives
    for buffer in (b for b in first.writes if b in lifetimes and lifetimes[b].ends_with is second):
        is_brief = lives[buffer].start == place - 1 and lives[buffer].stop <= place + 1
        if is_brief and (is_before or _reads_in_place(second, buffer, compiled)):
            return buffer
    return None


def _reads_in_place(kernel: Op, buffer: Buffer, compiled: Compiled) -> bool:
    layouts, output = compiled.layouts(kernel.buffers), kernel.outputs[0]
    return all(
        x.shape == output.shape
        and not x.view.may_alias
        and layouts.of_view(x.view).digest == layouts.of_view(output.view).digest
        for x in kernel.inputs
        if buffer in buffers_of(x)
    )


def is_kernel(op: Op) -> bool:
    return isinstance(op.primitive, _KERNELS) or (
        isinstance(op.primitive, Copy) and len(op.inputs) == 1
    )


def saved_cycles(op: Op, links: Sequence[Buffer], compiled: Compiled) -> Ints:
    """A kernel in another's loop does not start, and neither loop stores or loads what links them."""
    (step,), target = compiled.lower(op).steps, compiled.program.target
    if isinstance(op.primitive, Copy):
        return ints(step.by_tile["compute_cycles"])
    assert isinstance(op.primitive, _KERNELS)
    accessed = [x for x in op.inputs + op.outputs if not {*buffers_of(x)} & {*links}]
    # The neighbour's own store or load has gone too, so one of the kernel's takes its place.
    loop = functools.partial(loop_cycles, target, op.primitive.functions, accessed[len(links) :])
    cycles = over_layout(loop, compiled.layouts(op.writes).of_view(op.outputs[0].view), target)
    return ints((step.kernel_cycles - cycles).clip(0))
