"""Finding the tensors of a version 1 file, which gives each one's name, shape and *place*.

Places count through the declared tensors, then the views that ops use, and then their padding. They
move when a graph gains a tensor, as it does when a release changes the insides of a layer. An entry
whose name and shape occur once shows how far the places near it have moved.

That cannot confirm which elements a view holds, nor which of two namesakes came first. A match that
rests on either is a guess.
"""

import bisect
import collections
import itertools
import math
from collections.abc import Sequence
from typing import Any

import attrs

from tilepad.explore.saved.catalogue import Catalogue, Match
from tilepad.explore.saved.checksums import checksums
from tilepad.graph import Tensor
from tilepad.padding import ValuePadder
from tilepad.primitives.phased_convolution import PhasedConvolution
from tilepad.program import Buffer, Kind, buffers_of
from tilepad.report import serial
from tilepad.views.nodes import unpadded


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


class _Lineage:
    """Which buffers each result is made from, however indirectly, as sets of bits."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._bits = {buffer: 1 << i for i, buffer in enumerate(catalogue.declared.values())}
        self._sources: dict[Buffer, int] = {}
        for op in catalogue.ops:
            sources = 0
            for buffer in op.reads:
                sources |= self._bits.get(buffer, 0) | self._sources.get(buffer, 0)
            for buffer in op.writes:
                self._sources.setdefault(buffer, sources if buffer.kind is Kind.RESULT else 0)

    def are_in_line(self, a: Tensor, b: Tensor) -> bool:
        """Whether one is made from the other, and so must come after it."""
        return any(
            self._bits.get(x, 0) & self._sources.get(y, 0)
            for pair in itertools.product(buffers_of(a), buffers_of(b))
            for x, y in (pair, pair[::-1])
        )


def match(data: Sequence[Any], catalogue: Catalogue) -> list[Match]:
    """A match for each entry, in order."""
    entries, tensors = [serial.from_data(entry, _Entry) for entry in data], catalogue.tensors
    entries = [  # The padding of a layer that was merged away is now that of the layer that took it.
        attrs.evolve(e, name=catalogue.absorber(e.name) or e.name)
        if e.kind == "MappingMethod"
        else e
        for e in entries
    ]
    alike: dict[object, dict[int, Tensor]] = collections.defaultdict(dict)
    namesakes: dict[object, list[Tensor]] = collections.defaultdict(list)
    for place, tensor in enumerate(tensors):
        alike[tensor.name, tensor.shape][place] = tensor
        namesakes[catalogue.stem(tensor.name), tensor.shape].append(tensor)
    results = _merged_results(entries, catalogue)
    inner = {e.place for e in entries if e.name in catalogue.merged and e.kind != "MappingMethod"}
    # Such a layer's one tensor has the place of its first, which shows how far its neighbours moved.
    firsts = {e.name: e for e in sorted(entries, key=lambda e: -e.place) if e.place in inner}
    stand_ins = [attrs.evolve(e, shape=catalogue.merged[e.name].shape) for e in firsts.values()]
    found, doubtful = _find([*(e for e in entries if e.place not in inner), *stand_ins], alike)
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
    matches, lineage = [], _Lineage(catalogue)
    for entry in entries:
        if entry.place in inner:
            matches.append(Match(entry.name, entry.shape, results.get(entry.place), True))
            continue
        ours, is_guess = found.get(entry.place), False
        if ours is not None:
            # To mistake it for a tensor that has the same mapping would do no harm.
            others = namesakes[catalogue.stem(ours.name), ours.shape]
            rivals = [x for x in others if given.get(x) != given[ours]]
            is_guess = (
                (entry.place in doubtful and bool(rivals))
                or any(_may_have_swapped(ours, rival, catalogue, lineage) for rival in rivals)
                or (has_moved and catalogue.is_automatic(ours.name))
                or (ours not in catalogue.declared and not _is_all_the_padding(entry, ours))
                or (ours in catalogue.declared and entry.place in maybe_views)
            )
        if ours is None:
            ours = _by_phase(entry, catalogue)
        may_be_inner = (entry.place, entry.name) not in inputs
        matches.append(Match(entry.name, entry.shape, ours, may_be_inner, is_guess))
    return matches


def _by_phase(entry: _Entry, catalogue: Catalogue) -> Tensor | None:
    """A transposed convolution's tensor, which such files know in another shape.

    Its operands were padded to whole periods, and its result had a channel for each phase.
    """
    if entry.kind == "MappingMethod":
        phased = (op for op in catalogue.ops if isinstance(op.primitive, PhasedConvolution))
        read = {x.view for op in phased for x in op.inputs}
        return next((x for x in catalogue.views if x.name == entry.name and x.view in read), None)
    makers = {buffer: op.primitive for op in catalogue.ops for buffer in op.writes}
    for y, buffer in catalogue.declared.items():
        if y.name != entry.name or not isinstance(
            primitive := makers.get(buffer), PhasedConvolution
        ):
            continue
        batch, channels = y.shape[:2]
        for dim, axis in reversed(list(enumerate(primitive.axes, 2))):
            low = ((axis.kernel - 1) * axis.dilation - axis.start) % axis.period
            y = ValuePadder().get_part_padded_tensor(
                y, dim, low, -(low + axis.outputs) % axis.period
            )
            y = y.reshape(*y.shape[:dim], -1, axis.period, *y.shape[dim + 1 :])
        phases, space = y.shape[3::2], y.shape[2::2]
        if (batch, channels * math.prod(phases), *space) == entry.shape:
            return y.transpose(0, 1, *range(3, y.ndim, 2), *range(2, y.ndim, 2)).reshape(
                entry.shape
            )
    return None


def _merged_results(entries: Sequence[_Entry], catalogue: Catalogue) -> dict[int, Tensor]:
    """A softmax or a norm was several ops. Its result lay as the last mapped one of its shape."""
    last = {
        catalogue.merged[entry.name]: entry.place
        for entry in sorted(entries, key=lambda entry: entry.place)
        if entry.name in catalogue.merged and entry.shape == catalogue.merged[entry.name].shape
    }
    return {place: result for result, place in last.items()}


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
            if len(free.keys() & tries) > 1 or tries[0] not in free:
                doubtful.add(place)
            if len(places) == len(alike[key]):  # Then they pair off in order.
                tries = [min(free)]
            if hits := [new for new in tries if new in free]:
                found[place] = free.pop(hits[0])
    changed = {entry.name for entry in entries if entry.place not in found}
    return found, doubtful | {entry.place for entry in entries if entry.name in changed}


def _may_have_swapped(a: Tensor, b: Tensor, catalogue: Catalogue, lineage: _Lineage) -> bool:
    """Whether two namesakes could be recorded in the other order, which would leave no trace."""
    if a in catalogue.buffers or b in catalogue.buffers:
        return a in catalogue.declared and b in catalogue.declared and not lineage.are_in_line(a, b)
    are_numbered_in_line = a.name != b.name and lineage.are_in_line(a, b)
    return not are_numbered_in_line and checksums(a.view) != checksums(b.view)


def _is_all_the_padding(entry: _Entry, view: Tensor) -> bool:
    """Whether it only places the padding of a whole tensor, and so holds however that is viewed."""
    inside = view.with_view(unpadded(view.view))
    is_slice = inside.size < sum(buffer.size for buffer in buffers_of(inside))
    return entry.kind == "MappingMethod" and not is_slice
