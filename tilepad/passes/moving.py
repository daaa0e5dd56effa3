"""Moving ops and buffers to other parts of the machine."""

from collections.abc import Iterable, Iterator, Mapping

import attrs

from tilepad.mapping.site import Site
from tilepad.program import Assignment, Buffer, Item, Kind, Loop, Op, Program


def moved(program: Program, ops: Mapping[Op, Site], buffers: Mapping[Buffer, Site]) -> Program:
    """Strategies are placed again, and what follows or is planned goes too. Tile numbers stay."""
    assignments = dict(program.assignments)
    for buffer, site in buffers.items():
        if buffer.kind is not Kind.HOST and program.site_of(buffer) != site:
            given = program.assignments_of(buffer)
            assignments[buffer] = tuple(_on(site, each, buffer) for each in given)
    return attrs.evolve(program, body=tuple(_sited(program.body, ops)), assignments=assignments)


def _on(site: Site, given: Assignment, buffer: Buffer) -> Assignment:
    if given.strategy is None:
        return attrs.evolve(given, site=site)
    layout = site.place(given.strategy, given.view, buffer.dtype, buffer.label)
    return attrs.evolve(given, rule=layout, site=site)


def _sited(body: Iterable[Item], sites: Mapping[Op, Site]) -> Iterator[Item]:
    for item in body:
        if isinstance(item, Loop):
            yield attrs.evolve(item, body=tuple(_sited(item.body, sites)))
        else:
            yield item.on(sites[item]) if item in sites else item
