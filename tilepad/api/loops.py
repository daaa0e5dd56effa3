"""`loop`: a body that is recorded once, with a carry, an index and a test for stopping."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tilepad.errors import ArgumentTypeError, DTypeError, GraphError, ShapeError
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.checks import check_tensors
from tilepad.graph.graph import as_count
from tilepad.graph.record import awaiting_graph
from tilepad.graph.recorder import Recorder
from tilepad.mapping import Linear
from tilepad.ops.copying import copy
from tilepad.passes.carry_aliasing import CarryAliasing
from tilepad.primitives.copy import Copy
from tilepad.program import Buffer, Carry, Follow, Item, Kind, Loop, Operand, buffers_of
from tilepad.program.program import uses
from tilepad.views.indices import Counter, Index
from tilepad.views.nodes import is_same_slice
from tilepad.views.rebuilding import rebuilt

_Names = dict[tuple[int, str], Tensor]
"""Tensors by where they are bound: the id of a closure's cell or of a module's globals, and a name."""

C = TypeVar("C", bound=Tensor | Sequence[Tensor] | None)


def loop(
    count: int, body: Callable[[Any, C], C], carry: C, *, until: Callable[[C], Tensor] | None = None
) -> C:
    """Record `carry = body(i, carry)` for each `i` in `range(count)`.

    `body` is called once, so a million rounds take no longer to record or simulate than ten.

    Parameters
    ----------
    count
        How many rounds there are; with `until`, at most.
    body
        Takes the round's index and the carry, and returns the next carry, with the same shapes and
        types. The index may index an axis, as in `frames[i]` or `x[2 * i : 2 * i + 2]`.
    carry
        A Tensor, a tuple or list of them, or None. The loop does not overwrite it.
    until
        Takes the carry that a round has made, and returns a Tensor of one bool. `tp.run` stops
        after the first round for which that is true. `tp.simulate` costs all `count`.

    Returns
    -------
    Tensor, tuple or list
        The last carry.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> rows = graph.add_constant(np.int32([[1, 2], [3, 4], [5, 6]]))
    >>> total = tp.loop(2, lambda i, total: total + rows[i + 1], rows[0])
    >>> power = tp.loop(1000, lambda i, x: 2 * x, rows[0, 0], until=lambda x: x > 100)
    >>> result = tp.run(graph)
    >>> result[total].tolist(), result[power].tolist()
    ([9, 12], 128)
    """
    counter, first = Counter(as_count(count)), _tensors(carry, "the carry of a loop")
    if not callable(body) or not (until is None or callable(until)):
        raise ArgumentTypeError(
            f"a loop's body and until are functions, not {body!r} and {until!r}"
        )
    if not counter.count:
        return carry
    with _Recording(counter) as recording:
        current = [recording.carry_in(x) for x in first]
        outer_names = _outer_names(body)
        returned = body(Index(0, {counter: 1}), _packed(current, carry))
        following = _checked(returned, carry)
        recording.check_not_rebound(outer_names, _outer_names(body), following)
        flag = _told_to_all_tiles(until(_packed(following, carry))) if until else None
        return _packed(recording.finish(first, current, following, flag), carry)  # type: ignore[no-any-return]


class _Recording(contextlib.ExitStack):
    """A loop that is being recorded: wholly, or not at all."""

    def __init__(self, counter: Counter) -> None:
        super().__init__()
        self._counter = counter
        self._recorder: Recorder | None = None
        self._open_body = contextlib.ExitStack()
        self._items: list[Item] = []
        self._sizes = 0, 0
        """How many tensors and carries the graph had before."""
        token = awaiting_graph.set((*awaiting_graph.get(), self._begin))
        self.callback(awaiting_graph.reset, token)

    def _begin(self, recorder: Recorder) -> None:
        """The loop belongs to the graph of its carry, or else to the first that records anything."""
        if not self._recorder:
            self._recorder = recorder
            self.enter_context(recorder.call())
            self._sizes = len(recorder.declared), len(recorder.carries)
            self.enter_context(self._open_body)
            self._items = self._open_body.enter_context(
                recorder.body(self._counter.count, self._counter)
            )

    def carry_in(self, first: Tensor) -> Tensor:
        """What the body gets in place of `first`."""
        with (recorder := recorder_of(first.graph)).call():
            recorder.check_owns(first)
            name = f"{first.name.removesuffix(', carried')}, carried"
            buffer = Buffer(Kind.RESULT, name, first.shape, first.dtype, Follow(first.view))
            recorder.carries[buffer] = (first,)
        return first.with_view(buffer.view)

    def check_not_rebound(self, before: _Names, after: _Names, following: list[Tensor]) -> None:
        """Refuse `t = t + 1` for an outer `t`, since every round would read the first `t`."""
        read = {b for use in uses(self._items) for b in use.reads}.union(buffers_of(*following))
        for (place, name), old in before.items():
            new = after.get((place, name))
            is_rebound = new is None or not is_same_slice(old.view, new.view)
            if is_rebound and read.intersection(buffers_of(old)):
                raise GraphError(
                    f"the body of this loop reads {old.label} and rebinds its name, {name!r}. The "
                    "body is recorded once, so the next round would not see that. Put it in the "
                    f"carry, or write to it in place, as in {name} += 1 or {name}[...] = y"
                )

    def finish(
        self,
        first: list[Tensor],
        current: list[Tensor],
        following: list[Tensor],
        flag: Tensor | None,
    ) -> list[Tensor]:
        """Close the body, add the loop to its graph, and give the last carry."""
        if not (recorder := self._recorder):
            return []
        recorder.check_owns(*following, *([] if flag is None else [flag]))
        buffers = tuple(x.view.source for x in current)  # type: ignore[attr-defined]
        carry = Carry(_operands(first), buffers, _operands(following))
        aliasing = CarryAliasing(self._items, carry, _results(recorder, *self._sizes))
        aliasing.check()
        following = [
            # Which elements a moving view ends on is not known until the loop stops.
            _copied(x) if aliasing.must_copy_next(k) or (flag is not None and self._moves(x)) else x
            for k, x in enumerate(following)
        ]
        self._open_body.close()
        first = [_copied(x) if aliasing.must_copy_first(k) else x for k, x in enumerate(first)]
        recorder.carries.update(zip(buffers, zip(first, following, strict=True), strict=True))
        carry, counter = Carry(_operands(first), buffers, _operands(following)), self._counter
        until = None if flag is None else flag.operand
        recorder.add_loop(Loop(counter.count, tuple(self._items), counter, carry, until))
        last = {counter: counter.count - 1}
        return [x.with_view(rebuilt(x.view, last)) if self._moves(x) else x for x in following]

    def _moves(self, x: Tensor) -> bool:
        return self._counter in x.view.counters


def _outer_names(body: Callable[..., Any]) -> _Names:
    """The Tensors in the closure and the globals of `body`, and of the functions in its closure.

    `inspect.getclosurevars` would raise for a name that is not bound yet.
    """
    names: _Names = {}
    pending, seen = list[Any]([body]), set()
    while pending:
        function = pending.pop()
        if isinstance(function, functools.partial):
            pending.append(function.func)
        elif inspect.ismethod(function):
            pending.append(function.__func__)
        elif inspect.isfunction(function) and function not in seen:
            seen.add(function)
            scope, cells = function.__globals__, function.__closure__ or ()
            bound = {(id(scope), name): value for name, value in scope.copy().items()}
            for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
                with contextlib.suppress(ValueError):
                    bound[id(cell), name] = cell.cell_contents
                    pending.append(cell.cell_contents)
            names |= {key: value for key, value in bound.items() if isinstance(value, Tensor)}
    return names


def _results(recorder: Recorder, tensors: int, carries: int) -> set[Buffer]:
    """Those that came after so many tensors and carries."""
    buffers = [*recorder.declared.values()][tensors:] + [*recorder.carries][carries:]
    return {buffer for buffer in buffers if buffer.kind is Kind.RESULT}


def _tensors(carry: Any, what: str) -> list[Tensor]:
    tensors = [] if carry is None else list(carry) if isinstance(carry, tuple | list) else [carry]
    for x in tensors:
        if not isinstance(x, Tensor):
            raise ArgumentTypeError(
                f"{what} must be a Tensor, or a flat tuple or list of them, and it holds {x!r}; "
                "graph.add_constant turns a number or an array into one"
            )
        check_tensors(tensors[0], x)
        if any(buffer.kind is Kind.HOST for buffer in buffers_of(x)):
            raise GraphError(
                f"{x.label} is on the host, so it cannot be carried; the body can stream from it "
                "and to it without that"
            )
    return tensors


def _packed(tensors: list[Tensor], like: Any) -> Any:
    if isinstance(like, tuple):
        return getattr(like, "_make", tuple)(tensors)  # A named tuple keeps its names.
    return None if like is None else tensors[0] if isinstance(like, Tensor) else list(tensors)


def _checked(returned: Any, carry: Any) -> list[Tensor]:
    """The tensors that a body returned, if they can take the place of the carry's."""
    if carry is None and returned is not None:
        raise GraphError(
            "the body of a loop must return a carry like the one that it takes, so this one must "
            f"return None, and it returned {returned!r}. A lambda returns its value, so use a def"
        )
    first, following = _tensors(carry, "a carry"), _tensors(returned, "what a loop's body returns")
    if len(first) != len(following) or isinstance(carry, Tensor) != isinstance(returned, Tensor):
        raise GraphError(
            f"the body of a loop must return a carry like the one that it takes, {carry!r}, and "
            f"it returned {returned!r}"
        )
    for old, new in zip(first, following, strict=True):
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise (ShapeError if old.shape != new.shape else DTypeError)(
                f"a carry must keep its shape and type, and the body of this loop turns {old!r} "
                f"into {new!r}"
            )
    return following


def _told_to_all_tiles(flag: Any) -> Tensor:
    """Every tile runs the loop, so each must learn whether to stop."""
    if not isinstance(flag, Tensor) or flag.dtype != bool or flag.size != 1:
        is_tensor = isinstance(flag, Tensor)
        kind = ArgumentTypeError if not is_tensor else ShapeError if flag.size != 1 else DTypeError
        raise kind(
            f"until must return a Tensor of one bool, such as tp.ops.max(error) < 1e-6, not {flag!r}"
        )
    site = recorder_of(flag.graph).site or flag.graph
    one_each = Linear(grain=1, min_elements=1)
    return copy(flag.reshape(1).broadcast_to(site.target.num_tiles), name="until", mapping=one_each)


def _copied(x: Tensor) -> Tensor:
    with (recorder := recorder_of(x.graph)).call("loop", "copy"):
        return recorder.apply(Copy(), [x], None, Follow(x.view, unless_piled=True))


def _operands(tensors: list[Tensor]) -> tuple[Operand, ...]:
    return tuple(x.operand for x in tensors)
