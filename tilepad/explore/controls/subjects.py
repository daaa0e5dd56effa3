"""Which tensors get controls, and what each can be given."""

import collections
import functools
from typing import Any

import attrs

from tilepad.explore.controls.code import views
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.mapping import BlockCyclic, Blocks, BlocksByIpu, Like, Linear, Planned, Stored
from tilepad.mapping.storage import Storage
from tilepad.planning.choosing import can_lay_out
from tilepad.planning.io_tiles import with_io_tiles
from tilepad.program import Assignment, Follow, Kind, buffers_of
from tilepad.program.buffer import PlannedTiles
from tilepad.report.profile import Profile
from tilepad.report.tables import printable
from tilepad.views.nodes import Leaf, Shape
from tilepad.views.padding_mask import count_padding

_MOST_SUBJECTS = 40
_MOST_LEADERS = 20


def is_mappable(x: Tensor) -> bool:
    """Whether it has elements, which are on tiles and the same in every round of a loop."""
    carries = recorder_of(x.graph).carries
    is_elsewhere = any(b.kind is Kind.HOST or b in carries for b in buffers_of(x))
    return bool(x.size) and not (x.view.counters or is_elsewhere)


def has_constant_padding(x: Tensor) -> bool:
    return any(buffer.kind is Kind.PADDING for buffer in buffers_of(x))


def dearest(graph: Graph, profile: Profile) -> list[Tensor]:
    """The whole tensors and views with constant padding whose ops take longest, dearest first."""
    by_name, by_buffer = collections.Counter[str](), collections.Counter[Any]()
    for step in profile.steps:
        for part, cycles in step.shared_out(step.total_cycles):
            by_name[part.name] += cycles
    for op in recorder_of(graph).tensors_of:
        by_buffer.update(dict.fromkeys(op.buffers, by_name[op.name]))
    offered = filter(is_mappable, [*graph.tensors, *filter(has_constant_padding, views(graph))])
    ranked = sorted(offered, key=lambda x: (x.size == 1, -min(by_buffer[b] for b in buffers_of(x))))
    return ranked[:_MOST_SUBJECTS]


def labelled(tensors: list[Tensor]) -> list[tuple[str, int]]:
    """A menu's options. It needs labels that differ, so namesakes are numbered.

    The values are places in the list, since a menu compares its values, and `==` records an op.
    """
    seen, entries = collections.Counter[str](), []
    for place, x in enumerate(tensors):
        is_whole = x in recorder_of(x.graph).declared
        kind = "" if is_whole else ", padded" if count_padding(x.view) else ", a view"
        label = f"{printable(x.name)}{kind}: {' x '.join(map(str, x.shape)) or 'scalar'}"
        seen[label] += 1
        entries.append((f"{label} ({seen[label]})" if seen[label] > 1 else label, place))
    return entries


@attrs.frozen(eq=False)
class Subject:
    """A tensor, and the facts that limit the choices for it."""

    x: Tensor
    shape: Shape
    """As a strategy sees it: with replicas, that of one share."""
    tiles: list[int]
    """The machine's numbers for those that a strategy would use."""
    is_whole: bool
    can_be_planned: bool
    recorded_tiles: Any
    """The mapping that it was given, without its storage. None if that has no short spelling."""
    recorded_storage: Storage
    """What `Stored` gave it, if anything did."""

    @classmethod
    def of(cls, x: Tensor) -> "Subject":
        recorder = recorder_of(x.graph)
        placement, buffer = recorder.placement(), buffers_of(x)[0]
        program, (shape, count) = placement.program, placement.seen_by_strategies(x.view)
        site = with_io_tiles(placement).as_costed().program.site_of(buffer)
        _, op = program.first_users.get(buffer, (0, None))
        given, *parts = program.assignments_of(buffer)
        tiles: Any = None
        storage, is_whole = Storage.in_order(x.shape), x in recorder.declared
        if is_whole and not parts and isinstance(given.view, Leaf) and given.view.shape == x.shape:
            tiles, storage = _recorded(given, x)
        can_be_planned = is_whole and op is not None and buffer in can_lay_out(op)
        return cls(x, shape, site.tiles[:count].tolist(), is_whole, can_be_planned, tiles, storage)

    @functools.cached_property
    def leaders(self) -> list[Tensor]:
        """What it could be `Like`: the nearest of its shape, with the earlier ones first."""
        graph, own = self.x.graph, buffers_of(self.x)
        places = {b: i for i, b in enumerate(recorder_of(graph).declared.values())}

        def distance(other: Tensor) -> tuple[bool, int]:
            here, there = (max(places.get(b, 0) for b in buffers_of(y)) for y in (self.x, other))
            return there > here, abs(there - here)

        alike = (y for y in (*graph.tensors, *views(graph)) if y.shape == self.x.shape)
        others = (y for y in alike if is_mappable(y) and set(own).isdisjoint(buffers_of(y)))
        return sorted(others, key=distance)[:_MOST_LEADERS]


def _recorded(given: Assignment, x: Tensor) -> tuple[Any, Storage]:
    tiles: Any = given.strategy
    storage = tiles.storage_for(x.shape) if isinstance(tiles, Stored) else None
    while isinstance(tiles, Stored):
        tiles = tiles.mapping
    if isinstance(given.rule, Planned):
        tiles = Planned()
    elif isinstance(given.rule, Follow):
        known = (*x.graph.tensors, *views(x.graph))
        tiles = next((Like(y) for y in known if y.view is given.rule.view), None)
    elif type(tiles) not in (Linear, Blocks, BlocksByIpu, BlockCyclic):
        tiles = None
    if isinstance(given.rule, Follow | PlannedTiles):
        storage = given.rule.storage
    return tiles, storage or Storage.in_order(x.shape)
