"""Running a program's steps on the machine, and collecting what a profile keeps of them."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import attrs
import numpy as np

import tilepad_simulator as simulator
from tilepad.compiler.bottleneck import blaming
from tilepad.compiler.lowering import LoweredStep, StepMemory
from tilepad.compiler.memory import CATEGORIES, Memory
from tilepad.compiler.tally import MOST_BANDS
from tilepad.limits import MAX_MOVED_BYTES, check_limit
from tilepad.memo import memoised
from tilepad.planning.compiled import Compiled, SharedStep
from tilepad.planning.exchanges import Scheduled
from tilepad.program import Item, Loop, Op
from tilepad.program.program import loops_in
from tilepad.report.detailing import details_of
from tilepad.report.details import Deferred
from tilepad.report.profile import Profile, with_details
from tilepad.report.replicas import side_by_side
from tilepad.report.step import PackedMessages, Part, StepProfile, pack
from tilepad.views.boxes import Ints

_BYTES = ("bytes_sent", "bytes_received", "link_bytes", "host_bytes")


def profile_of(
    compiled: Compiled, report: Callable[[float, str], None], exchanges: Iterable[Scheduled] = ()
) -> tuple[Profile, Memory]:
    """`exchanges` are those of the steps, if their messages have been scheduled."""
    program, collector = compiled.program, _Collector(compiled, report, exchanges)
    # Rounds that a loop ran only at some times go last, where they shift no step's first run.
    uneven = (loop for loop in loops_in(program.body) if loop.extra)
    late = (simulator.Repeat(loop.extra, compiled.for_machine(loop.body)) for loop in uneven)
    machine_steps = itertools.chain(collector.machine_steps(program.body), late)
    timeline = simulator.run(program.target, machine_steps)
    memory = compiled.fused_memory or Memory.of(program, collector.memory, compiled.layouts)
    fullest_parts, steps = memory.fullest(parts for _, parts in collector.steps), []
    peaks = np.zeros((len(CATEGORIES), program.target.num_tiles), np.int64)
    timed = zip(collector.steps, timeline.ipu_spans, timeline.link_spans, strict=False)
    for ((fields, _), spans, links), (_, held) in zip(timed, fullest_parts, strict=True):
        peaks, used = _fuller(peaks, held), held.sum(axis=0)
        fields["packed"]["peak_bytes"] = pack(used)
        fullest = dict(zip(CATEGORIES, held[:, used.argmax()].tolist(), strict=True))
        steps.append(StepProfile(**fields, spans=spans, link_spans=links, memory_bytes=fullest))
    peaks = peaks if steps else next(memory.by_step())
    profile = Profile(
        target=program.target,
        cycles=timeline.cycles,
        phase_cycles=timeline.phase_cycles,
        steps=tuple(steps),
        compute_cycles=timeline.compute_cycles,
        exchange_cycles=timeline.exchange_cycles,
        sync_cycles=timeline.sync_cycles,
        traffic_between_tiles=collector.between_bands,
        memory_bytes=dict(zip(CATEGORIES, peaks, strict=True)),
        **collector.totals,
    )
    is_quick = not (exchanges or any(loop.extra for loop in loops_in(program.body)))
    known = [step.total_cycles for step in steps], profile.cycles if is_quick else None
    details = Deferred(functools.partial(details_of, compiled, *known))
    return with_details(side_by_side(profile, program), details), memory


def _fuller(first: Ints, second: Ints) -> Ints:
    """For each tile, the bytes by category of whichever holds more."""
    return np.where(second.sum(axis=0) > first.sum(axis=0), second, first)


class _Figures(NamedTuple):
    """What a profile keeps of a step, as far as like steps share that."""

    sums: dict[str, int]
    kernel_cycles: int
    copy_cycles: int
    packed: dict[str, bytes]

    @property
    def size_bytes(self) -> int:
        return sum(map(len, self.packed.values()))


@memoised(lambda step: step.token)
def _figures_of(step: LoweredStep) -> _Figures:
    return _Figures(
        {name: int(step.by_tile[name].sum()) for name in _BYTES},
        int(step.kernel_cycles.max()),
        int((step.by_tile["compute_cycles"] - step.kernel_cycles).max()),
        {name: pack(figures) for name, figures in step.by_tile.items()},
    )


class _Collector:
    """Steps are lowered one at a time and then let go, so a long program takes little memory."""

    def __init__(
        self,
        compiled: Compiled,
        report: Callable[[float, str], None],
        exchanges: Iterable[Scheduled],
    ) -> None:
        self._exchanges = iter(exchanges)
        self._compiled, self._program, self._report = compiled, compiled.program, report
        tiles = compiled.program.target.num_tiles
        self.steps: list[tuple[dict[str, Any], int]] = []
        """The fields of each `StepProfile`, but for its times and memory; and its number of parts."""
        self.memory: dict[Op, list[StepMemory]] = {}
        self.totals = {name: np.zeros(tiles, np.int64) for name in _BYTES}
        self.between_bands = np.zeros((min(MOST_BANDS, tiles),) * 2, np.int64)
        self._moved_bytes = 0

    def machine_steps(self, body: Iterable[Item]) -> Iterator[simulator.Step | simulator.Repeat]:
        for item in self._compiled.steps(body):
            if isinstance(item, Loop):
                yield simulator.Repeat(item.count, self.machine_steps(item.body))
                continue
            for op, part in item.parts:
                self.memory.setdefault(op, []).append(part.memory)
            scheduled, step = next(self._exchanges, None), item.for_machine()
            self._collect(item, scheduled)
            yield attrs.evolve(step, scheduled_cycles=scheduled.tile_cycles) if scheduled else step
            self._report(len(self.memory) / len(self._program.runs), "")

    def _collect(self, shared: SharedStep, scheduled: Scheduled | None) -> None:
        step, op, shares = shared.whole, shared.dearest, shared.shares()
        runs, blamed = self._program.runs[op], [op.labels[i] for i in step.blamed]
        figures = _figures_of(step)
        sums = figures.sums
        self._moved_bytes += runs * max(sums.values())
        check_limit(self._moved_bytes, MAX_MOVED_BYTES, "bytes moved by the loops")
        if any(sums.values()):
            self.between_bands += np.int64(runs) * step.between_bands
            for name in filter(sums.get, _BYTES):
                self.totals[name] += np.int64(runs) * step.by_tile[name]
        parts = tuple(Part(each.name, each.origin, each.scope, shares[each]) for each in shares)
        fields = {
            "name": op.name,
            "op": op.origin[-1],
            "origin": op.origin,
            "scope": op.scope,
            "merged": parts if len(parts) > 1 else (),
            "plan": step.plan,
            "traits": step.traits,
            "runs": runs,
            "kernel_cycles": figures.kernel_cycles,
            "copy_cycles": figures.copy_cycles,
            "bottleneck": blaming(step.bottleneck, blamed, op, self._program),
            "packed": dict(figures.packed),
        }
        if scheduled:
            uses = {name: pack(column) for name, column in scheduled.uses.items()}
            fields["packed_messages"] = PackedMessages(self._program.target.tiles_per_ipu, uses)
        self.steps.append((fields | sums, len(shared.parts)))
