"""From the layouts of buffers to those of views, and back."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import attrs

from tilepad.errors import MappingError
from tilepad.mapping import assemble
from tilepad.mapping.following import layout_of, pieces_of, repainted
from tilepad.mapping.layout import Layout, on_one_tile
from tilepad.mapping.site import Site
from tilepad.mapping.storage import Storage, storage_of
from tilepad.memo import memoised
from tilepad.program.buffer import Buffer, Kind
from tilepad.views import flat, nodes
from tilepad.views.boxes import Boxes, Ints, by_tag, join
from tilepad.views.nodes import Leaf, Shape, View
from tilepad.views.resolve import resolve, sources
from tilepad.views.structure import structure
from tilepad_simulator import Target


@attrs.frozen(eq=False)
class Layouts:
    """Where some buffers are, on a target."""

    target: Target
    stored: Mapping[Buffer, Layout]
    anchors: Mapping[Buffer, Layout] = attrs.Factory(dict)
    """For padding that no tile stores: a layout that puts it with its nearest source element."""
    site: Site | None = None
    """That of an op whose steps are being counted. Its scratch space is in the site's own numbers."""

    def __getitem__(self, buffer: Buffer) -> Layout:
        if buffer.kind is Kind.HOST:
            raise host_error(buffer)
        if buffer.kind is not Kind.SCRATCH:
            return self.stored[buffer]
        assert isinstance(buffer.rule, Layout)
        return self.site.outward(buffer.rule) if self.site else buffer.rule

    @property
    def key(self) -> Hashable:
        """Equal for equal layouts, in the same order."""
        layouts = (*self.stored.values(), *self.anchors.values())
        return self.target, *(layout.digest for layout in layouts)

    def bytes_per_tile(self, buffer: Buffer) -> Ints:
        """Slack and ghost cells included."""
        return self[buffer].slots_per_tile(self.target.num_tiles) * buffer.dtype.itemsize

    def storage_of(self, view: View) -> Storage:
        """How a view's elements lie in memory."""
        return storage_of(
            view, lambda b: self[b].storage if b in self.stored or b.kind is Kind.SCRATCH else None
        )

    def of_view(self, view: View, storage: Storage | None = None) -> Layout:
        """Where a view's elements are. Unstored padding counts as being at its anchor, if it has one.

        They lie as they do in their buffers, unless `storage` is given.
        """
        if not view.size:
            return on_one_tile(0, 0)
        if isinstance(view, Leaf) and view.shape == view.source.shape and not storage:
            return self._anchored(view.source)
        return _of_view(view, {buffer: self._anchored(buffer) for buffer in sources(view)}, storage)

    def regions(self, view: View) -> Iterator[Boxes]:
        """The same, as rectangles of the view, tagged by tile and placed at their addresses.

        They come in order of tile, in chunks that share no tile.
        """
        if isinstance(view, Leaf) and view.size:
            yield from self._anchored(view.source).regions(view.shape)
        elif view.size:
            pieces = pieces_of(view, {buffer: self._anchored(buffer) for buffer in sources(view)})
            yield flat.unflatten_all(by_tag(pieces), view.shape)

    def _anchored(self, buffer: Buffer) -> Layout:
        return self.anchors.get(buffer) or self[buffer]


def host_error(buffer: Buffer) -> MappingError:
    return MappingError(
        f"{buffer.label} is on the host, so it has no tiles; "
        "only tp.ops.stream_in and tp.ops.stream_out can reach it"
    )


def reshaped(layout: Layout, shape: Shape, new_shape: Shape) -> Layout:
    return layout if shape == new_shape else assemble.canonical(new_shape, layout)


def _view_key(view: View, layouts: Mapping[Buffer, Layout], storage: Storage | None) -> Hashable:
    return structure([view], [*layouts]), storage, *(layout.digest for layout in layouts.values())


_of_view = memoised(_view_key)(layout_of)

Part = tuple[View, Layout]
"""A view, and where the elements beneath it are to go."""


def _parts_key(buffer: Buffer, parts: Sequence[Part]) -> Hashable:
    views = structure((view for view, _ in parts), [buffer])
    return buffer.shape, views, *(layout.digest for _, layout in parts)


@memoised(_parts_key)
def from_parts(buffer: Buffer, parts: Sequence[Part]) -> Layout:
    """A buffer's layout. The first part covers all of it, and later ones paint over its tiles."""
    view, layout = parts[0]
    if isinstance(view, Leaf):
        whole = reshaped(layout, view.shape, buffer.shape)
    elif layout.storage:
        beneath = nodes.undone(view, nodes.leaf(layout, view.shape))
        whole = reshaped(layout_of(beneath, {layout: layout}), beneath.shape, buffer.shape)
    else:
        whole = assemble.from_cover(buffer.shape, cells_beneath(buffer, view, layout))
    if len(parts) == 1:
        return whole
    return repainted(whole, buffer.shape, [cells_beneath(buffer, *part) for part in parts[1:]])


def cells_beneath(buffer: Buffer, view: View, layout: Layout) -> Boxes:
    """Flat boxes of a buffer, tagged with the tiles that the layout of a view gives them."""
    found = resolve([(view, regions) for regions in layout.regions(view.shape)])
    cells = flat.tidy(join([boxes for source, boxes in found if source is buffer]))
    if view.may_alias:
        assemble.check_one_tile_each(assemble.all_stretches([cells]), buffer.label)
    return cells
