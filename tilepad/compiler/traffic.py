"""The one analysis of what a stage's reads cost: exchange, rearrangement and buffers."""

import attrs
import numpy as np

from simulator import Port, Step, Target, costs
from tilepad.compiler import tally
from tilepad.compiler.selection import check_size
from tilepad.compiler.tally import BYTES, COPY, FILL, PIECES, RECEIVE, SEND, STRIDED_UNITS, UNITS
from tilepad.errors import MappingError
from tilepad.graph.buffer import Buffer
from tilepad.graph.placement import Placement
from tilepad.mapping.layout import FILLED
from tilepad.mapping.locate import locate
from tilepad.ops.base import Stage
from tilepad.views import flat
from tilepad.views.boxes import COUNT, HEAD, OWNER, PITCH, STEP, TAG, Boxes, Ints
from tilepad.views.resolve import resolve

_MOST_SUBJECTS = 16
OTHERS = "other tensors"


@attrs.frozen(eq=False)
class Traffic:
    """What every tile does in one stage."""

    target: Target
    total: Ints
    """A tally: see `tilepad.compiler.tally`."""
    by_subject: dict[str, Ints]
    """The part of the total that is owed to each tensor read, by its label."""
    kernel_cycles: Ints
    read: tuple[Buffer, ...]

    def port(self, activity: int) -> Port:
        return Port(words=self.total[:, activity, UNITS], fragments=self.total[:, activity, PIECES])

    def cycles(self, activity: int) -> Ints:
        if activity in (SEND, RECEIVE):
            return costs.port_cycles(self.target, self.port(activity))
        strided = self.total[:, activity, STRIDED_UNITS]
        straight = self.total[:, activity, UNITS] - strided
        if activity == COPY:
            return costs.copy_cycles(self.target, straight, strided)
        itemsize = min((buffer.dtype.itemsize for buffer in self.read), default=1)
        return costs.fill_cycles(self.target, straight, strided, itemsize)

    def bytes(self, activity: int) -> Ints:
        return self.total[:, activity, BYTES]

    def step(self) -> Step:
        compute = self.kernel_cycles + self.cycles(COPY) + self.cycles(FILL)
        return Step(send=self.port(SEND), receive=self.port(RECEIVE), compute_cycles=compute)


def analyse(stage: Stage, placement: Placement, name: str) -> Traffic:
    """Count a stage exactly. `name` is the op's, for errors."""
    target = placement.target
    kernel_cycles = np.zeros(target.num_tiles, np.int64)
    by_subject: dict[str, Ints] = {}
    marks: dict[Buffer, tally.Marks] = {}
    for work in stage.work:
        np.add.at(kernel_cycles, work.tiles, work.cycles)
        for buffer, boxes in resolve(work.reads):
            known = buffer.label in by_subject or len(by_subject) < _MOST_SUBJECTS
            subject = buffer.label if known else OTHERS
            if subject not in by_subject:
                by_subject[subject] = tally.new_tally(target.num_tiles)
            layout = placement.layout(buffer)
            is_filled = len(layout.tiles) == 1 and layout.tiles[0] == FILLED
            if buffer not in marks:
                check_size(0 if is_filled else buffer.size, buffer.label, target)
                marks[buffer] = tally.new_marks(0 if is_filled else buffer.size)
            sizes = buffer.dtype.itemsize, target.exchange_word_bytes, target.datapath_bytes
            for pieces in [_as_fills(boxes)] if is_filled else locate(_by_reader(boxes), layout):
                reader = tally.count(
                    pieces, marks[buffer], by_subject[subject], *sizes, int(stage.delivery)
                )
                if reader >= 0:
                    raise MappingError(
                        f"tile {reader} reads {buffer.label} in {name!r}, and it is unmapped "
                        "(MappingMethod.NONE). Give the padded view a method or a mapping with "
                        "graph.set_tile_mapping"
                    )
    first, *others = by_subject.values() or [tally.new_tally(target.num_tiles)]
    return Traffic(target, sum(others, first), by_subject, kernel_cycles, tuple(marks))


def _as_fills(boxes: Boxes) -> Boxes:
    """Pieces that are as long as the destination allows, since no source has a say."""
    boxes[:, HEAD, OWNER] = FILLED
    return flat.source_side(flat.swap_sides(boxes))


def _by_reader(boxes: Boxes) -> Boxes:
    """Each tile's boxes together, with those of wide rows first.

    An element read twice then arrives in a wide fragment, and the narrow read is a local copy.
    """
    last = boxes[:, -1]
    narrow = (last[:, STEP] != 1) | (last[:, PITCH] != 1) | (last[:, COUNT] == 1)
    return boxes.take(np.argsort(2 * boxes[:, HEAD, TAG] + narrow, kind="stable"), axis=0)
