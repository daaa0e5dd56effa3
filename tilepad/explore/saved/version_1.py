"""Finding the tensors of a version 1 file, which gives each one's name, shape and *place*.

Places count through the declared tensors, then the views that ops use, and then their padding. They
move when a graph gains a tensor, as it does when a release changes the insides of a layer. An entry
whose name and shape occur once shows how far the places near it have moved.
"""

import bisect
import collections
from collections.abc import Sequence
from typing import Any

import attrs

from tilepad.explore.saved.catalogue import Catalogue, Match
from tilepad.explore.saved.identity import checksums
from tilepad.graph import Tensor
from tilepad.program import Kind, buffers_of
from tilepad.report import serial


@attrs.frozen
class _Entry:
    place: int
    name: str
    shape: tuple[int, ...]
    kind: str
    value: Any

    @property
    def key(self) -> object:
        return self.name, self.shape


def match(data: Sequence[Any], catalogue: Catalogue) -> list[Match]:
    """A match for each entry, in order."""
    entries, tensors = [serial.from_data(entry, _Entry) for entry in data], catalogue.tensors
    alike: dict[object, dict[int, Tensor]] = collections.defaultdict(dict)
    for place, tensor in enumerate(tensors):
        alike[tensor.name, tensor.shape][place] = tensor
    found, doubtful = _find(entries, alike)
    has_moved = any(entry.place not in alike[entry.key] for entry in entries)
    given = {found[e.place]: (e.kind, e.value) for e in entries if e.place in found}
    inputs = {
        (place, buffer.name)
        for place, buffer in enumerate(catalogue.declared.values())
        if buffer.kind is not Kind.RESULT and not catalogue.is_shared(buffer.name)
    }
    # An entry from among the views that moves all alone may be for `x.T`, where only `x` is left.
    places = {tensor: place for place, tensor in enumerate(tensors)}
    moves = collections.Counter(places[tensor] - old for old, tensor in found.items())
    maybe_views = {
        old
        for old, x in found.items()
        if old >= len(catalogue.declared) and moves[places[x] - old] == 1
    }
    matches = []
    for entry in entries:
        ours, is_guess = found.get(entry.place), False
        if ours is not None:
            # To mistake it for a tensor that has the same mapping would do no harm.
            rivals = [x for x in alike[entry.key].values() if given.get(x) != given[ours]]
            is_guess = (
                (entry.place in doubtful and bool(rivals))
                or any(_may_have_swapped(ours, rival, catalogue) for rival in rivals)
                or (has_moved and _may_be_new(ours, catalogue))
                or (ours in catalogue.declared and entry.place in maybe_views)
            )
        may_be_inner = (entry.place, entry.name) not in inputs
        matches.append(Match(entry.name, entry.shape, ours, may_be_inner, is_guess))
    return matches


def _find(
    entries: Sequence[_Entry], alike: dict[object, dict[int, Tensor]]
) -> tuple[dict[int, Tensor], set[int]]:
    """The tensor for each saved place that has one, and the places for which that is in doubt.

    `alike` has the graph's tensors by name and shape, and then by place.
    """
    saved: dict[object, list[int]] = collections.defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.place):
        saved[entry.key].append(entry.place)
    moves = {
        places[0]: min(alike[key]) - places[0]
        for key, places in saved.items()
        if len(places) == len(alike[key]) == 1
    }
    anchors, found, doubtful = sorted(moves), {}, set()
    for key, places in saved.items():
        free = dict(alike[key])
        for place in places:
            after = bisect.bisect_left(anchors, place)
            near = sorted(anchors[max(after - 1, 0) : after + 1], key=lambda a: abs(a - place))
            tries = [place + moves[anchor] for anchor in near] or [place]
            if len(set(tries)) > 1 or tries[0] not in free:
                doubtful.add(place)
            if len(places) == len(alike[key]):  # Then they pair off in order.
                tries = [min(free)]
            if hits := [new for new in tries if new in free]:
                found[place] = free.pop(hits[0])
    changed = {entry.name for entry in entries if entry.place not in found}
    return found, doubtful | {entry.place for entry in entries if entry.name in changed}


def _may_have_swapped(a: Tensor, b: Tensor, catalogue: Catalogue) -> bool:
    """Whether two tensors' places come from the order of ops, which can change and leave no trace."""
    if a in catalogue.sides and b in catalogue.sides:
        first, second = (catalogue.first_views[catalogue.sides[side]] for side in (a, b))
        return first is not second
    are_views = a not in catalogue.buffers and b not in catalogue.buffers
    return are_views and checksums(a.view) != checksums(b.view)


def _may_be_new(tensor: Tensor, catalogue: Catalogue) -> bool:
    """Whether, in a graph that has changed, its name and shape may have been another tensor's."""
    is_slice = tensor.size < sum(buffer.size for buffer in buffers_of(tensor))
    return is_slice or catalogue.is_automatic(tensor.name)
