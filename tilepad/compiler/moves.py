"""What it takes to put a piece in its place within a tile: fills, copies, shifts and transposes."""

from tilepad.compiler.alignment import Sizes, Stretches, count_kinds, nth_kind, units_spanned
from tilepad.compiler.tally import (
    BUFFER_BYTES,
    BYTES,
    COPY,
    LONG,
    LONG_STRETCHES,
    PIECES,
    RECEIVE,
    SERIAL,
    SHIFTED,
    SHORT,
    STRAIGHT,
    SUB_WORD,
    TRANSPOSING,
    share,
)  # fmt: skip
from tilepad.jit import inline, outline
from tilepad.program import Delivery
from tilepad.views.boxes import COUNT, HEAD, PITCH, PLACE, STEP, Boxes, Ints, quotient
from tilepad_simulator import costs

_RESULT, _GHOST_CELLS = int(Delivery.RESULT), int(Delivery.GHOST_CELLS)
_SERIAL_WORDS = costs.SERIAL_WORDS
_transpose_cycles = inline(costs.transpose_cycles)


@outline
def add_copy(
    tally: Ints, tile: int, pieces: Boxes, i: int, stretches: Stretches, elements: int, sizes: Sizes
) -> None:
    """Copy `elements` of a piece within a tile, by the kernel that suits its shape."""
    size, last = elements * sizes.itemsize, pieces.shape[1] - 1
    for row in range(1, last + 1):
        step, pitch, many = pieces[i, row, STEP], pieces[i, row, PITCH], pieces[i, row, COUNT]
        if many == 1:
            continue
        if step == 0 and pitch * sizes.itemsize == stretches.width:
            if sizes.path_bytes % stretches.width == 0:  # It fits a register, so it is as a fill.
                add_even_moves(tally, tile, COPY, size, stretches.width * many, sizes)
                return
        elif step > 1 and pitch == 1 and pieces[i, last, STEP] == 1 and sizes.itemsize <= 4:
            columns, rows_apart = pieces[i, last, COUNT], pieces[i, last, PITCH]
            is_aligned = (
                pieces[i, HEAD, PLACE] | rows_apart
            ) * sizes.itemsize % sizes.path_bytes == 0
            matrices = quotient(stretches.elements, many * columns)
            cycles = _transpose_cycles(sizes.itemsize, matrices, many, columns, is_aligned)
            tally[tile, COPY, BYTES] += size
            tally[tile, COPY, PIECES] += matrices
            tally[tile, COPY, TRANSPOSING] += share(cycles, elements, stretches.elements)
            return
    add_moves(tally, tile, pieces, i, stretches, elements, False, sizes)


@outline
def add_moves(
    tally: Ints,
    tile: int,
    pieces: Boxes,
    i: int,
    stretches: Stretches,
    elements: int,
    arrives: bool,
    sizes: Sizes,
) -> None:
    """Move `elements` of a piece into place, stretch by stretch.

    A stretch that lies in its words as it did in its source goes whole, or lands there if it
    `arrives` over the exchange. Any other is shifted, a word at a time. A word that a stretch shares
    with other data is written by one worker alone.
    """
    itemsize, word, path, width = (
        sizes.itemsize,
        sizes.word_bytes,
        sizes.path_bytes,
        stretches.width,
    )
    row, whole, stored = stretches.last_row, stretches.elements, stored_width(pieces, i, itemsize)
    unit = word if arrives else max(word, path)
    is_single = width >= whole * itemsize
    # A stretch's last word is its own, unless rows are ragged or it is among data to be kept.
    has_neighbours = sizes.delivery > _RESULT or (
        row > 0 and pieces[i, row, PITCH] * itemsize % word != 0
    )
    # One vertex writes all of an unbroken destination, and no one writes beside a side's ghost cell.
    may_share = stored <= width and not (sizes.delivery == _GHOST_CELLS and width < word)
    in_all = max(1, quotient(whole * itemsize + width - 1, width))
    for kind in range(count_kinds(pieces, i, row, itemsize, unit)):
        many, source, place = nth_kind(pieces, i, row, itemsize, unit, kind)
        size = share(elements * itemsize, many, in_all)
        many, words = share(many, elements, whole), units_spanned(place, width, word)
        shared = 0
        if may_share:
            shared += place % word != 0
            shared += has_neighbours and (place + width) % word != 0
        if (source - place) % word or width < word:
            serial = min(words, _SERIAL_WORDS * sizes.workers) if shared else 0
            tally[tile, COPY, SUB_WORD if width < word else SHIFTED] += many * (words - serial)
            tally[tile, RECEIVE, BUFFER_BYTES] += size if arrives else 0
        else:
            serial = min(words, shared)
            if not arrives:
                moves = words if (source - place) % path else units_spanned(place, width, path)
                _add_loops(tally, tile, COPY, many, moves, is_single, sizes)
            elif not serial:
                continue
        tally[tile, COPY, SERIAL] += many * serial
        tally[tile, COPY, BYTES] += size
        tally[tile, COPY, PIECES] += many


@outline
def add_even_moves(
    tally: Ints, tile: int, activity: int, size: int, width: int, sizes: Sizes
) -> None:
    """Stores that come from a register or a buffer, and so need no shifting."""
    many = quotient(size + width - 1, width)
    moves = units_spanned(0, min(width, size), sizes.path_bytes)
    tally[tile, activity, BYTES] += size
    tally[tile, activity, PIECES] += many
    if many > 1 and width < sizes.word_bytes:
        tally[tile, activity, SUB_WORD] += many * moves
    else:
        _add_loops(tally, tile, activity, many, moves, many == 1, sizes)


@inline
def _add_loops(
    tally: Ints, tile: int, activity: int, many: int, moves: int, is_single: bool, sizes: Sizes
) -> None:
    """`many` stretches of `moves` each."""
    if is_single:
        tally[tile, activity, STRAIGHT] += moves
    elif moves < sizes.least_long_moves:
        tally[tile, activity, SHORT] += many * moves
    else:
        tally[tile, activity, LONG] += many * moves
        tally[tile, activity, LONG_STRETCHES] += many


@inline
def stored_width(pieces: Boxes, i: int, itemsize: int) -> int:
    """The bytes in each unbroken stretch of the destination."""
    length = 1
    for _ in range(1, pieces.shape[1]):
        for row in range(1, pieces.shape[1]):
            if abs(pieces[i, row, PITCH]) == length:
                length *= pieces[i, row, COUNT]
    return int(length * itemsize)
