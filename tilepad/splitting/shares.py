"""The program of one replica: the same ops, for a share of the batch, on a machine of one IPU."""

import graphlib
import math
from collections.abc import Iterable, Iterator

import attrs

from tilepad.errors import MappingError
from tilepad.mapping import Planned
from tilepad.mapping.following import layout_of
from tilepad.mapping.layout import Layout
from tilepad.mapping.site import Site
from tilepad.mapping.storage import Storage
from tilepad.primitives.pad_backward import PadBackward
from tilepad.program import (
    Assignment,
    Buffer,
    Carry,
    Follow,
    Item,
    Kind,
    Loop,
    Op,
    Operand,
    Program,
    Rule,
)
from tilepad.program.buffer import PlannedTiles
from tilepad.program.program import Replicas, loops_in
from tilepad.splitting.batches import BatchAxis, Batches, Shaped
from tilepad.views import nodes
from tilepad.views.nodes import NEW, Leaf, Shape, Strided, View, replaced
from tilepad.views.rebuilding import rebuilt_over


class Share:
    """So many `samples` of the batch of a program that does not mix them."""

    def __init__(self, whole: Program, batches: Batches, samples: int) -> None:
        self._whole, self.batches, self._samples = whole, batches, samples
        count, own = -(-batches.size // samples), attrs.evolve(whole.target, ipus=1)
        if any(buffer.kind is Kind.HOST for buffer in whole.buffers):  # All share one host link.
            own = attrs.evolve(own, host_bytes_per_second=max(1, own.host_bytes_per_second / count))
        self._site = Site.of(own)
        self._views: dict[View, View] = {}
        self.buffers: dict[Buffer, Buffer] = {}
        """What stands for each of the whole program's. A variable with no batch stands for itself."""
        self.batched: set[Op] = set()
        """The ops that work on the batch."""
        self.partial: set[Op] = set()
        """Those that reduce over it, and so give only this replica's part of their results."""

        ordered, given = _referred_to(whole)
        for buffer, assignments in given.items():
            self.batches.tie_mappings(buffer, assignments)
        for view in ordered:
            self._views[view] = self._view(view)
        self.program = attrs.evolve(
            whole,
            target=self._site.target,
            buffers=tuple(self.buffers[buffer] for buffer in whole.buffers),
            body=self._body(whole.body),
            assignments={
                own: tuple(self._assignment(each, buffer) for each in given[buffer])
                for buffer, own in self.buffers.items()
                if own is buffer or buffer in whole.assignments
            },
            outputs=frozenset(self.buffers[buffer] for buffer in whole.outputs),
            replicas=Replicas(whole.target, count),
        )
        """It has no all-reduces yet."""

    def spread(self, buffer: Buffer, layout: Layout) -> Layout:
        """Where a buffer is on the machine, if its stand-in has `layout` in each replica."""
        if (at := self.batches.axes.get(buffer)) is None:
            return layout
        shape, batch, parts = self.shape_of(buffer), self.batches.size, {}
        for ipu, first in enumerate(range(0, batch, self._samples)):
            there = attrs.evolve(Site.of(self._whole.target, (ipu,)).outward(layout))
            rows = _by_sample(nodes.leaf(there, shape), at, self._samples)
            parts[there] = nodes.take(rows, at.axis + 1, range(min(self._samples, batch - first)))
        joined = nodes.concat([*parts.values()], at.axis + 1)
        storage = _stored_alike(layout, shape, buffer.shape, at, self._samples)
        return layout_of(nodes.reshape(joined, storage.shape), {p: p for p in parts}, storage)

    def shape_of(self, whole: Shaped) -> Shape:
        if (at := self.batches.axes.get(whole)) is None:
            return whole.shape
        return replaced(whole.shape, at.axis, self._scaled(whole.shape[at.axis]))

    def _scaled(self, length: int) -> int:
        return length // self.batches.size * self._samples

    def _view(self, view: View) -> View:
        """All that it refers to must have been cut."""
        shape, parts = self.shape_of(view), [self._views[part] for part in nodes.children(view)]
        if isinstance(view, Leaf):
            if view.source not in self.buffers:
                self.buffers[view.source] = self._buffer(view.source)
            return nodes.leaf(self.buffers[view.source], shape)
        if isinstance(view, Strided):
            origin, at = view.origin, self.batches.axes.get(view.child)
            origin = replaced(origin, at.axis, self._scaled(origin[at.axis])) if at else origin
            in_order = all(a in (i, NEW) for i, a in enumerate(view.axes)) and {*view.steps} == {1}
            if (
                in_order and shape == parts[0].shape and not view.moves
            ):  # A broadcast to one sample.
                return parts[0]
            return nodes.strided(parts[0], shape, origin, view.axes, view.steps, view.moves)
        return rebuilt_over(attrs.evolve(view, shape=shape), parts, {})

    def _buffer(self, buffer: Buffer) -> Buffer:
        is_cut = buffer in self.batches.axes
        if buffer.kind is Kind.VARIABLE and not is_cut:
            return buffer
        own = attrs.evolve(
            buffer,
            shape=self.shape_of(buffer),
            rule=Planned(),
            data=None if is_cut and buffer.data is not None and buffer.data.ndim else buffer.data,
            nearest=buffer.nearest and self._views[buffer.nearest],
            site=None,
        )
        if buffer in self._whole.assignments:
            return own
        return attrs.evolve(own, rule=self._rule(buffer, own.view, buffer, buffer))

    def _assignment(self, given: Assignment, buffer: Buffer) -> Assignment:
        view = self._views[given.view]
        return Assignment(
            view, self._rule(given.view, view, given, buffer), self._site, given.strategy
        )

    def _rule(self, whole: Shaped, view: View, given: Assignment | Buffer, buffer: Buffer) -> Rule:
        """For `view`, which is the share of `whole`."""
        if given.strategy:
            return self._site.place(given.strategy, view, buffer.dtype, buffer.label)
        match rule := given.rule:
            case Follow(leader, unless_piled, storage):
                storage = storage and _resized(storage, view.shape)
                return Follow(self._views[leader], unless_piled, storage)
            case PlannedTiles(storage):
                return PlannedTiles(_resized(storage, view.shape))
            case Layout():
                return self._first_share(rule, whole, buffer.label)
        return rule

    def _first_share(self, layout: Layout, whole: Shaped, label: str) -> Layout:
        """Tiles that were given by their numbers. Each replica does as the first one does."""
        if at := self.batches.axes.get(whole):
            rows = _by_sample(nodes.leaf(layout, whole.shape), at, self.batches.size)
            first = nodes.take(rows, at.axis + 1, range(self._samples))
            storage = _stored_alike(
                layout, whole.shape, self.shape_of(whole), at, self.batches.size
            )
            own = layout_of(nodes.reshape(first, storage.shape), {layout: layout}, storage)
            layout = (
                attrs.evolve(own, storage=storage) if layout.storage and not own.storage else own
            )
        if (last := layout.tiles.max(initial=0)) >= self._site.tiles_per_ipu:
            raise MappingError(
                f"cannot map {label} to tile {last}: the first replica has tiles 0 to "
                f"{self._site.tiles_per_ipu - 1}, and the others do as it does"
            )
        return layout

    def _operands(self, operands: Iterable[Operand]) -> tuple[Operand, ...]:
        return tuple(Operand(self._views[x.view], x.dtype) for x in operands)

    def _body(self, body: Iterable[Item]) -> tuple[Item, ...]:
        running = (item for item in body if isinstance(item, Op) or item.count)
        return tuple(
            self._op(item) if isinstance(item, Op) else self._loop(item) for item in running
        )

    def _loop(self, loop: Loop) -> Loop:
        first, following = self._operands(loop.carry.first), self._operands(loop.carry.next)
        carry = Carry(first, tuple(self.buffers[b] for b in loop.carry.current), following)
        until = loop.until and self._operands([loop.until])[0]
        return attrs.evolve(loop, body=self._body(loop.body), carry=carry, until=until)

    def _op(self, op: Op) -> Op:
        inputs, outputs = self._operands(op.inputs), self._operands(op.outputs)
        part = attrs.evolve(op, inputs=inputs, outputs=outputs, made_from=(op,), site=None)
        primitive = op.primitive.resized(op, part)
        if isinstance(primitive, PadBackward):
            padded, source = self._views[primitive.padded], self.buffers[primitive.source]
            primitive = PadBackward(padded=padded, source=source)
        part = attrs.evolve(part, primitive=primitive)
        if self.batches.is_in(op):
            self.batched.add(part)
        if self.batches.is_reduced_by(op):
            self.partial.add(part)
        return part


def _referred_to(program: Program) -> tuple[list[View], dict[Buffer, tuple[Assignment, ...]]]:
    """All views, each after those that it is built from; and the mappings of their buffers."""
    parts: dict[View, list[View]] = {}
    given: dict[Buffer, tuple[Assignment, ...]] = {}
    pending = list(_views_in(program))
    while pending:
        if (view := pending.pop()) in parts:
            continue
        parts[view] = list(nodes.children(view))
        if isinstance(view, Leaf):
            if (buffer := view.source) not in given:
                given[buffer] = program.assignments_of(buffer)
                pending += [each.view for each in given[buffer]]
            leaders = [each.rule.view for each in given[buffer] if isinstance(each.rule, Follow)]
            pending += leaders
            parts[view] += [] if buffer in program.assignments else leaders
            parts[view] += [buffer.nearest] if buffer.nearest else []
        pending += parts[view]
    return list(graphlib.TopologicalSorter(parts).static_order()), given


def _views_in(program: Program) -> Iterator[View]:
    yield from (buffer.view for buffer in program.buffers)
    for op in program.runs:
        yield from (x.view for x in op.inputs + op.outputs)
        if isinstance(op.primitive, PadBackward):
            yield from (op.primitive.padded, op.primitive.source.view)
    for loop in loops_in(program.body):
        yield from (x.view for x in (*loop.carry.first, *loop.carry.next, loop.until) if x)
        yield from (buffer.view for buffer in loop.carry.current)


def _by_sample(view: View, at: BatchAxis, samples: int) -> View:
    """With the batch's axis split in three, of which the middle one counts the samples."""
    before, (length, *after) = view.shape[: at.axis], view.shape[at.axis :]
    return nodes.reshape(view, (*before, length // samples // at.inner, samples, at.inner, *after))


def _stored_alike(layout: Layout, old: Shape, new: Shape, at: BatchAxis, samples: int) -> Storage:
    """A layout's storage, for another batch than its `samples`. It may be that of a reshape."""
    stride = at.inner * math.prod(old[at.axis + 1 :])
    storage = layout.storage or Storage.in_order(old)
    if storage.shape == old:
        return _resized(storage, new)
    for axis, length in enumerate(storage.shape):
        within = math.prod(storage.shape[axis + 1 :])
        if not (stride % within or length * within % (stride * samples)):
            length = length * new[at.axis] // old[at.axis]
            return _resized(storage, replaced(storage.shape, axis, length))
    return Storage.in_order(new)


def _resized(storage: Storage, shape: Shape) -> Storage:
    return attrs.evolve(storage, shape=shape, blocks=())
