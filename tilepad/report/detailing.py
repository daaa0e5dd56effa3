"""Working a profile's details out from its compiled program. Like ops share the work."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeVar

import attrs
import numpy as np

from tilepad.compiler.lowering import StepMemory, lowering_key
from tilepad.compiler.memory import CATEGORIES, Memory, category_of
from tilepad.dtypes import Array
from tilepad.mapping import TileMapping
from tilepad.mapping.layout import Layout
from tilepad.planning.compiled import Compiled, SharedStep
from tilepad.primitives.all_reduce import Round
from tilepad.program import Buffer, Kind, Layouts, Op, Operand, buffers_of
from tilepad.report import replicas
from tilepad.report.details import Details, Placed, StepDetails, StepTensor, Variable
from tilepad.report.owed import owed_by_kind
from tilepad.report.pictures import Reads, halo_reads, picture_of, storage_picture_of
from tilepad.report.step import pack
from tilepad.views.boxes import Ints, ints

T = TypeVar("T")

MOST_PICTURED = 400
"""Only so many unlike ops have pictures: those of the dearest steps."""
MOST_TRAFFIC_BYTES = 1_500_000
"""While the steps' packed traffic takes more, each two neighbouring bands become one."""
_MOST_NAMES = 3


def details_of(compiled: Compiled, step_cycles: Sequence[int], cycles: int | None) -> Details:
    """`cycles` are those of the whole program, if the quick model gave them."""
    maker, ops, traffic = _Maker(compiled), [], []
    held_by: dict[Op, list[StepMemory]] = {}  # A long program's steps are lowered only once more.
    for shared in compiled.each_step(compiled.program.body):
        for op, part in shared.parts:
            held_by.setdefault(op, []).append(part.memory)
        ops.append([op for op, _ in shared.parts])
        traffic.append(maker.traffic(shared))
    dearest_first = sorted(range(len(ops)), key=lambda step: -step_cycles[step])
    tensors = {step: maker.tensors(ops[step]) for step in dearest_first}
    memory = compiled.fused_memory or Memory.of(compiled.program, held_by, compiled.layouts)
    fullest = memory.fullest(map(len, ops))
    steps = (
        StepDetails(
            tensors=tensors[step],
            packed_traffic=between,
            packed_buffers=maker.by_tile(held[CATEGORIES.index("buffers")]),
            packed_fullest_parts=maker.by_tile(parts),
        )
        for step, (between, (parts, held)) in enumerate(zip(traffic, fullest, strict=True))
    )
    moments = [(step, part) for step, own in enumerate(ops) for part in range(len(own))]
    return Details(
        variables=tuple(maker.variables(memory, moments or [(0, 0)])),
        steps=_coarsened(tuple(steps)),
        padding=owed_by_kind(compiled, cycles),
        packed_overheads={k: maker.by_tile(v) for k, v in memory.overheads.items()},
    )


def _coarsened(steps: tuple[StepDetails, ...]) -> tuple[StepDetails, ...]:
    unlike = {step.packed_traffic: step for step in steps}
    if sum(map(len, unlike)) <= MOST_TRAFFIC_BYTES or len(steps[0].traffic) == 1:
        return steps
    pairs = np.arange(0, len(steps[0].traffic), 2)
    halved = {
        data: pack(np.add.reduceat(np.add.reduceat(step.traffic, pairs), pairs, axis=1).ravel())
        for data, step in unlike.items()
    }
    return _coarsened(
        tuple(attrs.evolve(s, packed_traffic=halved[s.packed_traffic]) for s in steps)
    )


class _Maker:
    def __init__(self, compiled: Compiled) -> None:
        self._compiled, self._replicas = compiled, compiled.program.replicas
        self._tiles = compiled.program.target.num_tiles
        self._shared: dict[Hashable, Any] = {}
        self._placed: dict[Hashable, list[Placed]] = {}
        self._facts: dict[Hashable, dict[str, Any]] = {}
        self._packed = functools.lru_cache(256)(self._pack)

    def by_tile(self, figures: Array) -> bytes:
        return self._packed(figures.tobytes(), figures.dtype, figures.shape)

    def traffic(self, shared: SharedStep) -> bytes:
        between, taken = shared.whole.between_bands, shared.dearest.primitive
        if not isinstance(taken, Round):
            return self._packed(between.tobytes(), between.dtype, between.shape)
        swapped = replicas.swapped(taken, ints(shared.whole.by_tile["link_bytes"]))
        return self._share(
            pack((replicas.between_bands(between, taken.replicas) + swapped).ravel())
        )

    def _pack(self, data: bytes, dtype: Any, shape: tuple[int, ...]) -> bytes:
        """One replica's figures by tile, or between bands, as those of the whole machine."""
        figures = np.frombuffer(data, dtype).reshape(shape)
        if self._replicas:
            on_all = replicas.tiled if len(shape) == 1 else replicas.between_bands
            figures = on_all(figures, self._replicas)
        return self._share(pack(figures.ravel()))

    def _share(self, value: T) -> T:
        shared: T = self._shared.setdefault(value, value)
        return shared

    def variables(self, memory: Memory, moments: Sequence[tuple[int, int]]) -> Iterator[Variable]:
        """`moments` has the step and the part for each of the memory's steps."""
        scopes: dict[Buffer, tuple[str, ...]] = {}
        for op in self._compiled.program.runs:
            for each in (*op.recorded, op):
                for buffer in each.buffers:
                    scopes.setdefault(buffer, each.scope)
        for buffer, life in memory.lives.items():
            layout = memory.layouts[buffer]
            if life and layout.tiles.max(initial=-1) >= 0:
                (first_step, first_part), (last_step, last_part) = (
                    moments[life[0]],
                    moments[life[-1]],
                )
                yield Variable(
                    name=_name(buffer),
                    category=category_of(buffer),
                    scope=scopes.get(buffer, ()),
                    first_step=first_step,
                    first_part=first_part,
                    last_step=last_step,
                    last_part=last_part,
                    **self._facts_of(buffer, layout),
                )

    def _facts_of(self, buffer: Buffer, layout: Layout) -> dict[str, Any]:
        """Those fields of a `Variable` that like ones share."""
        key, tiles = (layout.digest, buffer.shape, buffer.dtype), self._tiles
        if key not in self._facts:
            mapping = TileMapping(buffer.shape, tiles, layout)
            words, _, storage = mapping.describe().partition("; ")
            slots, slack = layout.slots_per_tile(tiles), _slack_per_tile(layout, tiles)
            ghosts = slots - slack - mapping.elements_per_tile
            self._facts[key] = {
                "shape": buffer.shape,
                "dtype": str(buffer.dtype),
                "mapping": f"in each replica, {words}" if self._replicas else words,
                "storage": storage or "row-major",
                "packed": self.by_tile(slots * buffer.dtype.itemsize),
                "packed_slack": self.by_tile(slack * buffer.dtype.itemsize),
                "packed_ghosts": self.by_tile(ghosts * buffer.dtype.itemsize),
            }
        return self._facts[key]

    def tensors(self, ops: Sequence[Op]) -> tuple[StepTensor, ...]:
        found: list[StepTensor] = []
        for op in dict.fromkeys(ops):
            roles = ["operand"] * len(op.inputs) + ["result"] * len(op.outputs)
            names = map(_name_of_view, op.inputs + op.outputs)
            found += map(StepTensor, names, roles, self._placed_of(op))
        return tuple(dict.fromkeys(found))

    def _placed_of(self, op: Op) -> list[Placed]:
        layouts, plan = self._compiled.layouts_and_plan(op)
        if (key := lowering_key(op, layouts, plan)) not in self._placed:
            is_pictured = len(self._placed) < MOST_PICTURED
            reads = halo_reads(op, layouts, plan) if is_pictured else None
            placed = (self._place(x, layouts, reads) for x in op.inputs + op.outputs)
            self._placed[key] = [*map(self._share, placed)]
        return self._placed[key]

    def _place(self, x: Operand, layouts: Layouts, reads: Sequence[Reads] | None) -> Placed:
        on_tiles = [buffer for buffer in _sources(x) if buffer.kind is not Kind.HOST]
        if not on_tiles:
            nowhere = "on the host" if x.size else "on no tile"
            return Placed(shape=x.shape, dtype=str(x.dtype), mapping=nowhere, storage="row-major")
        main = max(on_tiles, key=lambda buffer: buffer.size)
        facts = self._facts_of(main, layouts[main])
        words = {name: facts[name] for name in ("mapping", "storage")}
        placed = Placed(shape=x.shape, dtype=str(x.dtype), **words)
        if reads is None:
            return placed
        return attrs.evolve(
            placed,
            picture=picture_of(x.view, layouts, [each.get(x.view, []) for each in reads]),
            storage_picture=storage_picture_of(TileMapping(main.shape, self._tiles, layouts[main])),
        )


def _slack_per_tile(layout: Layout, tiles: int) -> Ints:
    """It is what would be left if ghost cells were elements."""
    if not ((storage := layout.storage) and any(storage.slack)):
        return np.zeros(tiles, np.int64)
    shape = tuple(np.subtract(storage.lengths, storage.slack).tolist())
    halo, multiples = (0,) * len(shape), storage.lengths
    filled = attrs.evolve(storage, shape=shape, multiples=multiples, halo=halo, blocks=())
    used = attrs.evolve(layout, storage=filled) if any(storage.halo) else layout
    return layout.slots_per_tile(tiles) - used.elements_per_tile(tiles)


def _sources(x: Operand) -> list[Buffer]:
    """Padding counts only if there is nothing else."""
    buffers = buffers_of(x)
    return [b for b in buffers if b.kind not in (Kind.PADDING, Kind.FILL)] or buffers


def _name(buffer: Buffer) -> str:
    is_own = buffer.kind not in (Kind.PADDING, Kind.FILL)
    return buffer.name if is_own else f"{buffer.kind.value} for {buffer.name}"


def _name_of_view(x: Operand) -> str:
    names = list(dict.fromkeys(map(_name, _sources(x))))
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES - 1 :] = [f"{len(names) - _MOST_NAMES + 1:,} more"]
    return ", ".join(names) or "nothing"
