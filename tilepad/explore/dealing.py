"""Ways to deal a program's ops out among IPUs or tiles, so that they run side by side."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs

from tilepad.explore.grids import Grid
from tilepad.explore.scoring import Mappings, Trial
from tilepad.explore.uses import Flow
from tilepad.graph import Tensor
from tilepad.mapping import Blocks, Linear, MappingMethod, Planned, Stored, Strategy, TileMapping
from tilepad.mapping.layout import Layout
from tilepad.mapping.site import Site
from tilepad.passes.mappings import remap
from tilepad.passes.moving import moved
from tilepad.planning.io_tiles import with_io_tiles
from tilepad.planning.placement import Placement
from tilepad.program import Assignment, Buffer, Follow, Kind, Op, Program, buffers_of
from tilepad.views.nodes import Shape
from tilepad.views.resolve import sources as buffers_beneath
from tilepad_simulator import Target
from tilepad_simulator.partition import partition


@attrs.frozen
class Hand:
    """The tiles that some ops are dealt: those of a site, moved along each IPU by `first`."""

    site: Site
    first: int = 0

    def snapshot(self, shape: Shape, layout: Layout) -> TileMapping:
        """Of a layout on its site."""
        return TileMapping(shape, self.site.machine.num_tiles, _shifted(layout, self.first))

    def holds(self, layout: Layout) -> bool:
        is_beyond = layout.tiles.min(where=layout.tiles >= 0, initial=self.first) >= self.first
        return bool(is_beyond) and self.site.holds(_shifted(layout, -self.first))


def _shifted(layout: Layout, by: int) -> Layout:
    return attrs.evolve(layout, tiles=layout.tiles + by * (layout.tiles >= 0)) if by else layout


Deal: TypeAlias = dict[Op, Hand]
_Sites: TypeAlias = dict[Op, Site]
_Sources: TypeAlias = Mapping[Op, Sequence[Op]]
"""For each op, those that last wrote what it uses."""


def deals(program: Program, cycles: Mapping[Op, float]) -> Iterator[Deal]:
    """The likeliest first. Each op keeps within its own site. `cycles` has a rough cost for each."""
    by_site = collections.defaultdict[Site, list[Op]](list)
    for op in program.runs:
        by_site[op.site or program.everywhere].append(op)
    if program.fuses and program.io_tiles in (None, 0):
        yield from filter(None, [_in_one_step(by_site, program)])
    shared = {site: ops for site, ops in by_site.items() if len(site.ipus) > 1}
    ways = (_ways(site, ops, program, cycles) for site, ops in shared.items())
    seen = [{op: site for site, ops in shared.items() for op in ops}]  # As it is.
    for parts in zip(*ways, strict=True):
        if (deal := {op: site for part in parts for op, site in part.items()}) not in seen:
            seen.append(deal)
            yield {op: Hand(site) for op, site in deal.items()}


@attrs.frozen(eq=False)
class Dealt:
    """The tiles that each tensor was dealt, to which later strategies for it keep."""

    hands: Mapping[Buffer, Hand] = attrs.Factory(dict)

    def placed(self, changes: Mappings, trial: Trial) -> Mappings:
        """With a snapshot for each strategy that is on some tiles, or that only a search knows."""
        found, snapshots = dict(changes), dict[object, TileMapping]()
        for x, mapping in changes.items():
            tiles = mapping.mapping if isinstance(mapping, Stored) else mapping
            hand = self._hand(x, trial)
            if isinstance(tiles, Strategy) and (hand or isinstance(tiles, Grid)):
                assert isinstance(mapping, Strategy)
                hand = hand or Hand(trial.placement.program.site_of(buffers_of(x)[0]))
                if (key := (hand, mapping, x.shape, x.dtype, type(x.view))) not in snapshots:
                    layout = hand.site.place(mapping, x.view, x.dtype, x.label)
                    snapshots[key] = hand.snapshot(x.shape, layout)
                found[x] = snapshots[key]
        return found

    def seen_by_strategies(self, x: Tensor, trial: Trial) -> tuple[Shape, Target]:
        """The shape that a strategy for `x` would place, and on what."""
        if hand := self._hand(x, trial):
            return x.shape, hand.site.target
        shape, tiles = trial.placement.seen_by_strategies(x.view)
        if trial.given.is_split:
            return shape, attrs.evolve(x.graph.target, ipus=1, tiles_per_ipu=tiles)
        return shape, trial.placement.program.site_of(buffers_of(x)[0]).target

    def _hand(self, x: Tensor, trial: Trial) -> Hand | None:
        """That which a tensor was dealt, while it is still there."""
        for buffer in (b for b in buffers_of(x)[:1] if b in self.hands):
            site = self.hands[buffer].site.within(trial.placement.program.beside_io_tiles)
            hand = attrs.evolve(self.hands[buffer], site=site)
            return hand if hand.holds(trial.placement.layouts([buffer])[buffer]) else None
        return None


def mappings_as_dealt(flow: Flow, deal: Deal) -> Iterator[tuple[Mappings, Dealt]]:
    """Snapshots that put tensors where they would be if the program had been made as it is dealt.

    What can be planned is planned there, a result that can follow its input does, and the rest take
    a stock strategy. A planned result may also be left to its op, which can then split a sum: that
    keeps to the IPUs that hold its operands, unless it is quicker on all.
    """
    program, tensors = flow.program, flow.free
    hands = {b: deal[op] for op in reversed(program.runs) if op in deal for b in op.buffers}
    # What was made on other IPUs stays there.
    hands = {
        b: h for b, h in hands.items() if b in tensors and h.site.share_in(program.site_of(b)) == 1
    }
    rules = {buffer: program.assignments_of(buffer)[-1].rule for buffer in hands}
    following = {
        buffer
        for buffer, rule in rules.items()
        if isinstance(rule, Follow)
        and all(hands.get(b, hands[buffer]) == hands[buffer] for b in buffers_beneath(rule.view))
    }
    planned = [b for b in hands if flow.can_be_planned(tensors[b])]
    left = {tensors[b]: Planned() for b in planned if b.kind is Kind.RESULT}
    on_sites = moved(
        remap(program, (Assignment(b.view, Planned()) for b in planned)),
        {op: hand.site for op, hand in deal.items()},
        {buffer: hand.site for buffer, hand in hands.items()},
    )
    for strategy in Blocks(), Linear():
        changes = [
            Assignment(b.view, h.site.place(strategy, b.view, b.dtype, b.label), h.site, strategy)
            for b, h in hands.items()
            if not (isinstance(rules[b], Follow) or on_sites.is_planned(b))
        ]
        layouts = with_io_tiles(Placement(remap(on_sites, changes))).layouts(hands)
        found: Mappings = dict.fromkeys(flow.padded, MappingMethod.LOCAL) | {
            tensors[b]: hand.snapshot(b.shape, layouts[b])
            for b, hand in hands.items()
            if b not in following
        }
        for planning in [left, {}] if left else [{}]:
            yield {**found, **planning}, Dealt(hands)
        if not changes:
            return


def _in_one_step(by_site: Mapping[Site, Sequence[Op]], program: Program) -> Deal:
    """Ops that wait for nothing of each other's, on tiles of their own. Fusing runs them at once."""
    deal: Deal = {}
    for site, ops in by_site.items():
        parts = partition([op, *sources] for op, sources in _sources(ops).items())
        work = [
            1 + sum(program.runs[op] * op.primitive.least_cycles(op, site.target, 1) for op in part)
            for part in parts
        ]
        spare = site.tiles_per_ipu - len(parts)  # Each has one tile, and its share of the rest.
        if len(parts) > 1 and spare >= 0:
            before = itertools.accumulate(work, initial=0)
            cuts = (place + spare * done // sum(work) for place, done in enumerate(before))
            for part, (first, stop) in zip(parts, itertools.pairwise(cuts), strict=True):
                hand = Hand(attrs.evolve(site, tiles_per_ipu=stop - first), first)
                deal |= dict.fromkeys(part, hand)
    return deal


def _ways(
    site: Site, ops: Sequence[Op], program: Program, cycles: Mapping[Op, float]
) -> Iterator[_Sites]:
    sources = _sources(ops)
    apart = partition([op, *sources[op]] for op in ops)
    apart.sort(key=lambda part: -sum(cycles[op] for op in part))
    for parts in apart, _chains(sources):
        yield _greedily(parts, sources, cycles, _parts(site, len(site.ipus)))
    for count in len(apart), 2:  # Several IPUs for each.
        yield _greedily(apart, sources, cycles, _parts(site, count))
    first = _parts(site, len(site.ipus))[0]
    looped = [op for op in ops if program.runs[op] > 1]
    yield dict.fromkeys(ops, first) | _pipelined(looped, cycles, _parts(site, len(site.ipus)))
    yield dict.fromkeys(ops, first)


def _parts(site: Site, count: int) -> list[Site]:
    """A site, cut into at most `count` equal ones."""
    width = max(1, len(site.ipus) // count)
    starts = range(0, len(site.ipus) - width + 1, width)
    return [Site.of(site.machine, site.ipus[start : start + width]) for start in starts]


def _sources(ops: Iterable[Op]) -> _Sources:
    writers: dict[Buffer, Op] = {}
    sources = {}
    for op in ops:
        sources[op] = list(dict.fromkeys(writers[b] for b in op.buffers if b in writers))
        writers.update(dict.fromkeys(op.writes, op))
    return sources


def _chains(sources: _Sources) -> list[list[Op]]:
    """The runs of ops between one fork or join and the next, in the order in which they begin."""
    readers = collections.Counter(itertools.chain(*sources.values()))
    links = (
        [op, *own] if len(own) == 1 == readers[own[0]] else [op] for op, own in sources.items()
    )
    return partition(links)


def _greedily(
    parts: Iterable[Sequence[Op]], sources: _Sources, cycles: Mapping[Op, float], sites: list[Site]
) -> _Sites:
    """Each part in turn goes where it could start soonest; or, if that is a tie, with its sources."""
    deal: _Sites = {}
    free_at, ends = dict.fromkeys(sites, 0.0), dict[Op, float]()
    for part in parts:
        needs = [source for op in part for source in sources[op] if source in deal]
        ready = max((ends[source] for source in needs), default=0)
        near = collections.Counter(deal[source] for source in needs)
        start, _, place = min((max(ready, free_at[h]), -near[h], k) for k, h in enumerate(sites))
        free_at[sites[place]] = start + sum(cycles[op] for op in part)
        deal |= dict.fromkeys(part, sites[place])
        ends |= dict.fromkeys(part, free_at[sites[place]])
    return deal


def _pipelined(ops: Sequence[Op], cycles: Mapping[Op, float], sites: Sequence[Site]) -> _Sites:
    """Stages of about equal cost, so that the rounds of a loop overlap."""
    total, deal = sum(cycles[op] for op in ops) + 1, {}
    for op, end in zip(ops, itertools.accumulate(cycles[op] for op in ops), strict=True):
        deal[op] = sites[int((end - cycles[op] / 2) / total * len(sites))]
    return deal
