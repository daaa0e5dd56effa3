"""A tensor, coloured by tile."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from tilepad.dtypes import Array
from tilepad.errors import AxisError, ShapeError
from tilepad.host.transfer import gather
from tilepad.mapping import TileMapping
from tilepad.report.plots.style import GREY, RED, axes_or_new, whole_ticks
from tilepad.views import nodes
from tilepad.views.padding_mask import IS_PADDING, padding_mask
from tilepad.views.spelling import as_axes

_RIGHT, _DOWN = (1, 0), (0, 1)
_MOST_SAMPLES = 600
_MOST_NUMBERED = 32
_LEAST_ROOM = 1 / 18  # Of the picture's height and width.


def plot_mapping(
    mapping: TileMapping, ax: Axes | None = None, axes: Sequence[int] | None = None
) -> Axes:
    if 0 in mapping.shape:
        raise ShapeError(f"a tensor of shape {mapping.shape} has no elements to draw")
    shape = (1,) * (2 - len(mapping.shape)) + mapping.shape
    down, across = _plane(shape, axes)
    picks = [range(n // 2, n // 2 + 1) for n in shape]
    for axis in (down, across):
        picks[axis] = range(0, shape[axis], -(-shape[axis] // _MOST_SAMPLES))
    indices = np.ravel_multi_index(np.ix_(*picks), shape)
    tiles, padding = (
        np.moveaxis(sample, (down, across), (0, 1)).reshape(len(picks[down]), -1)
        for sample in (mapping.layout.tiles_at(indices), _padding(mapping, shape, picks))
    )

    ax = axes_or_new(ax, height=4.5 if shape[down] > 1 else 2)
    steps = picks[across].step, picks[down].step
    extent = -0.5, tiles.shape[1] * steps[0] - 0.5, tiles.shape[0] * steps[1] - 0.5, -0.5
    shown: dict[str, Any] = {"extent": extent, "interpolation": "nearest"}
    shown["aspect"] = "equal" if 1 / 3 < shape[down] / shape[across] < 3 else "auto"
    colours = colormaps["viridis"].with_extremes(bad=GREY)
    image = ax.imshow(np.ma.masked_less(tiles, 0), colours, **shown)
    whole_ticks(ax.xaxis, ax.yaxis, ax.figure.colorbar(image, ax=ax, label="tile").ax.yaxis)
    _outline(ax, tiles, steps, "white", 0.5)
    _number(ax, np.where(padding, -1, tiles), steps, image)
    keys = [Patch(color=GREY, label="on no tile")] if (tiles < 0).any() else []
    if padding.any():
        ax.imshow(np.ma.masked_equal(padding, 0), ListedColormap(["white"]), alpha=0.45, **shown)
        _outline(ax, padding, steps, RED, 1.5)
        keys.append(Patch(facecolor="#FFFFFF", edgecolor=RED, label="padding (paler)"))
    if keys:
        ax.legend(handles=keys, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)

    skipped = len(shape) - len(mapping.shape)
    others = [
        f"axis {a} at {picks[a][0]}"
        for a, n in enumerate(shape)
        if a not in (down, across) and n > 1
    ]
    note = f" ({', '.join(others)})" if others else ""
    ax.set_xlabel(f"index on axis {across - skipped}{note}" if across >= skipped else "")
    ax.set_ylabel(f"index on axis {down - skipped}" if down >= skipped else "")
    return ax


def _plane(shape: nodes.Shape, axes: Sequence[int] | None) -> tuple[int, ...]:
    if axes is None:  # The two longest, and of equals the last.
        return tuple(sorted(sorted(range(len(shape)), key=lambda axis: shape[axis])[-2:]))
    plane = as_axes(axes, len(shape), "the tensor")
    if len(plane) != 2:
        raise AxisError(f"a picture has two axes, not {axes}")
    return plane


def _padding(mapping: TileMapping, shape: nodes.Shape, picks: Sequence[range]) -> Array:
    if mapping.view is None:
        return np.zeros([len(pick) for pick in picks], bool)
    mask = nodes.reshape(padding_mask(mapping.view), shape)
    for axis, pick in enumerate(picks):
        mask = nodes.take(mask, axis, pick)
    return gather(mask, lambda source: np.array(source is IS_PADDING), np.dtype(bool))


def _outline(ax: Axes, values: Array, steps: tuple[int, int], colour: str, width: float) -> None:
    """Lines between unlike neighbours, unless there are so many that they would hide the colours."""
    # The corner, as (x, y), at which each line starts.
    across = np.argwhere(values[1:] != values[:-1])[:, ::-1] + _DOWN
    down = np.argwhere(values[:, 1:] != values[:, :-1])[:, ::-1] + _RIGHT
    starts, ends = np.vstack([across, down]), np.vstack([across + _RIGHT, down + _DOWN])
    if values.size > 2000 and len(starts) > values.size / 4:
        return
    lines = np.stack([starts, ends], axis=1) * steps - 0.5
    ax.add_collection(LineCollection(list(lines), colors=colour, linewidths=width), autolim=False)


def _number(ax: Axes, tiles: Array, steps: tuple[int, int], image: Any) -> None:
    """If the tiles are few, write the number of each that has one roomy patch in its middle."""
    present = np.unique(tiles[tiles >= 0])
    for tile in present if len(present) <= _MOST_NUMBERED else ():
        places = np.argwhere(tiles == tile)
        extent = np.ptp(places, axis=0) + 1
        is_one_patch = 2 * len(places) > extent.prod()
        if is_one_patch and (extent >= _LEAST_ROOM * np.array(tiles.shape)).all():
            y, x = places[np.abs(places - places.mean(axis=0)).sum(axis=1).argmin()]
            colour = "white" if image.norm(tile) < 0.6 else "black"
            ax.text(x * steps[0], y * steps[1], str(tile), color=colour, ha="center", va="center")
