"""Finding the one thing that most of a step is spent on."""

import collections
from typing import Literal, TypeAlias

import attrs
import numpy as np

from tilepad.compiler.tally import BYTES, COPY, FILL, PIECES, RECEIVE, SEND
from tilepad.compiler.traffic import OTHERS, Traffic
from tilepad.graph.buffer import Kind
from tilepad.graph.placement import Placement
from tilepad.mapping import MappingMethod
from tilepad_simulator import HOST, links

Activity: TypeAlias = Literal["sync", "link", "host", "send", "receive", "copy", "fill", "compute"]
_NEARLY_ALL = 0.9
"""One tensor is named alone if it accounts for this share of the cycles."""
_TALLIED: dict[Activity, int] = {"send": SEND, "receive": RECEIVE, "copy": COPY, "fill": FILL}


@attrs.frozen(kw_only=True)
class Bottleneck:
    """The activity that takes longest in a step, on the tile where it does."""

    activity: Activity
    tile: int
    cycles: int
    mean_cycles: float
    """The same activity, averaged over all tiles."""
    idle_tiles: int | None = None
    """How many tiles have none of it, if that is known."""
    subject: str = ""
    """The tensors that the bytes belong to, or the link that they cross."""
    subject_bytes: int = 0
    subject_pieces: int = 0
    padding_method: MappingMethod | None = None
    """What placed the subject, if it is constant padding."""


def find_bottleneck(traffic: Traffic, placement: Placement) -> Bottleneck:
    target = traffic.target
    cycles = {activity: traffic.cycles[row] for activity, row in _TALLIED.items()}
    cycles["compute"] = traffic.kernel_cycles
    activity = max(cycles, key=lambda activity: cycles[activity].max())
    tile = int(np.argmax(cycles[activity]))
    longest = int(cycles[activity][tile])

    if (link := _busiest_link(traffic)) and link.cycles > longest:
        return link
    fixed = target.sync_cycles + (target.exchange_latency_cycles if cycles["send"].any() else 0)
    fixed += target.copy_startup_cycles if activity == "copy" else 0
    if longest < fixed:
        fixed = fixed if longest else 0
        return Bottleneck(activity="sync", tile=tile, cycles=fixed, mean_cycles=fixed)
    found = Bottleneck(
        activity=activity,
        tile=tile,
        cycles=longest,
        mean_cycles=float(cycles[activity].mean()),
        idle_tiles=int(np.count_nonzero(cycles[activity] == 0)),
    )
    if activity not in _TALLIED or not traffic.by_subject:
        return found
    labels = _to_blame(traffic, tile, _TALLIED[activity], longest)
    counts = np.sum([traffic.by_subject[label][tile, _TALLIED[activity]] for label in labels], 0)
    strips = (b for b in traffic.read if b.kind is Kind.PADDING and [b.label] == labels)
    rules = (placement.assignments[strip].rule for strip in strips)
    return attrs.evolve(
        found,
        subject=_listed(labels),
        subject_bytes=int(counts[BYTES]),
        subject_pieces=int(counts[PIECES]),
        padding_method=next((rule for rule in rules if isinstance(rule, MappingMethod)), None),
    )


def _to_blame(traffic: Traffic, tile: int, activity: int, cycles: int) -> list[str]:
    """The one tensor without which little would be left of a tile's `cycles`; or else all."""
    tallies = {label: tally[tile] for label, tally in traffic.by_subject.items()}
    labels = [label for label, tally in tallies.items() if tally[activity, BYTES]]
    if len(labels) == 1:
        return labels
    # Each row is costed as if it were a tile: this one, without one of the tensors.
    rows = sum(tallies.values()) - np.stack([tallies[label] for label in labels])
    left = attrs.evolve(traffic, by_subject={"": rows}).cycles[activity]
    return [labels[left.argmin()]] if left.min() <= (1 - _NEARLY_ALL) * cycles else labels


def _listed(labels: list[str]) -> str:
    *most, last = labels
    listed = f"{', '.join(most)} and {last}" if most else last
    return listed if len(labels) < 3 or OTHERS in labels else f"{len(labels)} tensors ({listed})"


def _busiest_link(traffic: Traffic) -> Bottleneck | None:
    """A link that is shared takes at least as long as all that crosses it."""
    busy: collections.Counter[links.Link] = collections.Counter()
    carried: collections.Counter[links.Link] = collections.Counter()
    for transfer in traffic.transfers:
        route = links.route(traffic.target, transfer)
        busy.update(route.busy_cycles)
        carried.update(dict.fromkeys(route.busy_cycles, transfer.size_bytes))
    if not busy:
        return None
    link = max(busy, key=busy.__getitem__)
    cycles = busy[link] + route.start_cycles + route.hop_cycles  # Those are alike for all routes.
    return Bottleneck(
        activity="host" if HOST in link else "link",
        tile=max(link[0], 0) * traffic.target.tiles_per_ipu,
        cycles=cycles,
        mean_cycles=cycles,
        subject="the host link" if HOST in link else f"the link from IPU {link[0]} to {link[1]}",
        subject_bytes=carried[link],
    )
