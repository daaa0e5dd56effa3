"""The loops that move bytes, as a table from `tilepad.host.table` tells them to.

They know no mode. Arrays are passed by their `id`, which saves most of the time of a small call;
the caller must keep them alive.
"""

from typing import Any, TypeAlias

from tilepad.host.intrinsics import fetch_add, move, observe, pointer_to, publish, words_at
from tilepad.host.table import (
    ACTION,
    ADD_FLOAT32,
    ADD_FLOAT64,
    CHUNKS,
    COPY,
    FROM_INPUT,
    INNER_LOOP,
    RUN,
    SIDE_LOOP,
    SKIP_MASK,
    SLAB_LOOP,
    SLABS,
    SOURCE,
    SWEEPS,
    TARGET,
    WIDTH,
)
from tilepad.jit import inline, kernel, outline
from tilepad.views.boxes import quotient

Loop: TypeAlias = tuple[int, int, int]
"""A count, a step in the source and a step in the target."""

BOARD_WORDS = 32
_UNCLAIMED, _FINISHED, _JOB = 0, 64, 128  # Byte offsets in a board, a cache line apart.

# The words of NumPy's PyArrayObject. Every compiled extension relies on them, so they are fixed.
_OBJECT_BYTES = object.__basicsize__
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(7)
_WRITEABLE = 0x400
_VECTOR = 32
_int32s_at, _float32s_at, _float64s_at = map(pointer_to, ["int32", "float32", "float64"])


@kernel
def run(table_id: int, source_id: int, target_id: int) -> None:
    """Run a table on this thread."""
    table = _data(table_id)
    _run_chunks(table, _data(source_id), _data(target_id), 0, words_at(table)[CHUNKS])


@kernel
def run_if_alike(table_id: int, forms_id: int, source_id: int, target_id: int) -> bool:
    """Run a table if the arrays are of the forms given, and the target is writeable and apart.

    `forms` has, for the source and then the target: the `id` of its dtype, its rank, how far its
    bytes reach below and above its first, its shape and its strides.
    """
    source, target = _data(source_id), _data(target_id)
    source_form = words_at(_data(forms_id))
    target_form = words_at(_data(forms_id) + 8 * (4 + 2 * source_form[1]))
    suits = (
        _has_form(source_id, source_form)
        and _has_form(target_id, target_form)
        and _int32s_at(target_id + _OBJECT_BYTES)[2 * _FLAGS] & _WRITEABLE != 0
        and (
            source + source_form[3] <= target + target_form[2]
            or target + target_form[3] <= source + source_form[2]
        )
    )
    if suits:
        _run_chunks(_data(table_id), source, target, 0, words_at(_data(table_id))[CHUNKS])
    return bool(suits)


@inline
def _has_form(array_id: int, form: Any) -> bool:
    fields, rank = words_at(array_id + _OBJECT_BYTES), form[1]
    if fields[_DTYPE] != form[0] or _int32s_at(array_id + _OBJECT_BYTES)[2 * _RANK] != rank:
        return False
    shape, strides = words_at(fields[_SHAPE]), words_at(fields[_STRIDES])
    for axis in range(rank):
        if shape[axis] != form[4 + axis] or strides[axis] != form[4 + rank + axis]:
            return False
    return True


@kernel
def lead(board_id: int, table_id: int, source_id: int, target_id: int, parts: int) -> None:
    """Post a table on the board, and run whichever parts no follower claims first."""
    board = _data(board_id)
    job = words_at(board + _JOB)
    job[0], job[1], job[2], job[3] = _data(table_id), _data(source_id), _data(target_id), parts
    publish(board + _FINISHED, 0)
    publish(board + _UNCLAIMED, parts - 1)
    _run_part(board, 0)
    while _claim(board):
        pass
    while observe(board + _FINISHED) < parts:
        pass


@kernel
def follow(board_id: int, patience: int) -> None:
    """Run parts of whatever is posted, until `patience` looks in a row have found nothing."""
    board = _data(board_id)
    looks = 0
    while looks < patience:
        looks = 0 if _claim(board) else looks + 1


@inline
def _data(array_id: int) -> int:
    return int(words_at(array_id + _OBJECT_BYTES)[_DATA])


@inline
def _claim(board: int) -> bool:
    # The job cannot change while a claimed part is unfinished, because its leader is waiting.
    if observe(board + _UNCLAIMED) <= 0:
        return False
    left = fetch_add(board + _UNCLAIMED, -1)
    if left > 0:
        _run_part(board, words_at(board + _JOB)[3] - left)
    return True


@inline
def _run_part(board: int, part: int) -> None:
    job = words_at(board + _JOB)
    chunks, parts = words_at(job[0])[CHUNKS], job[3]
    _run_chunks(job[0], job[1], job[2], part * chunks // parts, (part + 1) * chunks // parts)
    fetch_add(board + _FINISHED, 1)


@outline
def _run_chunks(table: int, source: int, target: int, first: int, stop: int) -> None:
    head = words_at(table)
    chunks = head[CHUNKS]
    for chunk in range(first, stop):
        for row in range(1, 1 + head[SWEEPS]):
            sweep = words_at(table + 8 * row * head[WIDTH])
            if (chunk + 1) & sweep[SKIP_MASK] and chunk + 1 < chunks:
                continue
            slab = quotient((chunk & ~sweep[SKIP_MASK]) * sweep[SLABS], chunks)
            end = quotient((chunk + 1) * sweep[SLABS], chunks)
            while slab < end:
                slab += _run_slabs(sweep, head[ACTION], source, target, slab, end - slab)


@inline
def _run_slabs(sweep: Any, action: int, source: int, target: int, slab: int, most: int) -> int:
    """Run slabs from `slab` on, as far as the end of the slab loop. Returns how many."""
    source, target = source * sweep[FROM_INPUT] + sweep[SOURCE], target + sweep[TARGET]
    count, loop = min(most, sweep[SLAB_LOOP]), SLAB_LOOP
    while slab:
        outer = quotient(slab, sweep[loop]) if slab >= sweep[loop] else 0
        index = slab - outer * sweep[loop]
        source, target = source + index * sweep[loop + 1], target + index * sweep[loop + 2]
        if loop == SLAB_LOOP:
            count = min(most, sweep[loop] - index)
        slab, loop = outer, loop + 3
    rows = count, sweep[SLAB_LOOP + 1], sweep[SLAB_LOOP + 2]
    items = sweep[INNER_LOOP], sweep[INNER_LOOP + 1], sweep[INNER_LOOP + 2]
    if items[0] < min(4, count):
        rows, items = items, rows
    for _ in range(sweep[SIDE_LOOP]):
        if action == COPY:
            _copy(source, target, rows, items, sweep[RUN])
        else:
            _add(action, source, target, rows, items, sweep[RUN])
        source, target = source + sweep[SIDE_LOOP + 1], target + sweep[SIDE_LOOP + 2]
    return int(count)


@inline
def _copy(source: int, target: int, rows: Loop, items: Loop, size: int) -> None:
    # Each branch inlines its loop with a constant size, which makes a move a single instruction.
    if size > 2 * _VECTOR:
        _copy_long(source, target, rows, items, size)
    elif size > 32:
        _copy_ends(source, target, rows, items, size, 32)
    elif size > 16:
        _copy_ends(source, target, rows, items, size, 16)
    elif size > 8:
        _copy_ends(source, target, rows, items, size, 8)
    elif size == 8:
        _copy_words(source, target, rows, items, 8)
    elif size > 4:
        _copy_ends(source, target, rows, items, size, 4)
    elif size == 4:
        _copy_words(source, target, rows, items, 4)
    elif size == 3:
        _copy_ends(source, target, rows, items, size, 2)
    elif size == 2:
        _copy_words(source, target, rows, items, 2)
    else:
        _copy_words(source, target, rows, items, 1)


@inline
def _copy_words(source: int, target: int, rows: Loop, items: Loop, word: int) -> None:
    count, step, pitch = items
    packed = pitch == word and count * word >= 4 * _VECTOR
    for _ in range(rows[0]):
        # With constant steps, these first two become vector fills and vector reversals.
        if packed and step == 0:
            for i in range(count):
                move(target, i * word, source, 0, word)
        elif packed and step == -word:
            for i in range(count):
                move(target, i * word, source, -i * word, word)
        else:
            for i in range(count):
                move(target, i * pitch, source, i * step, word)
        source, target = source + rows[1], target + rows[2]


@inline
def _copy_ends(source: int, target: int, rows: Loop, items: Loop, size: int, word: int) -> None:
    """Runs of one to two words: one move from each end, which may overlap."""
    for _ in range(rows[0]):
        for i in range(items[0]):
            move(target, i * items[2], source, i * items[1], word)
            move(target + size - word, i * items[2], source + size - word, i * items[1], word)
        source, target = source + rows[1], target + rows[2]


@inline
def _copy_long(source: int, target: int, rows: Loop, items: Loop, size: int) -> None:
    for row in range(rows[0]):
        for i in range(items[0]):
            start, to = source + row * rows[1] + i * items[1], target + row * rows[2] + i * items[2]
            move(to, 0, start, 0, _VECTOR)
            at = _VECTOR - to % _VECTOR  # From here on, no store straddles two cache lines.
            while at < size - 2 * _VECTOR:
                move(to, at, start, at, 2 * _VECTOR)
                at += 2 * _VECTOR
            move(to, size - 2 * _VECTOR, start, size - 2 * _VECTOR, 2 * _VECTOR)


@inline
def _add(action: int, source: int, target: int, rows: Loop, items: Loop, size: int) -> None:
    for _ in range(rows[0]):
        if action == ADD_FLOAT32:
            _add_items(_float32s_at(source), _float32s_at(target), items, size, 2)
        elif action == ADD_FLOAT64:
            _add_items(_float64s_at(source), _float64s_at(target), items, size, 3)
        else:
            _add_items(words_at(source), words_at(target), items, size, 3)
        source, target = source + rows[1], target + rows[2]


@inline
def _add_items(source: Any, target: Any, items: Loop, size: int, shift: int) -> None:
    step, pitch, length = items[1] >> shift, items[2] >> shift, size >> shift
    if length == 1:
        for i in range(items[0]):
            target[i * pitch] += source[i * step]
    else:
        for i in range(items[0]):
            for j in range(length):
                target[i * pitch + j] += source[i * step + j]
