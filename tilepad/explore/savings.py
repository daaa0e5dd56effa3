"""What a search won: in each layer, and by each change of storage, in words."""

import collections
from collections.abc import Iterator, Sequence

from tilepad.api.simulation import simulate
from tilepad.errors import LimitError, MappingError
from tilepad.explore.scoring import Mappings
from tilepad.explore.storages import storage_in, stored_anew
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.mapping import TileMapping
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.storage import Storage
from tilepad.planning.io_tiles import with_io_tiles
from tilepad.program import buffers_of
from tilepad.program.labels import layer_of
from tilepad.report.profile import Profile

Found = tuple[dict[Tensor, MappingLike], Profile]


def gains_by_layer(before: Profile, after: Profile) -> dict[str, int]:
    """The cycles saved in each layer that changed, from the most. A loss is negative."""
    gains = collections.Counter[str]()
    for sign, profile in ((1, before), (-1, after)):
        for step in profile.steps:
            for part, cycles in step.shared_out(step.total_cycles):
                gains[layer_of(part)] += sign * cycles
    return {name: cycles for name, cycles in gains.most_common() if cycles}


def weigh(graph: Graph, found: Found, fixed: Sequence[Tensor]) -> tuple[Found, list[str]]:
    """Undo each change by itself, to see what it saves. One that saves nothing stays undone."""
    undone: set[Tensor] = set()
    while True:
        (mappings, profile), sentences = found, []
        for x, change, undoing in _changes(graph, mappings, undone):
            without = {t: m for t, m in found[0].items() if t is not x} | {x: undoing}
            try:
                other = simulate(graph, without, allow_overflow=True)
            except (MappingError, LimitError):
                sentences.append(f"store {x.label} {change}: its new tiles need that")
                continue
            if (not other.fits, other.cycles) > (not found[1].fits, found[1].cycles):
                sentences.append(f"store {x.label} {change}: {_saving(profile, other)}")
            elif _homes(graph, without, fixed) == _homes(graph, mappings, fixed):
                found = without, other
                undone.add(x)
        if found[0] is mappings:  # Else the figures are out of date.
            return found, sentences


def _homes(graph: Graph, mappings: Mappings, tensors: Sequence[Tensor]) -> list[TileMapping]:
    placement = with_io_tiles(recorder_of(graph).placement(mappings))
    return [placement.snapshot(x.view) for x in tensors]


def _changes(
    graph: Graph, mappings: Mappings, undone: set[Tensor]
) -> Iterator[tuple[Tensor, str, MappingLike]]:
    """Each tensor that `mappings` store anew, how, and a mapping that gives it its old storage."""
    before, after = (with_io_tiles(recorder_of(graph).placement(m)) for m in (None, mappings))
    mapped = set(buffers_of(*mappings))
    declared = recorder_of(graph).declared.items()
    for x in (x for x, buffer in declared if buffer in mapped and x not in undone):
        old, new = storage_in(before, x), storage_in(after, x)
        if change := " and ".join(_differences(old, new)):
            yield x, f"with {change}", stored_anew(after, x, mappings.get(x), old)


def _differences(old: Storage, new: Storage) -> Iterator[str]:
    was, now = ([a for a in each.order if each.shape[a] > 1] for each in (old, new))
    if was != now:
        yield f"axes in the order {new.order}"
    if old.group != new.group:
        yield "axis {} in groups of {}".format(*new.group) if new.group else "no groups"
    for axis, length in enumerate(new.shape):
        what = "rows" if axis == new.innermost == len(new.shape) - 1 else f"axis {axis}"
        if (slack := new.slack[axis]) != old.slack[axis]:
            padding = f"padded from {length} to {length + slack}" if slack else "unpadded"
            yield f"{what} {padding}"
    if old.halo != new.halo:
        yield f"ghost cells of widths {new.halo}" if any(new.halo) else "no ghost cells"


def _saving(profile: Profile, without: Profile) -> str:
    if profile.fits and not without.fits:
        return "it does not fit otherwise"
    share = 1 - profile.cycles / max(1, without.cycles)
    return f"{share:.0%} fewer cycles" if share >= 0.01 else "under 1% fewer cycles"
