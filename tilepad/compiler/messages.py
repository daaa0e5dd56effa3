"""The messages of a step, from the pieces that were counted for its ports.

    the sender's memory     a a a b b c c        Three messages: a to tile 1, c to tile 2,
    tile 1 reads            ---------            and b to both.
    tile 2 reads                  -------

A message is all of one buffer that a tile sends to just the same receivers. So no element is sent
twice. It takes its share of the words and fragments that were counted for its pieces.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilepad.compiler.tally import BYTES, PIECES, RECEIVE, SEND, WORDS
from tilepad.dtypes import Array
from tilepad.views.boxes import HEAD, OWNER, TAG, Boxes, Ints, ints
from tilepad.views.stretches import stretches
from tilepad_simulator import HOST, Message, Target

_SENDERS_AT_ONCE = 64


class Received(NamedTuple):
    """Pieces that their readers receive."""

    pieces: Boxes
    loads: Ints
    """What each adds to the tally: by `SEND` or `RECEIVE`, and then by `BYTES`, `PIECES` or `WORDS`."""


class SizedMessage(NamedTuple):
    message: Message
    size_bytes: int


def outside(
    tile_bytes: Ints, target: Target, *, is_sent: bool, fragments: int = 1
) -> list[SizedMessage]:
    """A message for each tile, whose other end is the host or another replica."""
    found = []
    for tile in np.flatnonzero(tile_bytes).tolist():
        sender, receivers = (tile, ()) if is_sent else (HOST, (tile,))
        size_bytes = int(tile_bytes[tile])
        words = -(-size_bytes // target.exchange_word_bytes)
        found.append(
            SizedMessage(Message(sender, receivers, words, fragments, fragments), size_bytes)
        )
    return found


def messages_of(chunks: Sequence[Received], itemsize: int) -> list[SizedMessage]:
    """Those of one buffer, in the order to prefer them."""
    found: list[SizedMessage] = []
    batches = [each.pieces[:, HEAD, OWNER] // _SENDERS_AT_ONCE for each in chunks]
    for batch in np.unique(np.concatenate(batches)):
        picked = [(each, ours == batch) for each, ours in zip(chunks, batches, strict=True)]
        loads = np.concatenate([each.loads[which] for each, which in picked])
        found += _messages([each.pieces[which] for each, which in picked], loads, itemsize)
    return sorted(found, key=lambda each: _rank(each.message))


def _rank(message: Message) -> tuple[int, bool, int]:
    """The longest go first, since short ones are best at filling gaps. Among equals, each tile
    sends to the next tile up, then to the one after, and so on round: so no two want one receiver.
    """
    ahead = message.receivers[0] - message.sender
    return -message.words, ahead < 0, ahead


def _messages(chunks: list[Boxes], loads: Ints, itemsize: int) -> Iterator[SizedMessage]:
    heads = np.concatenate([pieces[:, HEAD] for pieces in chunks])
    senders, readers = heads[:, OWNER], heads[:, TAG]
    if loads[:, SEND, BYTES].sum() == loads[:, RECEIVE, BYTES].sum():  # Nothing is multicast.
        piece = segment = np.arange(len(heads))
        size = loads[:, RECEIVE, BYTES]
    else:
        piece, segment, lengths = _segments(chunks, readers)
        size = lengths * itemsize
    # Each row is now a segment and one of its readers. Its first row is that of the piece that
    # sent it. A sum of random numbers, one for each reader, tells sets of readers apart.
    firsts = np.flatnonzero(np.diff(segment, prepend=-1))
    marks = np.random.default_rng(0).integers(1 << 62, size=readers.max() + 1)
    keys = np.add.reduceat(marks[readers[piece]], firsts) + senders[piece[firsts]]
    _, examples, message = np.unique(keys, return_index=True, return_inverse=True)
    counts = np.diff(firsts, append=len(piece))
    sent = _summed(message, _shares(loads[piece[firsts], SEND], size[firsts]))
    # All of a message's segments have their readers in the same order, so rows can be lined up.
    slots = np.cumsum(counts[examples]) - counts[examples]
    slot = np.repeat(slots[message] - firsts, counts) + np.arange(len(piece))
    received = np.maximum.reduceat(_summed(slot, _shares(loads[piece, RECEIVE], size)), slots)
    receivers = readers[piece].tolist()
    for start, count, ours, theirs in zip(
        firsts[examples].tolist(),
        counts[examples].tolist(),
        sent.tolist(),
        received.tolist(),
        strict=True,
    ):
        made = Message(
            sender=int(senders[piece[start]]),
            receivers=tuple(receivers[start : start + count]),
            words=max(ours[WORDS], theirs[WORDS]),
            sent_fragments=ours[PIECES],
            received_fragments=theirs[PIECES],
        )
        yield SizedMessage(made, ours[BYTES])


def _segments(chunks: list[Boxes], readers: Ints) -> tuple[Ints, Ints, Ints]:
    """Cut the source wherever a stretch starts or stops. For each segment, and each of its readers
    in order: the first piece that reads it, its number, and its length.
    """
    found: list[Ints] = []
    before = 0
    for pieces in chunks:
        numbered = pieces.copy()
        numbered[:, HEAD, TAG] = before + np.arange(len(pieces))
        found += map(np.stack, stretches(numbered))
        before += len(pieces)
    piece, starts, stops = np.concatenate(found, axis=1)
    cuts = np.unique(np.concatenate([starts, stops]))
    first = np.searchsorted(cuts, starts)
    spans = np.searchsorted(cuts, stops) - first
    piece = np.repeat(piece, spans)
    segment = np.repeat(first - np.cumsum(spans) + spans, spans) + np.arange(len(piece))
    _, kept = np.unique(segment * (readers.max() + 1) + readers[piece], return_index=True)
    return piece[kept], segment[kept], np.diff(cuts)[segment[kept]]


def _shares(loads: Ints, size_bytes: Ints) -> Array:
    """The part of each piece's load that falls to so many of its bytes."""
    shares: Array = loads * (size_bytes / loads[:, BYTES].clip(1))[:, None]
    shares[:, BYTES] = size_bytes
    return shares


def _summed(groups: Ints, shares: Array) -> Ints:
    sums = np.column_stack([np.bincount(groups, column) for column in shares.T])
    return ints(np.ceil(sums - 1e-6))
