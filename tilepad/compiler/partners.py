"""Whom each tile hears from in a step: enough to tell how long its receive port waits for them."""

import numpy as np

from tilepad.jit import inline
from tilepad.views.boxes import Ints

MESSAGES, SHORTEST, LONGEST, LONGEST_FROM, LONGEST_FROM_WORDS = range(5)
"""The table has a row for each tile: how many messages it receives, at least; the bytes of its
shortest fragment and of its longest; the sender of that, and all the words that it has from there."""
_LATEST_TO, _LATEST_WORDS = range(5, 7)
"""And the tile that it is sending to, and the words so far."""


def new_partners(num_tiles: int) -> Ints:
    partners = np.zeros((num_tiles, 7), np.int64)
    partners[:, _LATEST_TO], partners[:, SHORTEST] = -1, np.iinfo(np.int64).max
    return partners


@inline
def note_piece(partners: Ints, sender: int, receiver: int, words: int, fragment_bytes: int) -> None:
    """Pieces count as one message until their sender turns to another receiver."""
    if partners[sender, _LATEST_TO] != receiver:
        partners[sender, _LATEST_TO], partners[sender, _LATEST_WORDS] = receiver, 0
        partners[receiver, MESSAGES] += 1
    partners[sender, _LATEST_WORDS] += words
    partners[receiver, SHORTEST] = min(partners[receiver, SHORTEST], fragment_bytes)
    if fragment_bytes > partners[receiver, LONGEST]:
        partners[receiver, LONGEST], partners[receiver, LONGEST_FROM] = fragment_bytes, sender
        partners[receiver, LONGEST_FROM_WORDS] = partners[sender, _LATEST_WORDS]
    elif sender == partners[receiver, LONGEST_FROM]:
        partners[receiver, LONGEST_FROM_WORDS] += words
