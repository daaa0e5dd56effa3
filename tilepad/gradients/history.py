"""What the ops so far have done: which values depend on the `xs`, and which have been overwritten."""

import collections
from collections.abc import Sequence

from tilepad.dtypes import is_float
from tilepad.program import Buffer, Item, Kind, Op
from tilepad.program.program import uses
from tilepad.views.nodes import View
from tilepad.views.overlap import overlap
from tilepad.views.resolve import sources


class History:
    """A *place* is that of an op or a loop in `items`."""

    def __init__(self, items: Sequence[Item], xs: Sequence[Buffer]) -> None:
        self.items = items
        self.reads: list[set[Buffer]] = []
        self.writes: list[set[Buffer]] = []
        self._writers: dict[Buffer, list[int]] = collections.defaultdict(list)
        self.origins = dict.fromkeys(xs, -1)
        """For each of `xs`, the place of the op that made it or last updated it, if any."""
        self.updates: set[int] = set()
        """The places of ops that write to one of `xs` what depends on an earlier gradient."""
        from_gradients: set[Buffer] = set()
        for place, item in enumerate(items):
            found = list(uses([item]))
            reads = {buffer for use in found for buffer in use.reads}
            writes = {buffer for use in found for buffer in use.writes}
            ops = (use.item for use in found if isinstance(use.item, Op))
            if any("grad" in op.origin for op in ops) or not from_gradients.isdisjoint(reads):
                from_gradients |= writes
            for buffer in writes & self.origins.keys():
                is_new = buffer.kind is Kind.RESULT and not self._writers[buffer]
                if is_new or buffer in from_gradients:
                    self.origins[buffer] = place
                    self.updates |= set() if is_new else {place}
            for buffer in writes:
                self._writers[buffer].append(place)
            self.reads.append(reads)
            self.writes.append(writes)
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
        places = {
            p for buffer in sources(view) for p in self._writers.get(buffer, ()) if p >= since
        }
        return any(
            not isinstance(item := self.items[place], Op)
            or overlap([view], [y.view for y in item.outputs])
            for place in places
        )

    def _find_varying(self) -> dict[Buffer, int]:
        """The place after which each buffer depends on the `xs`."""
        since = dict(self.origins)
        for place, (reads, writes) in enumerate(zip(self.reads, self.writes, strict=True)):
            if place not in self.updates and any(since.get(b, place) < place for b in reads):
                since |= {b: min(place, since.get(b, place)) for b in writes if is_float(b.dtype)}
        return since
