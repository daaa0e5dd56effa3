"""The structure of views, apart from their sources: what repeated layers have in common."""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from tilepad.views.nodes import Concat, Leaf, Strided, View, children
from tilepad.views.resolve import sources


def structure(views: Iterable[View], buffers: Sequence[Any]) -> bytes:
    """A digest that is equal for views that are built alike, from `buffers` in the same places."""
    places = {source: place for place, source in enumerate(buffers)}
    numbers: dict[View, int] = {}
    nodes: list[View] = []

    def number(view: View) -> int:
        if view not in numbers:
            numbers[view] = len(nodes)
            nodes.append(view)
        return numbers[view]

    rows: list[Any] = [number(view) for view in views]
    for view in nodes:  # Which grows as new children are met.
        rows.append((view.shape, [number(child) for child in children(view)]))
        match view:
            case Leaf():
                rows.append(places.get(view.source))
            case Strided():
                rows.append((view.origin, view.axes, view.steps))
            case Concat():
                rows.append((view.axis, view.source_part))
    return hashlib.blake2b(repr(rows).encode(), digest_size=16).digest()


def identity(view: View) -> Hashable:
    """Equal for views that are built alike from the same sources."""
    if isinstance(view, Leaf):
        return view.source, view.shape
    own = sources(view)
    return structure([view], own), *own
