"""What each tile does in a step, from the schedule of its messages."""

import collections
from collections.abc import Iterable, Mapping
from typing import Literal

import attrs
import numpy as np

from tilepad.views.boxes import Ints
from tilepad_simulator import Span

USES = "message", "tile", "is_sent", "start_cycle", "end_cycle", "size_bytes"
"""What a profile keeps of each use of a port: see `tilepad_simulator.Exchange`."""


@attrs.frozen
class Activity:
    """One thing that a tile does."""

    kind: Literal["send", "receive", "compute"]
    """A tile may send and receive at once, and computes when the whole exchange is over."""
    start_cycle: int
    """When it begins, on the program's clock."""
    end_cycle: int
    """When it ends."""
    size_bytes: int = 0
    """The payload of a message."""
    partners: tuple[int, ...] = ()
    """The tiles that a message goes to, or the one that sent it; none for the host or a replica."""


def timelines(
    uses: Mapping[str, Ints], spans: Iterable[Span], compute_cycles: Ints, tiles_per_ipu: int
) -> dict[int, tuple[Activity, ...]]:
    """For each tile that does anything, in order of tile."""
    rows = np.column_stack([uses[name] for name in USES]).tolist()
    ends = collections.defaultdict(list)
    for message, tile, is_sent, *_ in rows:
        ends[message, is_sent].append(tile)
    partners = {key: tuple(tiles) for key, tiles in ends.items()}
    synced = {span.ipu: span.start_cycle + span.sync_cycles for span in spans}
    exchanged = {span.ipu: span.end_cycle - span.compute_cycles for span in spans}
    found = collections.defaultdict(list)
    for message, tile, is_sent, start, end, size_bytes in sorted(rows, key=lambda row: row[3]):
        zero, others = synced[tile // tiles_per_ipu], partners.get((message, 1 - is_sent), ())
        found[tile].append(
            Activity("send" if is_sent else "receive", zero + start, zero + end, size_bytes, others)
        )
    for tile in np.flatnonzero(compute_cycles).tolist():
        start = exchanged[tile // tiles_per_ipu]
        found[tile].append(Activity("compute", start, start + int(compute_cycles[tile])))
    return {tile: tuple(found[tile]) for tile in sorted(found)}
