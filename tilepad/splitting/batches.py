"""Where the batch lies in each buffer and view of a program.

    x (8, 128, 64) -> reshape (1024, 64) -> transpose (64, 1024) -> matmul (10, 1024)
       ^ inner 1              ^ inner 128                 ^ inner 128          ^ inner 128

Each view node *ties* its axes to those beneath it, and each op ties those of its operands. The batch
spreads along the ties both ways, so it also reaches a mask or a broadcast that must be cut to match.
"""

import collections
import contextlib
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from tilepad.errors import MappingError, SplitError
from tilepad.primitives.pad_backward import PadBackward
from tilepad.program import Assignment, Buffer, Follow, Op, Program
from tilepad.program.primitive import AxisNames
from tilepad.program.program import loops_in
from tilepad.views.nodes import NEW, Concat, Leaf, Reshaped, Strided, View, children

Shaped: TypeAlias = View | Buffer


class BatchAxis(NamedTuple):
    """Place i along `axis` belongs to the sample `i // inner % batch`."""

    axis: int
    inner: int = 1


_Tie: TypeAlias = Callable[[Shaped, BatchAxis], Iterable[tuple[Shaped, BatchAxis]]]
"""From where one of its members has the batch, to where the others must have it."""
_Owner: TypeAlias = Op | Buffer
"""What a tie is for: an op, or else a carry or a mapping of this buffer."""


class _MixedError(Exception):
    pass


class Batches:
    """`batched` have the batch as their first axis. With none, nothing has it."""

    def __init__(self, program: Program, batched: Sequence[Buffer]) -> None:
        self.size = batched[0].shape[0] if batched else 1
        self.axes: dict[Shaped, BatchAxis] = dict.fromkeys(batched, BatchAxis(0))
        """For all that has the batch."""
        self.mixer: _Owner | None = None
        """An op that mixes samples, or a loop's carry that does. It ends the search."""
        self._ties: dict[Shaped, list[tuple[_Tie, _Owner]]] = collections.defaultdict(list)
        self._seen: set[Shaped] = set()
        with contextlib.suppress(_MixedError):
            for owner, views, names in _tied_in(program) if batched else ():
                self._tie(views, names, owner)

    def check_unmixed(self) -> None:
        if mixer := self.mixer:
            kind = mixer.origin[-1] if isinstance(mixer, Op) else "a carry"
            raise SplitError(
                f"{mixer.name!r} ({kind}) mixes the samples of the batch, so replicas cannot each "
                "take a share of it"
            )

    def is_in(self, op: Op) -> bool:
        return any(buffer in self.axes for buffer in op.buffers) or self.is_reduced_by(op)

    def is_reduced_by(self, op: Op) -> bool:
        """Whether each share of the batch gives only a partial result."""
        views = [view for tied, _ in _tied_by(op) for view in tied]
        has_batch = any(view in self.axes for view in views)
        return has_batch and not any(y.view in self.axes for y in op.outputs)

    def tie_mappings(self, buffer: Buffer, assignments: Iterable[Assignment]) -> None:
        """Find the batch in the views that a buffer is mapped through, and in those that it follows."""
        for given in assignments if buffer.size else ():
            views = [given.view, *([given.rule.view] if isinstance(given.rule, Follow) else [])]
            try:
                self._tie(views, _alike(views), buffer)
            except _MixedError:
                raise MappingError(
                    f"the mapping of {buffer.label} treats some samples of the batch unlike "
                    "others, and all replicas must be alike"
                ) from None

    def _tie(self, views: Sequence[View], names: AxisNames, owner: _Owner) -> None:
        for members, tie in *self._beneath(views), (views, _by_name(views, names)):
            for member in members:
                self._ties[member].append((tie, owner))
            self._spread([(tie, owner, member) for member in members if member in self.axes])

    def _beneath(self, views: Iterable[View]) -> Iterator[tuple[Sequence[Shaped], _Tie]]:
        """The ties of all the nodes that have not been met before, with their members."""
        pending = list(views)
        while pending:  # Views are too deep to recurse.
            if (view := pending.pop()) in self._seen:
                continue
            self._seen.add(view)
            pending += children(view)
            members: list[Shaped] = [view, *children(view)]
            match view:
                case Leaf(source=buffer):
                    yield [view, buffer], _by_place(view, buffer)
                    if buffer.nearest and buffer not in self._seen:
                        self._seen.add(buffer)
                        pending.append(buffer.nearest)
                        members = [buffer, buffer.nearest]
                        yield members, _by_name(members, _alike(members))
                case Reshaped():
                    yield members, _by_place(*members)
                case Strided():
                    yield members, _by_name(members, _slice_names(view))
                    yield [view], _by_whole_batches(view, self.size)
                case Concat():
                    yield members, _by_name(members, _alike(members), broadcast=0)

    def _spread(self, pending: list[tuple[_Tie, _Owner, Shaped]]) -> None:
        """Take the batch along some ties, from a member of each, and on as far as it goes."""
        while pending:
            tie, owner, member = pending.pop()
            self.mixer = owner  # Until the tie turns out to hold.
            for other, at in tie(member, self.axes[member]):
                if other not in self.axes and not other.shape[at.axis] % (at.inner * self.size):
                    self.axes[other] = at
                    onward = self._ties[other].copy()
                    onward.remove((tie, owner))
                    pending += [(*each, other) for each in onward]
                elif self.axes.get(other) != at:
                    raise _MixedError
        self.mixer = None


def _tied_in(program: Program) -> Iterator[tuple[_Owner, Sequence[View], AxisNames]]:
    """Each op or carry, with views that it ties and the names of their axes."""
    for op in program.runs:
        yield from ((op, *tied) for tied in _tied_by(op))
    for carry in (loop.carry for loop in loops_in(program.body)):
        for first, held, last in zip(carry.first, carry.current, carry.next, strict=True):
            views = [first.view, held.view, last.view]
            yield held, views, _alike(views)


def _tied_by(op: Op) -> Iterator[tuple[Sequence[View], AxisNames]]:
    primitive, views = op.primitive, [x.view for x in op.inputs + op.outputs]
    if not isinstance(primitive, PadBackward):
        yield views, primitive.axis_names(op)
        return
    # It has a view for a parameter. Slices that lie end to end each have the batch in their own way.
    (gradient, result), padded = views, primitive.padded
    pairs = [(gradient, padded)]
    match gradient, padded:
        case Concat(shape=(_,), bounds=first), Concat(bounds=second) if first == second:
            pairs = list(zip(children(gradient), children(padded), strict=True))
    for pair in *pairs, (result, primitive.source.view):
        yield pair, _alike(pair)


def _alike(members: Sequence[Shaped]) -> AxisNames:
    return [range(len(member.shape)) for member in members]


def _slice_names(view: Strided) -> AxisNames:
    """A slice keeps an axis of its child if it runs straight along it, and no loop moves it there."""
    moved = {axis for _, move in view.moves for axis, distance in enumerate(move) if distance}
    steps = zip(view.axes, view.steps, view.shape, strict=True)
    kept = {axis for axis, step, length in steps if step == 1 and length > 1} - moved
    own = [("new", i) if a == NEW else a if a in kept else None for i, a in enumerate(view.axes)]
    return [own, [axis if axis in kept else None for axis in range(len(view.origin))]]


def _by_name(members: Sequence[Shaped], names: AxisNames, broadcast: int = 1) -> _Tie:
    """Axes of one name have the batch alike, but for those whose length is `broadcast`."""

    def tie(member: Shaped, at: BatchAxis) -> Iterator[tuple[Shaped, BatchAxis]]:
        named = list(zip(members, names, strict=True))
        wanted: set[Hashable] = {own[at.axis] for each, own in named if each is member}
        if None in wanted or len(wanted) > 1:
            raise _MixedError
        for other, own in named:
            for axis, name in enumerate(own):
                if name in wanted and other.shape[axis] != broadcast:
                    yield other, at._replace(axis=axis)

    return tie


def _by_whole_batches(view: Strided, batch: int) -> _Tie:
    """A slice must start at the first sample."""

    def tie(_: Shaped, at: BatchAxis) -> list[tuple[Shaped, BatchAxis]]:
        if (axis := view.axes[at.axis]) != NEW and view.origin[axis] % (at.inner * batch):
            raise _MixedError
        return []

    return tie


def _by_place(first: Shaped, second: Shaped) -> _Tie:
    """They have the same elements in row-major order. One axis of each must hold all the batch."""

    def tie(member: Shaped, at: BatchAxis) -> list[tuple[Shaped, BatchAxis]]:
        other = second if member is first else first
        stride = at.inner * math.prod(member.shape[at.axis + 1 :])
        for axis in range(len(other.shape)):
            within = math.prod(other.shape[axis + 1 :])
            if 0 < within <= stride and not stride % within:
                return [(other, BatchAxis(axis, stride // within))]
        raise _MixedError

    return tie
