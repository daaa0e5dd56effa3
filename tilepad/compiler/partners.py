"""Whom each tile hears from in a step: enough to tell how long its receive port waits for them."""

import numpy as np

from tilepad.jit import inline
from tilepad.views.boxes import Ints

MESSAGES, LONGEST, LONGEST_FROM = range(3)
"""The table has a row for each tile: how many messages it receives; and the words of the longest,
and its sender."""
_LATEST_TO, _LATEST_WORDS = range(3, 5)
"""And the receiver and the words so far of the message that it is sending."""


def new_partners(num_tiles: int) -> Ints:
    partners = np.zeros((num_tiles, 5), np.int64)
    partners[:, _LATEST_TO] = -1
    return partners


@inline
def note_piece(partners: Ints, sender: int, receiver: int, words: int) -> None:
    """Pieces are one message until their sender turns to another receiver."""
    if partners[sender, _LATEST_TO] != receiver:
        partners[sender, _LATEST_TO], partners[sender, _LATEST_WORDS] = receiver, 0
        partners[receiver, MESSAGES] += 1
    partners[sender, _LATEST_WORDS] += words
    if partners[sender, _LATEST_WORDS] > partners[receiver, LONGEST]:
        partners[receiver, LONGEST] = partners[sender, _LATEST_WORDS]
        partners[receiver, LONGEST_FROM] = sender
