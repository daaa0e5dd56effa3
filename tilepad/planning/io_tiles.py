"""Setting tiles aside, so that streams run in the background while the other tiles compute.

They are the last tiles of each IPU that streams. The program is costed with them and without, and
they are kept if that is quicker and fits.
"""

import collections
import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping

import attrs
import numpy as np

from tilepad.errors import GraphError, LimitError, MappingError
from tilepad.mapping.layout import Layout
from tilepad.mapping.site import Site
from tilepad.passes.host_order import host_data
from tilepad.planning.compiling import check_sizes, compiled
from tilepad.planning.placement import Placement
from tilepad.planning.rounds import settled
from tilepad.primitives.compute_set import ComputeSet
from tilepad.primitives.copy import Streaming
from tilepad.program import Assignment, Buffer, Item, Kind, Loop, Op, Program
from tilepad.views.boxes import Ints, ints
from tilepad.views.indices import Counter

_USUAL_SHARE = 32 / 1472
"""Of an IPU's tiles (graphcore/PopRT at 7487d65)."""
_FULLEST = 0.9
"""The share of a tile that its buffers may take. Assumed: the rest is enough for its code."""
_NEAR_ENOUGH = 1.01

_DECIDED: weakref.WeakKeyDictionary[Placement, Placement] = weakref.WeakKeyDictionary()


def arranged(
    placement: Placement, rounds_run: Mapping[Counter | None, int] | None = None
) -> Placement:
    """The program as it is costed: with any tiles set aside, and then `settled`."""
    return settled(with_io_tiles(placement), rounds_run)


def with_io_tiles(placement: Placement) -> Placement:
    """Where the tensors of a recorded program really are, once its streams are provided for."""
    if not any(map(_is_stream, placement.program.runs)) or placement.is_split:
        return placement
    if placement not in _DECIDED:
        _DECIDED[placement] = _Streams(placement).best()
    return _DECIDED[placement]


class _Streams:
    def __init__(self, placement: Placement) -> None:
        self._placement, self._program = placement, placement.program
        self._target, self._host_data = placement.target, host_data(placement.program)
        self._buffers = _worth_hiding(self._program)
        """For each stream that would run in the background."""

    def best(self) -> Placement:
        wanted, plain = self._program.io_tiles, self._plain()
        if wanted != 0 and self._buffers:
            # What cannot be costed is left as it is, for `simulate` to refuse.
            with contextlib.suppress(GraphError, LimitError, MappingError):
                return self._given(wanted) if wanted else self._quicker_than(plain)
        return plain

    def _given(self, count: int) -> Placement:
        ipus = self._ipus(settled(self._plain()))
        free, reason = self._free_tiles(ipus, count)
        return self._overlapped(ipus, count) if free == count else self._plain(reason)

    def _quicker_than(self, plain: Placement) -> Placement:
        target = self._target
        if max(self._program.held_bytes) > target.num_tiles * target.bytes_per_tile:
            return plain
        check_sizes(settled(plain).program)
        ipus, (least, count) = self._ipus(settled(plain)), self._counts(settled(plain))
        if count >= target.tiles_per_ipu:
            return self._plain("too few would be left to compute")
        count, reason = self._free_tiles(ipus, count)
        if count < least:
            return self._plain(reason)
        overlapped = self._overlapped(ipus, count)
        overflows, cycles = _score(overlapped)
        if overflows:
            return self._plain("the program would not fit on the rest")
        return overlapped if (False, cycles) < _score(plain) else self._plain("that is no quicker")

    def _streamed(self, plain: Placement) -> Iterator[tuple[Hashable, int, np.ndarray]]:
        """For each stream to hide: its buffers, how often it runs, and its bytes on each IPU."""
        names = {op.recorded: name for op, name in self._buffers.items()}
        for op, runs in plain.program.runs.items():
            if op.recorded in names:
                by_tile = ints(plain.lower(op).steps[0].by_tile["host_bytes"])
                yield names[op.recorded], runs, by_tile.reshape(self._target.ipus, -1).sum(axis=1)

    def _ipus(self, plain: Placement) -> tuple[int, ...]:
        return tuple(np.flatnonzero(sum(size for _, _, size in self._streamed(plain))).tolist())

    def _counts(self, plain: Placement) -> tuple[int, int]:
        """The fewest tiles that hold the buffers; and how many to try.

        That is the usual share, or more if by a rough count their ports would hold the program up.
        """
        target, tiles = self._target, self._target.tiles_per_ipu
        held, moved = collections.defaultdict[Hashable, np.ndarray](lambda: ints(0)), ints(0)
        for name, runs, size_bytes in self._streamed(plain):
            held[name], moved = np.maximum(held[name], size_bytes), moved + size_bytes * float(runs)
        least = int(np.ceil(2 * np.max(sum(held.values())) / (_FULLEST * target.bytes_per_tile)))
        counts = np.arange(max(1, least, round(_USUAL_SHARE * tiles)), tiles)
        if not len(counts):
            return least, tiles
        ops = plain.program.runs.items()
        compute = float(
            sum(runs * plain.lower(op).cycles for op, runs in ops if not _is_stream(op))
        )
        handing_over = moved.max() / (counts * target.exchange_bytes_per_cycle)
        cycles = compute * tiles / (tiles - counts) + handing_over
        # The link's two directions share what is moved, at best equally.
        cycles = cycles.clip(min=moved.sum() / 2 * target.clock_hz / target.host_bytes_per_second)
        return max(1, least), int(counts[np.argmax(cycles <= _NEAR_ENOUGH * cycles.min())])

    def _free_tiles(self, ipus: tuple[int, ...], most: int) -> tuple[int, str]:
        """How many of the last tiles of these IPUs nothing is tied to; and what is, if too few."""
        program, reason, tiles = self._program, "", self._target.tiles_per_ipu
        for op in (op for op in program.runs if isinstance(op.primitive, ComputeSet)):
            assert isinstance(op.primitive, ComputeSet)
            if (free := _free_of([call.tile for call in op.primitive.calls], ipus, tiles)) < most:
                most, reason = free, f"{op.name!r} has vertices on the last tiles"
        used = (buffer for op in program.runs for buffer in op.buffers)
        for buffer in dict.fromkeys(
            b for b in (*program.buffers, *used) if b.kind is not Kind.HOST
        ):
            for given in program.assignments_of(buffer):
                while most and not self._leaves_free(buffer, given, ipus, most):
                    most, reason = most - 1, f"the mapping of {buffer.label} leaves too few free"
        return most, reason

    def _leaves_free(
        self, buffer: Buffer, given: Assignment, ipus: tuple[int, ...], count: int
    ) -> bool:
        tiles = self._target.tiles_per_ipu
        if given.strategy is None:
            rule = given.rule
            return not isinstance(rule, Layout) or _free_of(rule.tiles, ipus, tiles) >= count
        site = (given.site or self._program.everywhere).within(self._rest(ipus, count))
        try:
            site.place(given.strategy, given.view, buffer.dtype, buffer.label)
        except MappingError:  # Such as a grid with more blocks than there are tiles.
            return False
        return True

    def _rest(self, ipus: tuple[int, ...], count: int) -> Site:
        return Site(self._target, ipus, self._target.tiles_per_ipu - count)

    def _plain(self, reason: str = "") -> Placement:
        note = reason and f"no tiles are set aside to overlap it, since {reason}"
        return self._rewritten(None, lambda op: {"note": note})

    def _overlapped(self, ipus: tuple[int, ...], count: int) -> Placement:
        return self._rewritten(
            self._rest(ipus, count), lambda op: {"io_tiles": count, "buffers": self._buffers[op]}
        )

    def _rewritten(self, rest: Site | None, fields: Callable[[Op], dict[str, object]]) -> Placement:
        """With ops kept to the `rest`, and with these `fields` for each stream that is to be hidden."""

        def rewritten(item: Item) -> Item:
            if isinstance(item, Loop):
                return attrs.evolve(item, body=tuple(map(rewritten, item.body)))
            if not _is_stream(item):
                return (
                    item.on((item.site or self._program.everywhere).within(rest)) if rest else item
                )
            changes = fields(item) if item in self._buffers else {}
            changes["host_data"] = tuple(self._host_data.get(item, ()))
            primitive = attrs.evolve(item.primitive, **changes)
            return attrs.evolve(item, primitive=primitive, made_from=(item,))

        body = tuple(map(rewritten, self._program.body))
        return self._placement.of(attrs.evolve(self._program, body=body, beside_io_tiles=rest))


def _worth_hiding(program: Program) -> dict[Op, Hashable]:
    """The streams in loops; or, with none, those that have some compute to hide behind.

    Any that share buffers with those come too. Each has the name of its buffers.
    """
    names = dict(_names_of_buffers(program))
    work = [place for op, place in program.places.items() if not _is_stream(op)]

    def can_hide(op: Op) -> bool:
        place = program.places[op]
        return bool(work) and (place < work[-1] if _way(op)[0] else place > work[0])

    hidden = {name for op, name in names.items() if program.runs[op] > 1}
    hidden = hidden or {name for op, name in names.items() if can_hide(op)}
    hidden = hidden or set(names.values() if program.io_tiles else ())
    return {op: name for op, name in names.items() if name in hidden}


def _names_of_buffers(program: Program) -> Iterator[tuple[Op, Hashable]]:
    """So that a loop is like its rounds written out, a host tensor has a pair for each direction.

    Tensors that are streamed only once share one. Streams with no compute between them never do.
    """
    streams = {op: _way(op) for op in program.runs if _is_stream(op) and op.inputs[0].size}
    runs, in_a_row = collections.Counter[Hashable](), collections.Counter[Hashable]()
    for op, way in streams.items():
        runs[way] += program.runs[op]
    for op in program.runs:
        if op in streams:
            name = streams[op] if runs[streams[op]] > 1 else streams[op][0]
            in_a_row[name] += 1
            yield op, (name, in_a_row[name])
        else:
            in_a_row.clear()


def _way(op: Op) -> tuple[bool, tuple[Buffer, ...]]:
    """Whether a stream goes to the host, and its tensors there."""
    assert isinstance(op.primitive, Streaming)
    return op.primitive.to_host, op.writes if op.primitive.to_host else op.reads


def _free_of(used: Ints | list[int], ipus: tuple[int, ...], tiles_per_ipu: int) -> int:
    """How many tiles at the end of all of these IPUs are not among those `used`."""
    ipu, tile = np.divmod(ints(used), tiles_per_ipu)
    return tiles_per_ipu - 1 - int(tile[np.isin(ipu, ipus)].max(initial=0))


def _score(placement: Placement) -> tuple[bool, int]:
    """Whether it overflows, and its cycles."""
    program = compiled(settled(placement))
    return bool(program.memory.peak_bytes.max() > placement.target.bytes_per_tile), program.cycles()


def _is_stream(op: Op) -> bool:
    return isinstance(op.primitive, Streaming)
