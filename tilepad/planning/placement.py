"""Working out where everything is, from the mappings that a program was given.

One layout may wait for another (`Like`, `EDGE`) or for an op's plan (`Planned`), and a plan waits
for the layouts of its operands. Each is worked out when it is first asked for, after what it needs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from tilepad.compiler.lowering import Lowered, lower
from tilepad.compiler.sites import running_site, seen_from
from tilepad.errors import GraphError, MappingError
from tilepad.mapping import Blocks, Linear, MappingMethod, Planned, TileMapping, assemble
from tilepad.mapping.following import bringing_storage, with_storage
from tilepad.mapping.layout import FILLED, UNMAPPED, Layout, on_one_tile
from tilepad.mapping.site import Site
from tilepad.mapping.storage import Storage
from tilepad.mapping.stored import in_stored_order
from tilepad.passes.pruning import prune
from tilepad.planning import choosing
from tilepad.planning.homes import near_operands
from tilepad.planning.room import Rooms
from tilepad.planning.screening import Request
from tilepad.program import Assignment, Buffer, Follow, Kind, Layouts, Op, Program, Rule
from tilepad.program.buffer import PlannedTiles
from tilepad.program.layouts import Part, cells_beneath, from_parts, host_error, reshaped
from tilepad.views.boxes import HEAD, TAG
from tilepad.views.nodes import Concat, Shape, View
from tilepad.views.resolve import sources

_METHOD_TILES = {MappingMethod.NONE: UNMAPPED, MappingMethod.ZERO: 0, MappingMethod.LOCAL: FILLED}
_PILE_SHARE = 1 / 32  # Of a tile's memory.
_MOST_FOLLOWED_PARTS = 2


class _Anchor(NamedTuple):
    """Asks for the layout in which padding that no tile stores is with its nearest source element."""

    padding: Buffer

    @property
    def label(self) -> str:
        return self.padding.label


_Question: TypeAlias = Buffer | _Anchor | Op
"""A buffer stands for its layout, and an op for its plan."""


class Placement:
    """The layouts and plans that a program's mappings come to."""

    def __init__(self, program: Program) -> None:
        self.program, self.target = program, program.target
        self._answers: dict[_Question, Any] = {}
        self._last_plans: dict[_Question, int] = {}
        """For each layout, the place of the last op whose plan it waits for, or -1."""
        self._pruned_from: dict[_Question, Placement] = {}
        self._rooms: dict[Site, Rooms] = {}

    def pruned(self, outputs: Iterable[Buffer]) -> "Placement":
        """For only what `outputs` depend on, planned as if the rest had never been recorded."""
        placement = Placement(prune(self.program, outputs))
        # What is dropped may still be followed, so it stays where the whole program's plans put it.
        dropped = set(self.program.buffers).difference(placement.program.buffers)
        placement._pruned_from = {buffer: self for buffer in dropped if self._planner_of(buffer)}
        return placement

    @property
    def is_split(self) -> bool:
        """Whether another program is costed in its place."""
        return self.as_costed() is not self

    def as_costed(self) -> "Placement":
        """What is planned and costed in its place, as one replica is for all."""
        return self

    def seen_by_strategies(self, view: View) -> tuple[Shape, int]:
        """The shape that a strategy for a view would place, and on how many tiles."""
        sites = (self.program.site_of(buffer) for buffer in sources(view)[:1])
        return view.shape, next(sites, self.program.everywhere).target.num_tiles

    def of(self, program: Program) -> "Placement":
        """For a program that a pass has made from this one's."""
        placement = Placement(program)
        placement._pruned_from = self._pruned_from
        return placement

    def layouts(self, buffers: Iterable[Buffer], *, anchored: bool = False) -> Layouts:
        stored = {buffer: self._ask(buffer) for buffer in buffers}
        unstored = (buffer for buffer in stored if anchored and not stored[buffer].is_stored)
        return Layouts(self.target, stored, {b: self._ask(_Anchor(b)) for b in unstored})

    def snapshot(self, view: View, *, anchored: bool = False) -> TileMapping:
        return TileMapping(view.shape, self.target.num_tiles, self._of_view(view, anchored), view)

    def choice(self, op: Op) -> choosing.Choice | None:
        """The plan of an op whose result is left to it, or that was given a destination."""
        if not choosing.can_lay_out(op):
            return None
        is_free = self._has_destination(op) or self.program.is_planned(op.writes[0])
        return self._ask(op) if is_free or op.primitive.always_plans else None

    def lower(self, op: Op) -> Lowered:
        return lower(op, *self.layouts_and_plan(op))

    def layouts_and_plan(self, op: Op) -> tuple[Layouts, Any]:
        if op not in self.program.runs:
            raise GraphError(
                f"{op.name!r} is no op of the program that was placed, and so has no plan; "
                "a pass that rewrites ops must come before the Placement is made"
            )
        layouts = self.layouts(op.buffers, anchored=op.primitive.needs_anchors)
        choice = self.choice(op)
        return layouts, choice.plan if choice else None

    def check(self, changes: Sequence[Assignment]) -> None:
        """Refuse a circle, an element on two tiles or none, and ghost cells round no block."""
        for change in changes:
            for buffer in sources(change.view):
                for leader in _leaders(buffer, change.rule):  # Any new circle passes through one.
                    self._last_plan(leader)
                may_clash = change.view.may_alias or _is_unstored(change.rule)
                if may_clash and isinstance(change.rule, Layout | Follow):
                    check_stored(buffer, *self._part(buffer, change))
                whole, *parts = self.program.assignments_of(buffer)
                inherits = parts and isinstance(whole.rule, Follow)
                if _has_ghosts(self._part(buffer, whole)[1] if inherits else whole.rule):
                    self._ask(buffer)

    def _ask(self, question: _Question) -> Any:
        if question not in self._answers:
            for each in _needs_first(question, self._needs, self._answers):
                whole = self._pruned_from.get(each)
                self._answers[each] = whole._ask(each) if whole else self._answer(each)
        return self._answers[question]

    def _last_plan(self, question: _Question) -> int:
        def needs(each: _Question) -> list[_Question]:
            return [] if isinstance(each, Op) else self._needs(each)

        for each in _needs_first(question, needs, self._last_plans):
            own = self.program.places[each] if isinstance(each, Op) else -1
            self._last_plans[each] = max((self._last_plans[n] for n in needs(each)), default=own)
        return self._last_plans[question]

    def _needs(self, question: _Question) -> list[_Question]:
        if isinstance(question, Op):
            # A plan sees only layouts that earlier plans have fixed, so it never waits for itself.
            wanted = question.buffers
            asked = map(_anchored, wanted) if question.primitive.needs_anchors else wanted
            return [each for each in asked if self._last_plan(each) < self._last_plan(question)]
        if isinstance(question, _Anchor):
            buffer = question.padding
            rules = self.program.rules_of(buffer)
            return [buffer, *(_beneath(buffer.nearest) if any(map(_is_unstored, rules)) else [])]
        needs: list[_Question] = []
        for rule in self.program.rules_of(question):
            needs += _leaders(question, rule)
            if isinstance(rule, Planned):
                needs += filter(None, [self._planner_of(question)])
        return needs

    def _answer(self, question: _Question) -> Layout | choosing.Choice:
        if isinstance(question, Op):
            return self._choose(question)
        if isinstance(question, _Anchor):
            buffer = question.padding
            layout: Layout = self._answers[buffer]
            if layout.is_stored:
                return layout
            stored = layout.flat_cells(np.flatnonzero(layout.tiles >= 0))
            nearest = self._at_nearest(buffer)
            layers = [nearest.flat_cells(), stored]
            return assemble.painted(buffer.shape, layers) if len(stored) else nearest
        if question.kind is Kind.HOST:
            raise host_error(question)
        parts = [self._part(question, given) for given in self.program.assignments_of(question)]
        if len(parts) == 1 and question not in self.program.assignments:
            return parts[0][1]
        return from_parts(question, parts)

    def _part(self, buffer: Buffer, assignment: Assignment) -> Part:
        """A view, and the layout that an assignment gives it."""
        view, site = assignment.view, assignment.site or self.program.everywhere
        if (rest := self.program.beside_io_tiles) and (assignment.site or assignment.strategy):
            site = site.within(rest)
            if assignment.strategy:
                return view, site.place(assignment.strategy, view, buffer.dtype, buffer.label)
        match assignment.rule:
            case Follow(leader, True, None) if (order := self._interleaved(leader)) is not None:
                layout = in_stored_order(Linear(), order, buffer.dtype, site.target)
                return view, bringing_storage(site.outward(layout), view)
            case Follow(leader, unless_piled, storage):
                layout = self._of_view(leader, True, storage)
                is_piled = (
                    unless_piled and leader.may_alias and self._is_piled(buffer, leader, layout)
                )
                if is_piled or (unless_piled and not _suits(site, layout)):
                    layout = self._linear(buffer)
                return view, bringing_storage(_brought_to(site, layout), view)
            case MappingMethod() as method:
                is_edge = method is MappingMethod.EDGE
                whole = (
                    self._at_nearest(buffer)
                    if is_edge
                    else on_one_tile(buffer.size, _METHOD_TILES[method])
                )
                whole = site.outward(whole) if method is MappingMethod.ZERO else whole
                others = {source: on_one_tile(source.size, 0) for source in sources(view)}
                return view, Layouts(self.target, others | {buffer: whole}).of_view(view)
            case Planned():
                op = self._planner_of(buffer)
                layout = (
                    self._ask(op).layouts[op.buffers.index(buffer)] if op else self._linear(buffer)
                )
                return view, reshaped(_brought_to(site, layout), buffer.shape, view.shape)
            case layout:
                return view, layout

    def _choose(self, op: Op) -> choosing.Choice:
        seen = [need.padding if isinstance(need, _Anchor) else need for need in self._needs(op)]
        known = self.layouts(
            (b for b in op.buffers if b in seen), anchored=op.primitive.needs_anchors
        )
        stored = {b: known[b] if b in seen else self._linear(b) for b in op.buffers}
        free = {b: self._given_storage(b) for b in op.buffers if self._planner_of(b) is op}
        layouts = Layouts(self.target, stored, known.anchors)
        # What it has yet to see, it may take to be on its site.
        unseen = {b: op.site.folded(stored[b]) for b in op.writes if op.site and b not in seen}
        site = running_site(op, attrs.evolve(layouts, stored=stored | unseen))
        there = seen_from(site, op, layouts) if site else (op.on(None), layouts)
        room = self._rooms_on(site or self.program.everywhere).of(op)
        if self._has_destination(op) and not op.primitive.always_plans:
            choice = near_operands(choosing.choose_route, Request(*there, free, room, True))
        else:
            follows_plan = op.primitive.always_plans or self.program.is_planned(op.writes[0])
            choice = near_operands(choosing.choose, Request(*there, free, room, follows_plan))
        if site is None:
            return choice
        return attrs.evolve(choice, layouts=tuple(map(site.outward, choice.layouts)))

    def _rooms_on(self, site: Site) -> Rooms:
        if site not in self._rooms:
            self._rooms[site] = Rooms(self.program, site)
        return self._rooms[site]

    def _has_destination(self, op: Op) -> bool:
        """Whether it writes to what was there before it, and not to a new result."""
        if op.primitive.picks_route and self._planner_of(op.writes[0]) is not op:
            return True
        if (buffer := op.whole_buffers[-1]) is None or buffer.kind is not Kind.RESULT:
            return True
        return self.program.first_users[buffer][1] is not op

    def _planner_of(self, buffer: Buffer) -> Op | None:
        """The op that lays out a buffer, if that is `Planned`."""
        if not isinstance(self.program.rules_of(buffer)[0], Planned):
            return None
        _, op = self.program.first_users.get(buffer, (0, None))
        return op if op and buffer in choosing.can_lay_out(op) else None

    def _of_view(self, view: View, anchored: bool, storage: Storage | None = None) -> Layout:
        return self.layouts(sources(view), anchored=anchored).of_view(view, storage)

    def _at_nearest(self, padding: Buffer) -> Layout:
        """Padding takes its source's order, and none of its slack or ghost cells."""
        if (nearest := padding.nearest) is None:
            return self._linear(padding)
        layouts = self.layouts(sources(nearest), anchored=True)
        order = layouts.storage_of(nearest).inner_order
        return layouts.of_view(nearest, Storage.in_order(nearest.shape, order))

    def _linear(self, buffer: Buffer) -> Layout:
        storage, site = self._given_storage(buffer), self.program.site_of(buffer)
        if storage is None:
            layout = Linear().place(buffer.shape, buffer.dtype, site.target)
        elif any(storage.halo):
            layout = with_storage(Blocks().place(storage.shape, buffer.dtype, site.target), storage)
        else:
            layout = in_stored_order(Linear(), storage, buffer.dtype, site.target)
        return layout if site.is_whole else site.outward(layout)

    def _given_storage(self, buffer: Buffer) -> Storage | None:
        rule = self.program.rules_of(buffer)[0]
        return rule.storage if isinstance(rule, PlannedTiles) else None

    def _interleaved(self, view: View) -> Storage | None:
        """The order of a join of several tensors along its innermost axis, as of DenseNet's channels.

        To follow that, a tile would hold a few elements of every row, and some tiles far too many.
        """
        if not isinstance(view, Concat) or len(buffers := sources(view)) <= _MOST_FOLLOWED_PARTS:
            return None
        storage, length = self.layouts(buffers).storage_of(view), view.shape[view.axis]
        is_stack, has_one_row = length <= len(buffers), length == view.size
        is_join = view.source_part is None and storage.innermost == view.axis
        if not is_join or is_stack or has_one_row:
            return None
        return Storage.in_order(view.shape, storage.inner_order)

    def _is_piled(self, buffer: Buffer, leader: View, layout: Layout) -> bool:
        """Whether following would take much more of some tile than the leader's sources do."""
        tiles = self.target.num_tiles
        held = (
            self._ask(b).elements_per_tile(tiles)
            for b in sources(leader)
            if b.kind is not Kind.PADDING
        )
        usual = max(np.max(sum(held)), self._linear(buffer).elements_per_tile(tiles).max())
        surplus_bytes = (layout.elements_per_tile(tiles).max() - 2 * usual) * buffer.dtype.itemsize
        return bool(surplus_bytes > _PILE_SHARE * self.target.bytes_per_tile)


def check_stored(buffer: Buffer, view: View, layout: Layout) -> None:
    """Only padding may have elements that are on no tile."""
    cells = cells_beneath(buffer, view, layout)
    if buffer.kind is not Kind.PADDING and (cells[:, HEAD, TAG] < 0).any():
        raise MappingError(
            f"cannot map {buffer.label} by a TileMapping that stores some elements on no tile, "
            "as LOCAL and NONE padding does; use Like"
        )


def _suits(site: Site, layout: Layout) -> bool:
    """Whether a layout is on a site, or could be moved there and be spread just as widely."""
    if site.holds(layout):
        return True
    ipus = np.unique(layout.tiles[layout.tiles >= 0] // site.machine.tiles_per_ipu)
    return len(ipus) == len(site.ipus) and not _would_pile(site, layout)


def _would_pile(site: Site, layout: Layout) -> bool:
    return len(np.unique(site.inward(layout).tiles)) < len(np.unique(layout.tiles))


def _brought_to(site: Site, layout: Layout) -> Layout:
    """A tile that then has several blocks cannot have ghost cells round them."""
    if site.holds(layout):
        return layout
    if (storage := layout.storage) and any(storage.halo) and _would_pile(site, layout):
        layout = with_storage(layout, Storage.in_order(storage.shape, storage.inner_order))
    return site.folded(layout)


def _has_ghosts(rule: Rule) -> bool:
    return bool(isinstance(rule, Layout | Follow) and rule.storage and any(rule.storage.halo))


def _is_unstored(rule: Rule) -> bool:
    if isinstance(rule, Layout):
        return not rule.is_stored
    return rule in (MappingMethod.LOCAL, MappingMethod.NONE)


def _anchored(buffer: Buffer) -> _Question:
    return _Anchor(buffer) if buffer.kind in (Kind.PADDING, Kind.FILL) else buffer


def _beneath(view: View | None) -> list[_Question]:
    return [] if view is None else [*map(_anchored, sources(view))]


def _leaders(buffer: Buffer, rule: Rule) -> list[_Question]:
    """The layouts that a rule makes a buffer follow."""
    if isinstance(rule, Follow):
        return _beneath(rule.view)
    return _beneath(buffer.nearest) if rule is MappingMethod.EDGE else []


def _needs_first(
    start: _Question, needs: Callable[[_Question], list[_Question]], done: dict[_Question, Any]
) -> Iterator[_Question]:
    """What `start` needs and then itself, less what is `done`. Chains are too long to recurse."""
    path = {} if start in done else {start: iter(needs(start))}
    while path:
        need = next((need for need in next(reversed(path.values())) if need not in done), None)
        if need is None:
            yield path.popitem()[0]
        elif need in path:
            circle = [*path][[*path].index(need) :]
            labels = [each.label for each in (circle[-1], *circle) if not isinstance(each, Op)]
            raise MappingError(
                f"the mappings go round in a circle: {' follows '.join(labels)}. Like follows whole "
                "variables and sides of padding, so not even one part can follow another; in place "
                "of Like(t), graph.get_tile_mapping(t) takes a snapshot"
            )
        else:
            path[need] = iter(needs(need))
