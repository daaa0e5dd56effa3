"""Running an op in the step before it, and a kernel within its neighbour's loop.

sync, exchange for a, compute a; sync, exchange for b, compute b
sync, exchange for a and b, compute a, compute b        if b receives nothing that a writes
"""

import collections
import functools
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from tilepad.compiler.lowering import LoweredStep
from tilepad.planning.compiled import Compiled
from tilepad.primitives.contraction import Contraction
from tilepad.primitives.copy import Copy, Streaming
from tilepad.primitives.elementwise import Elementwise, over_layout
from tilepad.primitives.fused import Fused, loop_cycles
from tilepad.primitives.pool import Pool
from tilepad.primitives.reduction import Reduction
from tilepad.primitives.stencil import Stencil
from tilepad.program import Buffer, Item, Loop, Op, buffers_of
from tilepad.views.boxes import Ints, ints

_KERNELS = Elementwise, Fused
_NEIGHBOURS = Contraction, Pool, Reduction, Stencil
"""The primitives whose loops can take a kernel in."""


@attrs.define(eq=False)
class _OpenStep:
    """The last step so far."""

    first: int
    """Its place among the steps of ops."""
    fullest_bytes: Ints
    """The most that each tile holds in any part of it."""
    written: set[Buffer] = attrs.Factory(set)
    touched: set[Buffer] = attrs.Factory(set)

    def can_take(self, op: Op, step: LoweredStep) -> bool:
        """Its exchange would come before the step's kernels, and may land in its outputs."""
        if not step.exchanges:
            return True
        waits = any(op.buffers[place] in self.written for place in step.exchanged)
        lands = isinstance(op.primitive, Copy) and not self.touched.isdisjoint(op.writes)
        return not (waits or lands or isinstance(op.primitive, Streaming))


def with_shared_steps(compiled: Compiled, limit_bytes: Ints, *, shares_exchanges: bool) -> Compiled:
    memory, lives = compiled.memory, dict(compiled.memory.lives)
    used = (held.sum(axis=0) for held in memory.by_step())
    previous, place, sharing = dict(_pairs(compiled.program.body)), 0, set()
    waiting: dict[int, list[tuple[int, Ints]]] = collections.defaultdict(list)
    """By the place at which they come into memory: the bytes that wait, and until which place."""
    unstored: dict[Op, list[Buffer]] = collections.defaultdict(list)
    last = _OpenStep(0, limit_bytes)
    last_bytes = limit_bytes
    for op in compiled.program.runs:
        for index, step in enumerate(compiled.lower(op).steps):
            own_bytes, received = next(used), ints(step.by_tile["bytes_received"])
            if (
                not index
                and op in previous
                and (shares_exchanges or not step.exchanges)
                and last.can_take(op, step)
                and (last.fullest_bytes + received <= limit_bytes).all()
            ):
                sharing.add(op)
                waiting[last.first] += [(place, received)] if step.exchanges else []
                last.fullest_bytes, last_bytes = (
                    last.fullest_bytes + received,
                    last_bytes + received,
                )
                link = _link(previous[op], op, compiled, place)
                if link:
                    # Both run at once, so the second's results and buffers are there from the first.
                    born = [b for b in op.writes if b in lives and lives[b].start == place]
                    more = ints(step.memory.buffer_bytes) + sum(
                        map(memory.layouts.bytes_per_tile, born)
                    )
                    less = memory.layouts.bytes_per_tile(link)
                    if (last_bytes + more - less <= limit_bytes).all():
                        waiting[place - 1].append((place, more))
                        last.fullest_bytes = np.maximum(
                            last.fullest_bytes, last_bytes + more - less
                        )
                        own_bytes = own_bytes - less * (place in lives.pop(link))
                        unstored[op if _is_kernel(op) else previous[op]].append(link)
                last.fullest_bytes = np.maximum(last.fullest_bytes, own_bytes)
            else:
                last = _OpenStep(place, own_bytes)
            last.written.update(op.writes)
            last.touched.update(op.buffers)
            last_bytes, place = own_bytes, place + 1
    steps = list(memory.steps)
    for start, (stop, size_bytes) in ((s, each) for s, own in waiting.items() for each in own):
        for place, (op, held) in enumerate(steps[start:stop], start):
            steps[place] = op, held._replace(buffer_bytes=held.buffer_bytes + size_bytes)
    return attrs.evolve(
        compiled,
        sharing=frozenset(sharing),
        saved_cycles={op: _saving(op, links, compiled) for op, links in unstored.items()},
        fused_memory=attrs.evolve(memory, steps=steps, lives=lives),
    )


def _pairs(body: Sequence[Item]) -> Iterator[tuple[Op, Op]]:
    """Each op that comes straight after another, with that one."""
    for before, item in zip([None, *body], body, strict=False):
        if isinstance(item, Loop):
            yield from _pairs(item.body)
        elif isinstance(before, Op):
            yield item, before


def _link(first: Op, second: Op, compiled: Compiled, place: int) -> Buffer | None:
    """A result that `first` could hand to `second` in registers. `place` is that of `second`."""
    is_after = isinstance(first.primitive, _NEIGHBOURS) and _is_kernel(second)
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


def _is_kernel(op: Op) -> bool:
    return isinstance(op.primitive, _KERNELS) or (
        isinstance(op.primitive, Copy) and len(op.inputs) == 1
    )


def _saving(op: Op, links: Sequence[Buffer], compiled: Compiled) -> Ints:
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
