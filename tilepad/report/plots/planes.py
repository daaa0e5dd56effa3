"""A plane through an array of tiles, sampled if it is large."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from tilepad.dtypes import Array
from tilepad.errors import AxisError, ShapeError
from tilepad.report.plots.style import GREY, axes_or_new, whole_ticks
from tilepad.views.nodes import Shape
from tilepad.views.spelling import as_axes

_RIGHT, _DOWN = (1, 0), (0, 1)
_MOST_SAMPLES = 600
_MOST_NUMBERED = 32
_LEAST_ROOM = 1 / 18  # Of the picture's height and width.


@attrs.frozen(kw_only=True)
class Mark:
    """How to pick out some of the samples."""

    label: str
    tint: str
    outline: str


@attrs.frozen
class Plane:
    shape: Shape
    """The array's, but a scalar or a vector is one row."""
    down: int
    across: int

    @classmethod
    def of(cls, shape: Shape, axes: Sequence[int] | None, preference: Sequence[int]) -> Self:
        """By default, the two axes that are most preferred, and of equals the last."""
        if 0 in shape:
            raise ShapeError("a tensor with no elements cannot be drawn")
        shape, preference = _two_or_more(shape, 1), _two_or_more(preference, 0)
        if axes is None:
            axes = sorted(sorted(range(len(shape)), key=preference.__getitem__)[-2:])
        if len(plane := as_axes(axes, len(shape), "the tensor")) != 2:
            raise AxisError(f"a picture has two axes, not {len(plane)}")
        return cls(shape, *plane)

    def step(self, axis: int) -> int:
        """How many indices one sample stands for."""
        return -(-self.shape[axis] // _MOST_SAMPLES)

    def picks(self, through: Sequence[int]) -> list[range]:
        """The indices to sample along each axis, for the plane through a point."""
        picks = [range(index, index + 1) for index in _two_or_more(through, 0)]
        for axis in (self.down, self.across):
            picks[axis] = range(0, self.shape[axis], self.step(axis))
        return picks

    def draw(
        self,
        ax: Axes | None,
        picks: Sequence[range],
        tiles: Array,
        marks: Mapping[Mark, Array],
        unit: str,
        names: Sequence[str],
    ) -> Axes:
        """`tiles`, and each mark's mask, have an entry for each of the samples picked."""
        down, across = self.down, self.across
        tiles, *masks = (
            np.moveaxis(sample, (down, across), (0, 1)).reshape(len(picks[down]), -1)
            for sample in (tiles, *marks.values())
        )
        ax = axes_or_new(ax, height=4.5 if self.shape[down] > 1 else 2)
        steps = self.step(across), self.step(down)
        extent = -0.5, tiles.shape[1] * steps[0] - 0.5, tiles.shape[0] * steps[1] - 0.5, -0.5
        shown: dict[str, Any] = {"extent": extent, "interpolation": "nearest"}
        shown["aspect"] = "equal" if 1 / 3 < self.shape[down] / self.shape[across] < 3 else "auto"
        colours = colormaps["viridis"].with_extremes(bad=GREY)
        image = ax.imshow(np.ma.masked_less(tiles, 0), colours, **shown)
        whole_ticks(ax.xaxis, ax.yaxis, ax.figure.colorbar(image, ax=ax, label="tile").ax.yaxis)
        _outline(ax, tiles, steps, "white", 0.5)
        _number(ax, np.where(np.any(masks, axis=0), -1, tiles), steps, image)
        keys = [Patch(color=GREY, label="on no tile")] if (tiles < 0).any() else []
        for mark, mask in zip(marks, masks, strict=True):
            if mask.any():
                ax.imshow(
                    np.ma.masked_equal(mask, 0), ListedColormap([mark.tint]), alpha=0.45, **shown
                )
                _outline(ax, mask, steps, mark.outline, 1.5)
                keys.append(
                    Patch(facecolor=(mark.tint, 0.45), edgecolor=mark.outline, label=mark.label)
                )
        if keys:
            above: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
            ax.legend(handles=keys, ncols=len(keys), frameon=False, **above)

        names = _two_or_more(names, "")
        fixed = (a for a, n in enumerate(self.shape) if a not in (down, across) and n > 1)
        note = ", ".join(f"{names[axis]} at {picks[axis][0]}" for axis in fixed)
        ax.set_xlabel(names[across] and f"{unit} on {names[across]}" + (note and f" ({note})"))
        ax.set_ylabel(names[down] and f"{unit} on {names[down]}")
        return ax


def _two_or_more(entries: Sequence[Any], filler: Any) -> tuple[Any, ...]:
    return (filler,) * (2 - len(entries)) + tuple(entries)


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
