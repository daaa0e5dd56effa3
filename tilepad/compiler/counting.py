"""The loop that counts what located pieces cost their readers and their owners."""

import functools

import numpy as np
from numpy.typing import NDArray

from tilepad.compiler.alignment import Sizes, Stretches, count_kinds, nth_kind, units_spanned
from tilepad.compiler.moves import add_copy, add_even_moves, add_moves, stored_width
from tilepad.compiler.partners import note_piece
from tilepad.compiler.seen import Seen, note_read
from tilepad.compiler.tally import (
    BUFFER_BYTES,
    BYTES,
    COLUMNS,
    COPY,
    FILL,
    FREE_SWITCHES,
    MOST_BANDS,
    OFF_CHIP_BYTES,
    PAIRED_BYTES,
    PIECES,
    RECEIVE,
    SEND,
    WORDS,
    share,
)  # fmt: skip
from tilepad.jit import inline, kernel, outline
from tilepad.mapping.layout import FILLED, UNMAPPED
from tilepad.program import Delivery
from tilepad.views.boxes import (
    COUNT,
    HEAD,
    OFFSET,
    OWNER,
    PITCH,
    PLACE,
    STEP,
    TAG,
    Boxes,
    Ints,
)
from tilepad.views.stretches import source_stretch
from tilepad_simulator import Target
from tilepad_simulator.kernels import PASS_BYTES

_IPU, _FIRST_OF_IPU, _FIRST_OF_PAIR, _COLUMN, _BAND = range(5)
_OPERAND, _RESULT, _STAGED = int(Delivery.OPERAND), int(Delivery.RESULT), int(Delivery.STAGED)
_GHOST_CELLS = int(Delivery.GHOST_CELLS)


@functools.lru_cache(maxsize=8)
def sites(target: Target) -> Ints:
    """Where each tile is, so that the loop need not divide."""
    tiles = np.arange(target.num_tiles)
    ipu, local = np.divmod(tiles, target.tiles_per_ipu)
    band = tiles * min(MOST_BANDS, len(tiles)) // len(tiles)
    columns = ipu, tiles - local, tiles - local % 2, local // target.tiles_per_column, band
    return np.column_stack(columns)


@kernel
def count(
    pieces: Boxes,
    seen: Seen,
    is_tracked: NDArray[np.bool_],
    tally: Ints,
    between_ipus: Ints,
    between_bands: Ints,
    link_messages: Ints,
    last_readers: Ints,
    landed_up_to: Ints,
    channels: Ints,
    sites: Ints,
    given: Ints,
    partners: Ints,
    loads: Ints,
) -> int:
    """Add pieces to the tally, and their bytes to the two tables, which go by sender and receiver.

    `link_messages` counts, by reader and other IPU, the tiles there that it reads from; for which
    `last_readers` holds each owner's latest reader on another IPU.
    `is_tracked` says which tiles may own an element that is read twice. `landed_up_to` holds, for
    each tile, the place after the last that it received into. `channels` holds, for each tile, the
    channels of a buffer that may be kept in slabs, or 0. `given` holds `Sizes`.
    Unless `loads` is empty, what each piece adds to the two ports is noted there too.
    Returns a tile that reads an unmapped element, or else -1.
    """
    sizes = Sizes(given[0], given[1], given[2], given[3], given[4], given[5], given[6], given[7])
    itemsize, delivery = sizes.itemsize, sizes.delivery
    for i in range(len(pieces)):
        tile, owner = pieces[i, HEAD, TAG], pieces[i, HEAD, OWNER]
        stretches = _in_slab(pieces, i, _stretches(pieces, i, sizes), channels[tile], itemsize)
        elements = to_copy = stretches.elements
        size = elements * itemsize
        if owner == UNMAPPED:
            return int(tile)
        if owner == tile and _is_in_place(pieces, i, stretches, sizes):
            continue
        if delivery == _OPERAND:
            tally[tile, RECEIVE, BUFFER_BYTES] += size
        if owner == FILLED:
            add_even_moves(tally, tile, FILL, size, stored_width(pieces, i, itemsize), sizes)
            continue
        if owner != tile:
            length, row = source_stretch(pieces, i)
            pair, chip = sites[tile, _FIRST_OF_PAIR], sites[tile, _FIRST_OF_IPU]
            if is_tracked[owner]:
                received, sent, paired, arrived = note_read(
                    pieces, i, length, row, seen, pair, chip
                )
            else:
                received, sent, paired, arrived = elements, elements, 0, elements
            # A message that is scattered over several stretches needs longer ones to land.
            least = sizes.word_bytes if stretches.last_row <= row else sizes.path_bytes
            may_land = delivery != _STAGED and stretches.width >= least
            in_source = Stretches(elements, length * itemsize, row)
            as_received = stretches if may_land else in_source
            as_sent = as_received if stretches.last_row < row else in_source  # With slack, if any.
            _add_fragments(tally, loads, owner, SEND, pieces, i, as_sent, sent, sizes)
            words = _add_fragments(
                tally, loads, tile, RECEIVE, pieces, i, as_received, received, sizes
            )
            between_bands[sites[owner, _BAND], sites[tile, _BAND]] += received * itemsize
            if sites[owner, _IPU] == sites[tile, _IPU]:
                _add_distance(tally, owner, tile, sites, sizes.columns)
            else:
                between_ipus[sites[owner, _IPU], sites[tile, _IPU]] += arrived * itemsize
                tally[owner, SEND, OFF_CHIP_BYTES] += arrived * itemsize
                tally[tile, RECEIVE, OFF_CHIP_BYTES] += received * itemsize
                link_messages[tile, sites[owner, _IPU]] += last_readers[owner] != tile
                last_readers[owner] = tile
            if received:
                fragment_bytes = min(as_received.width, received * itemsize)
                note_piece(partners, owner, tile, words, fragment_bytes)
            if paired:
                tally[tile, RECEIVE, PAIRED_BYTES] += paired * itemsize
                tally[pair, RECEIVE, PAIRED_BYTES] += paired * itemsize
            if not may_land:
                tally[tile, RECEIVE, BUFFER_BYTES] += received * itemsize
            elif received:
                to_copy -= received
                add_moves(tally, tile, pieces, i, stretches, received, True, sizes)
                if stretches.width == size:
                    place = pieces[i, HEAD, PLACE]
                    is_free = place == landed_up_to[tile]
                    tally[tile, RECEIVE, FREE_SWITCHES] += is_free
                    if len(loads):
                        loads[i, RECEIVE, PIECES] -= is_free
                    landed_up_to[tile] = place + elements
        elif delivery == _STAGED:
            add_even_moves(tally, tile, COPY, size, size, sizes)
            tally[tile, RECEIVE, BUFFER_BYTES] += size
        if to_copy:
            add_copy(tally, tile, pieces, i, stretches, to_copy, sizes)
    return -1


@inline
def _stretches(pieces: Boxes, i: int, sizes: Sizes) -> Stretches:
    last, elements = pieces.shape[1] - 1, 1
    for row in range(1, last + 1):
        elements *= pieces[i, row, COUNT]
    if pieces[i, last, STEP] != 1 or pieces[i, last, PITCH] != 1:
        return Stretches(elements, sizes.itemsize, last)
    length, row = pieces[i, last, COUNT], last - 1
    if sizes.slack and sizes.delivery <= _RESULT and row:  # Slack is moved with its rows.
        slots = length + sizes.slack
        if pieces[i, row, STEP] == slots and pieces[i, row, PITCH] == slots:
            length, row = slots * pieces[i, row, COUNT], row - 1
    return Stretches(elements, length * sizes.itemsize, row)


@inline
def _in_slab(pieces: Boxes, i: int, found: Stretches, pitch: int, itemsize: int) -> Stretches:
    """A kernel takes its channels a pass at a time, so whole passes may stay as their source has them.

    a a b b                 a a     b b       A tile reads four channels, of which its senders
    a a b b       as        a a     b b       each hold two. Each slab is then one stretch.
    """
    length, row = found.width // itemsize, found.last_row
    if not pitch or found.width % PASS_BYTES:
        return found
    while row and pieces[i, row, STEP] == length and pieces[i, row, PITCH] == pitch:
        length, pitch, row = length * pieces[i, row, COUNT], pitch * pieces[i, row, COUNT], row - 1
    return Stretches(found.elements, length * itemsize, row)


@inline
def _is_in_place(pieces: Boxes, i: int, stretches: Stretches, sizes: Sizes) -> bool:
    """Whether a kernel can read a piece of its own tile's where it lies."""
    apart = pieces[i, HEAD, OFFSET] - pieces[i, HEAD, PLACE]
    if sizes.delivery == _GHOST_CELLS:
        for row in range(1, pieces.shape[1]):
            apart |= (pieces[i, row, STEP] - pieces[i, row, PITCH]) * (pieces[i, row, COUNT] - 1)
        return bool(apart == 0)
    for row in range(1, stretches.last_row + 1):
        if pieces[i, row, COUNT] > 1:
            return False
    is_aligned = stretches.elements == 1 or apart * sizes.itemsize % sizes.path_bytes == 0
    return bool(sizes.delivery == _OPERAND and is_aligned)


@outline
def _add_fragments(
    tally: Ints,
    loads: Ints,
    tile: int,
    activity: int,
    pieces: Boxes,
    i: int,
    stretches: Stretches,
    elements: int,
    sizes: Sizes,
) -> int:
    """For `elements` of a piece. Returns their words: all the aligned ones that a stretch touches."""
    word, fragments, words = sizes.word_bytes, 0, 0
    if not elements:
        return 0
    for kind in range(count_kinds(pieces, i, stretches.last_row, sizes.itemsize, word)):
        many, source, _ = nth_kind(pieces, i, stretches.last_row, sizes.itemsize, word, kind)
        fragments += many
        words += many * units_spanned(source, stretches.width, word)
    fragments = share(fragments, elements, stretches.elements)
    words = share(words, elements, stretches.elements)
    tally[tile, activity, BYTES] += elements * sizes.itemsize
    tally[tile, activity, PIECES] += fragments
    tally[tile, activity, WORDS] += words
    if len(loads):
        loads[i, activity, BYTES] = elements * sizes.itemsize
        loads[i, activity, PIECES], loads[i, activity, WORDS] = fragments, words
    return words


@inline
def _add_distance(tally: Ints, sender: int, receiver: int, sites: Ints, columns: int) -> None:
    apart = abs(sites[sender, _COLUMN] - sites[receiver, _COLUMN])
    apart = min(apart, columns - apart)
    tally[sender, SEND, COLUMNS] = max(tally[sender, SEND, COLUMNS], apart)
    tally[receiver, RECEIVE, COLUMNS] = max(tally[receiver, RECEIVE, COLUMNS], apart)
