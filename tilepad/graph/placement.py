"""Working out where everything is, once the mappings have stopped changing."""

from collections.abc import Generator, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np

from simulator import Target
from tilepad.errors import MappingError
from tilepad.graph.assignments import Assignment, Assignments, circle_error
from tilepad.graph.buffer import Buffer, Kind
from tilepad.limits import MAX_PIECES, check_limit
from tilepad.mapping import Like, Linear, MappingMethod, assemble
from tilepad.mapping.layout import FILLED, UNMAPPED, Layout, on_one_tile
from tilepad.mapping.locate import locate
from tilepad.views import flat
from tilepad.views.boxes import HEAD, OWNER, PLACE, TAG, Boxes, join
from tilepad.views.nodes import Leaf, View
from tilepad.views.resolve import resolve, resolve_whole

T = TypeVar("T")
_Need: TypeAlias = tuple[Buffer, bool]
"""A buffer, and whether padding that no tile stores should count as being at its source."""
_Task: TypeAlias = Generator[_Need, Layout, T]
"""Work that yields what it needs and is sent the layout, so that no chain of `Like` recurses."""

_METHOD_TILES = {MappingMethod.NONE: UNMAPPED, MappingMethod.ZERO: 0, MappingMethod.LOCAL: FILLED}


class Placement:
    """The layouts that a set of assignments comes to. Each is worked out once, when asked for."""

    def __init__(self, target: Target, assignments: Assignments) -> None:
        self.target = target
        self.assignments = assignments
        self._known: dict[_Need, Layout] = {}

    def layout(self, buffer: Buffer) -> Layout:
        return self._known.get((buffer, False)) or self._finish(_ask((buffer, False)))

    def layout_of_view(self, view: View) -> Layout:
        return self._finish(self._of_view(view, settled=False))

    def check(self, assignment: Assignment) -> None:
        """Refuse an assignment that gives an element two tiles, or a variable's element none."""
        rule = assignment.rule
        if isinstance(rule, MappingMethod):
            return
        if assignment.view.may_alias or (isinstance(rule, Layout) and not rule.is_stored):
            layer = self._finish(self._layer(assignment))
            if assignment.buffer.kind is not Kind.PADDING and (layer[:, HEAD, TAG] < 0).any():
                raise MappingError(
                    f"cannot map {assignment.buffer.label} by a TileMapping that stores some "
                    "elements on no tile, as LOCAL and NONE padding does; use Like"
                )

    def regions(self, view: View) -> Iterator[Boxes]:
        """Rectangles of a view that is to be written, tagged by tile and placed at addresses.

        They come in order of tile, in chunks that share no tile.
        """
        if isinstance(view, Leaf):
            yield from self.layout(view.source).regions(view.shape)
        elif view.size:
            pieces = self._finish(self._pieces(view, settled=False))
            pieces = pieces[np.argsort(pieces[:, HEAD, TAG], kind="stable")]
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
                raise circle_error([buffer for buffer, _ in [*waiting][[*waiting].index(need) :]])
            answer = self._known.get(need)
            if answer is None:
                waiting[need] = self._settled(need[0]) if need[1] else self._of_buffer(need[0])

    def _of_buffer(self, buffer: Buffer) -> _Task[Layout]:
        latest = self.assignments[buffer]
        if latest.earlier is None and isinstance(latest.view, Leaf):
            layout = yield from self._of_rule(latest)
            same_shape = latest.view.shape == buffer.shape
            return layout if same_shape else assemble.canonical(buffer.shape, layout)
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
            return flat.tidy(join(list(_by_tile(flat.source_side(beneath), layout))))
        found = resolve([(view, regions) for regions in layout.regions(view.shape)])
        layer = flat.tidy(join([boxes for source, boxes in found if source is buffer]))
        if view.may_alias:
            assemble.check_one_tile_each(assemble.all_runs([layer]), buffer.label)
        return layer

    def _of_rule(self, assignment: Assignment) -> _Task[Layout]:
        buffer = assignment.buffer
        match assignment.rule:
            case Like(tensor):
                return (yield from self._of_view(tensor.view, settled=True))
            case MappingMethod.EDGE:
                return (yield from self._at_source(buffer))
            case MappingMethod() as method:
                return on_one_tile(buffer.size, _METHOD_TILES[method])
            case layout:
                return layout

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
            layout = yield view.source, settled
            same_shape = view.shape == view.source.shape
            return layout if same_shape else assemble.canonical(view.shape, layout)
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
            for chunk in _by_tile(boxes, (yield buffer, settled)):
                chunk[:, HEAD, PLACE] += first_addresses[buffer]
                pieces.append(chunk)
                count += len(chunk)
                check_limit(count, MAX_PIECES, f"pieces in the mapping of a view of {buffer.label}")
        return flat.tidy(join(pieces))


def _by_tile(boxes: Boxes, layout: Layout) -> Iterator[Boxes]:
    """Flat boxes of the places, tagged with the tile that holds what goes there."""
    for chunk in locate(boxes, layout):
        chunk[:, HEAD, TAG] = chunk[:, HEAD, OWNER]
        yield flat.swap_sides(chunk)


def _ask(need: _Need) -> _Task[Layout]:
    return (yield need)


def _painted(buffer: Buffer, layers: list[Boxes]) -> Layout:
    return assemble.canonical(buffer.shape, assemble.paint(buffer.size, assemble.all_runs(layers)))
