"""A pad in which each axis has a rule of its own, as one row of numbers for each axis.

The kernels that read these rows know no mode. A side of an axis either holds one value, or goes
through the same two *runs* of indices over and over, counting outwards from the edge:

    input          0 1 2 3
    high side              2 1 0 1 2 3 2 1 0 1 ...
                           ----- -----
                           runs of 3, from 2 by -1 and from 1 by +1
"""

from tilepad.jit import inline, outline
from tilepad.views.boxes import Ints

LENGTH, STRIDE, LOW, PADDED, LOW_SIDE = range(5)
"""An axis: the input's length and stride, the low width, the result's length, and two sides."""
VALUE, FIRST_RUN, SECOND_RUN, SIDE_WORDS = 0, 1, 4, 7
"""A side. `VALUE` is the number of its value, from 1, or 0 if it has runs."""
START, STEP, COUNT = range(3)
"""A run."""
HIGH_SIDE, AXIS_WORDS = LOW_SIDE + SIDE_WORDS, LOW_SIDE + 2 * SIDE_WORDS


@outline
def run_at(axis: Ints, place: int) -> tuple[int, int, int, int]:
    """What the result holds from `place` on, along one axis.

    That is the number of a value or else 0, an offset into the input, a step from one place to the
    next, and how many places go on so. The offset and the step are in bytes.
    """
    index, left = place - axis[LOW], axis[PADDED] - place
    if 0 <= index < axis[LENGTH]:
        return 0, index * axis[STRIDE], axis[STRIDE], min(left, axis[LENGTH] - index)
    if index < 0:
        side, distance, left = LOW_SIDE, -1 - index, min(left, -index)
    else:
        side, distance = HIGH_SIDE, index - axis[LENGTH]
    run = side + FIRST_RUN
    period = axis[run + COUNT] + axis[side + SECOND_RUN + COUNT]
    if period <= 1 or axis[LENGTH] == 1:  # One element, or one value, all the way.
        return axis[side + VALUE], axis[run + START] * axis[STRIDE] * (axis[LENGTH] > 1), 0, left
    if distance >= period:
        distance %= period
    if distance >= axis[run + COUNT]:
        run, distance = side + SECOND_RUN, distance - axis[run + COUNT]
    offset = (axis[run + START] + distance * axis[run + STEP]) * axis[STRIDE]
    if index < 0:  # Onwards is towards the edge.
        return 0, offset, -axis[run + STEP] * axis[STRIDE], min(left, distance + 1)
    return 0, offset, axis[run + STEP] * axis[STRIDE], min(left, axis[run + COUNT] - distance)


@inline
def period_at(axis: Ints, place: int) -> tuple[int, int]:
    """After how many places the side at `place` repeats, and how many it has left; or 1 and 0."""
    if axis[LOW] <= place < axis[LOW] + axis[LENGTH]:
        return 1, 0
    side, end = (LOW_SIDE, axis[LOW]) if place < axis[LOW] else (HIGH_SIDE, axis[PADDED])
    period = axis[side + FIRST_RUN + COUNT] + axis[side + SECOND_RUN + COUNT]
    return max(1, period), min(end, axis[PADDED]) - place
