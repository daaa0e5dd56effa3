"""Finding the one thing that most of a step is spent on."""

import collections
from typing import Literal, TypeAlias

import attrs
import numpy as np

from simulator import HOST, links
from tilepad.compiler.tally import BYTES, COPY, FILL, PIECES, RECEIVE, SEND
from tilepad.compiler.traffic import Traffic
from tilepad.graph.buffer import Kind
from tilepad.graph.placement import Placement
from tilepad.mapping import MappingMethod

Activity: TypeAlias = Literal["sync", "link", "host", "send", "receive", "copy", "fill", "compute"]
_TALLIED: dict[Activity, int] = {"send": SEND, "receive": RECEIVE, "copy": COPY, "fill": FILL}


@attrs.frozen(kw_only=True)
class Bottleneck:
    """The activity that takes longest in a step, on the tile where it does."""

    activity: Activity
    tile: int
    cycles: int
    mean_cycles: float
    """The same activity, averaged over all tiles."""
    subject: str = ""
    """The tensor that most of the bytes belong to, or the link that they cross."""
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

    # A link that is shared takes at least as long as all that crosses it.
    routes = [links.route(target, transfer) for transfer in traffic.transfers]
    loads: collections.Counter[links.Link] = collections.Counter()
    for route in routes:
        loads.update(route.busy_cycles)
    for link, busy in loads.most_common(1):
        busy += routes[0].start_cycles + routes[0].hop_cycles
        if busy > longest:
            on_it = (
                t for t, r in zip(traffic.transfers, routes, strict=True) if link in r.busy_cycles
            )
            return Bottleneck(
                activity="host" if HOST in link else "link",
                tile=max(link[0], 0) * target.tiles_per_ipu,
                cycles=busy,
                mean_cycles=busy,
                subject="the host link"
                if HOST in link
                else f"the link from IPU {link[0]} to {link[1]}",
                subject_bytes=sum(transfer.size_bytes for transfer in on_it),
            )

    fixed = target.sync_cycles + target.exchange_latency_cycles * bool(cycles["send"].any())
    startup = target.copy_startup_cycles * (activity == "copy")
    if longest - startup < fixed:
        fixed = (fixed + startup) * (longest > 0)
        return Bottleneck(activity="sync", tile=tile, cycles=fixed, mean_cycles=fixed)
    found = Bottleneck(
        activity=activity, tile=tile, cycles=longest, mean_cycles=float(cycles[activity].mean())
    )
    if activity not in _TALLIED or not traffic.by_subject:
        return found
    counts = {label: tally[tile, _TALLIED[activity]] for label, tally in traffic.by_subject.items()}
    subject = max(counts, key=lambda label: counts[label][BYTES])
    strips = (b for b in traffic.read if b.kind is Kind.PADDING and b.label == subject)
    rules = (placement.assignments[strip].rule for strip in strips)
    return attrs.evolve(
        found,
        subject=subject,
        subject_bytes=int(counts[subject][BYTES]),
        subject_pieces=int(counts[subject][PIECES]),
        padding_method=next((rule for rule in rules if isinstance(rule, MappingMethod)), None),
    )
