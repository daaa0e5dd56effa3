"""A tally: what each tile sends, receives, copies and fills in one step."""

import numpy as np

from tilepad.jit import inline
from tilepad.views.boxes import Ints

SEND, RECEIVE, COPY, FILL = range(4)
"""A tally is an int64 array indexed by tile, by one of these activities, and by a measure."""
BYTES, PIECES = range(2)
WORDS, COLUMNS, OFF_CHIP_BYTES, PAIRED_BYTES, BUFFER_BYTES, FREE_SWITCHES = range(2, 8)
"""The further measures of `SEND` and `RECEIVE`. A switch of sender is free if the data lands where
the last left off."""
STRAIGHT, LONG, LONG_STRETCHES, SHORT, SHIFTED, SUB_WORD, SERIAL, TRANSPOSING = range(2, 10)
"""Those of `COPY` and `FILL`: see `tilepad_simulator.costs.Moves`."""

MOST_BANDS = 128
"""Traffic between tiles is kept for at most this many bands of neighbouring tiles."""


def new_tally(num_tiles: int) -> Ints:
    return np.zeros((num_tiles, 4, 10), np.int64)


@inline
def share(amount: int, part: int, whole: int) -> int:
    """`amount * part / whole`, rounded up."""
    return amount if part == whole else int(np.ceil(amount / whole * part - 1e-9))
