"""Whether what is written has any element in common with what is read."""

from collections.abc import Sequence

from tilepad.views.nodes import Leaf, View
from tilepad.views.resolve import sources
from tilepad.views.stretches import count_distinct


def overlap(read: Sequence[View], written: Sequence[View]) -> bool:
    """`written` must hold no element twice."""
    shared = {s for view in read for s in sources(view)}
    shared &= {s for view in written for s in sources(view)}
    read, written = (
        [view for view in views if not shared.isdisjoint(sources(view))]
        for views in (read, written)
    )
    if not shared or any(isinstance(view, Leaf) for view in (*read, *written)):
        return bool(shared)
    return count_distinct(read + written) < count_distinct(read) + sum(v.size for v in written)
