"""What the ops so far have done: which values depend on the `xs`, and which have been overwritten."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tilepad.dtypes import is_float
from tilepad.program import Buffer, Item, Kind, Op
from tilepad.program.program import uses
from tilepad.views.nodes import View
from tilepad.views.overlap import overlap
from tilepad.views.resolve import sources
from tilepad.views.stretches import count_distinct


class History:
    """A *place* is that of an op or a loop in `items`."""

    def __init__(
        self, items: Sequence[Item], xs: Iterable[Buffer], earlier: Mapping[Op, set[Buffer]]
    ) -> None:
        """`earlier` has the last op of each earlier backward pass, and what that pass was by."""
        self.items, self.xs = items, dict.fromkeys(xs).keys()
        found = [list(uses([item])) for item in items]
        self.reads = [{buffer for use in each for buffer in use.reads} for each in found]
        self.writes = [{buffer for use in each for buffer in use.writes} for each in found]
        self._writers: dict[Buffer, list[int]] = collections.defaultdict(list)
        for place, writes in enumerate(self.writes):
            for buffer in writes:
                self._writers[buffer].append(place)
        self.updates = list(_updates(items, earlier))
        """For each place, the variables that it trains."""
        self.refills = {x: dict(self._refills(x)) for x in self.xs if not self._is_made(x)}
        """For each variable of `xs`, the last and the first place of writes that replace all of it."""
        self._varying_since = self._find_varying()

    def varying(self, place: int) -> set[Buffer]:
        """Those buffers of the item at a place that depend on the `xs` when it starts."""
        own = self.reads[place] | self.writes[place]
        return {buffer for buffer in own if self._varying_since.get(buffer, place) < place}

    def varies(self, buffer: Buffer) -> bool:
        """Whether it depends on the `xs` at the end."""
        return buffer in self._varying_since

    def is_overwritten(self, view: View, since: int) -> bool:
        """Whether an item at that place or later writes to any of a view's elements."""
        places = {p for buffer in sources(view) for p in self._writers.get(buffer, ())}
        return self._meet([view], [place for place in places if place >= since])

    def replaces_varying(self, place: int, buffer: Buffer) -> bool:
        """Whether the op at a place overwrites any element of a buffer that depends on the `xs`."""
        since = self._varying_since.get(buffer, place)
        before = [p for p in self._writers[buffer] if since <= p < place]
        return since < 0 or self._meet(self._written(place), before)

    def _is_made(self, x: Buffer) -> bool:
        """Whether it is the result of one of the items. The carry of an open loop is not."""
        if x.kind is not Kind.RESULT or not self._writers[x]:
            return False
        first = self._writers[x][0]
        is_read_first = isinstance(self.items[first], Op) and x in self.reads[first]
        return not is_read_first and not any(x in reads for reads in self.reads[:first])

    def _written(self, place: int) -> list[View]:
        item = self.items[place]
        if isinstance(item, Op):
            return [y.view for y in item.outputs]
        return [buffer.view for buffer in self.writes[place]]

    def _meet(self, views: Sequence[View], places: Iterable[int]) -> bool:
        written = [view for place in places for view in self._written(place)]
        # `overlap` needs its second argument to hold no element twice.
        if any(view.may_alias for view in views):
            return any(overlap(views, [view]) for view in written)
        return overlap(written, views)

    def _refills(self, x: Buffer) -> Iterator[tuple[int, int]]:
        if not self._writers[x]:  # As for most weights, so do not go through the items for each.
            return
        first, written = -1, list[View]()
        for place, item in enumerate(self.items):
            if x in self.reads[place] or x in self.updates[place]:
                written = []
            elif x in self.writes[place] and isinstance(item, Op):
                first = first if written else place
                written += [v for v in self._written(place) if set(sources(v)) == {x}]
                if sum(view.size for view in written) >= x.size == count_distinct(written):
                    yield place, first
                    written = []

    def _find_varying(self) -> dict[Buffer, int]:
        """The place after which each buffer depends on the `xs`."""
        since = {x: -1 if x in self.refills else self._writers[x][0] for x in self.xs}
        for place, (reads, writes) in enumerate(zip(self.reads, self.writes, strict=True)):
            if any(since.get(buffer, place) < place for buffer in reads):
                for buffer in writes - self.updates[place]:
                    if is_float(buffer.dtype):
                        since.setdefault(buffer, place)
        return since


def _updates(items: Sequence[Item], earlier: Mapping[Op, set[Buffer]]) -> Iterator[set[Buffer]]:
    """The variables that each item trains.

    A variable is trained from when it has been differentiated by, and is then written with something
    that depends on a gradient. What is made from its new value does not count as depending on one.
    """
    differentiated_by, from_gradients, trained = set[Buffer](), set[Buffer](), set[Buffer]()
    for item in items:
        written = set[Buffer]()
        for use in uses([item]):
            is_backward = isinstance(use.item, Op) and "grad" in use.item.origin
            if is_backward or not from_gradients.isdisjoint(use.reads):
                trained |= differentiated_by.intersection(use.writes)
                from_gradients |= set(use.writes) - trained
            if isinstance(use.item, Op):
                differentiated_by |= earlier.get(use.item, set())
            written |= trained.intersection(use.writes)
        yield written
