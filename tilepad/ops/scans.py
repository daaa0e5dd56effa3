"""Running sums. Where a few long lines would leave workers idle, each is cut into pieces:

the input            1 1 1 | 1 1 1 | 1 1 1
within each piece    1 2 3 | 1 2 3 | 1 2 3
before each piece    0     | 3     | 6         a running sum too, of the pieces' totals
"""

import math

import numpy as np

from tilepad.dtypes import is_float
from tilepad.graph import Tensor
from tilepad.mapping.coarse import CoarseBlocks
from tilepad.ops.arithmetic import check_arithmetic
from tilepad.ops.composing import as_type, composed, widened
from tilepad.ops.recording import apply
from tilepad.padding import ValuePadder
from tilepad.primitives.scan import Scan
from tilepad.views.nodes import replaced
from tilepad.views.spelling import as_axis

_FEWEST_PIECES, _LONGEST_UNCUT = 4, 128
"""With fewer pieces or shorter lines, the two steps that cutting adds take more than it saves."""


@composed
def cumsum(x: Tensor, axis: int) -> Tensor:
    """Add up along an axis, keeping the sum so far at each place.

    Parameters
    ----------
    x
        The tensor to sum.
    axis
        The axis to go along.
    name
        What the result and its steps are called in profiles and errors.
    mapping
        Where the result lies; by default, with the tiles that share the work.

    Returns
    -------
    Tensor
        A new tensor of the same shape. As in PyTorch, bools and integers give `int64`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> y = tp.ops.cumsum(graph.add_constant([[1, 2, 3], [4, 5, 6]]), axis=1)
    >>> tp.run(graph)[y].tolist()
    [[1, 3, 6], [4, 9, 15]]
    """
    check_arithmetic(x)
    axis = as_axis(axis, x.ndim, x.label)
    return running_sum(x if is_float(x.dtype) else as_type(x, np.dtype("int64")), axis)


def running_sum(x: Tensor, axis: int) -> Tensor:
    """`cumsum`, in the type of `x`."""
    check_arithmetic(x)
    target, length, lines = x.graph.target, x.shape[axis], replaced(x.shape, axis, 1)
    spare = target.tiles_per_ipu * target.workers // max(1, math.prod(lines))
    pieces = min(spare, length // math.isqrt(_LONGEST_UNCUT))
    if pieces < _FEWEST_PIECES or length <= _LONGEST_UNCUT:
        return apply(Scan(axis=axis), [x], None, CoarseBlocks(axis, length))
    width, pad = -(-length // pieces), ValuePadder().get_part_padded_tensor
    shape = *x.shape[:axis], pieces, width, *x.shape[axis + 1 :]
    within = running_sum(pad(widened(x), axis, 0, pieces * width - length).reshape(shape), axis + 1)
    totals = within.slice(axis + 1, -1, None).slice(axis, 0, -1)
    before = running_sum(pad(totals, axis, 1, 0), axis)
    whole = (within + before).reshape(replaced(x.shape, axis, pieces * width))
    return as_type(whole.slice(axis, 0, length), x.dtype)
