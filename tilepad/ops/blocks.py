"""A kernel of the user's own on every tile at once."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tilepad.dtypes import as_dtype
from tilepad.errors import ArgumentTypeError, GraphError, ShapeError
from tilepad.graph import Tensor
from tilepad.graph.checks import check_tensors
from tilepad.limits import MAX_VERTEX_CYCLES, check_limit
from tilepad.mapping.forms import MappingLike
from tilepad.ops.elementwise import beside
from tilepad.ops.recording import apply, op
from tilepad.padding.spelling import as_view_padder
from tilepad.primitives.map_blocks import MapBlocks
from tilepad.views.nodes import Shape
from tilepad.views.spelling import as_int


@op
def map_blocks(
    function: Callable[..., Any],
    *inputs: Tensor,
    cycles_per_element: float,
    halo: int | Sequence[int | None] = 0,
    padding_mode: Any = "constant",
    dtype: DTypeLike | None = None,
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """Apply a NumPy function to each tile's block of some tensors, in one step.

    The function is given the blocks that the first input lies in now. A later mapping changes
    only the cost, which is true if each element of the result depends on nothing beyond its halo.

    Parameters
    ----------
    function
        Takes an array for each input: a block, with its halo. Returns that block of the result,
        either without the halo or with one, which is dropped.
    *inputs
        Tensors of any types. Each has the shape of the first, or of its last axes.
    cycles_per_element
        How long a tile takes for each element of the result. It may be a fraction.
    halo
        How far the function looks to each side: one width, or one for each axis. None for an
        axis means all of it, so that no block is cut along that axis.
    padding_mode
        What the halo holds beyond the borders: a mode or a `Padder`, or one for each axis.
    dtype
        The type of the result; by default, that of the first input.
    name
        What the op and its result are called in profiles and errors.
    mapping
        Where the result lies and is computed; by default, with the first input.

    Returns
    -------
    Tensor
        A new tensor, of the first input's shape.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 9, 2, 3, 0, 4]), mapping=tp.mapping.Blocks())
    >>> median = lambda block: np.median([block[:-2], block[1:-1], block[2:]], axis=0)
    >>> y = tp.ops.map_blocks(median, x, halo=1, padding_mode="edge", cycles_per_element=12)
    >>> tp.run(graph)[y].tolist()
    [1, 2, 3, 2, 3, 4]
    """
    if not callable(function) or not inputs:
        raise ArgumentTypeError(f"map_blocks takes a function and then Tensors, not {function!r}")
    check_tensors(*inputs)
    first = inputs[0]
    widths, whole_axes = _as_halo(halo, first)
    _check_cycles(cycles_per_element, first)
    padded = [_padded(x, first, widths, padding_mode) for x in inputs]
    primitive = MapBlocks(
        function=function,
        seen_as=first.graph.get_tile_mapping(first).layout,
        halo=widths,
        whole_axes=whole_axes,
        cycles_per_element=float(cycles_per_element),
        dtype=first.dtype if dtype is None else as_dtype(dtype),
    )
    return apply(primitive, padded, name, beside([first], [first]) if mapping is None else mapping)


def _as_halo(halo: Any, x: Tensor) -> tuple[Shape, Shape]:
    """A width for each axis, and the axes that are needed whole."""
    is_several = isinstance(halo, list | tuple) or np.ndim(halo) > 0
    given = list(halo) if is_several else [as_int(halo, "a halo")] * x.ndim
    widths = tuple(0 if width is None else as_int(width, "a halo") for width in given)
    if len(widths) != x.ndim or min(widths, default=0) < 0:
        raise ShapeError(
            f"the halo {halo!r} does not suit {x.label}, of shape {x.shape}; "
            "give one width of at least 0, or for each axis a width or None"
        )
    return widths, tuple(axis for axis, width in enumerate(given) if width is None)


def _check_cycles(cycles: Any, x: Tensor) -> None:
    if not isinstance(cycles, numbers.Real):
        raise ArgumentTypeError(f"cycles_per_element must be a number, not {cycles!r}")
    if not 0 <= float(cycles) <= MAX_VERTEX_CYCLES:
        raise GraphError(f"cycles_per_element is from 0 to {MAX_VERTEX_CYCLES:,}, not {cycles}")
    check_limit(math.ceil(float(cycles) * x.size), MAX_VERTEX_CYCLES, f"cycles to map {x.label}")


def _padded(x: Tensor, first: Tensor, widths: Shape, mode: Any) -> Tensor:
    axes = slice(max(0, first.ndim - x.ndim), None)
    if x.shape != first.shape[axes]:
        raise ShapeError(
            f"{x.label} has shape {x.shape}, and must have that of {first.label}, {first.shape}, "
            "or of its last axes"
        )
    mode = mode[axes] if isinstance(mode, list | tuple) else mode
    padder = as_view_padder(mode, {}, x.ndim, x.label)
    padded: Tensor = padder.get_padded_tensor(x, widths[axes], widths[axes])
    return padded
