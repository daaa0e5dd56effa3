"""Ways to deal a program's ops out among IPUs, so that they run side by side and seldom sync."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from tilepad.graph import Tensor
from tilepad.mapping import Planned, Strategy
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.site import Site
from tilepad.passes.mappings import remap
from tilepad.passes.moving import moved
from tilepad.planning.io_tiles import with_io_tiles
from tilepad.planning.placement import Placement
from tilepad.program import Assignment, Buffer, Follow, Op, Program
from tilepad.views.resolve import sources as buffers_beneath
from tilepad_simulator.partition import partition

Deal: TypeAlias = dict[Op, Site]
_Sources: TypeAlias = Mapping[Op, Sequence[Op]]
"""For each op, those that last wrote what it uses."""


def deals(program: Program, cycles: Mapping[Op, float]) -> Iterator[Deal]:
    """The likeliest first. Each op keeps within its own site. `cycles` has a rough cost for each."""
    by_site = collections.defaultdict[Site, list[Op]](list)
    for op in program.runs:
        by_site[op.site or program.everywhere].append(op)
    shared = {site: ops for site, ops in by_site.items() if len(site.ipus) > 1}
    ways = (_ways(site, ops, program, cycles) for site, ops in shared.items())
    seen = [{op: site for site, ops in shared.items() for op in ops}]  # As it is.
    for parts in zip(*ways, strict=True):
        if (deal := {op: site for part in parts for op, site in part.items()}) not in seen:
            seen.append(deal)
            yield deal


def as_dealt(
    program: Program,
    deal: Deal,
    sites: Mapping[Buffer, Site],
    tensors: Mapping[Buffer, Tensor],
    strategy: Strategy,
) -> dict[Tensor, MappingLike]:
    """Snapshots that put `tensors` where they would be if the program had been made as it is dealt.

    What is planned is planned there, a result that can follow its input does, and the rest take
    `strategy`.
    """
    sites = {buffer: site for buffer, site in sites.items() if buffer in tensors}
    changes, follow = [], set()
    for buffer, site in sites.items():
        rule = program.assignments_of(buffer)[-1].rule
        if isinstance(rule, Follow):
            follow |= (
                {buffer}
                if all(sites.get(b, site) == site for b in buffers_beneath(rule.view))
                else set()
            )
        elif not isinstance(rule, Planned):
            layout = site.place(strategy, buffer.view, buffer.dtype, buffer.label)
            changes.append(Assignment(buffer.view, layout, site, strategy))
    placement = with_io_tiles(Placement(moved(remap(program, changes), deal, sites)))
    return {tensors[b]: placement.snapshot(b.view) for b in sites if b not in follow}


def _ways(
    site: Site, ops: Sequence[Op], program: Program, cycles: Mapping[Op, float]
) -> Iterator[Deal]:
    sources = _sources(ops)
    apart = partition([op, *sources[op]] for op in ops)
    apart.sort(key=lambda part: -sum(cycles[op] for op in part))
    for parts in apart, _chains(sources):
        yield _greedily(parts, sources, cycles, _hands(site, len(site.ipus)))
    for count in len(apart), 2:  # Several IPUs for each.
        yield _greedily(apart, sources, cycles, _hands(site, count))
    first = _hands(site, len(site.ipus))[0]
    looped = [op for op in ops if program.runs[op] > 1]
    yield dict.fromkeys(ops, first) | _pipelined(looped, cycles, _hands(site, len(site.ipus)))
    yield dict.fromkeys(ops, first)


def _hands(site: Site, count: int) -> list[Site]:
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
    parts: Iterable[Sequence[Op]], sources: _Sources, cycles: Mapping[Op, float], hands: list[Site]
) -> Deal:
    """Each part in turn goes where it could start soonest; or, if that is a tie, with its sources."""
    deal: Deal = {}
    free_at, ends = dict.fromkeys(hands, 0.0), dict[Op, float]()
    for part in parts:
        needs = [source for op in part for source in sources[op] if source in deal]
        ready = max((ends[source] for source in needs), default=0)
        near = collections.Counter(deal[source] for source in needs)
        start, _, place = min((max(ready, free_at[h]), -near[h], k) for k, h in enumerate(hands))
        free_at[hands[place]] = start + sum(cycles[op] for op in part)
        deal |= dict.fromkeys(part, hands[place])
        ends |= dict.fromkeys(part, free_at[hands[place]])
    return deal


def _pipelined(ops: Sequence[Op], cycles: Mapping[Op, float], hands: Sequence[Site]) -> Deal:
    """Stages of about equal cost, so that the rounds of a loop overlap."""
    total, deal = sum(cycles[op] for op in ops) + 1, {}
    for op, end in zip(ops, itertools.accumulate(cycles[op] for op in ops), strict=True):
        deal[op] = hands[int((end - cycles[op] / 2) / total * len(hands))]
    return deal
