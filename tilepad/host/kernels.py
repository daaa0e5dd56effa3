"""The loops that move bytes, as a table from `tilepad.host.table` tells them to.

They know no mode, and no dtype. `tilepad.host.jobs` calls them.
"""

from typing import Any, TypeAlias

from tilepad.host.table import (
    ACTION,
    ADD_FLOAT32,
    ADD_FLOAT64,
    CHUNKS,
    COPY,
    FROM_INPUT,
    INNER_LOOP,
    ITERATIONS,
    MIDDLE_LOOP,
    NESTS,
    OUTER_LOOP,
    SKIP_MASK,
    SOURCE,
    STRETCH,
    TARGET,
    WIDTH,
)
from tilepad.host.unsafe import float32s_at, float64s_at, move, words_at
from tilepad.jit import inline, outline
from tilepad.views.boxes import quotient

Loop: TypeAlias = tuple[int, int, int]
"""A count, a step in the source and a step in the target."""

_LEAST_VECTOR_BYTES = 128


@outline
def run(table: int, source: int, target: int, part: int, parts: int) -> None:
    head = words_at(table)
    chunks = head[CHUNKS]
    for chunk in range(quotient(part * chunks, parts), quotient((part + 1) * chunks, parts)):
        for row in range(1, 1 + head[NESTS]):
            nest = words_at(table + 8 * row * head[WIDTH])
            if (chunk + 1) & nest[SKIP_MASK] and chunk + 1 < chunks:
                continue
            first = quotient((chunk & ~nest[SKIP_MASK]) * nest[ITERATIONS], chunks)
            end = quotient((chunk + 1) * nest[ITERATIONS], chunks)
            while first < end:
                first += _iterate(nest, head[ACTION], source, target, first, end - first)


@inline
def _iterate(nest: Any, action: int, source: int, target: int, first: int, most: int) -> int:
    """Run iterations from `first` on, as far as the end of the first outer loop. Returns how many."""
    source, target = source * nest[FROM_INPUT] + nest[SOURCE], target + nest[TARGET]
    count, loop = min(most, nest[OUTER_LOOP]), OUTER_LOOP
    while first:
        outer = quotient(first, nest[loop]) if first >= nest[loop] else 0
        index = first - outer * nest[loop]
        source, target = source + index * nest[loop + 1], target + index * nest[loop + 2]
        if loop == OUTER_LOOP:
            count = min(most, nest[loop] - index)
        first, loop = outer, loop + 3
    rows = count, nest[OUTER_LOOP + 1], nest[OUTER_LOOP + 2]
    items = nest[INNER_LOOP], nest[INNER_LOOP + 1], nest[INNER_LOOP + 2]
    if items[0] < min(4, count):
        rows, items = items, rows
    for _ in range(nest[MIDDLE_LOOP]):
        if action == COPY:
            _copy(source, target, rows, items, nest[STRETCH])
        else:
            _add(action, source, target, rows, items, nest[STRETCH])
        source, target = source + nest[MIDDLE_LOOP + 1], target + nest[MIDDLE_LOOP + 2]
    return int(count)


@inline
def _copy(source: int, target: int, rows: Loop, items: Loop, size: int) -> None:
    # Each branch but the first inlines its loop with a constant size: a move is one instruction.
    if size > 64:
        _copy_words(source, target, rows, items, size)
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
    packed = pitch == word and count * word >= _LEAST_VECTOR_BYTES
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
    """Stretches of one to two words: one move from each end, which may overlap."""
    for _ in range(rows[0]):
        for i in range(items[0]):
            move(target, i * items[2], source, i * items[1], word)
            move(target + size - word, i * items[2], source + size - word, i * items[1], word)
        source, target = source + rows[1], target + rows[2]


@inline
def _add(action: int, source: int, target: int, rows: Loop, items: Loop, size: int) -> None:
    for _ in range(rows[0]):
        if action == ADD_FLOAT32:
            _add_items(float32s_at(source), float32s_at(target), items, size, 2)
        elif action == ADD_FLOAT64:
            _add_items(float64s_at(source), float64s_at(target), items, size, 3)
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
