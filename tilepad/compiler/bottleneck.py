"""Finding the one thing that most of a step is spent on."""

import collections
from collections.abc import Sequence
from typing import Literal, TypeAlias

import attrs
import numpy as np

from tilepad.compiler.tally import (
    BYTES,
    COPY,
    FILL,
    PIECES,
    RECEIVE,
    SEND,
    SERIAL,
    SHIFTED,
    TRANSPOSING,
)
from tilepad.compiler.traffic import Traffic
from tilepad.dtypes import Array
from tilepad.mapping import MappingMethod
from tilepad.program import Kind, Layouts, Op, Program
from tilepad.program.primitive import OTHERS
from tilepad.views.boxes import Ints
from tilepad_simulator import HOST, Target, Transfer, links

Activity: TypeAlias = Literal["sync", "link", "host", "send", "receive", "copy", "fill", "compute"]
Cause: TypeAlias = Literal["", "misalignment", "transpose", "idle lanes"]
_MOST = 0.5
"""A cause is named if it accounts for this share of the cycles."""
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
    what: str = ""
    """The tensors that the bytes belong to, or the link that they cross."""
    size_bytes: int = 0
    pieces: int = 0
    padding_method: MappingMethod | None = None
    """What placed them, if they are constant padding."""
    cause: Cause = ""
    """What another storage or shape would do away with, if most of the cycles are owed to that."""


def find_bottleneck(traffic: Traffic, op: Op, layouts: Layouts) -> tuple[Bottleneck, list[str]]:
    """What bounds a step, and the labels of the tensors to blame for it."""
    target = traffic.target
    cycles = {activity: traffic.cycles[row] for activity, row in _TALLIED.items()}
    cycles["compute"] = traffic.kernel_cycles
    activity = max(cycles, key=lambda activity: cycles[activity].max())
    tile = int(np.argmax(cycles[activity]))
    longest = int(cycles[activity][tile])

    if (link := busiest_link(target, traffic.transfers)) and link.cycles > longest:
        return link, []
    fixed = target.sync_cycles + (target.exchange_latency_cycles if cycles["send"].any() else 0)
    fixed += target.copy_startup_cycles if activity == "copy" else 0
    if longest < fixed or not longest:
        fixed = fixed if longest else 0
        return Bottleneck(activity="sync", tile=tile, cycles=fixed, mean_cycles=fixed), []
    found = of_tiles(activity, cycles[activity])
    if activity not in _TALLIED or not traffic.by_tensor:
        is_idle = activity == "compute" and traffic.idle_cycles >= _MOST * longest > 0
        return attrs.evolve(found, cause="idle lanes" if is_idle else ""), []
    labels = _to_blame(traffic, tile, _TALLIED[activity], longest)
    counts = np.sum([traffic.by_tensor[label][tile, _TALLIED[activity]] for label in labels], 0)
    found = attrs.evolve(found, size_bytes=int(counts[BYTES]), pieces=int(counts[PIECES]))
    return attrs.evolve(found, cause=_cause(found, counts, op, layouts)), labels


def of_tiles(activity: Activity, cycles: Array) -> Bottleneck:
    """From the time that each tile spends on an activity."""
    return Bottleneck(
        activity=activity,
        tile=int(cycles.argmax()),
        cycles=int(cycles.max()),
        mean_cycles=float(cycles.mean()),
        idle_tiles=int(np.count_nonzero(cycles == 0)),
    )


def _cause(found: Bottleneck, counts: Ints, op: Op, layouts: Layouts) -> Cause:
    """`counts` are the measures of the activity, on its tile."""
    target, is_copy = layouts.target, found.activity == "copy"
    if is_copy and counts[TRANSPOSING] >= _MOST * (found.cycles - target.copy_startup_cycles):
        return "transpose"
    if found.activity != "fill" and found.size_bytes <= 2 * target.datapath_bytes * found.pieces:
        for y in op.outputs[:1]:  # A transpose between tiles shows as scattered elements.
            views = (y.view, *(x.view for x in op.inputs if x.shape == y.shape))
            if len({layouts.storage_of(view).innermost for view in views}) > 1:
                return "transpose"
    shifting = counts[SERIAL] * target.workers * target.sub_word_move_cycles
    shifting += counts[SHIFTED] * target.short_move_cycles
    return "misalignment" if is_copy and shifting >= _MOST * found.cycles else ""


def blaming(found: Bottleneck, labels: list[str], op: Op, program: Program) -> Bottleneck:
    """A bottleneck that like ops share, in the words of one of them."""
    if not labels:
        return found
    padding = (b for b in op.buffers if b.kind is Kind.PADDING and [b.label] == labels)
    rules = (program.assignments_of(buffer)[-1].rule for buffer in padding)
    method = next((rule for rule in rules if isinstance(rule, MappingMethod)), None)
    return attrs.evolve(found, what=_listed(labels), padding_method=method)


def _to_blame(traffic: Traffic, tile: int, activity: int, cycles: int) -> list[str]:
    """The one tensor without which little would be left of a tile's `cycles`; or else all."""
    tallies = {label: tally[tile] for label, tally in traffic.by_tensor.items()}
    labels = [label for label, tally in tallies.items() if tally[activity, BYTES]]
    if len(labels) == 1:
        return labels
    # Each row is costed as if it were a tile: this one, without one of the tensors.
    rows = sum(tallies.values()) - np.stack([tallies[label] for label in labels])
    left = attrs.evolve(traffic, by_tensor={"": rows}).cycles[activity]
    return [labels[left.argmin()]] if left.min() <= (1 - _NEARLY_ALL) * cycles else labels


def _listed(labels: list[str]) -> str:
    *most, last = labels
    listed = f"{', '.join(most)} and {last}" if most else last
    return listed if len(labels) < 3 or OTHERS in labels else f"{len(labels)} tensors ({listed})"


def busiest_link(target: Target, transfers: Sequence[Transfer]) -> Bottleneck | None:
    """A link takes at least as long as all that crosses it, and as each transfer's waits."""
    routes = [links.route(target, transfer) for transfer in transfers]
    busy: collections.Counter[links.Link] = collections.Counter()
    carried: collections.Counter[links.Link] = collections.Counter()
    for transfer, route in zip(transfers, routes, strict=True):
        busy.update(route.busy_cycles)
        carried.update(dict.fromkeys(route.busy_cycles, transfer.size_bytes))
    if not busy:
        return None
    link = max(busy, key=busy.__getitem__)
    cycles = busy[link] + min(route.start_cycles + route.hop_cycles for route in routes)
    messages = 0
    for transfer, route in zip(transfers, routes, strict=True):
        first, held = next(iter(route.busy_cycles.items()))
        alone = route.start_cycles + held + len(route.busy_cycles) * route.hop_cycles
        if transfer.most_messages > 1 and alone >= cycles:
            link, cycles, messages = first, alone, transfer.most_messages
    return Bottleneck(
        activity="host" if HOST in link else "link",
        tile=max(link[0], 0) * target.tiles_per_ipu,
        cycles=cycles,
        mean_cycles=cycles,
        what="the host link" if HOST in link else links.name_of(link),
        size_bytes=carried[link],
        pieces=messages,
    )
