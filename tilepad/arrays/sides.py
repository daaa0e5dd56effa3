"""What a stock Padder puts on each side of each axis, for axes of any length.

Building a Padder's view takes far longer than padding a small array. So each stock Padder is asked
just once, to pad two short axes, and the runs of indices that it gives are extended to other lengths
along a straight line. A user's own Padder may do anything with a length, so it is not treated so.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from tilepad.arrays.cache import STATELESS, PlanCache
from tilepad.arrays.placeholder import LABEL, placeholder
from tilepad.dtypes import FLOAT32, Array, DType, as_scalar, is_fixed_width
from tilepad.errors import FillValueError
from tilepad.graph import Tensor
from tilepad.host.axes import FIRST_RUN, SECOND_RUN, SIDE_WORDS, VALUE
from tilepad.padding import Padder, ValuePadder
from tilepad.padding.spelling import _ByAxis, _BySide, as_padder
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import NEW, Concat, Reshaped, Strided, View

_SAMPLE_LENGTH = 5


class Sides(NamedTuple):
    rules: Ints
    values: Array
    """These two are as `shuffle_table.make_table` takes them."""
    crops_first: tuple[bool, ...]


_sides = PlanCache()


def sides_of(mode: Any, keywords: dict[str, Any], rank: int, dtype: DType) -> Sides | None:
    """None unless every side has a stock Padder, and every value is a scalar that fits."""
    return _sides.plan(_new_sides, (rank, dtype), (mode, keywords))


def _new_sides(form: tuple[int, DType], mode: Any, keywords: dict[str, Any]) -> Sides | None:
    rank, dtype = form
    padder = as_padder(mode, keywords, rank, LABEL)
    if padder is None or not is_fixed_width(dtype):
        return None
    rules, values = np.zeros((rank, 2, 2, SIDE_WORDS), np.int64), [bytes(dtype.itemsize)]
    before = None
    for axis, side in itertools.product(range(rank), range(2)):
        own = _padder_of(padder, axis, side)
        if type(own) in STATELESS:
            rules[axis, side] = _rule(own, is_low=not side)
        elif type(own) is not ValuePadder or isinstance(own.value, Tensor):
            return None
        else:
            if own is not before:
                try:
                    values.append(as_scalar(own.value, dtype).tobytes())
                except FillValueError:  # It is no error if its side has no width.
                    return None
            rules[axis, side, 0, VALUE], before = len(values) - 1, own
    table = np.frombuffer(b"".join(values), np.uint8).reshape(len(values), -1)
    crops_first = tuple([_padder_of(padder, axis, 0).crops_first for axis in range(rank)])
    return Sides(rules, table, crops_first)


def _padder_of(padder: Padder, axis: int, side: int) -> Any:
    if type(padder) is _ByAxis:
        padder = padder.padders[axis]
    return padder.padders[axis][side] if type(padder) is _BySide else padder


@functools.cache
def _rule(padder: Padder, *, is_low: bool) -> Ints:
    """A side's numbers for an axis of length 0, and what each further element adds to them."""
    sample, longer = (_side(padder, n, is_low) for n in (_SAMPLE_LENGTH, _SAMPLE_LENGTH + 1))
    return np.stack([sample - _SAMPLE_LENGTH * (longer - sample), longer - sample])


def _side(padder: Padder, length: int, is_low: bool) -> Ints:
    """A side, as `tilepad.host.axes` describes one."""
    _, t = placeholder((length,), FLOAT32)
    indices = _indices(padder.get_padding_tensor(t, 0, 4 * length, is_low).view).tolist()
    outwards = indices[::-1] if is_low else indices
    period = next(n for n in range(1, 2 * length + 1) if outwards[n:] == outwards[:-n])
    side, left = np.zeros(SIDE_WORDS, np.int64), outwards[:period]
    for run in (FIRST_RUN, SECOND_RUN):
        if left:
            step = left[1] - left[0] if len(left) > 1 else 0
            count = next((i for i, at in enumerate(left) if at != left[0] + i * step), len(left))
            side[run : run + 3], left = (left[0], step, count), left[count:]
    assert not left, f"{padder} has more than two runs"
    return side


def _indices(view: View) -> Ints:
    """The indices in a small view's one source. `resolve` would take seconds to compile."""
    if isinstance(view, Concat):
        return np.concatenate([_indices(part) for part in view.parts], view.axis)
    if isinstance(view, Reshaped):
        return _indices(view.child).reshape(view.shape)
    if isinstance(view, Strided):
        at = [np.full(view.shape, start) for start in view.origin]
        for along, axis, step in zip(np.indices(view.shape), view.axes, view.steps, strict=True):
            if axis != NEW:
                at[axis] += step * along
        return ints(_indices(view.child)[tuple(at)])
    return np.arange(view.size).reshape(view.shape)
