"""From boxes of bytes to the table that `tilepad.host.kernels` runs.

A table has a head, and then a row for each loop nest, which moves a box:

    for each index of the outer loops:      Together, these count the nest's iterations.
        for middle_loop:                    These two stay within a few kilobytes.
            for inner_loop:
                move a stretch of bytes

The work is cut into chunks, and chunk c of n takes the c-th n-th of every nest's iterations. So
the output is written from front to back, and the ends of a row are written while the row is still
in the first-level cache, each by a loop that does nothing else.
"""

import numpy as np

from tilepad.jit import inline, kernel
from tilepad.views.boxes import COUNT, HEAD, OFFSET, PITCH, PLACE, STEP, TAG, Boxes, Ints

RUNNER, NESTS, WIDTH, CHUNKS, ACTION = range(5)
"""The head. `RUNNER` is the address of `kernels.run`."""
FROM_INPUT, SOURCE, TARGET, STRETCH, ITERATIONS, SKIP_MASK = range(6)
"""A nest. `SOURCE` is an offset into the input if `FROM_INPUT` is 1, and an address if it is 0.

A small nest would spend longer starting than moving, so it sits out each chunk whose number,
plus one, has any bit of `SKIP_MASK`, and then catches up.
"""
INNER_LOOP, MIDDLE_LOOP, OUTER_LOOP = 6, 9, 12
"""Each loop of a nest is a count, a step in the source and a step in the target."""

COPY, ADD_FLOAT32, ADD_FLOAT64, ADD_INT64 = range(4)
"""What to do with each stretch."""

ADDRESS, INPUT, PATTERN = range(3)
"""The tag of a box: what its source is. A pattern is one element, over and over."""

PATTERN_BYTES = 2048
_CHUNK_BYTES = 20480
_LEAST_MOVES = 100
_ITERATION_BYTES = 4096
_LONGEST_STRETCH = 65536
CACHE_LINE = 64


@kernel
def make_table(boxes: Boxes, itemsize: int, action: int) -> Ints:
    """`boxes` are tidy flat boxes of the *target's* bytes, placed at the source's bytes."""
    width = OUTER_LOOP + 3 * (boxes.shape[1] + 1)
    table = np.zeros((1 + 2 * len(boxes), width), np.int64)
    loops = np.empty((boxes.shape[1] + 2, 3), np.int64)
    nests = total = 0
    for i in range(len(boxes)):
        for is_rest in range(2):
            row = 1 + nests
            depth = _load(boxes, i, table, row, loops, itemsize)
            depth = _block(table, row, loops, depth, boxes[i, HEAD, TAG], itemsize, is_rest)
            if depth >= 0:
                total += _store(table, row, loops, depth)
                nests += 1
    table[0, NESTS], table[0, WIDTH], table[0, ACTION] = nests, width, action
    table[0, CHUNKS] = chunks = 1 + total // max(_CHUNK_BYTES, 64 * nests)
    for row in range(1, 1 + nests):
        moves = table[row, ITERATIONS] * table[row, INNER_LOOP] * table[row, MIDDLE_LOOP]
        moves *= 1 + table[row, STRETCH] // CACHE_LINE
        while moves * (table[row, SKIP_MASK] + 1) < _LEAST_MOVES * chunks:
            table[row, SKIP_MASK] = 2 * table[row, SKIP_MASK] + 1
    return table[: 1 + nests]


@inline
def _load(boxes: Boxes, i: int, table: Ints, row: int, loops: Ints, itemsize: int) -> int:
    """Start a nest, and put the box's loops in `loops`, innermost first. Returns how many."""
    table[row, FROM_INPUT] = boxes[i, HEAD, TAG] == INPUT
    table[row, SOURCE], table[row, TARGET] = boxes[i, HEAD, PLACE], boxes[i, HEAD, OFFSET]
    stretch, depth = 1, 0
    for dim in range(boxes.shape[1] - 1, 0, -1):
        count, target, source = boxes[i, dim, COUNT], boxes[i, dim, STEP], boxes[i, dim, PITCH]
        follows_on = target == stretch and (source == stretch or boxes[i, HEAD, TAG] == PATTERN)
        if depth == 0 and follows_on:
            stretch *= count
        elif count > 1:
            _set(loops, depth, 0, count, source, target)
            depth += 1
    table[row, STRETCH] = stretch
    return depth


@inline
def _block(
    table: Ints, row: int, loops: Ints, depth: int, tag: int, itemsize: int, is_rest: int
) -> int:
    """Cut a long stretch, or a transposing loop, into whole blocks and a rest; keep one of the two.

    Returns the new depth, or -1 if that part is empty.
    """
    stretch = table[row, STRETCH]
    longest = max(1, (PATTERN_BYTES if tag == PATTERN else _LONGEST_STRETCH) // itemsize) * itemsize
    near = _transposed_loop(loops, depth, stretch)
    if stretch > longest:
        at, count, block, source, target = 0, stretch, longest, int(tag != PATTERN), 1
        table[row, STRETCH] = stretch % block if is_rest else block
    elif near:
        at, count, source, target = 2, loops[0, 0], loops[0, 1], loops[0, 2]
        block = 256 if source % 1024 else 16  # Lines a round number apart share a set of the cache.
        loops[0, 0] = count % block if is_rest else block
        _insert(loops, near, 1, loops[near, 0], loops[near, 1], loops[near, 2])
    else:
        return -1 if is_rest else depth
    if is_rest:
        table[row, SOURCE] += count // block * block * source
        table[row, TARGET] += count // block * block * target
        return depth if count % block else -1
    _insert(loops, depth, at, count // block, block * source, block * target)
    return depth + 1 if count >= block else -1


@inline
def _transposed_loop(loops: Ints, depth: int, stretch: int) -> int:
    """If the innermost loop leaps about the source, a loop that walks along it; else 0."""
    if stretch < CACHE_LINE and depth > 1 and abs(loops[0, 1]) >= CACHE_LINE:
        for loop in range(1, depth):
            if 0 < abs(loops[loop, 1]) < CACHE_LINE:
                return loop
    return 0


@inline
def _store(table: Ints, row: int, loops: Ints, depth: int) -> int:
    """Finish a nest. Returns the bytes that it moves."""
    small = 0
    while small < min(2, depth - 1) and loops[small, 0] * loops[small, 2] <= _ITERATION_BYTES:
        small += 1
    for column in range(INNER_LOOP, table.shape[1], 3):
        _set(table, row, column, 1, 0, 0)
    size, iterations = table[row, STRETCH], 1
    for loop in range(depth):
        size *= loops[loop, 0]
        if loop < small:
            column = INNER_LOOP + 3 * loop
        else:
            column = OUTER_LOOP + 3 * (loop - small)
            iterations *= loops[loop, 0]
        _set(table, row, column, loops[loop, 0], loops[loop, 1], loops[loop, 2])
    table[row, ITERATIONS] = iterations
    return int(size)


@inline
def _insert(loops: Ints, end: int, at: int, count: int, source: int, target: int) -> None:
    for loop in range(end, at, -1):
        _set(loops, loop, 0, loops[loop - 1, 0], loops[loop - 1, 1], loops[loop - 1, 2])
    _set(loops, at, 0, count, source, target)


@inline
def _set(array: Ints, row: int, column: int, count: int, source: int, target: int) -> None:
    array[row, column], array[row, column + 1], array[row, column + 2] = count, source, target
