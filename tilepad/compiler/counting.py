"""The loop that counts what located pieces cost their readers and their owners."""

import functools

import numpy as np
from numpy.typing import NDArray

from tilepad.compiler.alignment import (
    Sizes,
    Stretches,
    count_kinds,
    nth_kind,
    starts_on_words,
    units_spanned,
)
from tilepad.compiler.moves import add_copy, add_even_moves, add_moves, stored_width
from tilepad.compiler.partners import note_piece
from tilepad.compiler.readings import FIRST, SHIFT, STOP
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
from tilepad.jit import direct, inline, kernel, outline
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

FACTS = 12
_ELEMENTS, _WIDTH, _LAST_ROW, _SOURCE_LENGTH, _SOURCE_ROW = range(5)
"""A piece's `Stretches`, and its stretches in its source alone."""
_MAY_LAND, _IS_IN_WORDS, _FRAGMENT_BYTES = range(5, 8)
_FRAGMENTS, _WORDS = 8, 10
"""Each of these two is for the send port, and the next column for the receive port."""


@functools.lru_cache(maxsize=8)
def sites(target: Target) -> Ints:
    """Where each tile is, so that the loop need not divide."""
    tiles = np.arange(target.num_tiles)
    ipu, local = np.divmod(tiles, target.tiles_per_ipu)
    band = tiles * min(MOST_BANDS, len(tiles)) // len(tiles)
    columns = ipu, tiles - local, tiles - local % 2, local // target.tiles_per_column, band
    return np.column_stack(columns)


def count_nothing() -> None:
    """Call `count` with empty arrays of the usual types, which compiles it."""
    row, table, cube = (np.zeros((0,) * rank, np.int64) for rank in (1, 2, 3))
    direct(count)(
        pieces=cube,
        readings=table,
        facts=table,
        seen=table.astype(np.uint64),
        is_tracked=row.astype(bool),
        tally=cube,
        between_ipus=table,
        between_bands=table,
        link_messages=table,
        last_readers=row,
        landed_up_to=row,
        channels=row,
        sites=table,
        given=np.ones(len(Sizes._fields), np.int64),
        partners=table,
        loads=cube,
    )


@kernel
def count(
    pieces: Boxes,
    readings: Ints,
    facts: Ints,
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

    `readings` say who reads which: see `tilepad.compiler.readings`. `facts` is room for `FACTS`
    figures of each piece. `link_messages` counts, by reader and other IPU, the tiles there that it
    reads from; for which `last_readers` holds each owner's latest reader on another IPU.
    `is_tracked` says which tiles may own an element that is read twice. `landed_up_to` holds, for
    each tile, the place after the last that it received into. `channels` holds, for each tile, the
    channels of a buffer that may be kept in slabs, or 0. `given` holds `Sizes`.
    Unless `loads` is empty, what each piece adds to the two ports is noted there too.
    Returns a tile that reads an unmapped element, or else -1.
    """
    sizes = Sizes(given[0], given[1], given[2], given[3], given[4], given[5], given[6], given[7])
    itemsize, delivery = sizes.itemsize, sizes.delivery
    for reading in range(len(readings)):
        shift = readings[reading, SHIFT]
        for i in range(readings[reading, FIRST], readings[reading, STOP]):
            tile, owner = pieces[i, HEAD, TAG] + shift, pieces[i, HEAD, OWNER]
            if owner == UNMAPPED:
                return int(tile)
            if not shift:
                _describe(pieces, i, facts, channels[tile], sizes)
            stretches = Stretches(facts[i, _ELEMENTS], facts[i, _WIDTH], facts[i, _LAST_ROW])
            if owner in (tile, FILLED):
                _add_local(tally, tile, pieces, i, stretches, sizes)
                continue
            elements = stretches.elements
            pair, chip = sites[tile, _FIRST_OF_PAIR], sites[tile, _FIRST_OF_IPU]
            received, sent, paired, arrived = elements, elements, 0, elements
            if is_tracked[owner]:
                length, row = facts[i, _SOURCE_LENGTH], facts[i, _SOURCE_ROW]
                received, sent, paired, arrived = note_read(
                    pieces, i, length, row, seen, (tile, pair, chip)
                )
            if sent:
                _add_to_port(tally, loads, owner, SEND, facts, i, sent, itemsize)
            if sites[owner, _IPU] == sites[tile, _IPU]:
                _add_distance(tally, owner, tile, sites, sizes.columns)
            else:
                between_ipus[sites[owner, _IPU], sites[tile, _IPU]] += arrived * itemsize
                tally[owner, SEND, OFF_CHIP_BYTES] += arrived * itemsize
                tally[tile, RECEIVE, OFF_CHIP_BYTES] += received * itemsize
                link_messages[tile, sites[owner, _IPU]] += last_readers[owner] != tile
                last_readers[owner] = tile
            if paired:
                tally[tile, RECEIVE, PAIRED_BYTES] += paired * itemsize
                tally[pair, RECEIVE, PAIRED_BYTES] += paired * itemsize
            landed = received * facts[i, _MAY_LAND]
            buffered = received - landed + elements * (delivery == _OPERAND)
            tally[tile, RECEIVE, BUFFER_BYTES] += buffered * itemsize
            if received:
                words = _add_to_port(tally, loads, tile, RECEIVE, facts, i, received, itemsize)
                between_bands[sites[owner, _BAND], sites[tile, _BAND]] += received * itemsize
                fragment_bytes = min(facts[i, _FRAGMENT_BYTES], received * itemsize)
                note_piece(partners, owner, tile, words, fragment_bytes)
            if landed and not facts[i, _IS_IN_WORDS]:
                add_moves(tally, tile, pieces, i, stretches, landed, True, sizes)
            if landed and stretches.width == elements * itemsize:
                place = pieces[i, HEAD, PLACE]
                is_free = place == landed_up_to[tile]
                tally[tile, RECEIVE, FREE_SWITCHES] += is_free
                if len(loads):
                    loads[i, RECEIVE, PIECES] -= is_free
                landed_up_to[tile] = place + elements
            if landed < elements:
                add_copy(tally, tile, pieces, i, stretches, elements - landed, sizes)
    return -1


@inline
def _describe(pieces: Boxes, i: int, facts: Ints, channels: int, sizes: Sizes) -> None:
    """Work out what holds for a piece whoever reads it."""
    itemsize, word = sizes.itemsize, sizes.word_bytes
    stretches = _in_slab(pieces, i, _stretches(pieces, i, sizes), channels, itemsize)
    length, row = source_stretch(pieces, i)
    # A message that is scattered over several stretches needs longer ones to land.
    least = word if stretches.last_row <= row else sizes.path_bytes
    may_land = sizes.delivery != _STAGED and stretches.width >= least
    in_source = Stretches(stretches.elements, length * itemsize, row)
    as_received = stretches if may_land else in_source
    as_sent = as_received if stretches.last_row < row else in_source  # With slack, if any.
    facts[i, _ELEMENTS], facts[i, _WIDTH], facts[i, _LAST_ROW] = stretches
    facts[i, _SOURCE_LENGTH], facts[i, _SOURCE_ROW] = length, row
    facts[i, _MAY_LAND], facts[i, _FRAGMENT_BYTES] = may_land, as_received.width
    facts[i, _IS_IN_WORDS] = is_in_words = starts_on_words(pieces, i, stretches, itemsize, word)
    for port in range(2):
        each = as_sent if port == SEND else as_received
        fragments = words = 0
        if is_in_words and each.last_row == 0:  # As most are.
            fragments, words = 1, units_spanned(0, each.width, word)
        else:
            for kind in range(count_kinds(pieces, i, each.last_row, itemsize, word)):
                many, source, _ = nth_kind(pieces, i, each.last_row, itemsize, word, kind)
                fragments += many
                words += many * units_spanned(source, each.width, word)
        facts[i, _FRAGMENTS + port], facts[i, _WORDS + port] = fragments, words


@outline
def _add_local(
    tally: Ints, tile: int, pieces: Boxes, i: int, stretches: Stretches, sizes: Sizes
) -> None:
    """A piece that its reader holds, or fills in."""
    size, is_filled = stretches.elements * sizes.itemsize, pieces[i, HEAD, OWNER] == FILLED
    if not is_filled and _is_in_place(pieces, i, stretches, sizes):
        return
    if sizes.delivery == _OPERAND:
        tally[tile, RECEIVE, BUFFER_BYTES] += size
    if is_filled:
        add_even_moves(tally, tile, FILL, size, stored_width(pieces, i, sizes.itemsize), sizes)
        return
    if sizes.delivery == _STAGED:
        add_even_moves(tally, tile, COPY, size, size, sizes)
        tally[tile, RECEIVE, BUFFER_BYTES] += size
    add_copy(tally, tile, pieces, i, stretches, stretches.elements, sizes)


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


@inline
def _add_to_port(
    tally: Ints,
    loads: Ints,
    tile: int,
    port: int,
    facts: Ints,
    i: int,
    elements: int,
    itemsize: int,
) -> int:
    """For `elements` of a piece. Returns their words: all the aligned ones that a stretch touches."""
    fragments = share(facts[i, _FRAGMENTS + port], elements, facts[i, _ELEMENTS])
    words = share(facts[i, _WORDS + port], elements, facts[i, _ELEMENTS])
    tally[tile, port, BYTES] += elements * itemsize
    tally[tile, port, PIECES] += fragments
    tally[tile, port, WORDS] += words
    if len(loads):
        loads[i, port, BYTES] = elements * itemsize
        loads[i, port, PIECES], loads[i, port, WORDS] = fragments, words
    return words


@inline
def _add_distance(tally: Ints, sender: int, receiver: int, sites: Ints, columns: int) -> None:
    apart = abs(sites[sender, _COLUMN] - sites[receiver, _COLUMN])
    apart = min(apart, columns - apart)
    tally[sender, SEND, COLUMNS] = max(tally[sender, SEND, COLUMNS], apart)
    tally[receiver, RECEIVE, COLUMNS] = max(tally[receiver, RECEIVE, COLUMNS], apart)
