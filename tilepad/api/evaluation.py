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
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.program import Loop, Node, buffers_of, nodes_of, with_runs
from tilepad.limits import MAX_RUN_OPS, check_limit, needs_memory
from tilepad.ops.base import Op

_KEPT_BYTES = 64 << 20
"""The smallest results are never dropped, up to this much in all. So a small program never replays."""


class Values:
    """Runs a program on the inputs in `store`. Index it with a tensor for what that held at the end."""

    def __init__(self, program: Sequence[Node | Loop], store: Store) -> None:
        check_limit(_count_ops(program), MAX_RUN_OPS, "ops to evaluate, with loops unrolled,")
        _check_loops_carry(program)
        self._program = program
        self._unrepeatable = _unrepeatable(program)
        self._dead_after = _last_uses(program, self._unrepeatable)
        self._at_start = store.copy() if self._dead_after else Store()
        self._written_at: dict[Buffer, int] = {}
        """When each buffer was last written, in ops since the start."""
        self._replay: tuple[int, Store, Iterator[Node]] | None = None
        for time, op in enumerate(self._execute(program, store, set()), 1):
            self._written_at.update(dict.fromkeys(buffers_of(*op.outputs), time))
        self._at_end = store

    def __getitem__(self, tensor: Tensor) -> Array:
        store, buffers = self._at_end, buffers_of(tensor)
        if dropped := [b for b in buffers if b in self._written_at and not store.holds(b)]:
            store = store.copy()
            for buffer in sorted(dropped, key=self._written_at.__getitem__):
                store.take(buffer, self._replayed(self._written_at[buffer]))
        values = store.read(tensor, "the result")
        return values if values.flags.writeable else values.copy()

    def _replayed(self, time: int) -> Store:
        """The store as it was at `time`. Asking for later and later times replays only once."""
        replay, self._replay = self._replay, None  # One that is interrupted cannot go on.
        if replay is None or replay[0] > time:
            store = self._at_start.copy()
            replay = 0, store, self._execute(self._program, store, self._unrepeatable)
        now, store, ops = replay
        collections.deque(itertools.islice(ops, time - now), maxlen=0)
        self._replay = time, store, ops
        return store

    def _execute(
        self, program: Sequence[Node | Loop], store: Store, unwanted: set[Buffer]
    ) -> Iterator[Node]:
        """Evaluate the ops in turn, and yield each. Those that write to `unwanted` are passed over."""
        for item in program:
            if isinstance(item, Loop):
                for _ in range(item.count):
                    yield from self._execute(item.body, store, unwanted)
            else:
                assert isinstance(item, Op)
                if not unwanted or unwanted.isdisjoint(buffers_of(*item.outputs)):
                    _evaluate(item, store)
                yield item
            for buffer in self._dead_after.get(item, ()):
                store.drop(buffer)


def _evaluate(op: Op, store: Store) -> None:
    # A NaN or an infinity is a value like any other.
    with needs_memory("the run"), np.errstate(all="ignore"):
        values = op.evaluate(*(store.read(x, repr(op.name)) for x in op.inputs))
        for tensor, value in zip(op.outputs, values, strict=True):
            store.write(tensor, value)


def _count_ops(program: Sequence[Node | Loop]) -> int:
    loops = (item for item in program if isinstance(item, Loop))
    return len(program) + sum(loop.count * max(1, _count_ops(loop.body)) for loop in loops)


def _check_loops_carry(
    program: Sequence[Node | Loop], made_before: set[Buffer] | None = None
) -> None:
    """Refuse a loop whose rounds would all be the same, since its author expects otherwise."""
    made = set(made_before or ())
    for item in program:
        ops = [op for op, _ in with_runs([item])]
        written = {buffer for op in ops for buffer in buffers_of(*op.outputs)}
        if isinstance(item, Loop) and ops:
            _check_loops_carry(item.body, made)
            both = written.intersection(buffers_of(*(x for op in ops for x in op.inputs)))
            if item.count > 1 and not any(b.kind is not Kind.RESULT or b in made for b in both):
                raise GraphError(
                    f"the loop of {item.count:,} rounds that starts with {ops[0].name!r} carries "
                    "nothing from one round to the next: no variable is both read and written in "
                    "it. Its body is recorded once, so rebinding a name, as in u = u + 1 or "
                    "a, b = b, a, does not reach the next round. Write to the variable instead, as "
                    "in u += 1 or tp.ops.copy(u + 1, u)"
                )
        made |= written


def _unrepeatable(program: Sequence[Node | Loop]) -> set[Buffer]:
    """What depends on a user's own function, which may not give the same values twice."""
    readers, pending = collections.defaultdict(list), []
    for op in nodes_of(program):
        assert isinstance(op, Op)
        pending += [] if op.is_repeatable else [op]
        for buffer in buffers_of(*op.inputs, *op.outputs):
            readers[buffer].append(op)
    found: set[Buffer] = set()
    while pending:
        for buffer in buffers_of(*pending.pop().outputs):
            found.add(buffer)
            pending += readers.pop(buffer, [])
    return found


def _last_uses(
    program: Sequence[Node | Loop], kept: set[Buffer]
) -> dict[Node | Loop, list[Buffer]]:
    """The results to drop after each op or loop. One that nothing reads is an output, and stays."""
    first: dict[Buffer, tuple[Node | Loop, ...]] = {}
    last: dict[Buffer, tuple[Node | Loop, ...]] = {}
    for op, path in _paths(program):
        for buffer in buffers_of(*op.inputs):
            if buffer in first and buffer not in kept:
                last[buffer] = path
        for buffer in buffers_of(*op.outputs):
            if buffer.kind is Kind.RESULT:
                first.setdefault(buffer, path)
                last.pop(buffer, None)
    dead_after, total_bytes = collections.defaultdict(list), 0
    for buffer in sorted(last, key=lambda buffer: buffer.size_bytes):
        total_bytes += buffer.size_bytes
        if total_bytes > _KEPT_BYTES:  # A loop that it was made outside of will read it again.
            item = next(item for item in last[buffer] if item not in first[buffer])
            dead_after[item].append(buffer)
    return dict(dead_after)


def _paths(
    program: Sequence[Node | Loop], loops: tuple[Loop, ...] = ()
) -> Iterator[tuple[Node, tuple[Node | Loop, ...]]]:
    """Each op that runs, with the loops that it is in and then itself."""
    for item in program:
        if isinstance(item, Node):
            yield item, (*loops, item)
        elif item.count:
            yield from _paths(item.body, (*loops, item))
