"""Drawing a plane of tiles, with some of its cells marked."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from tilepad.dtypes import Array
from tilepad.report.marks import MARK_COLOURS
from tilepad.report.planes import Plane
from tilepad.report.plots.style import GREY, TILE_COLOURS, axes_or_new, whole_ticks

_RIGHT, _DOWN = (1, 0), (0, 1)
MOST_SAMPLES = 600
_MOST_NUMBERED = 32
_TINT = 0.6  # The rest is the tile's own colour.
_LEAST_ROOM = 1 / 18  # Of the picture's height and width.


def draw(ax: Axes | None, plane: Plane, tiles: Array, marks: Mapping[str, Array]) -> Axes:
    """`tiles`, and each mark's mask, have an entry for each of the plane's samples."""
    down, across = plane.down, plane.across
    ax = axes_or_new(ax, height=4.5 if plane.shape[down] > 1 else 2)
    steps = plane.step(across, MOST_SAMPLES), plane.step(down, MOST_SAMPLES)
    extent = -0.5, tiles.shape[1] * steps[0] - 0.5, tiles.shape[0] * steps[1] - 0.5, -0.5
    shown: dict[str, Any] = {"extent": extent, "interpolation": "nearest"}
    shown["aspect"] = "equal" if 1 / 3 < plane.shape[down] / plane.shape[across] < 3 else "auto"
    colours = TILE_COLOURS.with_extremes(bad=GREY)
    image = ax.imshow(np.ma.masked_less(tiles, 0), colours, **shown)
    whole_ticks(ax.xaxis, ax.yaxis, ax.figure.colorbar(image, ax=ax, label="tile").ax.yaxis)
    _outline(ax, tiles, steps, "white", 0.5)
    _number(ax, np.where(np.any([*marks.values()], axis=0), -1, tiles), steps, image)
    keys = [Patch(color=GREY, label="on no tile")] if (tiles < 0).any() else []
    for mark, mask in marks.items():
        if mask.any():
            colour = MARK_COLOURS[mark]
            ax.imshow(np.ma.masked_equal(mask, 0), ListedColormap([colour]), alpha=_TINT, **shown)
            _outline(ax, mask, steps, colour, 1.5)
            keys.append(Patch(facecolor=(colour, _TINT), edgecolor=colour, label=mark))
    if keys:
        above: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
        ax.legend(handles=keys, ncols=len(keys), frameon=False, **above)

    ax.set_ylabel(plane.labels[0])
    ax.set_xlabel(plane.labels[1])
    return ax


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
            colour = "white" if image.norm(tile) > 0.4 else "black"
            ax.text(x * steps[0], y * steps[1], str(tile), color=colour, ha="center", va="center")
