"""`lower`: an op's steps. It is a pure function of the op, its layouts and its plan."""

import functools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import attrs
import numpy as np

import tilepad_simulator as simulator
from tilepad.compiler.analysis import analyse
from tilepad.compiler.bottleneck import Bottleneck, find_bottleneck, of_tiles
from tilepad.compiler.sites import OnIpus, running_site, seen_from, stages_of
from tilepad.compiler.tally import (
    BUFFER_BYTES,
    BYTES,
    COPY,
    FILL,
    MOST_BANDS,
    OFF_CHIP_BYTES,
    PIECES,
    RECEIVE,
    SEND,
)  # fmt: skip
from tilepad.compiler.traffic import Traffic
from tilepad.compiler.traits import Trait, traits_of
from tilepad.dtypes import Array
from tilepad.mapping.site import Site
from tilepad.memo import memoised
from tilepad.program import Buffer, Layouts, Op, Stage, Work
from tilepad.views.boxes import Ints, ints
from tilepad_simulator import Port, Step, Target, Transfer, costs

# Set to match seconds, on the graphs of benchmarks/optimize.py.
_EFFORT_A_STEP, _EFFORT_A_TILE, _EFFORT_A_CELL = 1.2e-3, 1.2e-6, 2e-7
_EFFORT_A_PIECE, _EFFORT_A_FRAGMENT, _EFFORT_A_BYTE = 2e-7, 2e-9, 5e-11


class StepMemory(NamedTuple):
    """What the count of memory needs to know of a step."""

    reads: tuple[int, ...]
    """Places in the op's `buffers`."""
    writes_outputs: bool
    buffer_bytes: Array
    """On each tile: received data that waits, and partial results."""
    code_bytes: Array
    code_key: Hashable
    """Equal for steps that share their code: an op's rounds, and the same step of like ops."""
    state_bytes: Array
    """The state of its vertices. That points at the op's own buffers, so no other op shares it."""
    stream_bytes: Array | None = None
    """The buffers of a stream in the background."""


@attrs.frozen(eq=False, kw_only=True)
class LoweredStep:
    """One step. It names no buffer, so that like ops can share it, and holds its arrays narrow."""

    target: Target
    plan: str
    traits: tuple[Trait, ...]
    kernel_cycles: Array
    """By tile. The rest of a tile's compute is copying and filling."""
    exchanged: tuple[int, ...]
    """The places in the op's `buffers` of those that tiles receive."""
    bottleneck: Bottleneck
    blamed: tuple[int, ...]
    """The tensors behind the bottleneck, as places in the op's `labels`."""
    memory: StepMemory
    by_tile: dict[str, Array]
    """The figures that a profile keeps, under its names."""
    ports: Array
    """The fields of the send `Port` and the receive `Port`, and then `Step.off_chip`."""
    transfers: tuple[Transfer, ...]
    between_bands: Array
    messages: int
    """At least this many are received."""
    syncs: bool = True
    outside_cycles: tuple[int, int] = (0, 0)
    token: object = attrs.field(init=False, factory=object)
    """Stands for it in a key, without keeping its arrays alive."""

    @functools.cached_property
    def exchanges(self) -> bool:
        return bool(self.ports.any())

    @property
    def send_and_receive(self) -> list[Port]:
        names = list(attrs.fields_dict(Port))
        sides = self.ports[:-1].reshape(2, len(names), -1)
        return [Port(**dict(zip(names, rows, strict=True))) for rows in sides]

    @functools.cached_property
    def exchange_cycles(self) -> Array:
        """When each tile's ports finish."""
        if not self.exchanges:
            return np.zeros(self.ports.shape[1], np.int8)
        cycles = (costs.exchange_cycles(self.target, port) for port in self.send_and_receive)
        return narrow(np.maximum(*cycles))

    @functools.cached_property
    def weight(self) -> int:
        """About what it adds to a step that it is part of."""
        is_off_chip = self.bottleneck.activity in ("link", "host")
        exchange = self.bottleneck.cycles if is_off_chip else int(self.by_tile["port_cycles"].max())
        return 1 + exchange + int(self.by_tile["compute_cycles"].max())

    @property
    def size_bytes(self) -> int:
        return sum(a.nbytes for a in (self.ports, self.between_bands, *self.by_tile.values()))

    def for_machine(self) -> Step:
        return Step(
            scheduled_cycles=self.exchange_cycles,
            compute_cycles=self.by_tile["compute_cycles"],
            transfers=self.transfers,
            off_chip=self.ports[-1],
            syncs=self.syncs,
            outside_cycles=self.outside_cycles,
        )


@attrs.frozen(eq=False)
class Lowered:
    key: Hashable
    """Equal for ops whose steps are the same."""
    target: Target
    steps: tuple[LoweredStep, ...]
    effort: float
    """About the seconds that lowering took. It is counted, so that it is the same on any computer."""

    @functools.cached_property
    def cycles(self) -> int:
        """On a machine that does nothing else."""
        return simulator.run(self.target, (step.for_machine() for step in self.steps)).cycles

    @property
    def bytes_received(self) -> int:
        return sum(int(step.by_tile["bytes_received"].sum()) for step in self.steps)

    @property
    def size_bytes(self) -> int:
        return sum(step.size_bytes for step in self.steps)


def lowering_key(op: Op, layouts: Layouts, plan: Any) -> Hashable:
    return op.key, op.site, layouts.key, plan


@memoised(lowering_key)
def lower(op: Op, layouts: Layouts, plan: Any) -> Lowered:
    """`layouts` are those of the op's `buffers`, in order."""
    if isinstance(plan, OnIpus):
        return lower(plan.narrowed(op, layouts), layouts, plan.plan)
    site = running_site(op, layouts)
    is_one_ipu = site and site.target == attrs.evolve(layouts.target, ipus=1)
    if site and is_one_ipu and all(map(site.holds, layouts.stored.values())):
        return _moved_to(site, lower(*seen_from(site, op, layouts), plan))  # All IPUs are alike.
    steps, effort = [], _EFFORT_A_CELL * sum(len(each.tiles) for each in layouts.stored.values())
    scratch: dict[Buffer, range] = {}  # The steps that each lives through.
    key = lowering_key(op, layouts, plan)
    stages, layouts = stages_of(op, layouts, plan)
    for place, stage in enumerate(stages):
        calls = np.zeros(layouts.target.num_tiles, np.int64)
        traffic = analyse(attrs.evolve(stage, work=_counted(stage.work, calls)), layouts, op)
        code_key = key, None if stage.is_round else place
        steps.append(_step(op, layouts, stage, traffic, calls, code_key))
        effort += _effort(traffic)
        for buffer in (*stage.scratch, *(b for b in traffic.read if b in scratch)):
            scratch[buffer] = range(
                scratch[buffer].start if buffer in scratch else place, place + 1
            )
    for place, step in enumerate(steps if scratch else ()):
        held = sum(layouts.bytes_per_tile(b) for b, life in scratch.items() if place in life)
        memory = step.memory._replace(buffer_bytes=narrow(held + ints(step.memory.buffer_bytes)))
        steps[place] = attrs.evolve(step, memory=memory)
    return Lowered(key, layouts.target, tuple(steps), effort)


def _moved_to(site: Site, lowered: Lowered) -> Lowered:
    """Steps on a machine of one IPU, as they are on one IPU of a larger machine."""
    tiles, first = site.machine.num_tiles, int(site.tiles[0])

    def spread(figures: Array) -> Array:
        wide = np.zeros((*figures.shape[:-1], tiles), figures.dtype)
        wide[..., first : first + figures.shape[-1]] = figures
        return wide

    def step_there(step: LoweredStep) -> LoweredStep:
        own, bands = len(step.between_bands), min(MOST_BANDS, tiles)
        band = (site.ipus[0] * own + np.arange(own)) * bands // (site.machine.ipus * own)
        starts = np.flatnonzero(np.diff(band, prepend=-1))  # Each of its bands is within one.
        sums = np.add.reduceat(np.add.reduceat(ints(step.between_bands), starts), starts, axis=1)
        memory = step.memory._replace(
            buffer_bytes=spread(step.memory.buffer_bytes),
            code_bytes=spread(step.memory.code_bytes),
            state_bytes=spread(step.memory.state_bytes),
        )
        return attrs.evolve(
            step,
            target=site.machine,
            kernel_cycles=spread(step.kernel_cycles),
            bottleneck=attrs.evolve(step.bottleneck, tile=first + step.bottleneck.tile),
            memory=memory,
            by_tile={name: spread(figures) for name, figures in step.by_tile.items()},
            ports=spread(step.ports),
            between_bands=np.pad(narrow(sums), (band[0], bands - 1 - band[-1])),
        )

    steps = tuple(map(step_there, lowered.steps))
    return Lowered(lowered.key, site.machine, steps, lowered.effort)


def _counted(work: Iterable[Work], calls: Ints) -> Iterator[Work]:
    """Add each tile's kernel calls to `calls` on the way past, since work can be walked only once."""
    for share in work:
        np.add.at(calls, share.tiles[share.cycles > 0], 1)
        yield share


def _step(
    op: Op, layouts: Layouts, stage: Stage, traffic: Traffic, calls: Ints, code_key: Hashable
) -> LoweredStep:
    target, sent, received = traffic.target, traffic.total[SEND], traffic.total[RECEIVE]
    copying = traffic.cycles[COPY] + traffic.cycles[FILL]
    own = (
        layouts.site.tiles if layouts.site else slice(None)
    )  # Others send what they have as it lies.
    copying[own] += (
        stage.packs * target.copy_startup_cycles * (sent[BYTES] + received[BYTES] > 0)[own]
    )
    vertices = calls + (traffic.cycles[COPY] > 0) + (traffic.cycles[FILL] > 0)
    by_tile = {
        "compute_cycles": traffic.kernel_cycles + copying,
        "port_cycles": np.maximum(traffic.cycles[SEND], traffic.cycles[RECEIVE]),
        "bytes_sent": sent[BYTES],
        "bytes_received": received[BYTES],
        "link_bytes": received[OFF_CHIP_BYTES] * (stage.stream is None),
        "host_bytes": stage.stream.tile_bytes if stage.stream else 0 * sent[BYTES],
    }
    buffer_bytes = received[BUFFER_BYTES]
    if stage.gathers_in_strips:
        buffer_bytes = np.minimum(buffer_bytes, received[BYTES])
    hidden = stage.stream if stage.stream and stage.stream.in_background else None
    awaited = attrs.evolve(traffic, transfers=[]) if hidden else traffic
    read, (bottleneck, blamed) = set(traffic.read), find_bottleneck(awaited, op, layouts)
    if bottleneck.activity == "compute" and copying.max() > bottleneck.cycles:
        bottleneck = of_tiles("copy", copying)
    return LoweredStep(
        target=target,
        plan=stage.plan,
        traits=traits_of(op, layouts, int(received[BYTES].sum())),
        kernel_cycles=narrow(traffic.kernel_cycles),
        exchanged=tuple(i for i, buffer in enumerate(op.buffers) if buffer in traffic.exchanged),
        bottleneck=bottleneck,
        blamed=tuple(map(op.labels.index, blamed)),
        memory=StepMemory(
            reads=tuple(place for place, buffer in enumerate(op.buffers) if buffer in read),
            writes_outputs=stage.writes_outputs,
            buffer_bytes=narrow(buffer_bytes),
            code_bytes=narrow(target.exchange_code_bytes * (sent[PIECES] + received[PIECES])),
            code_key=code_key,
            state_bytes=narrow(target.vertex_state_bytes * vertices),
            stream_bytes=narrow(2 * hidden.tile_bytes) if hidden else None,
        ),
        by_tile={name: narrow(figures) for name, figures in by_tile.items()},
        ports=narrow(np.vstack([traffic.ports(), sent[OFF_CHIP_BYTES] + received[OFF_CHIP_BYTES]])),
        transfers=tuple(traffic.transfers),
        between_bands=narrow(traffic.between_bands),
        outside_cycles=stage.swap.outside_cycles if stage.swap else (0, 0),
        messages=traffic.messages,
    )


def _effort(traffic: Traffic) -> float:
    return float(
        _EFFORT_A_STEP
        + _EFFORT_A_TILE * traffic.target.num_tiles
        + _EFFORT_A_PIECE * traffic.pieces
        + _EFFORT_A_FRAGMENT * traffic.total[[SEND, RECEIVE], PIECES].sum()
        + _EFFORT_A_BYTE * traffic.total[RECEIVE, BYTES].sum()
    )


def narrow(counts: Ints) -> Array:
    return counts.astype(np.min_scalar_type(-1 - int(counts.max(initial=0))))
