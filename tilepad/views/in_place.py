"""Whether an element-wise op can write a view as it reads another."""

from tilepad.views import flat, nodes
from tilepad.views.boxes import COUNT, HEAD, OFFSET, PITCH, PLACE, STEP, sizes
from tilepad.views.nodes import View
from tilepad.views.overlap import move_together
from tilepad.views.resolve import resolve, resolve_whole, sources
from tilepad.views.stretches import count_distinct
from tilepad.views.structure import structure


def meets_only_in_place(read: View, written: View) -> bool:
    """Whether each element that both hold is at the same place in both. It may err towards no."""
    if read.size != written.size or not move_together([read, written]):
        return False
    read = nodes.reshape(read, written.shape)
    buffers = sources(written)
    if structure([read], buffers) == structure([written], buffers):
        return True
    others = read.size - _count_in_place(read, written)
    return not others or count_distinct([read, written]) == written.size + others


def _count_in_place(read: View, written: View) -> int:
    """Look up each written element's place in `read`, and see whether that gives it back."""
    count = 0
    for source, boxes in resolve_whole(written):
        places = flat.unflatten(flat.swap_sides(boxes), written.shape)
        for other, found in resolve([(read, chunk) for chunk in places]):
            heads, rows = found[:, HEAD], found[:, 1:]
            in_step = ((rows[..., STEP] == rows[..., PITCH]) | (rows[..., COUNT] == 1)).all(axis=1)
            is_same = in_step & (heads[:, OFFSET] == heads[:, PLACE]) & (other is source)
            count += int(sizes(found)[is_same].sum())
    return count
