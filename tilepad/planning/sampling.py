"""Which rounds of a long loop to cost, when its index moves views of tensors on the tiles.

A moving view is a window that slides over cells. The tiles beneath it change only where one of its
ends crosses a cell's boundary, so only the rounds there are looked at:

    cells    |    0    | 3 |      0      |
    rounds    ^       ^ ^ ^ ^           ^
"""

import collections
import itertools
from collections.abc import Iterator

import numpy as np

from tilepad.passes.cloning import Cloner
from tilepad.planning.placement import Placement
from tilepad.program import Kind
from tilepad.program.program import Loop, loops_in, runs_of
from tilepad.views.boxes import COUNT, HEAD, START, STEP, TAG, Boxes, Ints, ints, join
from tilepad.views.indices import Counter
from tilepad.views.nodes import NEW, Strided, View, children
from tilepad.views.resolve import sources

_MOST_CELLS, _CELLS_A_ROUND = 4_000_000, 1_000
"""How many cells are looked at under one window, and how many more each round counts as."""
_MOST_COPIES, _MOST_REPEATS = 4, 1_000_000
"""A view that holds its buffers so many times, and so many elements more, has too many cells to list."""


def windows_of(loop: Loop) -> list[Strided]:
    """The slices of tensors on the tiles that a loop's index moves."""
    operands = [x for op, _ in runs_of(loop.body) for x in op.inputs + op.outputs]
    operands += [x for each in loops_in([loop]) for x in each.carry.first + each.carry.next]
    pending, moving = [x.view for x in operands], dict[View, None]()
    while pending:
        if loop.counter in (view := pending.pop()).counters and view not in moving:
            moving[view] = None
            pending += children(view)
    slices = (v for v in moving if isinstance(v, Strided) and loop.counter in dict(v.moves))
    return [v for v in slices if any(buffer.kind is not Kind.HOST for buffer in sources(v))]


def rounds_to_try(loop: Loop, tries: int, round_0: Cloner, placement: Placement) -> list[int]:
    """About `tries` rounds: half spread evenly, and half chosen by the layouts.

    Each comes with the round before, which makes its carry. One that is chosen also comes with the
    round after, which takes what it made.
    """
    if loop.count <= tries:
        return list(range(loop.count))
    assert loop.counter
    pairs = max(2, tries // 4)
    numbers = {k * (loop.count - 2) // (pairs - 1) + j for k in range(pairs) for j in (0, 1)}
    ranked = [_unlike_rounds(each, loop.counter, round_0, placement) for each in windows_of(loop)]
    in_turn = (n for row in itertools.zip_longest(*ranked) for n in row if n is not None)
    for number in list(dict.fromkeys(in_turn))[: max(1, tries // 6)]:
        numbers.update(range(max(0, number - 1), min(loop.count, number + 2)))
    return sorted(numbers)


def _unlike_rounds(
    window: Strided, counter: Counter, round_0: Cloner, placement: Placement
) -> list[int]:
    """One for each way that the window is spread: the most concentrated, then the rarest, first."""
    beneath = round_0.view(window.child)
    buffers = sources(beneath)
    repeats = beneath.size - _MOST_COPIES * sum(buffer.size for buffer in buffers)
    if repeats > _MOST_REPEATS or any(buffer.kind is Kind.HOST for buffer in buffers):
        return []
    cells = join(list(placement.layouts(buffers, anchored=True).regions(beneath)))
    ends = np.array([window.origin, window.origin])
    for other, move in window.moves:
        ends += round_0.rounds.get(other, 0) * ints(move)
    for length, axis, step in zip(window.shape, window.axes, window.steps, strict=True):
        if axis != NEW:
            ends[int(step > 0), axis] += (length - 1) * step
    rounds_by_spread, most = collections.defaultdict(list), {}
    pace = ints(dict(window.moves)[counter])
    for number, spread, on_one_tile in _spreads(cells, ends, pace, counter.count):
        rounds_by_spread[spread].append(number)
        most[spread] = on_one_tile
    order = sorted(most, key=lambda spread: (-most[spread], len(rounds_by_spread[spread])))
    return [rounds_by_spread[spread][0] for spread in order]


def _spreads(cells: Boxes, ends: Ints, move: Ints, count: int) -> Iterator[tuple[int, int, int]]:
    """The rounds at a boundary. `ends` are the window's first and last corners in round 0.

    Each comes with a hash of the cells under the window, and the most elements on one tile.
    """
    axis = int(np.abs(move).argmax())
    cells = cells[np.argsort(cells[:, 1 + axis, START], kind="stable")]
    starts, lengths, steps = (
        cells[:, 1 : 1 + len(move), column] for column in (START, COUNT, STEP)
    )
    steps = np.maximum(steps, 1)
    stops, tiles = starts + (lengths - 1) * steps + 1, np.maximum(cells[:, HEAD, TAG], 0)
    crossings = [ints([0])]
    for a in np.flatnonzero(move):
        boundaries = np.union1d(starts[:, a], stops[:, a])
        crossings += [(boundaries - end) // move[a] + k for end in ends[:, a] for k in (-1, 0, 1)]
    numbers = np.unique(np.concatenate(crossings).clip(0, count - 1))
    # In each of those rounds, only cells `firsts[k]` up to `lasts[k]` can be under the window.
    low, high = (end + numbers * move[axis] for end in ends[:, axis])
    firsts = np.searchsorted(np.maximum.accumulate(stops[:, axis]), low, side="right")
    lasts = np.searchsorted(starts[:, axis], high, side="right")
    thinning = 1 + int((lasts - firsts + _CELLS_A_ROUND).sum()) // _MOST_CELLS
    for k in range(0, len(numbers), thinning):
        near, (low, high) = slice(firsts[k], lasts[k]), ends + numbers[k] * move
        before, up_to = (
            ((end - starts[near]) // steps[near] + 1).clip(0, lengths[near])
            for end in (low - 1, high)
        )
        sizes = (up_to - before).prod(axis=1)
        corners = starts[near] + before * steps[near] - low
        under = np.column_stack([tiles[near], sizes, corners])[sizes > 0]
        most = np.bincount(tiles[near], sizes).max(initial=0)
        yield int(numbers[k]), hash(under.tobytes()), int(most)
