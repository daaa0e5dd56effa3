"""Running a program's steps on the machine, and collecting what a profile keeps of them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import tilepad_simulator as simulator
from tilepad.compiler.bottleneck import blaming
from tilepad.compiler.lowering import LoweredStep, StepMemory
from tilepad.compiler.memory import CATEGORIES, Memory
from tilepad.compiler.tally import MOST_BANDS
from tilepad.limits import MAX_MOVED_BYTES, check_limit
from tilepad.planning.placement import Placement
from tilepad.program import Item, Loop, Op, Program
from tilepad.report.profile import Profile
from tilepad.report.step import StepProfile, pack

_BYTES = ("bytes_sent", "bytes_received", "link_bytes", "host_bytes")


def profile_of(
    program: Program, placement: Placement, report: Callable[[float, str], None]
) -> tuple[Profile, Memory]:
    collector = _Collector(program, placement, report)
    timeline = simulator.run(program.target, collector.machine_steps(program.body))
    memory = Memory.of(program, collector.memory, placement.layouts)
    peaks, steps = np.zeros((len(CATEGORIES), program.target.num_tiles), np.int64), []
    for place, held in enumerate(memory.by_step()):
        used = held.sum(axis=0)
        np.copyto(peaks, held, where=used > peaks.sum(axis=0))
        if collector.steps:
            fields, spans = collector.steps[place], timeline.ipu_spans[place]
            fields["packed"] = {**fields["packed"], "peak_bytes": pack(used)}
            fullest = dict(zip(CATEGORIES, held[:, used.argmax()].tolist(), strict=True))
            steps.append(StepProfile(**fields, spans=spans, memory_bytes=fullest))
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
    return profile, memory


class _Collector:
    """Steps are lowered one at a time and then let go, so a long program takes little memory."""

    def __init__(
        self, program: Program, placement: Placement, report: Callable[[float, str], None]
    ) -> None:
        self._program, self._placement, self._report = program, placement, report
        tiles = program.target.num_tiles
        self.steps: list[dict[str, Any]] = []
        """The fields of each `StepProfile`, but for its times and memory."""
        self.memory: dict[Op, list[StepMemory]] = {}
        self.totals = {name: np.zeros(tiles, np.int64) for name in _BYTES}
        self.between_bands = np.zeros((min(MOST_BANDS, tiles),) * 2, np.int64)
        self._moved_bytes = 0

    def machine_steps(self, body: Iterable[Item]) -> Iterator[simulator.Step | simulator.Repeat]:
        for item in body:
            if isinstance(item, Loop):
                yield simulator.Repeat(item.count, self.machine_steps(item.body))
                continue
            steps = self._placement.lower(item).steps
            self.memory[item] = [step.memory for step in steps]
            for step in steps:
                self._collect(item, step)
                yield step.for_machine()
            self._report(len(self.memory) / len(self._program.runs), "")

    def _collect(self, op: Op, step: LoweredStep) -> None:
        runs, blamed = self._program.runs[op], [op.labels[i] for i in step.blamed]
        sums = {name: int(step.by_tile[name].sum()) for name in _BYTES}
        self._moved_bytes += runs * max(sums.values())
        check_limit(self._moved_bytes, MAX_MOVED_BYTES, "bytes moved by the loops")
        if any(sums.values()):
            self.between_bands += np.int64(runs) * step.between_bands
            for name in _BYTES:
                self.totals[name] += np.int64(runs) * step.by_tile[name]
        self.steps.append(
            {
                "name": op.name,
                "op": op.origin[-1],
                "origin": op.origin,
                "scope": op.scope,
                "plan": step.plan,
                "runs": runs,
                "kernel_cycles": step.kernel_cycles,
                "copy_cycles": step.copy_cycles,
                "bottleneck": blaming(step.bottleneck, blamed, op, self._program),
                "packed": {name: pack(figures) for name, figures in step.by_tile.items()},
                **sums,
            }
        )
