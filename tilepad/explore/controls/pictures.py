"""Small pictures, made straight from arrays, since a matplotlib figure would not keep up."""

import base64
import html
import io
import math
from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb
from matplotlib.image import imsave

from tilepad.dtypes import Array
from tilepad.explore.controls.code import views
from tilepad.explore.controls.figures import key
from tilepad.explore.controls.subjects import is_mappable
from tilepad.graph import Tensor
from tilepad.mapping import TileMapping
from tilepad.planning.placement import Placement
from tilepad.program import Kind, buffers_of
from tilepad.report.marks import MARK_COLOURS
from tilepad.report.pictures import picture_of, storage_picture_of
from tilepad.report.planes import Elements
from tilepad.report.plots.style import GREY, TILE_COLOURS
from tilepad.report.profile import Profile
from tilepad.views.nodes import unpadded

_PIXELS = 200
_LOAD = colormaps["viridis"]
_TINT = 0.85  # The rest is the tile's own colour.


def pictures(x: Tensor, placement: Placement, profile: Profile) -> str:
    mapping = placement.snapshot(x.view)
    drawn = "".join([_whole(mapping), *_close_ups(x, placement), _of_load(profile)])
    return (
        f"<p><b>This tensor:</b> {mapping.describe()}</p>"
        f'<div class="tilepad-pictures">{drawn}</div>'
    )


def _whole(mapping: TileMapping) -> str:
    plane, count = Elements.plane_of(mapping.shape, None, mapping.shape), mapping.num_tiles
    samples = (plane.samples(axis, _PIXELS) for axis in (plane.down, plane.across))
    tiles, marks = Elements(plane, mapping.layout.tiles_at, mapping.view).cells(*samples)
    scale = _scale("tile 0", [TILE_COLOURS(0.0), TILE_COLOURS(1.0)], f"{count - 1:,}")
    return _of_tiles("Mapping", tiles, marks, count, scale + _axes(*plane.labels))


def _close_ups(x: Tensor, placement: Placement) -> Iterator[str]:
    """Of any padding, ghost cells and slack, which may be too thin to show in the whole."""
    close_ups = {}
    source = max(buffers_of(x), key=lambda buffer: (buffer.kind is not Kind.PADDING, buffer.size))
    pads = (y for y in (x, *views(x.graph)) if unpadded(y.view) is not y.view)
    if padded := [y for y in pads if is_mappable(y) and source in buffers_of(y)]:
        layouts = placement.layouts(buffers_of(padded[0]))
        close_ups["Padding, close up"] = picture_of(padded[0].view, layouts, ([], []))
    if stored := storage_picture_of(placement.snapshot(source.view)):
        close_ups["Storage, close up"] = stored
    for title, each in close_ups.items():
        note = _axes(each.row_label, each.column_label)
        if each.rows[-1] >= len(each.rows) or each.columns[-1] >= len(each.columns):
            note += "Inner parts are left out."
        yield _of_tiles(title, each.tiles, each.marks, placement.target.num_tiles, note)


def _of_tiles(title: str, tiles: Array, marks: Mapping[str, Array], count: int, note: str) -> str:
    colours = TILE_COLOURS(tiles / max(1, count - 1))[..., :3]
    colours[tiles < 0] = to_rgb(GREY)
    keys = ""
    for mark, mask in ((mark, mask) for mark, mask in marks.items() if mask.any()):
        colours[mask] += _TINT * (to_rgb(MARK_COLOURS[mark]) - colours[mask])
        keys += key(MARK_COLOURS[mark], mark + (", on no tile" if (tiles[mask] < 0).all() else ""))
    pixels = np.ix_(*(np.arange(_PIXELS) * length // _PIXELS for length in tiles.shape))
    colours, tiles = colours[pixels], tiles[pixels]
    for axis in (
        0,
        1,
    ):  # Lines between tiles, unless they are so many that they would hide the rest.
        edges = np.diff(tiles, axis=axis, prepend=tiles.take([0], axis)) != 0
        if edges.mean() < 1 / 3:
            colours[edges] = (colours[edges] + 1) / 2
    return _figure(title, colours, note + f"<div>{keys}</div>")


def _of_load(profile: Profile) -> str:
    """Each IPU is a rectangle of its tiles, row by row."""
    target, busy = profile.target, profile.busy_cycles
    colours = _LOAD(busy / max(1, busy.max())).reshape(target.ipus, -1, 4)
    chips = _in_rows(colours.swapaxes(0, 1))  # By row, column and IPU.
    if target.ipus > 1:  # Enlarged, so that the gaps between IPUs are thin.
        scale = max(1, _PIXELS // 4 // len(chips))
        chips = np.pad(chips.repeat(scale, 0).repeat(scale, 1), [(1, 1), (1, 1), (0, 0), (0, 0)])
    machine = _in_rows(np.moveaxis(chips, 2, 0)).swapaxes(1, 2)
    picture = machine.reshape(math.prod(machine.shape[:2]), -1, 4)
    note = _scale("0", [_LOAD(each) for each in np.linspace(0, 1, 6)], f"{busy.max():,}")
    return _figure(
        "Load", picture, f"{note}Each tile's busy cycles. The mean is {busy.mean():,.0f}."
    )


def _in_rows(cells: Array) -> Array:
    """Fold the first axis into a near square, whose spare cells are clear."""
    width = math.ceil(math.sqrt(len(cells)))
    spare = np.zeros((-len(cells) % width, *cells.shape[1:]))
    return np.concatenate([cells, spare]).reshape(-1, width, *cells.shape[1:])


def _scale(low: str, colours: list[tuple[float, float, float, float]], high: str) -> str:
    bar = f'<i style="background:linear-gradient(90deg,{",".join(map(to_hex, colours))})"></i>'
    return f'<span class="tilepad-scale">{low}{bar}{high}</span>'


def _axes(down: str, across: str) -> str:
    words = f"Down: {down}. " * bool(down) + f"Across: {across}." * bool(across)
    return f"<div>{html.escape(words.replace('index on ', '').replace('slot on ', ''))}</div>"


def _figure(title: str, colours: Array, caption: str) -> str:
    imsave(png := io.BytesIO(), np.ascontiguousarray(colours), format="png", origin="upper")
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return (
        f'<figure><b>{title}</b><img alt="{title}" src="{source}">'
        f"<figcaption>{caption}</figcaption></figure>"
    )
