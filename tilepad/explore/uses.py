"""A program's ops as a search sees them: with the Tensors that mappings are given to."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tilepad.explore import storages
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.mapping.storage import storage_of
from tilepad.planning.choosing import can_lay_out
from tilepad.primitives.elementwise import Pointwise
from tilepad.program import Buffer, Follow, Kind, Op, Operand, Program, buffers_of
from tilepad.views.nodes import Shape, unpadded
from tilepad.views.rebuilding import rebuilt
from tilepad_simulator.partition import partition


class Use(NamedTuple):
    """An op, and its operands."""

    op: Op
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


def uses_of(graph: Graph, ops: Iterable[Op]) -> list[Use]:
    """A view that moves with a loop's index stands still, as it is in the first round."""
    recorder, found = recorder_of(graph), []
    held: dict[Operand, Tensor] = {}
    for op in ops:
        if op not in recorder.tensors_of and not held:
            every = *recorder.tensors_of.values(), recorder.declared
            held = {x.operand: x for tensors in every for x in tensors}
        # An op that a pass has made may have operands that are new.
        tensors = recorder.tensors_of.get(op) or [
            held.get(x, Tensor(graph, x.view, x.dtype, op.name)) for x in op.inputs + op.outputs
        ]
        tensors = [
            x.with_view(rebuilt(x.view, dict.fromkeys(x.view.counters, 0)))
            if x.view.counters
            else x
            for x in tensors
        ]
        found.append(Use(op, tensors[: len(op.inputs)], tensors[len(op.inputs) :]))
    return found


class Flow:
    """How data flows through some ops of a program, and which of its tensors may be moved."""

    def __init__(
        self,
        graph: Graph,
        program: Program,
        ops: Iterable[Op],
        movable: Collection[Buffer],
        twins: Mapping[Tensor, Sequence[Tensor]] | None = None,
    ) -> None:
        recorder = recorder_of(graph)
        self.program, self.declared, self._carries = program, recorder.declared, recorder.carries
        self.uses = uses_of(graph, ops)
        self.free = {
            buffer: tensor
            for tensor, buffer in self.declared.items()
            if buffer in movable and buffer.kind is not Kind.HOST and buffer.size
        }
        inputs = dict.fromkeys(x for use in self.uses for x in use.inputs)
        self.padded = {x: None for x in inputs if any(side in movable for side in sides_of(x))}
        """The views through which constant padding can be re-placed."""
        flows = [[*self.free_of(*use.outputs), *self.feeding(use)] for use in self.uses]
        flows += [self._carried_as(buffer) for buffer in self._carries]
        flows += [parts for use in self.uses for parts in _by_rank(self.free_of(*use.inputs[:1]))]
        self.families = [
            family
            for family in partition(flow for flow in flows if flow)
            if len(family) > 1 or self.declared[family[0]].kind is not Kind.RESULT
        ]
        """Tensors of one rank that data flows through, and that so want like layouts."""
        self.halos: dict[Tensor, Shape] = {}
        """The ghost cells that the windows over a tensor would use."""
        for x, halo in (pair for use in self.uses for pair in self._halos_for(use)):
            self.halos[x] = tuple(map(max, halo, self.halos.get(x, halo)))
        for x in self.free.values() if twins else ():
            assert twins
            if read := [twin for twin in twins.get(x, ()) if twin in self.halos]:
                self.halos.setdefault(x, self.halos[read[0]])
        self.as_read: dict[Tensor, Tensor] = {}
        """For a tensor that ops read transposed, as they do channels-last images: that view."""
        for x in (x.with_view(unpadded(x.view)) for x in inputs):
            for tensor in self.free_of(x):
                is_whole = (x.size, x.ndim) == (tensor.size, tensor.ndim) and not x.view.may_alias
                if is_whole and not _keeps_order(x):
                    self.as_read.setdefault(tensor, x)

    def free_of(self, *tensors: Tensor) -> list[Tensor]:
        return [self.free[buffer] for buffer in buffers_of(*tensors) if buffer in self.free]

    def feeding(self, use: Use) -> list[Tensor]:
        """The op's first input, and others as large as its result; so not its weights."""
        shape = use.outputs[0].shape
        data = [x for i, x in enumerate(use.inputs) if i == 0 or x.shape == shape]
        behind = dict.fromkeys(x for b in buffers_of(*data) for x in self._carried_as(b))
        return [tensor for tensor in behind if tensor.ndim == len(shape)]

    def touching(self, tensors: Iterable[Tensor]) -> list[Use]:
        """The ops that read or write any of these, perhaps as a loop's carry."""
        own = set(tensors)
        return [
            use
            for use in self.uses
            if any(not own.isdisjoint(self._carried_as(buffer)) for buffer in use.op.buffers)
        ]

    def follows_by_default(self, x: Tensor) -> bool:
        """If so, it is best given no mapping, since fusing may then move it."""
        buffer = self.declared[x]
        return isinstance(buffer.rule, Follow) and not self.program.was_mapped(buffer)

    def can_be_planned(self, x: Tensor) -> bool:
        """Whether the op that makes it, or first reads it, has a preference for it."""
        buffer = self.declared[x]
        _, op = self.program.first_users.get(buffer, (0, None))
        return bool(op and buffer in can_lay_out(op))

    def _carried_as(self, carry: Buffer) -> list[Tensor]:
        """What decides where a loop's carry lies: its first value, and the one that is returned.

        Any other buffer stands for itself.
        """
        found = [carry]
        for buffer in found:  # It grows, since either may be a carry itself.
            found += [b for b in buffers_of(*self._carries.get(buffer, ())) if b not in found]
        return [self.free[b] for b in found if b in self.free and len(b.shape) == len(carry.shape)]

    def _halos_for(self, use: Use) -> Iterator[tuple[Tensor, Shape]]:
        if isinstance(use.op.primitive, Pointwise) and not self.program.fuses:
            return  # Only a fused kernel reads shifts as a stencil does.
        for place, operand in enumerate(use.inputs):
            for buffer in buffers_of(operand):
                own = self._carried_as(buffer)
                if own and (
                    halo := storages.halo_for(use.op, place, operand.with_view(buffer.view))
                ):
                    yield from ((x, halo) for x in own)


def sides_of(x: Tensor) -> list[Buffer]:
    """Its constant padding."""
    return [buffer for buffer in buffers_of(x) if buffer.kind is Kind.PADDING]


def _by_rank(tensors: Sequence[Tensor]) -> list[list[Tensor]]:
    ranks = dict.fromkeys(x.ndim for x in tensors)
    return [[x for x in tensors if x.ndim == rank] for rank in ranks]


def _keeps_order(x: Tensor) -> bool:
    return storage_of(x.view, lambda buffer: None).is_row_major
