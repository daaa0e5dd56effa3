"""From the boxes beneath a view to compiled moves of real bytes."""

import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.errors import LimitError
from tilepad.host import table
from tilepad.jit import direct, kernel
from tilepad.views import flat
from tilepad.views.boxes import (
    COUNT,
    HEAD,
    OFFSET,
    PITCH,
    PLACE,
    START,
    STEP,
    TAG,
    Boxes,
    Ints,
    ints,
    join,
    set_row,
    sizes,
    whole,
)
from tilepad.views.nodes import Shape, View, row_major_strides
from tilepad.views.resolve import resolve
from tilepad.views.spelling import as_int

if TYPE_CHECKING:
    from tilepad.host.threads import Pool

MAX_THREADS = 256

Form = tuple[Shape, Shape, DType]
"""The shape, strides and dtype of an array."""


class Mover(NamedTuple):
    """Moves bytes from one array to another, at offsets from their first elements."""

    table: Ints
    launch: Callable[[Array, Array, Array], None]
    constants: Sequence[Array] = ()
    """Arrays whose addresses the table holds."""

    def run(self, source: Array, target: Array) -> None:
        self.launch(self.table, source, target)


def set_num_threads(count: int) -> int:
    """Set how many threads may share one large pad of an array. Returns the number before."""
    if not 1 <= as_int(count, "the number of threads") <= MAX_THREADS:
        raise LimitError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    before, _pool().threads = _pool().threads, int(count)
    return before


@functools.cache
def _pool() -> "Pool":
    # Importing it loads Numba, so that waits until there are bytes to move.
    from tilepad.host import threads

    return threads.pool


def byte_boxes(
    view: View, strides: Shape, itemsize: int, strides_of: Callable[[Any], Shape]
) -> Iterator[tuple[Any, Boxes]]:
    """Each source beneath a view, with flat boxes of its bytes, placed at the view's bytes.

    `strides` are those of an array that holds the view, and `strides_of` gives each source's:
    just one stride, if the source is C-contiguous.
    """
    for source, boxes in resolve([(view, whole(view.shape, strides))]):
        given = strides_of(source)
        if len(given) == 1:  # One stride for the whole, in row-major order.
            yield source, _in_bytes(boxes, ints([]), given[0], itemsize)
        else:
            for rectangles in flat.unflatten(boxes, source.shape):
                yield source, _in_bytes(rectangles, ints(given), 0, itemsize)


def check_addressable(shape: Shape, dtype: DType) -> None:
    if math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
        raise LimitError(f"the result, of shape {shape} and type {dtype}, is too large to address")


def dense_strides(shape: Shape, itemsize: int, order: str = "C") -> Shape:
    step = -1 if order == "F" else 1
    return tuple(stride * itemsize for stride in row_major_strides(shape[::step]))[::step]


def is_dense(shape: Shape, strides: Shape, itemsize: int, order: str = "C") -> bool:
    rows = zip(shape, strides, dense_strides(shape, itemsize, order), strict=True)
    return 0 in shape or all(length == 1 or given == dense for length, given, dense in rows)


def stored_strides(array: Array) -> Shape:
    """For `byte_boxes`: of a C-contiguous array, or a 0-d one that stands for equal elements."""
    return (array.itemsize if array.ndim else 0,)


def reading(found: Sequence[tuple[Array | None, Boxes]], itemsize: int, size_bytes: int) -> Mover:
    """What fills the places of `byte_boxes`, each from its array or else from the input."""
    from tilepad.host.unsafe import address_of  # Not before now, because it loads Numba.

    constants = []
    for array, boxes in found:
        boxes[:, HEAD, TAG] = table.INPUT
        if array is not None:
            boxes[:, HEAD, TAG] = table.ADDRESS if array.ndim else table.PATTERN
            copies = max(1, min(size_bytes, table.PATTERN_BYTES) // itemsize)
            constants.append(array if array.ndim else np.frombuffer(array.tobytes() * copies, "B"))
            boxes[:, HEAD, OFFSET] += address_of(constants[-1])
    swapped = flat.swap_sides(join([boxes for _, boxes in found]))
    made = _table_of(swapped, itemsize, table.COPY)
    return Mover(made, _pool().launcher(size_bytes), constants)


def writing(boxes: Boxes, itemsize: int, action: int = table.COPY) -> Mover:
    """The other way: from the places of `byte_boxes`, in the input, to their source."""
    boxes[:, HEAD, TAG] = table.INPUT
    # Sums stay on one thread, so that they are always taken in the same order.
    size_bytes = int(sizes(boxes).sum()) if action == table.COPY else 0
    return Mover(_table_of(flat.tidy(boxes), itemsize, action), _pool().launcher(size_bytes))


def of_elements(boxes: Boxes, itemsize: int, action: int = table.COPY) -> Mover:
    """As `writing`, for flat boxes that count elements of two C-contiguous arrays."""
    scaled = boxes.copy()
    scaled[:, HEAD, PLACE] *= itemsize
    scaled[:, 1:, PITCH] *= itemsize
    return writing(_in_bytes(scaled, ints([]), itemsize, itemsize), itemsize, action)


def _table_of(boxes: Boxes, itemsize: int, action: int) -> Ints:
    from tilepad.host import kernels, unsafe  # Not before now, because they load Numba.

    made = table.make_table(boxes, itemsize, action)
    made[0, table.RUNNER] = unsafe.code_of(kernels.run)
    return made


def shuffling(geometry: Ints, sides: Ints, values: Array, size_bytes: int) -> Mover | None:
    """What runs `shuffle_table.make_table`'s table. None if there is none, as on some processors."""
    make_table = _shuffle_planner()
    if make_table and len(made := make_table(geometry, sides, values)):
        return Mover(made, _pool().launcher(size_bytes))
    return None


@functools.cache
def _shuffle_planner() -> Callable[[Ints, Ints, Array], Ints] | None:
    from tilepad.host import shuffle_table, shuffles, unsafe, vectors  # These load Numba too.

    if vectors.INSTRUCTION is None:
        return None
    code = unsafe.code_of(shuffles.run), unsafe.code_of(shuffles.run_bulk)
    return functools.partial(direct(shuffle_table.make_table), *code)


@kernel
def _in_bytes(boxes: Boxes, strides: Ints, stride: int, itemsize: int) -> Boxes:
    """Scale rectangles by `strides`, or flat boxes by `stride`, and add a row for the bytes."""
    rows = boxes.shape[1]
    out = np.zeros((len(boxes), rows + 1, 4), np.int64)
    for i in range(len(boxes)):
        out[i, HEAD, PLACE] = boxes[i, HEAD, PLACE]
        out[i, HEAD, OFFSET] = boxes[i, HEAD, OFFSET] * stride
        for row in range(1, rows):
            scale = stride
            if row <= len(strides):
                scale = strides[row - 1]
                out[i, HEAD, OFFSET] += boxes[i, row, START] * scale
            count, pitch = boxes[i, row, COUNT], boxes[i, row, PITCH]
            set_row(out, i, row, 0, count, boxes[i, row, STEP] * scale, pitch)
        set_row(out, i, rows, 0, itemsize, 1, 1)
    return out
