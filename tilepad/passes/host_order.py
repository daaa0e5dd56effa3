"""Which streams from the host must wait for which streams to it.

A stream in the background runs ahead of the program, but never past a write of what it reads. Views
are compared by the rectangles round them, in all pairs of rounds at once, so a doubt means a wait.
"""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilepad.primitives.copy import Streaming
from tilepad.program import Buffer, Loop, Op, Program
from tilepad.program.program import uses
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import NEW, Leaf, Shape, Strided, View


class _Access(NamedTuple):
    """A stream's part of one host tensor."""

    op: Op
    loops: tuple[Loop, ...]
    corners: Ints
    """The lowest and the highest, in the first round of each loop."""
    moves: Ints
    """For each of `loops`, what a round adds to both."""

    def reach(self, first_loop: int = 0) -> Ints:
        """The corners over all the rounds of its loops, from one of them inwards."""
        pairs = zip(self.moves[first_loop:], self.loops[first_loop:], strict=True)
        return sum((_range(move, loop.count) for move, loop in pairs), self.corners)


def host_data(program: Program) -> dict[Op, list[int]]:
    """For each stream, a number for each wait that it takes part in, as the reader or as a writer."""
    streams = collections.defaultdict[Buffer, list[tuple[Op, tuple[Loop, ...]]]](list)
    for op, loops, reads, writes in uses(program.body):
        if isinstance(op, Op) and isinstance(op.primitive, Streaming):
            for buffer in writes if op.primitive.to_host else reads:
                streams[buffer].append((op, loops))
    numbers, found = itertools.count(), collections.defaultdict[Op, list[int]](list)
    for own in streams.values():
        shapes = {_shape_beneath(_on_host(op)) for op, _ in own}
        accesses = [
            _access(*each, is_known=len(shapes) == 1 and None not in shapes) for each in own
        ]
        writers = [each for each in accesses if _writes(each.op)]
        reaches = ints([each.reach() for each in writers])
        for reader in (each for each in accesses if writers and not _writes(each.op)):
            near = [writers[k] for k in np.flatnonzero(_meet(reaches, reader.reach()))]
            number = next(numbers)
            for writer in _last_writers(reader, near, program):
                found[writer].append(number)
                found[reader.op] = list({*found[reader.op], number})
    return found


def _last_writers(reader: _Access, writers: Sequence[_Access], program: Program) -> set[Op]:
    """The host link keeps writes in order, so for each loop it is enough to wait for the last."""
    place = program.places[reader.op]
    earlier = [writer for writer in writers if program.places[writer.op] < place]
    found = [_reaching(reader, earlier, None)]
    found += [_reaching(reader, writers, level) for level in range(len(reader.loops))]
    return {op for each in found for op in itertools.islice(each, 1)}


def _reaching(reader: _Access, writers: Sequence[_Access], level: int | None) -> Iterator[Op]:
    """From the last: those that write what it reads, in an earlier round of the loop at `level`.

    Loops outside that one are in the same round for both. With None, all that they share are.
    """
    for writer in reversed(writers):
        shared = sum(a is b for a, b in zip(reader.loops, writer.loops, strict=False))
        if level is not None and (level >= shared or reader.loops[level].count < 2):
            continue
        free = shared if level is None else level + 1
        read = reader.reach(free)
        for k, loop in enumerate(reader.loops[:free]):
            read = read + _range(reader.moves[k] - writer.moves[k], loop.count)
            if k == level:  # It is at least one round later.
                read = read + reader.moves[k] + _range(reader.moves[k], loop.count - 1)
        if _meet(writer.reach(free), read):
            yield writer.op


def _access(op: Op, loops: tuple[Loop, ...], *, is_known: bool) -> _Access:
    """Unless all views of the tensor have the same axes beneath, each stands for all of it."""
    view = _on_host(op)
    if not (is_known and isinstance(view, Strided)):
        last = ints(view.shape if is_known else ()) - 1
        return _Access(op, loops, ints([0 * last, last]), np.zeros((len(loops), len(last)), int))
    corners, moves = ints([view.origin, view.origin]), dict[object, Shape](view.moves)
    for length, axis, step in zip(view.shape, view.axes, view.steps, strict=True):
        if axis != NEW:
            corners[int(step > 0), axis] += (length - 1) * step
    still = (0,) * len(view.origin)
    return _Access(op, loops, corners, ints([moves.get(loop.counter, still) for loop in loops]))


def _range(move: Ints, count: int) -> Ints:
    """The least and the most that `count` rounds add."""
    return ints([move.clip(max=0), move.clip(min=0)]) * (count - 1)


def _meet(corners: Ints, others: Ints) -> np.ndarray:
    lows, highs = corners[..., 0, :], corners[..., 1, :]
    return np.asarray(((lows <= others[1]) & (others[0] <= highs)).all(axis=-1))


def _shape_beneath(view: View) -> Shape | None:
    leaf = view.child if isinstance(view, Strided) else view
    return leaf.shape if isinstance(leaf, Leaf) else None


def _writes(op: Op) -> bool:
    return isinstance(op.primitive, Streaming) and op.primitive.to_host


def _on_host(op: Op) -> View:
    return (op.outputs if _writes(op) else op.inputs)[0].view
