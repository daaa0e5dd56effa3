"""From the layouts of buffers to those of views, and back."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import attrs

from tilepad.errors import MappingError
from tilepad.limits import MAX_PIECES, check_limit
from tilepad.mapping import assemble
from tilepad.mapping.layout import Layout, on_one_tile
from tilepad.mapping.locate import places_by_tile
from tilepad.memo import memoised
from tilepad.program.buffer import Buffer, Kind
from tilepad.views import flat
from tilepad.views.boxes import HEAD, PLACE, Boxes, Ints, by_tag, join
from tilepad.views.nodes import Leaf, Shape, View
from tilepad.views.resolve import resolve, resolve_whole, sources
from tilepad.views.structure import structure
from tilepad_simulator import Target


@attrs.frozen(eq=False)
class Layouts:
    """Where some buffers are, on a target."""

    target: Target
    stored: Mapping[Buffer, Layout]
    anchors: Mapping[Buffer, Layout] = attrs.Factory(dict)
    """For padding that no tile stores: a layout that puts it with its nearest source element."""

    def __getitem__(self, buffer: Buffer) -> Layout:
        if buffer.kind is Kind.HOST:
            raise host_error(buffer)
        return buffer.rule if buffer.kind is Kind.SCRATCH else self.stored[buffer]  # type: ignore[return-value]

    @property
    def key(self) -> Hashable:
        """Equal for equal layouts, in the same order."""
        layouts = (*self.stored.values(), *self.anchors.values())
        return self.target, *(layout.digest for layout in layouts)

    def bytes_per_tile(self, buffer: Buffer) -> Ints:
        return self[buffer].elements_per_tile(self.target.num_tiles) * buffer.dtype.itemsize

    def of_view(self, view: View) -> Layout:
        """Where a view's elements are. Unstored padding counts as being at its anchor, if it has one."""
        if not view.size:
            return on_one_tile(0, 0)
        if isinstance(view, Leaf):
            return reshaped(self._anchored(view.source), view.source.shape, view.shape)
        return _of_view(view, {buffer: self._anchored(buffer) for buffer in sources(view)})

    def regions(self, view: View) -> Iterator[Boxes]:
        """The same, as rectangles of the view, tagged by tile and placed at their addresses.

        They come in order of tile, in chunks that share no tile.
        """
        if isinstance(view, Leaf) and view.size:
            yield from self._anchored(view.source).regions(view.shape)
        elif view.size:
            pieces = _pieces(view, {buffer: self._anchored(buffer) for buffer in sources(view)})
            yield join(list(flat.unflatten(by_tag(pieces), view.shape)))

    def _anchored(self, buffer: Buffer) -> Layout:
        return self.anchors.get(buffer) or self[buffer]


def host_error(buffer: Buffer) -> MappingError:
    return MappingError(
        f"{buffer.label} is on the host, so it has no tiles; "
        "only tp.ops.stream_in and tp.ops.stream_out can reach it"
    )


def reshaped(layout: Layout, shape: Shape, new_shape: Shape) -> Layout:
    return layout if shape == new_shape else assemble.canonical(new_shape, layout)


def _view_key(view: View, layouts: Mapping[Buffer, Layout]) -> Hashable:
    return structure([view], [*layouts]), *(layout.digest for layout in layouts.values())


@memoised(_view_key)
def _of_view(view: View, layouts: Mapping[Buffer, Layout]) -> Layout:
    return assemble.from_cover(view.shape, _pieces(view, layouts))


def _pieces(view: View, layouts: Mapping[Buffer, Layout]) -> Boxes:
    """Flat boxes of the view that each lie on one tile, tagged with it."""
    pieces = []
    first_addresses: dict[Buffer, int] = {}
    total = count = 0
    for buffer, boxes in resolve_whole(view):
        if buffer not in first_addresses:  # No two buffers are next to each other.
            first_addresses[buffer], total = total, total + buffer.size + 1
        for chunk in places_by_tile(boxes, layouts[buffer]):
            chunk[:, HEAD, PLACE] += first_addresses[buffer]
            pieces.append(chunk)
            count += len(chunk)
            check_limit(count, MAX_PIECES, f"pieces in the mapping of a view of {buffer.label}")
    return flat.tidy(join(pieces))


Part = tuple[View, Layout]
"""A view, and where the elements beneath it are to go."""


def _parts_key(buffer: Buffer, parts: Sequence[Part]) -> Hashable:
    views = structure((view for view, _ in parts), [buffer])
    return buffer.shape, views, *(layout.digest for _, layout in parts)


@memoised(_parts_key)
def from_parts(buffer: Buffer, parts: Sequence[Part]) -> Layout:
    """A buffer's layout. The first part covers all of it, and later ones paint over earlier ones."""
    view, layout = parts[0]
    if len(parts) == 1 and isinstance(view, Leaf):
        return reshaped(layout, view.shape, buffer.shape)
    layers = [cells_beneath(buffer, *part) for part in parts]
    if len(parts) == 1:
        return assemble.from_cover(buffer.shape, layers[0])
    return assemble.painted(buffer.shape, layers)


def cells_beneath(buffer: Buffer, view: View, layout: Layout) -> Boxes:
    """Flat boxes of a buffer, tagged with the tiles that the layout of a view gives them."""
    found = resolve([(view, regions) for regions in layout.regions(view.shape)])
    cells = flat.tidy(join([boxes for source, boxes in found if source is buffer]))
    if view.may_alias:
        assemble.check_one_tile_each(assemble.all_stretches([cells]), buffer.label)
    return cells
