"""Ops that mix the samples of a batch, and were added to a graph that already had replicas.

Every replica runs such an op for the whole batch:

    its share, among zeros -> all-reduce -> the op -> its share of the result, if ops need just that
"""

import functools
from collections.abc import Iterable, Iterator, Sequence

import attrs

from tilepad.dtypes import Array
from tilepad.mapping import Planned
from tilepad.primitives.copy import Copy
from tilepad.primitives.pad_backward import PadBackward
from tilepad.program import (
    Assignment,
    Buffer,
    Follow,
    Item,
    Kind,
    Layouts,
    Loop,
    Op,
    Operand,
    Primitive,
    Program,
    Stage,
)
from tilepad.program.primitive import AxisNames
from tilepad.splitting.batches import Batches
from tilepad.views import nodes
from tilepad.views.nodes import Leaf, View
from tilepad.views.rebuilding import rebuilt


@attrs.frozen(kw_only=True)
class _Resharing(Primitive):
    """A copy, of which either side may be cut to a share of the batch, and then only that is copied."""

    def axis_names(self, op: Op) -> AxisNames:
        return [[(side, axis) for axis in range(op.inputs[0].ndim)] for side in ("from", "to")]

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        return inputs

    def stages(self, op: Op, layouts: Layouts, plan: None) -> Iterable[Stage]:
        shape = tuple(map(min, op.inputs[0].shape, op.outputs[0].shape))
        x, y = (
            Operand(nodes.rearrange(each.view, shape, tuple(range(len(shape)))), each.dtype)
            for each in op.inputs + op.outputs
        )
        return Copy().stages(attrs.evolve(op, inputs=(x,), outputs=(y,)), layouts, None)


def unmixed(program: Program, batched: Sequence[Buffer]) -> tuple[Program, Batches]:
    batches = Batches(program, batched)
    while isinstance(op := batches.mixer, Op):
        program = _kept_apart(op, program, batches)
        batches = Batches(program, batched)
    batches.check_unmixed()
    return program, batches


def _kept_apart(op: Op, program: Program, batches: Batches) -> Program:
    """The op works on buffers of its own, which the batch cannot spread to."""
    own: dict[Buffer, Buffer] = {}

    def replace(leaf: Leaf) -> View:
        buffer = leaf.source
        if buffer in own or buffer.kind is Kind.HOST:
            pass
        elif buffer.kind in (Kind.PADDING, Kind.FILL):
            own[buffer] = attrs.evolve(buffer, nearest=None)
        elif buffer in batches.axes or buffer in op.writes:
            own[buffer] = Buffer(Kind.RESULT, buffer.name, buffer.shape, buffer.dtype, Planned())
        return nodes.leaf(own.get(buffer, buffer), leaf.shape)

    def resharing(source: Buffer, destination: Buffer) -> Op:
        sides = ((Operand(buffer.view, buffer.dtype),) for buffer in (source, destination))
        return Op(_Resharing(), next(sides), next(sides), op.name, op.scope, op.origin)

    apart = functools.partial(rebuilt, rounds={}, replace=replace)
    inputs, outputs = (
        tuple(Operand(apart(x.view), x.dtype) for x in side) for side in (op.inputs, op.outputs)
    )
    if isinstance(primitive := op.primitive, PadBackward):
        padded = apart(primitive.padded)
        primitive = PadBackward(padded=padded, source=own.get(primitive.source, primitive.source))
    made = set(op.whole_buffers[len(inputs) :]).difference(op.reads)
    copied = [b for b in op.buffers if b in own and own[b].kind is Kind.RESULT]
    ops = [
        *(resharing(b, own[b]) for b in copied if b not in made),
        attrs.evolve(op, primitive=primitive, inputs=inputs, outputs=outputs, made_from=(op,)),
        *(resharing(own[b], b) for b in copied if b in op.writes),
    ]
    # A result that lay beside an input no longer can.
    followers = (b for b in copied if b in made and isinstance(b.rule, Follow))
    linear = {b: (Assignment(b.view, Planned()),) for b in followers}
    return attrs.evolve(
        program,
        buffers=(*program.buffers, *(own[b] for b in copied)),
        body=tuple(_replaced(program.body, op, ops)),
        assignments={**linear, **program.assignments},
    )


def _replaced(body: Iterable[Item], op: Op, ops: Sequence[Op]) -> Iterator[Item]:
    for item in body:
        if isinstance(item, Loop):
            yield attrs.evolve(item, body=tuple(_replaced(item.body, op, ops)))
        else:
            yield from ops if item is op else [item]
