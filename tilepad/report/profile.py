"""What a simulation found."""

from typing import Any

import attrs
import numpy as np

from simulator import Target
from tilepad.report.step import StepProfile
from tilepad.report.tables import (
    Paragraphs,
    Table,
    Tabular,
    format_bytes,
    format_seconds,
    format_share,
)
from tilepad.views.boxes import Ints

PHASES = ("sync", "exchange", "compute")
_WORST_STEPS = 5


def _frozen_ints(values: Any) -> Ints:
    array = np.array(values, np.int64)
    array.flags.writeable = False
    return array


def _per_tile() -> Any:
    return attrs.field(converter=_frozen_ints, eq=attrs.cmp_using(np.array_equal), hash=False)


@attrs.frozen(kw_only=True, repr=False)
class Profile(Tabular):
    """The cycles, traffic and memory of a program: a prediction, never a hardware measurement.

    The arrays have one entry a tile, and cover the whole program. On every tile,
    `compute_cycles + exchange_cycles + sync_cycles == cycles`; waiting counts as sync.
    """

    target: Target
    cycles: int
    phase_cycles: dict[str, int] = attrs.field(hash=False)
    """`cycles`, split by the phase that the machine was in; of several IPUs, the last to end."""
    steps: tuple[StepProfile, ...]
    compute_cycles: Ints = _per_tile()
    exchange_cycles: Ints = _per_tile()
    sync_cycles: Ints = _per_tile()
    bytes_sent: Ints = _per_tile()
    bytes_received: Ints = _per_tile()
    link_bytes: Ints = _per_tile()
    """Those of `bytes_received` that came from another IPU."""
    host_bytes: Ints = _per_tile()
    """Those of `bytes_sent` and `bytes_received` that passed to or from the host."""
    peak_bytes: Ints = _per_tile()
    traffic_between_tiles: Ints = _per_tile()
    """Bytes received, by sender and then receiver. Past 128 tiles, by 128 even bands of tiles."""

    @property
    def seconds(self) -> float:
        return self.cycles / self.target.clock_hz

    @property
    def fits(self) -> bool:
        return bool(self.peak_bytes.max() <= self.target.bytes_per_tile)

    @property
    def traffic_bytes(self) -> dict[str, int]:
        """Bytes delivered, by the way that they took."""
        between, link = int(self.traffic_between_tiles.sum()), int(self.link_bytes.sum())
        return {"on-chip": between - link, "link": link, "host": int(self.host_bytes.sum())}

    @property
    def busy_cycles(self) -> Ints:
        """For each tile, its time in exchange and compute."""
        return self.compute_cycles + self.exchange_cycles

    @property
    def balance(self) -> float:
        """The mean tile's busy time over the busiest tile's. 1 is even."""
        busy = self.busy_cycles
        return float(busy.mean() / busy.max()) if busy.any() else 1.0

    def explain(self) -> str:
        """What bounds each step, in plain words, a line each."""
        lines = [
            f"step {i}, {step.name!r}, {_times(step)}{step.cycles:,} cycles: {step.explain()}"
            for i, step in enumerate(self.steps)
        ]
        return Paragraphs("\n".join(lines) or "the program has no steps")

    def tables(self) -> list[Table]:
        """The summary: the main facts, the worst steps, and their plans."""
        return [t for t in (self._facts(), self._worst_steps(), self._plans()) if t.rows]

    def _facts(self) -> Table:
        fullest, busiest = int(np.argmax(self.peak_bytes)), int(np.argmax(self.busy_cycles))
        peak, busy = int(self.peak_bytes[fullest]), int(self.busy_cycles[busiest])
        capacity = self.target.bytes_per_tile
        phases = (
            f"{phase} {cycles:,} ({format_share(cycles, self.cycles)})"
            for phase, cycles in self.phase_cycles.items()
        )
        ways = (f"{way} {format_bytes(size)}" for way, size in self.traffic_bytes.items())
        facts = {
            "Simulated": f"{self.cycles:,} cycles, {format_seconds(self.seconds)} on {self.target}",
            "Phases": ", ".join(phases),
            "Traffic": f"{format_bytes(self.bytes_sent.sum(dtype=float))} sent, "
            f"{format_bytes(self.bytes_received.sum(dtype=float))} received"
            + (f"; {', '.join(ways)}" if self.link_bytes.any() or self.host_bytes.any() else ""),
            "Fullest tile": f"tile {fullest}: {format_bytes(peak)} of {format_bytes(capacity)} "
            f"({format_share(peak, capacity)}){'' if self.fits else ', DOES NOT FIT'}",
            "Busiest tile": f"tile {busiest}: busy for {busy:,} cycles; "
            f"the mean is {self.busy_cycles.mean():,.0f}",
        }
        return Table([], list(facts.items()), text_columns=2)

    def _worst_steps(self) -> Table:
        rows = [
            [
                f"{i}: {step.name}",
                f"{_times(step)}{step.cycles:,}",
                format_share(step.total_cycles, self.cycles),
                *(f"{getattr(step, f'{phase}_cycles'):,}" for phase in PHASES),
                format_bytes(step.bytes_received),
            ]
            for i, step in self._worst()
        ]
        return Table(["Worst steps", "cycles", "share", *PHASES, "received"], rows)

    def _plans(self) -> Table:
        plans = [(f"{i}: {step.name}", step.plan) for i, step in self._worst() if step.plan]
        return Table(["Step", "plan"], plans, text_columns=2)

    def _worst(self) -> list[tuple[int, StepProfile]]:
        return sorted(enumerate(self.steps), key=lambda pair: -pair[1].total_cycles)[:_WORST_STEPS]


def _times(step: StepProfile) -> str:
    return f"{step.runs:,} x " if step.runs > 1 else ""
