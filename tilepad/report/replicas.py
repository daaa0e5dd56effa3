"""The profile of a whole machine, from that of one replica. They are all alike, and keep in step."""

import functools
from typing import Any

import attrs
import numpy as np

from tilepad.compiler.bottleneck import busiest_link
from tilepad.compiler.tally import MOST_BANDS
from tilepad.dtypes import Array
from tilepad.primitives.all_reduce import Round, transfers
from tilepad.program import Program
from tilepad.program.program import Replicas
from tilepad.report.profile import Profile
from tilepad.report.step import StepProfile, pack, unpack
from tilepad.views.boxes import Ints, ints

_BYTES = ("bytes_sent", "bytes_received", "link_bytes", "host_bytes")


def side_by_side(profile: Profile, program: Program) -> Profile:
    if not (replicas := program.replicas):
        return profile
    machine, count = replicas.machine, replicas.count

    repacked = functools.cache(lambda data: pack(tiled(unpack(data), replicas)))  # Layers repeat.

    def on_all(step: StepProfile) -> StepProfile:
        return attrs.evolve(
            step,
            spans=tuple(attrs.evolve(step.spans[0], ipu=ipu) for ipu in range(count)),
            packed={name: repacked(data) for name, data in step.packed.items()},
            packed_messages=step.packed_messages
            and attrs.evolve(step.packed_messages, replicas=count),
            **{name: count * getattr(step, name) for name in _BYTES},
        )

    steps, between = [], between_bands(profile.traffic_between_tiles, replicas)
    rounds = (op.primitive for op in program.runs if isinstance(op.primitive, Round))
    for step in profile.steps:
        is_round = step.op == "all_reduce"
        steps.append(on_all(_on_links(step, next(rounds), between) if is_round else step))
    alike = *_BYTES, "compute_cycles", "exchange_cycles"
    by_tile: dict[str, Any] = {name: tiled(getattr(profile, name), replicas) for name in alike}
    return attrs.evolve(
        profile,
        target=machine,
        steps=tuple(steps),
        sync_cycles=tiled(profile.sync_cycles, replicas, idle=profile.cycles),
        memory_bytes={name: tiled(sizes, replicas) for name, sizes in profile.memory_bytes.items()},
        traffic_between_tiles=between,
        **by_tile,
    )


def tiled(figures: Array, replicas: Replicas, idle: int = 0) -> Ints:
    """The machine's figures by tile, from those of one replica."""
    spare = replicas.machine.num_tiles - replicas.count * len(figures)
    return np.pad(np.tile(ints(figures), replicas.count), (0, spare), constant_values=idle)


def between_bands(own: Array, replicas: Replicas) -> Ints:
    """Each of a replica's bands is put down to the machine's band that has its first tile."""
    tiles = replicas.machine.tiles_per_ipu
    between = np.zeros((min(MOST_BANDS, replicas.machine.num_tiles),) * 2, np.int64)
    for ipu in range(replicas.count):
        bands = _bands(replicas, ipu, ints(-(-np.arange(len(own)) * tiles // len(own))))
        np.add.at(between, np.ix_(bands, bands), own)
    return between


def _bands(replicas: Replicas, ipu: int | Ints, tiles: Ints) -> Ints:
    total = replicas.machine.num_tiles
    return (ipu * replicas.machine.tiles_per_ipu + tiles) * min(MOST_BANDS, total) // total


def swapped(taken: Round, tile_bytes: Ints) -> Ints:
    """The bytes between bands in a round of an all-reduce, from what a replica's tiles receive."""
    replicas, tiles = taken.replicas, np.flatnonzero(tile_bytes)
    sent = transfers(replicas, taken.distance, int(tile_bytes.sum()))
    halves = ints([tile_bytes[tiles] - tile_bytes[tiles] // 2, tile_bytes[tiles] // 2])
    ends = ints([[each.source, each.destination] for each in sent]).T[:, :, None]
    between = np.zeros((min(MOST_BANDS, replicas.machine.num_tiles),) * 2, np.int64)
    np.add.at(between, tuple(_bands(replicas, ends, tiles)), np.tile(halves, (replicas.count, 1)))
    return between


def _on_links(step: StepProfile, taken: Round, between: Ints) -> StepProfile:
    """A round of an all-reduce, with the links that it uses. Its bytes are added to `between`."""
    replicas, tile_bytes = taken.replicas, unpack(step.packed["link_bytes"])
    between += step.runs * swapped(taken, tile_bytes)
    start = step.start_cycle
    link_spans = tuple(
        attrs.evolve(span, start_cycle=start + span.start_cycle, end_cycle=start + span.end_cycle)
        for span in taken.on_links(tile_bytes).link_spans[0]
    )
    link = busiest_link(replicas.machine, transfers(replicas, taken.distance, step.link_bytes))
    bottleneck = link if link and link.cycles > step.bottleneck.cycles else step.bottleneck
    return attrs.evolve(step, link_spans=link_spans, bottleneck=bottleneck)
