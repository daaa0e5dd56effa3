"""Pictures of several profiles."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from tilepad.report.plots import style
from tilepad.report.plots.style import PHASE_COLOURS
from tilepad.report.tables import format_seconds

if TYPE_CHECKING:
    from tilepad.report.profile import Profile

_LINES = (style.BLUE, style.ORANGE, style.GREEN, style.PINK, style.SKY, style.RED, "black")
_MARKERS = "os^Dv"
_ROOM_FOR_TICKS = 50  # Characters.


def plot_ranking(profiles: Mapping[Any, "Profile"], ax: Axes | None, *, is_timed: bool) -> Axes:
    ax, rows = style.axes_or_new(ax, height=1.2 + 0.3 * len(profiles)), range(len(profiles))
    left = np.zeros(len(profiles))
    units = np.array([1e6 / p.target.clock_hz if is_timed else 1 for p in profiles.values()])
    for phase, colour in PHASE_COLOURS.items():
        widths = units * [profile.phase_cycles[phase] for profile in profiles.values()]
        bars = ax.barh(rows, widths, left=left, color=colour, label=phase)
        left += widths
    notes = [
        (format_seconds(p.seconds) if is_timed else f"{p.cycles:,}")
        + ("" if p.fits else ", does not fit")
        for p in profiles.values()
    ]
    ax.bar_label(bars, notes, padding=3, fontsize="small")
    ax.set_yticks(rows, [style.as_label(label) for label in profiles])
    room = 1 + max(map(len, notes)) / 30
    ax.set(
        xlabel="simulated microseconds" if is_timed else "simulated cycles",
        xlim=(0, room * (left.max() or 1)),
        ylim=(len(rows) - 0.5, -0.5),
    )
    style.short_numbers(ax.xaxis)
    style.legend_beside(ax)
    return ax


def plot_lines(
    lines: Mapping[str, Sequence[tuple[Any, float]]], xlabel: str, ylabel: str, ax: Axes | None
) -> Axes:
    ax = style.axes_or_new(ax)
    names = list({x: None for points in lines.values() for x, _ in points})
    is_numeric = not any(isinstance(x, str) for x in names)
    places = {x: x if is_numeric else i for i, x in enumerate(names)}
    for i, (label, points) in enumerate(lines.items()):
        ax.plot(
            [places[x] for x, _ in points],
            [y for _, y in points],
            label=f" {style.as_label(label)}",  # The space keeps a leading underscore from hiding it.
            color=_LINES[i % len(_LINES)],
            marker=_MARKERS[i % len(_MARKERS)],
        )
    if not is_numeric:
        labels = [style.as_label(x) for x in names]
        is_crowded = sum(map(len, labels)) > _ROOM_FOR_TICKS
        slant: dict[str, Any] = {"rotation": 25, "ha": "right"} if is_crowded else {}
        ax.set_xticks(range(len(names)), labels, **slant)
    ax.set(xlabel=style.as_label(xlabel), ylabel=ylabel, ylim=(0, None))
    style.short_numbers(ax.yaxis)
    if len(lines) > 1:
        style.legend_beside(ax)
    return ax
