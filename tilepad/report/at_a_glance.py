"""The tables that a profile prints as."""

from typing import TYPE_CHECKING

import numpy as np

from tilepad.report.step import PHASES, StepProfile
from tilepad.report.tables import Table, format_bytes, format_seconds, format_share

if TYPE_CHECKING:
    from tilepad.report.profile import Profile

_WORST_STEPS = 5


def tables_of(profile: "Profile") -> list[Table]:
    return [each for each in (_facts(profile), _worst_steps(profile), _plans(profile)) if each.rows]


def _facts(profile: "Profile") -> Table:
    fullest, busiest = int(np.argmax(profile.peak_bytes)), int(np.argmax(profile.busy_cycles))
    peak, busy = int(profile.peak_bytes[fullest]), int(profile.busy_cycles[busiest])
    capacity = profile.target.bytes_per_tile
    phases = (
        f"{phase} {cycles:,} ({format_share(cycles, profile.cycles)})"
        for phase, cycles in profile.phase_cycles.items()
    )
    ways = (f"{way} {format_bytes(size)}" for way, size in profile.traffic_bytes.items())
    facts = {
        "Simulated": f"{profile.cycles:,} cycles, {format_seconds(profile.seconds)} on {profile.target}",
        "Phases": ", ".join(phases),
        "Traffic": f"{format_bytes(profile.bytes_sent.sum(dtype=float))} sent, "
        f"{format_bytes(profile.bytes_received.sum(dtype=float))} received"
        + (f"; {', '.join(ways)}" if profile.link_bytes.any() or profile.host_bytes.any() else ""),
        "Fullest tile": f"tile {fullest}: {format_bytes(peak)} of {format_bytes(capacity)} "
        f"({format_share(peak, capacity)}){'' if profile.fits else ', DOES NOT FIT'}",
        "Busiest tile": f"tile {busiest}: busy for {busy:,} cycles; "
        f"the mean is {profile.busy_cycles.mean():,.0f}",
    }
    return Table([], list(facts.items()), text_columns=2)


def _worst_steps(profile: "Profile") -> Table:
    rows = [
        [
            f"{i}: {step.title}",
            f"{_times(step)}{step.cycles:,}",
            format_share(step.total_cycles, profile.cycles),
            *(f"{getattr(step, f'{phase}_cycles'):,}" for phase in PHASES),
            format_bytes(step.bytes_received),
        ]
        for i, step in _worst(profile)
    ]
    return Table(["Worst steps", "cycles", "share", *PHASES, "received"], rows)


def _plans(profile: "Profile") -> Table:
    plans = [(f"{i}: {step.title}", step.plan) for i, step in _worst(profile) if step.plan]
    return Table(["Step", "plan"], plans, text_columns=2)


def _worst(profile: "Profile") -> list[tuple[int, StepProfile]]:
    return sorted(enumerate(profile.steps), key=lambda pair: -pair[1].total_cycles)[:_WORST_STEPS]


def _times(step: StepProfile) -> str:
    return f"{step.runs:,} x " if step.runs > 1 else ""
