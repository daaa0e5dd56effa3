"""Computing a program's values in little memory.

A large result is dropped after its last reader. If it is asked for later, the program is replayed
from its inputs, as far as the op that wrote it.
"""

import collections
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from tilepad.api.store import Store
from tilepad.dtypes import Array
from tilepad.errors import GraphError
from tilepad.graph import Tensor
from tilepad.limits import MAX_RUN_OPS, check_limit, needs_memory
from tilepad.program import Buffer, Item, Kind, Loop, Op, Program, buffers_of
from tilepad.program.program import walk

_KEPT_BYTES = 64 << 20
"""The smallest results are never dropped, up to this much in all. So a small program never replays."""


class Values:
    """Runs a program on the inputs in `store`. Index it with a tensor for what that held at the end."""

    def __init__(self, program: Program, store: Store) -> None:
        check_limit(_count_ops(program.body), MAX_RUN_OPS, "ops to evaluate, with loops unrolled,")
        _check_loops_carry(program)
        self._body = program.body
        self._unrepeatable = _unrepeatable(program)
        self._dead_after = _last_uses(program, self._unrepeatable)
        self._at_start = store.copy() if self._dead_after else Store()
        self._written_at: dict[Buffer, int] = {}
        """When each buffer was last written, in ops since the start."""
        self._replay: tuple[int, Store, Iterator[Op]] | None = None
        for time, op in enumerate(self._execute(self._body, store, set()), 1):
            self._written_at.update(dict.fromkeys(op.writes, time))
        self._at_end = store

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
            replay = 0, store, self._execute(self._body, store, self._unrepeatable)
        now, store, ops = replay
        collections.deque(itertools.islice(ops, time - now), maxlen=0)
        self._replay = time, store, ops
        return store

    def _execute(self, body: Sequence[Item], store: Store, unwanted: set[Buffer]) -> Iterator[Op]:
        """Evaluate the ops in turn, and yield each. Those that write to `unwanted` are passed over."""
        for item in body:
            if isinstance(item, Loop):
                for _ in range(item.count):
                    yield from self._execute(item.body, store, unwanted)
            else:
                if unwanted.isdisjoint(item.writes):
                    _evaluate(item, store)
                yield item
            for buffer in self._dead_after.get(item, ()):
                store.drop(buffer)


def _evaluate(op: Op, store: Store) -> None:
    # A NaN or an infinity is a value like any other.
    with needs_memory("the run"), np.errstate(all="ignore"):
        values = op.primitive.evaluate(op, *(store.read(x, repr(op.name)) for x in op.inputs))
        for output, value in zip(op.outputs, values, strict=True):
            store.write(output, value)


def _count_ops(body: Sequence[Item]) -> int:
    loops = (item for item in body if isinstance(item, Loop))
    return len(body) + sum(loop.count * max(1, _count_ops(loop.body)) for loop in loops)


def _check_loops_carry(program: Program) -> None:
    """Refuse a loop whose rounds would all be the same, since its author expects otherwise."""
    bodies = collections.defaultdict(list)
    for place, (op, loops) in enumerate(walk(program.body)):
        for loop in (loop for loop in loops if loop.count > 1):
            bodies[loop].append((place, op))
    for loop, ops in bodies.items():
        (start, first), written = ops[0], {buffer for _, op in ops for buffer in op.writes}
        both = written.intersection(buffer for _, op in ops for buffer in op.reads)
        if all(b.kind is Kind.RESULT and program.lifetimes[b].first >= start for b in both):
            raise GraphError(
                f"the loop of {loop.count:,} rounds that starts with {first.name!r} carries "
                "nothing from one round to the next: no variable is both read and written in "
                "it. Its body is recorded once, so rebinding a name, as in u = u + 1 or "
                "a, b = b, a, does not reach the next round. Write to the variable instead, as "
                "in u += 1 or tp.ops.copy(u + 1, u)"
            )


def _unrepeatable(program: Program) -> set[Buffer]:
    """What depends on a user's own function, which may not give the same values twice."""
    users = collections.defaultdict(list)
    for op in program.runs:
        for buffer in op.reads + op.writes:
            users[buffer].append(op)
    found: set[Buffer] = set()
    pending = [op for op in program.runs if not op.primitive.is_repeatable]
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
