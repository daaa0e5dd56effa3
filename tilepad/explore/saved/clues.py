"""What tells a buffer from the others in its graph.

Each *clue* is a digest of the clue before it, and of one more thing:

    named   its name, less any automatic number, and its shape
    made    what it is made from, and by which ops
    read    what is made straight from it
    whole   all that follows from it, and from what it is made from

The last three come *exact*, with the types, scalars and constants' values, and `made` and `whole`
also come *loose*, without them. A file keeps each clue that singled the buffer out. The buffer is
found if some of those still single one out, and they agree. So a change matters only if it removes
all that told the buffer from the others.

*Twins* agree in every clue. They go by their order, as long as that links them up as it did.

Clues are in users' files: to change how one is worked out is a new format.
"""

import collections
import functools
import graphlib
import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import attrs

from tilepad.explore.saved.catalogue import Catalogue
from tilepad.explore.saved.checksums import checksums
from tilepad.explore.saved.steps import steps_of
from tilepad.program import Buffer, Kind


@attrs.frozen
class _Flow:
    """A buffer is written from another, or pads it."""

    source: Buffer
    follower: Buffer
    how: object
    settings: object
    is_making: bool
    """Whether the follower is made by this, and not just overwritten. These never cycle."""


_Level: TypeAlias = dict[Buffer, str]
_Links: TypeAlias = Mapping[Buffer, list[tuple[str, Buffer, bool]]]
"""For each buffer: how it is linked to a neighbour, the neighbour, and `is_making`."""


class Clues:
    """The clues of one graph's buffers."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self._flows = catalogue, list(_flows(catalogue))
        makers = graphlib.TopologicalSorter(dict.fromkeys(catalogue.buffers.values(), ()))
        for flow in self._flows:
            makers.add(flow.source)
            makers.add(flow.follower, *([flow.source] if flow.is_making else []))
        self._order = list(makers.static_order())
        self._named = {
            b: _digest(catalogue.stem(b.name), b.shape, b.kind is Kind.PADDING) for b in self._order
        }
        loose_made, _, loose_whole = self._levels(*self._links(is_exact=False), is_exact=False)
        sources, followers = self._links(is_exact=True)
        made, read, whole = self._levels(sources, followers, is_exact=True)
        self._all = [self._named, loose_made, loose_whole, made, read, self._ranked(whole, sources)]
        self._holders: dict[str, list[Buffer]] = collections.defaultdict(list)
        for clues, buffer in itertools.product(self._all, catalogue.buffers.values()):
            self._holders[clues[buffer]].append(buffer)

    def of(self, buffer: Buffer) -> tuple[str, ...]:
        """Those that single it out. An automatic name is never enough."""
        levels = self._all if _has_given_name(buffer, self._catalogue) else self._all[1:]
        return tuple(level[buffer] for level in levels if self._is_telling(level[buffer]))

    def find(self, clues: Iterable[str]) -> Buffer | None:
        found = {self._holders[clue][0] for clue in clues if self._is_telling(clue)}
        return found.pop() if len(found) == 1 else None

    def _is_telling(self, clue: str) -> bool:
        return len(self._holders[clue]) == 1

    def _links(self, is_exact: bool) -> tuple[_Links, _Links]:
        sources: _Links = {buffer: [] for buffer in self._order}
        followers: _Links = {buffer: [] for buffer in self._order}
        for flow in self._flows:
            how = _digest(flow.how, is_exact and flow.settings)
            sources[flow.follower].append((how, flow.source, flow.is_making))
            followers[flow.source].append((how, flow.follower, flow.is_making))
        return sources, followers

    def _levels(self, sources: _Links, followers: _Links, is_exact: bool) -> list[_Level]:
        made: _Level = {}
        for buffer in self._order:
            inputs = [
                (how, (self._named if self._is_apart(source, buffer) else made)[source])
                for how, source, is_making in sources[buffer]
                if is_making
            ]
            made[buffer] = _digest(
                self._named[buffer], is_exact and _contents(buffer), sorted(inputs)
            )
        read = {
            buffer: _digest(made[buffer], sorted((how, made[other]) for how, other, _ in links))
            for buffer, links in followers.items()
        }
        followed = _spread(read, followers, reversed(self._order))
        return [made, read, _spread(followed, sources, self._order)]

    def _is_apart(self, source: Buffer, buffer: Buffer) -> bool:
        """Whether a source is of another layer, whose insides are free to change."""
        return _has_given_name(source, self._catalogue) and source.name != buffer.name

    def _ranked(self, clues: _Level, sources: _Links) -> _Level:
        """The same clues, but twins get their place in order, and how that links all twins up."""
        twins: dict[str, list[Buffer]] = collections.defaultdict(list)
        # By name, so that twins whose names only look automatic, such as `add_1`, keep to them.
        for buffer in sorted(self._catalogue.buffers.values(), key=lambda b: (len(b.name), b.name)):
            twins[clues[buffer]].append(buffer)
        places = {
            buffer: _digest(clue, place, len(alike))
            for clue, alike in twins.items()
            for place, buffer in enumerate(alike)
            if len(alike) > 1
        }
        ranked = clues | places
        links = [
            (ranked[source], how, ranked[buffer])
            for buffer in sources
            for how, source, _ in sources[buffer]
            if buffer in places or source in places
        ]
        wiring = _digest(sorted(links))
        return clues | {buffer: _digest(place, wiring) for buffer, place in places.items()}


def _has_given_name(buffer: Buffer, catalogue: Catalogue) -> bool:
    return buffer.kind is not Kind.PADDING and not catalogue.is_automatic(buffer.name)


def _contents(buffer: Buffer) -> object:
    values = None if buffer.data is None else hashlib.sha256(buffer.data.tobytes()).hexdigest()
    return buffer.dtype.name, buffer.kind is Kind.HOST, values


def _spread(clues: _Level, links: _Links, order: Iterable[Buffer]) -> _Level:
    """New clues, each of which takes in those of the buffer's neighbours, and so of theirs."""
    new: _Level = {}
    for buffer in order:
        near = [(how, (new if is_making else clues)[b]) for how, b, is_making in links[buffer]]
        new[buffer] = _digest(clues[buffer], sorted(near))
    return new


def _flows(catalogue: Catalogue) -> Iterator[_Flow]:
    held_by, buffers = functools.cache(checksums), set(catalogue.buffers.values())
    unmade = {buffer for buffer in buffers if buffer.kind is Kind.RESULT}
    for op, runs in catalogue.ops.items():
        for step in steps_of(op):
            reads, writes = (
                [
                    (buffer, [i, x.shape, held])
                    for i, x in enumerate(operands)
                    for buffer, held in held_by(x.view).items()
                ]
                for operands in (step.inputs, step.outputs)
            )
            for (source, read), (output, written) in itertools.product(reads, writes):
                how = step.action, read, written
                yield _Flow(source, output, how, [step.settings, runs], output in unmade)
            if not reads:  # Such as a vertex with no inputs.
                yield from (
                    _Flow(b, b, [step.action, at], step.settings, False) for b, at in writes
                )
        unmade.difference_update(op.writes)
    for side in catalogue.sides.values():
        nearest = held_by(side.nearest) if side.nearest else {}
        yield from (
            _Flow(b, side, ["beside", nearest[b]], None, True) for b in nearest if b in buffers
        )


def _digest(*facts: object) -> str:
    text = json.dumps(facts, default=lambda from_numpy: from_numpy.tolist())
    return hashlib.sha256(text.encode()).hexdigest()[:16]
