"""The view that a Padder builds for an array."""

from typing import Any

from tilepad.dtypes import Array, DType
from tilepad.errors import PaddingError
from tilepad.graph import Graph, Tensor
from tilepad.mapping.layout import on_one_tile
from tilepad.padding import Padder
from tilepad.padding.spelling import Widths
from tilepad.program import Buffer, Kind
from tilepad.views.nodes import Shape
from tilepad.views.spelling import check_size
from tilepad_simulator import Target

LABEL = "'array'"
_ANY_TARGET = Target.mk2(tiles_per_ipu=1)  # Nothing is simulated, so its limits never apply.


def placeholder(shape: Shape, dtype: DType) -> tuple[Buffer, Tensor]:
    """A buffer that stands for an array, and the Tensor of all of it."""
    buffer = Buffer(Kind.VARIABLE, "array", shape, dtype, on_one_tile(0, 0))
    return buffer, Tensor(Graph(_ANY_TARGET), buffer.view, dtype, buffer.name)


def padded_placeholder(
    shape: Shape, dtype: DType, widths: Widths, padder: Padder, interior: Any = 0
) -> tuple[Buffer, Tensor]:
    """A buffer that stands for the array, and its padded view."""
    check_size(shape, LABEL)
    buffer, t = placeholder(shape, dtype)
    return buffer, padder.get_padded_tensor(padder.get_dilated_tensor(t, interior), *widths)


def values_of(buffer: Buffer) -> Array:
    """The values of a buffer that a Padder brought in."""
    if buffer.data is None:
        raise PaddingError(
            f"cannot pad an array with {buffer.label}, which has no values until a graph is run; "
            "a Padder for arrays may use only views and constants"
        )
    return buffer.data
