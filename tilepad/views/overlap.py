"""Whether what is written has any element in common with what is read."""

from collections.abc import Sequence

from tilepad.views.nodes import Leaf, Strided, View
from tilepad.views.resolve import sources
from tilepad.views.stretches import count_distinct


def overlap(read: Sequence[View], written: Sequence[View]) -> bool:
    """`written` must hold no element twice. Views that move past each other count as meeting."""
    shared = {s for view in read for s in sources(view)}
    shared &= {s for view in written for s in sources(view)}
    read, written = (
        [view for view in views if not shared.isdisjoint(sources(view))]
        for views in (read, written)
    )
    if not shared or any(isinstance(view, Leaf) for view in (*read, *written)):
        return bool(shared)
    if not move_together([*read, *written]):
        return True
    return count_distinct(read + written) < count_distinct(read) + sum(v.size for v in written)


def move_together(views: Sequence[View]) -> bool:
    """Whether loops move these alike, if at all, so that they meet in all rounds or in none."""
    if not any(view.counters for view in views):
        return True
    ways = {
        (view.child, frozenset(view.moves))
        if isinstance(view, Strided) and isinstance(view.child, Leaf)
        else None
        for view in views
    }
    return len(ways) == 1 and None not in ways
