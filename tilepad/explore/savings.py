"""What a search won: in each layer, and by each change of storage, in words."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilepad.api.simulation import simulate
from tilepad.explore.scoring import Mappings, Score, Scorer, Trial
from tilepad.explore.storages import storage_in, stored_anew
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.mapping import TileMapping
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.storage import Storage
from tilepad.planning.io_tiles import with_io_tiles
from tilepad.program import buffers_of
from tilepad.program.labels import layer_of
from tilepad.report.profile import Profile

_MOST_WEIGHED = 6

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
    """Undo each change by itself, to see what it saves. One that saves nothing stays undone.

    If there are many, like changes go together, and only those to the most elements are weighed.
    """
    if not (changes := list(_changes(graph, found[0]))):
        return found, []
    undone: set[Tensor] = set()
    scorer = Scorer(graph, [], recorder_of(graph).placement(found[0]))
    now, sentences, is_stale = scorer.start, dict[str, str](), True
    while is_stale:
        is_stale, sentences = False, {}
        for change in (each for each in changes if undone.isdisjoint(each.undoing)):
            other = scorer.tried(change.undoing, now)
            if other is None:
                sentences[change.words] = "its new tiles need that"
            elif _rank(other) > _rank(now):
                sentences[change.words] = _saving(now.score, other.score)
            elif _homes(other, fixed) == _homes(now, fixed):
                now, is_stale = other, True  # So the figures before it are out of date.
                undone.update(change.undoing)
    if undone:
        mappings = {x: m for x, m in found[0].items() if x not in undone} | dict(now.mappings)
        found = mappings, simulate(graph, mappings, allow_overflow=True)
    return found, [f"{words}: {saving}" for words, saving in sentences.items()]


class _Change(NamedTuple):
    words: str
    undoing: Mappings
    """They give the tensors their old storage."""


def _rank(trial: Trial) -> tuple[bool, int]:
    return trial.score.excess_bytes > 0, trial.score.cycles


def _homes(trial: Trial, tensors: Sequence[Tensor]) -> list[TileMapping]:
    return [trial.placement.snapshot(x.view) for x in tensors]


def _changes(graph: Graph, mappings: Mappings) -> Iterator[_Change]:
    """For the tensors that `mappings` store anew."""
    before, after = (with_io_tiles(recorder_of(graph).placement(m)) for m in (None, mappings))
    mapped, alike = set(buffers_of(*mappings)), collections.defaultdict[str, list[Tensor]](list)
    for x in (x for x, buffer in recorder_of(graph).declared.items() if buffer in mapped):
        if how := " and ".join(_differences(storage_in(before, x), storage_in(after, x))):
            alike[how].append(x)
    groups = [(how, [x]) for how, tensors in alike.items() for x in tensors]
    if len(groups) > _MOST_WEIGHED:
        by_size = sorted(alike.items(), key=lambda pair: -sum(x.size for x in pair[1]))
        groups = by_size[:_MOST_WEIGHED]
    for how, tensors in groups:
        others = f" and {len(tensors) - 1:,} more" if len(tensors) > 1 else ""
        undoing, alike_layouts = dict[Tensor, MappingLike](), dict[object, MappingLike]()
        for x in tensors:
            undoing[x] = stored_anew(after, x, mappings.get(x), old := storage_in(before, x))
            if len(tensors) > _MOST_WEIGHED and not after.program.is_planned(*buffers_of(x)):
                # A snapshot is placed only once.
                if (key := (after.snapshot(x.view), x.dtype, old)) not in alike_layouts:
                    undone = recorder_of(graph).remapped(after, {x: undoing[x]})
                    alike_layouts[key] = undone.snapshot(x.view)
                undoing[x] = alike_layouts[key]
        yield _Change(f"store {tensors[0].label}{others} with {how}", undoing)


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


def _saving(score: Score, without: Score) -> str:
    if without.excess_bytes and not score.excess_bytes:
        return "it does not fit otherwise"
    share = 1 - score.cycles / max(1, without.cycles)
    fewer = f"{share:.0%}" if share >= 0.01 else "under 1%"
    return f"{fewer} fewer cycles than on the same tiles without it"
