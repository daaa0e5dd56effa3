"""Ops that run on part of the machine.

A primitive never knows of sites. One that chooses its tiles sees a site as a whole machine, with
any operands from elsewhere folded onto it, and says what each tile reads. Those reads are then counted
from where the operands really are. Any other runs where its result is, and so on the site already.
"""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import attrs

from tilepad.mapping.site import Site
from tilepad.program import Buffer, Kind, Layouts, Op, Stage, Work
from tilepad.program.primitive import Gather
from tilepad.views.boxes import HEAD, TAG
from tilepad.views.nodes import unpadded
from tilepad.views.resolve import Query, sources

_Read = TypeVar("_Read", bound=Query | Gather)


@attrs.frozen
class OnIpus:
    """A plan that was made for only some IPUs of an op's site, which are given in its numbers."""

    ipus: tuple[int, ...]
    plan: Any

    def narrowed(self, op: Op, layouts: Layouts) -> Op:
        site = running_site(op, layouts) or Site.of(layouts.target)
        return op.on(attrs.evolve(site, ipus=tuple(site.ipus[i] for i in self.ipus)))


def running_site(op: Op, layouts: Layouts) -> Site | None:
    """An op's site, unless it writes to other tiles, whose owners must then have a say."""
    site = op.site
    if site is None or site.is_whole or not op.primitive.follows_site:
        return None
    if all(site.holds(layouts[buffer]) for buffer in op.writes if buffer.kind is not Kind.HOST):
        return site
    return site if all(site.holds(layouts.of_view(y.view)) for y in op.outputs) else None


def seen_from(site: Site, op: Op, layouts: Layouts) -> tuple[Op, Layouts]:
    """The op and its layouts, as they would be on a machine that was only the site."""
    stored, anchors = (
        {buffer: site.inward(layout) for buffer, layout in each.items()}
        for each in (layouts.stored, layouts.anchors)
    )
    return op.on(None), Layouts(site.target, stored, anchors)


def stages_of(op: Op, layouts: Layouts, plan: Any) -> tuple[Iterable[Stage], Layouts]:
    """An op's stages in the machine's tile numbers, and the layouts to count them with."""
    if isinstance(plan, OnIpus):
        op, plan = plan.narrowed(op, layouts), plan.plan
    site = running_site(op, layouts) if op.primitive.chooses_tiles else None
    if site is None:
        return op.primitive.stages(op, layouts, plan), layouts
    _, folded = there = seen_from(site, op, layouts)
    foreign = {buffer for buffer in op.buffers if not site.holds(layouts[buffer])}
    own = _with_fetches(op.primitive.stages(*there, plan), op, folded, foreign)
    stages = (attrs.evolve(stage, work=_outward(site, stage.work)) for stage in own)
    return stages, attrs.evolve(layouts, site=site)


def _with_fetches(
    stages: Iterable[Stage], op: Op, folded: Layouts, foreign: set[Buffer]
) -> Iterator[Stage]:
    """What a stage would read where it lies may only seem to be there, and must come first."""
    for stage in stages:
        if lacking := foreign.intersection(stage.read_in_place):
            views = {unpadded(x.view): None for x in op.inputs if lacking & {*sources(x.view)}}
            regions = ((view, boxes) for view in views for boxes in folded.regions(view))
            reads = [(view, boxes[boxes[:, HEAD, TAG] >= 0]) for view, boxes in regions]
            yield Stage([Work(reads)], writes_outputs=False, plan="fetching from other IPUs")
            foreign = foreign - lacking
        yield stage


def _outward(site: Site, work: Iterable[Work]) -> Iterator[Work]:
    def retagged(read: _Read) -> _Read:
        boxes = read[1].copy()
        boxes[:, HEAD, TAG] = site.tiles[boxes[:, HEAD, TAG]]
        moved: Any = read._replace(boxes=boxes) if isinstance(read, Gather) else (read[0], boxes)
        return moved  # type: ignore[no-any-return]

    for share in work:
        reads, writes = [*map(retagged, share.reads)], [*map(retagged, share.writes)]
        yield attrs.evolve(share, reads=reads, writes=writes, tiles=site.tiles[share.tiles])
