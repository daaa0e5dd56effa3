"""Working out where everything is, once the mappings have stopped changing."""

import copy
import functools
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tilepad.errors import MappingError
from tilepad.graph.assignments import Assignment, Assignments, circle_error
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.program import Loop, Node, buffers_of, live_result_bytes, nodes_of
from tilepad.graph.tensor import Tensor
from tilepad.limits import MAX_PIECES, check_limit
from tilepad.mapping import Like, Linear, MappingMethod, Planned, TileMapping, assemble
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.layout import FILLED, UNMAPPED, Layout, on_one_tile
from tilepad.mapping.locate import places_by_tile
from tilepad.mapping.strategies import Near
from tilepad.views import flat
from tilepad.views.boxes import HEAD, PLACE, TAG, Boxes, Ints, by_tag, join
from tilepad.views.nodes import Leaf, Shape, View
from tilepad.views.resolve import resolve, resolve_whole, sources
from tilepad_simulator import Target

T = TypeVar("T")
_Need: TypeAlias = tuple[Buffer, bool]
"""A buffer, and whether padding that no tile stores should count as being at its source."""
_Task: TypeAlias = Generator[_Need, Layout, T]
"""Work that yields what it needs and is sent the layout, so that no chain of `Like` recurses."""

_PILE_SHARE = 1 / 32  # Of a tile's memory.
_METHOD_TILES = {MappingMethod.NONE: UNMAPPED, MappingMethod.ZERO: 0, MappingMethod.LOCAL: FILLED}


class Placement:
    """The layouts that a set of assignments comes to. Each is worked out once, when asked for."""

    def __init__(self, target: Target, program: Sequence[Node | Loop]) -> None:
        self.target = target
        self.assignments = Assignments()
        self._program = program
        self._resident_bytes = 0
        self._planned_so_far: set[Buffer] = set()
        self._known: dict[_Need, Layout] = {}
        self._followers: dict[Buffer, set[Buffer]] = {}
        """For each buffer, at least those whose known layouts were worked out from its own."""

    def changed(self, mappings: Mapping[Tensor, MappingLike]) -> "Placement":
        """A placement with `mappings` set, in order. It keeps the layouts that they do not touch."""
        draft = Assignments(self.assignments)
        added = [new for tensor in mappings for new in draft.assign(tensor, mappings[tensor])]
        draft.check_no_circle([assignment.buffer for assignment in added if assignment.follows])
        changed = copy.copy(self)
        changed.assignments, changed._planned_so_far = draft, {*self._planned_so_far}
        changed._known, changed._followers = {**self._known}, {**self._followers}
        stale = [assignment.buffer for assignment in added]
        for buffer in [b for b in stale if self.is_planned(b) != changed.is_planned(b)]:
            op = self._first_users.get(buffer)  # Its plan changes, and all that it lays out.
            stale += buffers_of(*op.inputs, *op.outputs) if op else []
        changed._forget(stale)
        for assignment in added:
            changed.check(assignment)
        return changed

    def replan(self, resident_bytes: int = 0) -> None:
        """Note that the program has changed, or that it has `resident_bytes` more of variables."""
        self._resident_bytes += resident_bytes
        self._forget([*self._planned_so_far])
        self._planned_so_far.clear()
        for cached in ("_first_users", "_live_before"):
            vars(self).pop(cached, None)

    def _forget(self, stale: list[Buffer]) -> None:
        while stale:
            buffer = stale.pop()
            self._known.pop((buffer, False), None)
            self._known.pop((buffer, True), None)
            stale += self._followers.pop(buffer, ())

    def snapshot(self, view: View, *, settled: bool = True) -> TileMapping:
        """Where a view's elements are. If `settled`, unstored padding counts as at its source."""
        layout = self._finish(self._of_view(view, settled=settled))
        return TileMapping(view.shape, self.target.num_tiles, layout, view)

    def layout(self, buffer: Buffer) -> Layout:
        if buffer.kind is Kind.SCRATCH:
            assert isinstance(buffer.rule, Layout)
            return buffer.rule
        return self._known.get((buffer, False)) or self._finish(_ask((buffer, False)))

    def bytes_per_tile(self, buffer: Buffer) -> Ints:
        return self.layout(buffer).elements_per_tile(self.target.num_tiles) * buffer.dtype.itemsize

    def layout_of_view(self, view: View) -> Layout:
        return self._finish(self._of_view(view, settled=False))

    def held_bytes(self, op: Node) -> int:
        """The size of the variables, the constants and the results that are live before `op`."""
        return self._resident_bytes + self._live_before[id(op.outputs)]

    @functools.cached_property
    def _live_before(self) -> dict[int, int]:
        ops = list(nodes_of(self._program))
        return dict(zip([id(op.outputs) for op in ops], [0, *live_result_bytes(ops)], strict=False))

    def lays_out(self, op: Node, buffer: Buffer) -> bool:
        """Whether the buffer is `Planned`, and left to `op`."""
        first = self._first_users.get(buffer) if self.is_planned(buffer) else None
        return first is not None and first.outputs is op.outputs

    def is_planned(self, buffer: Buffer) -> bool:
        return isinstance(self.assignments[buffer].rule, Planned)

    def check(self, assignment: Assignment) -> None:
        """Refuse an assignment that gives an element two tiles, or a variable's element none."""
        rule = assignment.rule
        if isinstance(rule, MappingMethod | Planned):
            return
        if assignment.view.may_alias or (isinstance(rule, Layout) and not rule.is_stored):
            layer = self._finish(self._layer(assignment))
            if assignment.buffer.kind is not Kind.PADDING and (layer[:, HEAD, TAG] < 0).any():
                raise MappingError(
                    f"cannot map {assignment.buffer.label} by a TileMapping that stores some "
                    "elements on no tile, as LOCAL and NONE padding does; use Like"
                )

    def regions(self, view: View) -> Iterator[Boxes]:
        """Rectangles of a view, tagged by tile and placed at their addresses.

        They come in order of tile, in chunks that share no tile. Padding that no tile stores counts
        as being at its source.
        """
        if isinstance(view, Leaf):
            yield from self._finish(_ask((view.source, True))).regions(view.shape)
        elif view.size:
            pieces = by_tag(self._finish(self._pieces(view, settled=True)))
            yield join(list(flat.unflatten(pieces, view.shape)))

    def _finish(self, task: _Task[T]) -> T:
        waiting: dict[_Need, _Task[Layout]] = {}
        answer: Any = None
        while True:
            try:
                need = next(reversed(waiting.values()), task).send(answer)
            except StopIteration as done:
                answer = done.value
                if not waiting:
                    return answer  # type: ignore[no-any-return]
                self._known[waiting.popitem()[0]] = answer
                continue
            if need in waiting:
                raise circle_error([buffer for buffer, _ in waiting], need[0])
            if waiting:
                self._followers.setdefault(need[0], set()).add(next(reversed(waiting))[0])
            answer = self._known.get(need)
            if answer is None:
                buffer, settled = need
                latest = self.assignments[buffer]
                waiting[need] = self._settled(buffer) if settled else self._of_assignment(latest)

    def _of_assignment(self, latest: Assignment) -> _Task[Layout]:
        buffer = latest.buffer
        if buffer.kind is Kind.HOST:
            raise MappingError(
                f"{buffer.label} is on the host, so it has no tiles; "
                "only tp.ops.stream_in and tp.ops.stream_out can reach it"
            )
        if latest.earlier is None and isinstance(latest.view, Leaf):
            return _reshaped((yield from self._of_rule(latest)), latest.view.shape, buffer.shape)
        layers = []
        for assignment in latest.history():
            layers.append((yield from self._layer(assignment)))
        if latest.earlier is None:
            return assemble.from_cover(buffer.shape, layers[0])
        return _painted(buffer, layers[::-1])

    def _layer(self, assignment: Assignment) -> _Task[Boxes]:
        """Flat boxes of a buffer, tagged with the tiles that one assignment gives them."""
        buffer, view = assignment.buffer, assignment.view
        layout = yield from self._of_rule(assignment)
        if isinstance(assignment.rule, MappingMethod):  # Its layout is of the buffer, not the view.
            beneath = join([boxes for source, boxes in resolve_whole(view) if source is buffer])
            return flat.tidy(join(list(places_by_tile(flat.source_side(beneath), layout))))
        found = resolve([(view, regions) for regions in layout.regions(view.shape)])
        layer = flat.tidy(join([boxes for source, boxes in found if source is buffer]))
        if view.may_alias:
            assemble.check_one_tile_each(assemble.all_runs([layer]), buffer.label)
        return layer

    def _of_rule(self, assignment: Assignment) -> _Task[Layout]:
        buffer = assignment.buffer
        match assignment.rule:
            case Near(tensor) if tensor.view.may_alias:
                return (yield from self._near(tensor.view, buffer))
            case Like(tensor):
                return (yield from self._of_view(tensor.view, settled=True))
            case MappingMethod.EDGE:
                return (yield from self._at_source(buffer))
            case MappingMethod() as method:
                return on_one_tile(buffer.size, _METHOD_TILES[method])
            case Planned():
                layout = yield from self._of_assignment(self._planned(buffer))
                return _reshaped(layout, buffer.shape, assignment.view.shape)
            case layout:
                return layout

    def _near(self, view: View, buffer: Buffer) -> _Task[Layout]:
        """Like `view`; but linear, if that would take much more of a tile than its sources do."""
        tiles, like = self.target.num_tiles, (yield from self._of_view(view, settled=True))
        linear, held = Linear().place(buffer.shape, buffer.dtype, self.target), np.zeros(tiles, int)
        for source in sources(view):
            if source.kind is not Kind.PADDING:
                held += (yield source, False).elements_per_tile(tiles)
        usual = max(held.max(), linear.elements_per_tile(tiles).max())
        surplus_bytes = (like.elements_per_tile(tiles).max() - 2 * usual) * buffer.dtype.itemsize
        return linear if surplus_bytes > _PILE_SHARE * self.target.bytes_per_tile else like

    def _planned(self, buffer: Buffer) -> Assignment:
        self._planned_so_far.add(buffer)
        op = self._first_users.get(buffer)
        wish = op.lay_out(buffer, self) if op and buffer.size else None
        linear = Linear().place(buffer.shape, buffer.dtype, self.target)
        return Assignment(buffer, *(wish or (buffer.view, linear)))

    @functools.cached_property
    def _first_users(self) -> dict[Buffer, Node]:
        users: dict[Buffer, Node] = {}
        for op in nodes_of(self._program):
            results = [b for b in buffers_of(*op.outputs) if b.kind is Kind.RESULT]
            for buffer in buffers_of(*op.inputs) + results:
                users.setdefault(buffer, op)
        return users

    def _at_source(self, buffer: Buffer) -> _Task[Layout]:
        if buffer.nearest is None:
            return Linear().place(buffer.shape, buffer.dtype, self.target)
        return (yield from self._of_view(buffer.nearest, settled=True))

    def _settled(self, buffer: Buffer) -> _Task[Layout]:
        layout = yield buffer, False
        if layout.is_stored:
            return layout
        at_source = yield from self._at_source(buffer)
        stored = layout.flat_cells(np.flatnonzero(layout.tiles >= 0))
        return _painted(buffer, [at_source.flat_cells(), stored]) if len(stored) else at_source

    def _of_view(self, view: View, *, settled: bool) -> _Task[Layout]:
        if isinstance(view, Leaf):
            return _reshaped((yield view.source, settled), view.source.shape, view.shape)
        pieces = yield from self._pieces(view, settled=settled)
        return assemble.from_cover(view.shape, pieces)

    def _pieces(self, view: View, *, settled: bool) -> _Task[Boxes]:
        """Flat boxes of the view that each lie on one tile, tagged with it."""
        pieces = []
        first_addresses: dict[Buffer, int] = {}
        total = count = 0
        for buffer, boxes in resolve_whole(view):
            if buffer not in first_addresses:  # No two buffers are next to each other.
                first_addresses[buffer], total = total, total + buffer.size + 1
            for chunk in places_by_tile(boxes, (yield buffer, settled)):
                chunk[:, HEAD, PLACE] += first_addresses[buffer]
                pieces.append(chunk)
                count += len(chunk)
                check_limit(count, MAX_PIECES, f"pieces in the mapping of a view of {buffer.label}")
        return flat.tidy(join(pieces))


def _ask(need: _Need) -> _Task[Layout]:
    return (yield need)


def _reshaped(layout: Layout, shape: Shape, new_shape: Shape) -> Layout:
    return layout if shape == new_shape else assemble.canonical(new_shape, layout)


def _painted(buffer: Buffer, layers: list[Boxes]) -> Layout:
    return assemble.canonical(buffer.shape, assemble.paint(buffer.size, assemble.all_runs(layers)))
