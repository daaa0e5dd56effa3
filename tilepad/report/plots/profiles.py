"""Pictures of a profile."""

import bisect
import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.patches import Patch

from tilepad.dtypes import Array
from tilepad.errors import ShapeError
from tilepad.report.gaps import Gaps
from tilepad.report.plots import style
from tilepad.report.plots.style import PHASE_COLOURS
from tilepad.report.tables import format_share

if TYPE_CHECKING:
    from tilepad.report.profile import Profile

_MEMORY_COLOURS = (
    style.BLUE, style.SKY, style.ORANGE, style.GREEN, style.PINK, style.YELLOW, style.GREY,
)  # fmt: skip
_MOST_BARS = 200  # So that one tall bar is still a pixel wide.
_PARTED_SHARE = 0.02
_CHARACTERS_ACROSS = 55


def plot_chip(profile: "Profile", values: Array, label: str, ax: Axes | None) -> Axes:
    """Each IPU is a rectangle of its tiles, row by row. Several are laid out as their ladder is."""
    target = profile.target
    if values.shape != (target.num_tiles,) or values.dtype.kind not in "biuf":
        raise ShapeError(
            f"a heat map needs one number for each of {target.num_tiles} tiles, "
            f"not {values.dtype} of shape {values.shape}"
        )
    width = math.ceil(math.sqrt(target.tiles_per_ipu))
    height = -(-target.tiles_per_ipu // width)
    down = min(target.ipus, 2 if target.ipus <= 8 else 4)
    across, gap = -(-target.ipus // down), max(1, height // 4) if target.ipus > 1 else 0
    picture = np.full((down * (height + gap), across * (width + gap) - gap), np.nan)
    ax = style.axes_or_new(ax, height=4.5)
    for ipu, figures in enumerate(values.reshape(target.ipus, -1)):
        top, left = ipu % down * (height + gap) + gap, ipu // down * (width + gap)
        rows, columns = np.divmod(np.arange(len(figures)), width)
        picture[top + rows, left + columns] = figures
        if gap and target.ipus <= 16:
            ax.text(left - 0.5, top - 0.7, f"IPU {ipu}", fontsize="small", va="bottom")
    image = ax.imshow(picture, interpolation="nearest", vmin=min(0, values.min()))
    bar = ax.figure.colorbar(image, ax=ax, label=style.as_label(label))
    style.short_numbers(bar.ax.yaxis)
    if gap:
        ax.set(xticks=[], yticks=[], frame_on=False)
        ax.set_xlabel(f"tiles of each IPU, in rows of {width}")
    else:
        style.whole_ticks(ax.xaxis, ax.yaxis)
        ax.set(xlabel="column", ylabel=f"row (tile = {width} x row + column)")
    return ax


def plot_timeline(profile: "Profile", ax: Axes | None) -> Axes:
    ax = style.axes_or_new(ax, height=min(6, 1.8 + 0.25 * profile.target.ipus))
    kept = Gaps(profile).first_rounds()
    places = [0, *itertools.accumulate(end - start for start, end in kept)]
    bars: dict[tuple[int, str], list[tuple[int, int]]] = {}
    spans = [(s, step) for step in profile.steps for s in step.spans if s.start_cycle < s.end_cycle]
    names = []
    for span, step in spans:
        period = bisect.bisect(kept, span.start_cycle, key=lambda each: each[0]) - 1
        start = places[period] + span.start_cycle - kept[period][0]
        names.append((step.title, span.ipu, start, span.end_cycle - span.start_cycle))
        for phase in PHASE_COLOURS:
            cycles = getattr(span, f"{phase}_cycles")
            bars.setdefault((span.ipu, phase), []).append((start, cycles))
            start += cycles
    for (ipu, phase), periods in bars.items():
        ax.broken_barh(
            periods, (ipu - 0.3, 0.6), color=PHASE_COLOURS[phase], linewidth=0, antialiased=False
        )
    total = max(1, places[-1])
    # A line beside a short step would hide it, so only long ones are parted from each other.
    long = {
        (ipu, start, cycles) for _, ipu, start, cycles in names if cycles > _PARTED_SHARE * total
    }
    edges = {(ipu, start) for ipu, start, _ in long} & {(ipu, start + n) for ipu, start, n in long}
    lanes, starts = np.reshape(sorted(edges), (-1, 2)).T
    ax.vlines(starts, lanes - 0.3, lanes + 0.3, "white", linewidth=0.8)
    for name, ipu, start, cycles in names:  # Only the first lane has room above it for names.
        label = style.as_label(name)
        if ipu == 0 and cycles / total > (len(label) + 1) / _CHARACTERS_ACROSS:
            ax.text(start + cycles / 2, -0.33, label, ha="center", va="bottom")
    left_out = profile.cycles - places[-1]
    share = format_share(left_out, profile.cycles)
    loops = f", with each loop drawn once: {share} of the time is left out" if left_out else ""
    ax.set(xlabel=f"simulated cycles{loops}", ylabel="IPU")
    ax.set(xlim=(0, total), ylim=(profile.target.ipus - 0.5, -0.6 - profile.target.ipus / 12))
    ax.set_yticks(range(0, profile.target.ipus, -(-profile.target.ipus // 16)))
    style.short_numbers(ax.xaxis)
    keys = [Patch(color=colour, label=phase) for phase, colour in PHASE_COLOURS.items()]
    style.legend_beside(ax, handles=keys)
    return ax


def plot_phases(profile: "Profile", ax: Axes | None) -> Axes:
    ax = style.axes_or_new(ax)
    layers = {phase: getattr(profile, f"{phase}_cycles") for phase in reversed(PHASE_COLOURS)}
    _stack(ax, layers, PHASE_COLOURS, worst=profile.busy_cycles)
    ax.set(xlabel="tile", ylabel="simulated cycles")
    style.short_numbers(ax.yaxis)
    return ax


def plot_traffic(profile: "Profile", ax: Axes | None) -> Axes:
    ax, traffic = style.axes_or_new(ax, height=4.5), profile.traffic_between_tiles
    edge = profile.target.num_tiles - 0.5
    most = max(2, traffic.max())
    norm = LogNorm(min(traffic[traffic > 0].min(initial=most), most / 10), most)
    image = ax.imshow(
        np.ma.masked_equal(traffic, 0),
        norm=norm,
        extent=(-0.5, edge, edge, -0.5),
        interpolation="nearest",
    )
    is_banded = len(traffic) < profile.target.num_tiles
    bands = f", between {len(traffic)} bands of tiles" if is_banded else ""
    ax.figure.colorbar(image, ax=ax, label=f"bytes{bands} (white: none)")
    ax.set(xlabel="receiving tile", ylabel="sending tile")
    style.whole_ticks(ax.xaxis, ax.yaxis)
    return ax


def plot_memory(profile: "Profile", ax: Axes | None) -> Axes:
    return _memory(profile, profile.memory_bytes, "tile, at its fullest", ax)


def plot_memory_over_steps(profile: "Profile", ax: Axes | None) -> Axes:
    layers = {
        category: np.array([step.memory_bytes[category] for step in profile.steps] or [0])
        for category in profile.memory_bytes
    }
    return _memory(profile, layers, "step, on its fullest tile", ax)


def _memory(profile: "Profile", layers: dict[str, Array], xlabel: str, ax: Axes | None) -> Axes:
    ax, capacity = style.axes_or_new(ax), profile.target.bytes_per_tile
    total = np.sum(list(layers.values()), axis=0)
    if total.max() > capacity / 4:
        ax.axhline(capacity, color=style.RED, linestyle="--", label="capacity")
    else:  # The line would flatten the picture.
        ax.plot([], [], " ", label=f"at most {total.max() / capacity:.1%}\nof capacity")
    colours = dict(zip(layers, _MEMORY_COLOURS, strict=True))
    _stack(ax, {name: layer for name, layer in layers.items() if layer.any()}, colours, worst=total)
    ax.set(xlabel=xlabel, ylabel="memory")
    style.short_numbers(ax.yaxis, "B")
    return ax


def _stack(ax: Axes, layers: dict[str, Array], colours: dict[str, Any], worst: Array) -> None:
    """Stacked bars. Where there are too many, each stands for the worst of its neighbours."""
    edges = np.linspace(0, len(worst), min(len(worst), _MOST_BARS) + 1).astype(int)
    picks = [start + np.argmax(worst[start:stop]) for start, stop in itertools.pairwise(edges)]
    base = np.zeros(len(picks))
    for name, layer in layers.items():
        top = base + layer[picks]
        ax.stairs(
            top, edges - 0.5, baseline=base, fill=True, color=colours[name], label=name, linewidth=0
        )
        base = top
    ax.set_ylim(bottom=0)
    style.whole_ticks(ax.xaxis)
    style.legend_beside(ax, reverse=True)
