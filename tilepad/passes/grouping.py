"""Finding the element-wise ops and copies that could run as one kernel.

a = x * 2  ---.                 Ops join a group when they read its results, element for element,
m = w @ z     |                 or share an input with it. The group runs where its last op
b = y + 1  ---+-- c = a * b     stands, so it is closed by any other op that cannot wait for it.
"""

import collections
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import attrs

from tilepad.primitives.copy import Copy
from tilepad.primitives.elementwise import Elementwise
from tilepad.program import Buffer, Item, Loop, Op, Operand
from tilepad.program.labels import HANDOVER, layer_of
from tilepad.views import nodes
from tilepad.views.nodes import Concat, Shape, View
from tilepad.views.overlap import overlap
from tilepad.views.resolve import sources
from tilepad.views.structure import identity

_MOST_OPS = 1024
_MOST_PARTS = 128


@attrs.frozen(eq=False)
class Access:
    """An operand, with what is slow to work out about it."""

    operand: Operand
    key: Hashable
    """Equal for the same elements in the same places."""
    buffers: tuple[Buffer, ...]


@attrs.frozen(eq=False)
class Member:
    """An element-wise op; or a copy, with an input for each output."""

    op: Op
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]

    @property
    def shape(self) -> Shape:
        return self.outputs[0].operand.shape


@attrs.define(eq=False)
class _Group:
    members: list[Member]
    written: dict[Buffer, dict[Hashable, View]] = attrs.Factory(dict)
    read: dict[Hashable, Member] = attrs.Factory(dict)
    """Each full-size input, with an op that reads it."""
    is_open: bool = True
    merged_into: "_Group | None" = None

    def absorb(self, other: "_Group") -> None:
        self.members += other.members
        self.read |= other.read
        for buffer, views in other.written.items():
            self.written.setdefault(buffer, {}).update(views)
        other.merged_into = self

    def gives(self, access: Access) -> bool:
        return any(access.key in self.written.get(buffer, ()) for buffer in access.buffers)

    def blocks(self, member: Member) -> bool:
        """Whether an op touches what the group writes, other than element for element."""
        first = self.members[0]
        is_alike = member.shape == first.shape and member.op.site == first.op.site
        if not is_alike or len(self.members) >= _MOST_OPS:
            return True
        return any(
            overlap([access.operand.view], [*self.written[buffer].values()])
            for access in member.inputs + member.outputs
            for buffer in access.buffers
            if buffer in self.written and not self.gives(access)
        )


def find_groups(
    body: Sequence[Item], lie_alike: Callable[[Operand, Operand], bool]
) -> Iterator[list[Member]]:
    """Each group's ops, in order. Sharing an input is enough only if the results `lie_alike`."""
    access, groups = functools.cache(_access), list[_Group]()
    readers: dict[Buffer, set[_Group]] = collections.defaultdict(set)
    writers: dict[Buffer, set[_Group]] = collections.defaultdict(set)
    last_reader: dict[Hashable, _Group] = {}
    for op in body:
        if isinstance(op, Loop):
            yield from find_groups(op.body if op.count else (), lie_alike)
            for group in groups:
                group.is_open = False
            continue
        before = _still_open(writers, op.reads + op.writes) | _still_open(readers, op.writes)
        member, joined = _as_member(op, access), set()
        if member:
            joined = {
                group
                for group in before
                if any(map(group.gives, member.inputs)) and not group.blocks(member)
            }
            for x in member.inputs:
                other = _latest(last_reader.get(x.key))
                if other and other.is_open and other not in joined and not other.blocks(member):
                    results = (each.outputs[0].operand for each in (member, other.read[x.key]))
                    joined |= {other} if lie_alike(*results) else set()
        for group in before - joined:
            group.is_open = False
        if member:
            groups.append(group := _alone(member))
            for key in group.read:
                last_reader[key] = group
            for users, buffers in (readers, op.reads), (writers, op.writes):
                for buffer in buffers:
                    users[buffer].add(group)
            largest, *others = sorted([group, *joined], key=lambda each: -len(each.members))
            for other in others:
                largest.absorb(other)
    places = {op: place for place, op in enumerate(body)}
    for group in groups:
        if not group.merged_into:
            yield sorted(group.members, key=lambda member: places[member.op])


def _alone(member: Member) -> _Group:
    group = _Group([member])
    group.read = {x.key: member for x in member.inputs if x.operand.shape == member.shape}
    for y in member.outputs:
        for buffer in y.buffers:
            group.written.setdefault(buffer, {})[y.key] = y.operand.view
    return group


def _latest(group: _Group | None) -> _Group | None:
    while group and group.merged_into:
        group = group.merged_into
    return group


def _still_open(users: dict[Buffer, set[_Group]], buffers: Iterable[Buffer]) -> set[_Group]:
    found = set()
    for buffer in buffers:
        users[buffer] = {g for g in map(_latest, users[buffer]) if g and g.is_open}
        found |= users[buffer]
    return found


def _access(x: Operand) -> Access:
    return Access(x, identity(x.view), tuple(sources(x.view)))


def _as_member(op: Op, access: Callable[[Operand], Access]) -> Member | None:
    inputs, outputs = op.inputs, op.outputs
    if layer_of(op) == HANDOVER:
        return None  # Its time is the link's, and would be blamed on the kernel's other ops.
    if isinstance(op.primitive, Copy):
        pairs = (part for pair in zip(inputs, outputs, strict=True) for part in _by_part(*pair))
        inputs, outputs = zip(*pairs, strict=True)
    elif not isinstance(op.primitive, Elementwise):
        return None
    if len({y.shape for y in outputs}) > 1 or not outputs[0].size or len(outputs) > _MOST_PARTS:
        return None
    return Member(op, tuple(map(access, inputs)), tuple(map(access, outputs)))


def _by_part(source: Operand, destination: Operand) -> Iterator[tuple[Operand, Operand]]:
    """A copy of tensors that are stacked, or joined in equal parts, as a copy of each."""
    view = source.view
    is_join = isinstance(view, Concat) and view.source_part is None
    if not (isinstance(view, Concat) and is_join and len({p.shape for p in view.parts}) == 1):
        yield source, destination
        return
    for part, start in zip(view.parts, view.bounds, strict=False):
        length = part.shape[view.axis]
        into = nodes.take(destination.view, view.axis, range(start, start + length))
        shape = tuple(n for axis, n in enumerate(part.shape) if axis != view.axis or length > 1)
        yield (
            Operand(nodes.reshape(part, shape), source.dtype),
            Operand(nodes.reshape(into, shape), source.dtype),
        )
