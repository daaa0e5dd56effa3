"""Computing a program's values in little memory.

A large result is dropped after its last reader. If it is asked for later, the program is replayed
from its inputs, as far as the op that wrote it.
"""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np

from tilepad.api.store import Store
from tilepad.dtypes import Array
from tilepad.errors import GraphError
from tilepad.graph import Tensor
from tilepad.limits import MAX_RUN_OPS, check_limit, needs_memory
from tilepad.primitives.copy import Copy
from tilepad.program import Buffer, Item, Kind, Loop, Op, Operand, Program, buffers_of
from tilepad.program.program import loops_in, uses
from tilepad.views.indices import Counter
from tilepad.views.rebuilding import rebuilt

_EVALUATED = "ops to evaluate, with loops unrolled,"
_KEPT_BYTES = 64 << 20
"""The smallest results are never dropped, up to this much in all. So a small program never replays."""


@attrs.define
class _Run:
    """One pass over a program."""

    store: Store
    unwanted: set[Buffer] = attrs.Factory(set)
    """Ops that write to these are passed over."""
    stops: dict[Loop, Iterator[int]] = attrs.Factory(dict)
    """In a replay, the rounds that each loop with `until` is known to take."""
    rounds: dict[Counter, int] = attrs.Factory(dict)
    outermost: Loop | None = None
    note: str = ""

    def evaluate(self, op: Op) -> Op:
        if op.outputs and self.unwanted.isdisjoint(op.writes):
            inputs = [self.store.read(self._now(x), repr(op.name)) for x in op.inputs]
            for output, value in zip(op.outputs, op.primitive.evaluate(op, *inputs), strict=True):
                self.store.write(self._now(output), value)
        return op

    def _now(self, x: Operand) -> Operand:
        return Operand(rebuilt(x.view, self.rounds), x.dtype) if x.view.counters else x


class Values:
    """Runs a program on the inputs in `store`. Index it with a tensor for what that held at the end."""

    def __init__(
        self, program: Program, store: Store, report: Callable[[float, str], None]
    ) -> None:
        check_limit(_count_ops(program.body, stops_early=True), MAX_RUN_OPS, _EVALUATED)
        _check_loops_carry(program)
        self._body = program.body
        self._handovers = {loop: _handovers(loop) for loop in loops_in(program.body)}
        handovers = itertools.chain(*self._handovers.values())
        self._unrepeatable = _unrepeatable([*program.runs, *handovers])
        carried = buffers_of(*(x for loop in self._handovers for x in loop.carry.next))
        self._dead_after = _last_uses(program, self._unrepeatable.union(carried))
        self._at_start = store.copy() if self._dead_after else Store()
        self._written_at: dict[Buffer, int] = {}
        """When each buffer was last written, in ops since the start."""
        self._stops: dict[Loop, list[int]] = collections.defaultdict(list)
        """For each loop with `until`, how many rounds it took each time."""
        self._replay: tuple[int, Store, Iterator[Op]] | None = None
        run, total = _Run(store), _count_ops(program.body, stops_early=False)
        with np.errstate(all="ignore"):  # A NaN or an infinity is a value like any other.
            for time, op in enumerate(self._execute(self._body, run), 1):
                self._written_at.update(dict.fromkeys(op.writes, time))
                check_limit(time, MAX_RUN_OPS, _EVALUATED)
                report(time / total, run.note)
        self._at_end = store

    @property
    def rounds_run(self) -> dict[Counter | None, int]:
        """For each loop with `until`, all the rounds that it ran."""
        return {loop.counter: sum(stops) for loop, stops in self._stops.items()}

    def __getitem__(self, tensor: Tensor) -> Array:
        store, buffers = self._at_end, buffers_of(tensor)
        if dropped := [b for b in buffers if b in self._written_at and not store.holds(b)]:
            store = store.copy()
            for buffer in sorted(dropped, key=self._written_at.__getitem__):
                store.take(buffer, self._replayed(self._written_at[buffer]))
        values = store.read(tensor.operand, "the result")
        return values if values.flags.writeable else values.copy()

    def _replayed(self, time: int) -> Store:
        """The store as it was at `time`. Asking for later and later times replays only once."""
        replay, self._replay = self._replay, None  # One that is interrupted cannot go on.
        if replay is None or replay[0] > time:
            store = self._at_start.copy()
            stops = {loop: iter(stops) for loop, stops in self._stops.items()}
            replay = 0, store, self._execute(self._body, _Run(store, self._unrepeatable, stops))
        now, store, ops = replay
        with needs_memory("the run"), np.errstate(all="ignore"):
            collections.deque(itertools.islice(ops, time - now), maxlen=0)
        self._replay = time, store, ops
        return store

    def _execute(self, body: Sequence[Item], run: _Run) -> Iterator[Op]:
        """Evaluate the ops in turn, and yield each."""
        for item in body:
            if isinstance(item, Op):
                yield run.evaluate(item)
            elif item.count:
                yield from self._loop(item, run)
            for buffer in self._dead_after.get(item, ()):
                run.store.drop(buffer)

    def _loop(self, loop: Loop, run: _Run) -> Iterator[Op]:
        first, later = self._handovers[loop]
        is_known = loop in run.stops
        for done in range(next(run.stops[loop]) if is_known else loop.count):
            yield run.evaluate(later if done else first)  # With the index of the round before.
            if loop.counter:
                run.rounds[loop.counter] = done
            if run.outermost in (None, loop):
                run.outermost, run.note = loop, f"round {done + 1:,} of {loop.count:,}"
            yield from self._execute(loop.body, run)
            if loop.until and not is_known and run.store.read(loop.until, "until").all():
                break
        if loop.until and not is_known:
            self._stops[loop].append(done + 1)
        if run.outermost is loop:
            run.outermost, run.note = None, ""


def _handovers(loop: Loop) -> tuple[Op, Op]:
    """What gives a loop its carry: before round 0, and before each later one."""
    current = tuple(Operand(buffer.view, buffer.dtype) for buffer in loop.carry.current)
    return Op(Copy(), loop.carry.first, current, "loop"), Op(
        Copy(), loop.carry.next, current, "loop"
    )


def _count_ops(body: Sequence[Item], *, stops_early: bool) -> int:
    """A round counts as one more, for handing on its carry."""
    return sum(
        min(item.count, 1 if stops_early and item.until else item.count)
        * (1 + _count_ops(item.body, stops_early=stops_early))
        if isinstance(item, Loop)
        else 1
        for item in body
    )


def _check_loops_carry(program: Program) -> None:
    """Refuse a loop whose rounds would all be the same, since its author expects otherwise."""
    bodies, makers = collections.defaultdict(list), dict[Buffer, tuple[Loop, ...]]()
    for use in uses(program.body):
        for buffer in use.writes:
            makers.setdefault(buffer, use.loops)
        for loop in (loop for loop in use.loops if loop.count > 1 and not loop.counter):
            bodies[loop].append(use)
    for loop, found in bodies.items():
        first = next((use.item for use in found if isinstance(use.item, Op)), None)
        written = {buffer for use in found for buffer in use.writes}
        both = written.intersection(buffer for use in found for buffer in use.reads)
        if first and all(b.kind is Kind.RESULT and loop in makers[b] for b in both):
            raise GraphError(
                f"the loop of {loop.count:,} rounds that starts with {first.name!r} carries "
                "nothing from one round to the next: no variable is both read and written in "
                "it. Its body is recorded once, so rebinding a name, as in u = u + 1 or "
                "a, b = b, a, does not reach the next round. Write to the variable instead, as "
                "in u += 1 or tp.ops.copy(u + 1, u), or use tp.loop"
            )


def _unrepeatable(ops: Sequence[Op]) -> set[Buffer]:
    """What depends on a user's own function, which may not give the same values twice."""
    users = collections.defaultdict(list)
    for op in ops:
        for buffer in op.reads + op.writes:
            users[buffer].append(op)
    found: set[Buffer] = set()
    pending = [op for op in ops if not op.primitive.is_repeatable]
    while pending:
        for buffer in pending.pop().writes:
            found.add(buffer)
            pending += users.pop(buffer, [])
    return found


def _last_uses(program: Program, kept: set[Buffer]) -> dict[Item, list[Buffer]]:
    """The results to drop after each op or loop."""
    dead_after, total_bytes = collections.defaultdict(list), 0
    for buffer, life in sorted(program.lifetimes.items(), key=lambda pair: pair[0].size_bytes):
        if life.ends_with and buffer not in kept:
            total_bytes += buffer.size_bytes
            if total_bytes > _KEPT_BYTES:
                dead_after[life.ends_with].append(buffer)
    return dict(dead_after)
