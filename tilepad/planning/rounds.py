"""Settling each `tp.loop` into plain loops, whose rounds are all alike and whose views are still.

A result lies with its inputs, so a carry may leave a round laid out otherwise than it came in.
Rounds are therefore unrolled, as Python would, until the carry is in a state that it was in before:

    states    A -> B -> C -> B          rounds    0, then (1, 2) over and over, then perhaps 1

Most often the first round ends as it began, and is the whole loop. Where rounds differ in other
ways, by an index on the tiles or by `until`, the dearest of those tried stands for them all.
"""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import attrs

from tilepad.errors import LimitError
from tilepad.limits import MAX_UNLIKE_NESTING
from tilepad.mapping import Planned
from tilepad.passes.cloning import Cloner
from tilepad.planning.placement import Placement
from tilepad.planning.sampling import rounds_to_try, windows_of
from tilepad.primitives.copy import Copy
from tilepad.program import Assignment, Buffer, Follow, Item, Kind, Op, Operand, buffers_of
from tilepad.program.program import Carry, Loop, loops_in, runs_of, uses
from tilepad.views.boxes import HEAD, PLACE
from tilepad.views.indices import Counter
from tilepad.views.nodes import Leaf
from tilepad.views.resolve import resolve_whole, sources

Effort: TypeAlias = tuple[Hashable, float]
"""The `key` and the `effort` of a lowered op."""

_MOST_UNROLLED = 8
"""Past this many rounds with no state twice, a carry is pinned to the layout that it came in."""
_MOST_TRIED, _LEAST_TRIED = 64, 4
"""Rounds that are costed to find the dearest. Loops inside one another share the first figure."""

_SETTLED: weakref.WeakKeyDictionary[Placement, Placement] = weakref.WeakKeyDictionary()
_EFFORTS: weakref.WeakKeyDictionary[Placement, list[Effort]] = weakref.WeakKeyDictionary()


def settled(
    placement: Placement, rounds_run: Mapping[Counter | None, int] | None = None
) -> Placement:
    """The same program, as it is costed. Its buffers can all still be asked for their layouts.

    `rounds_run` has, by counter, all the rounds that each loop with `until` ran; one that it leaves
    out runs once each time. Without it, they run to their counts.
    """
    placement = placement.as_costed()
    loops = list(loops_in(placement.program.body))
    if not any(loop.counter for loop in loops):
        return placement
    if placement not in _SETTLED:
        settler = _Settler(placement)
        _SETTLED[placement] = result = settler.result()
        _EFFORTS[result] = settler.efforts
    placement = _SETTLED[placement]
    if rounds_run is None or not any(loop.until for loop in loops):
        return placement
    body = _stopped(placement.program.body, rounds_run, 1)
    return placement.of(attrs.evolve(placement.program, body=body))


def efforts_of_settling(result: Placement) -> Sequence[Effort]:
    """Of each op that `settled` costed on the way to this result, to find the dearest rounds."""
    return _EFFORTS.get(result, ())


def _stopped(
    body: Iterable[Item], rounds_run: Mapping[Counter | None, int], times: int
) -> tuple[Item, ...]:
    def stopped(loop: Loop) -> Loop:
        total = rounds_run.get(loop.counter, times) if loop.until else times * loop.count
        inner = _stopped(loop.body, rounds_run, total)
        return attrs.evolve(loop, count=total // times, extra=total % times, body=inner)

    return tuple(stopped(item) if isinstance(item, Loop) and item.count else item for item in body)


class _Round(NamedTuple):
    """A clone of a loop's body, and the carries that it takes and gives."""

    number: int
    items: list[Item]
    entering: tuple[Operand, ...]
    leaving: tuple[Operand, ...]
    cloner: Cloner


class _Unrolled(NamedTuple):
    """The first rounds of a loop."""

    loop: Loop
    rounds: list[_Round]
    again: int
    """Which of the rounds the next would be like; or the last, if it is like none."""
    drifting: list[int] | None = None
    """If more rounds follow and the next is like none of these: the carries that keep changing."""


class _Settler:
    def __init__(self, placement: Placement) -> None:
        self._recorded, self._program = placement, placement.program
        self._assignments = dict(self._program.assignments)
        self._drafts: list[list[Item]] = [[]]
        """What has been settled, and then each draft that is open. Items go into the last."""
        self._pins: dict[Buffer, Assignment] = {}
        """For each result that is pinned: the carry that it must lie as."""
        self._makers: dict[Buffer, Item] = {}
        """For each result, its op; or, for a carry, its loop."""
        for use in uses(self._program.body):
            for buffer in (b for b in use.writes if b.kind is Kind.RESULT):
                self._makers.setdefault(buffer, use.item)
        self._rebound: set[Buffer] = set()
        self._tries = _MOST_TRIED
        self.efforts: list[Effort] = []

    def result(self) -> Placement:
        cloner = Cloner(self._program, self._assignments, {}, {})
        self._add(self._program.body, cloner)
        kept = (Operand(cloner.view(b.view), b.dtype) for b in self._program.outputs)
        return self._placement(outputs=frozenset(buffers_of(*kept)))

    def _placement(self, outputs: frozenset[Buffer] = frozenset()) -> Placement:
        """Of the program so far, drafts included."""
        body, given = tuple(itertools.chain(*self._drafts)), self._assignments
        program = attrs.evolve(self._program, body=body, assignments=given, outputs=outputs)
        return self._recorded.of(program)

    @contextlib.contextmanager
    def _draft(self) -> Iterator[list[Item]]:
        """Collects what is added meanwhile, which is part of the program only until this ends."""
        self._drafts.append([])
        yield self._drafts[-1]
        self._drafts.pop()

    def _keep(self, *items: Item) -> None:
        self._drafts[-1].extend(items)

    def _add(self, body: Iterable[Item], cloner: Cloner) -> None:
        for item in body:
            if isinstance(item, Op):
                self._add_op(item, cloner)
            elif item.counter:
                self._add_loop(item, cloner)
            elif item.count:
                with self._draft() as inner:
                    self._add(item.body, cloner)
                self._keep(attrs.evolve(item, body=tuple(inner)))

    def _add_op(self, op: Op, cloner: Cloner) -> None:
        made = [b for b in op.writes if cloner.rounds and self._makers.get(b) is op]
        self._keep(cloner.op(op, made))
        for buffer in (b for b in made if b in self._pins):
            (clone,) = sources(cloner.views[buffer])
            self._assignments[clone] = cloner.assignments([self._pins[buffer]])
        # A variable or constant lies still, so one that follows a carry follows that of round 0.
        for buffer in (b for b in op.buffers if cloner.rounds and b.is_resident):
            given = self._program.assignments_of(buffer)
            if buffer not in self._rebound and any(isinstance(a.rule, Follow) for a in given):
                self._rebound.add(buffer)
                self._assignments[buffer] = cloner.assignments(given)

    def _add_loop(self, loop: Loop, outer: Cloner) -> None:
        """Later ops then read the results of its last round, which the recorded ones follow."""
        is_outermost = not outer.rounds
        with self._draft() as tried:
            if windows_of(loop):
                items, last = self._as_dearest(loop, outer, self._sample(loop, outer))
            elif any(each.until for each in loops_in([loop])):
                unrolled = self._unrolled(loop, outer)
                items, last = self._as_dearest(unrolled.loop, outer, unrolled.rounds)
            else:
                items, last = self._rolled(self._unrolled(loop, outer), outer)
            self._keep_plans(tried, items)
        self._keep(*items)
        new = {b: view for b, view in last.cloner.views.items() if outer.views.get(b) is not view}
        outer.adopt(new)
        for buffer in new if is_outermost else ():
            if buffer.kind is Kind.RESULT:
                self._assignments[buffer] = (Assignment(buffer.view, Follow(new[buffer])),)

    def _round(self, loop: Loop, outer: Cloner, number: int, before: Sequence[_Round]) -> _Round:
        """Add the round that follows those `before`."""
        assert loop.counter
        entering = before[-1].leaving if before else outer.operands(loop.carry.first)
        views = {b: x.view for b, x in zip(loop.carry.current, entering, strict=True)}
        cloner = outer.within(views, {loop.counter: number})
        if sum(map(bool, cloner.rounds.values())) > MAX_UNLIKE_NESTING:
            raise LimitError(
                f"more than {MAX_UNLIKE_NESTING} loops inside one another have rounds that differ, "
                "since an index moves a view on the tiles or a carry changes its layout. That is "
                "past the limit; join some of them into one loop"
            )
        with self._draft() as items:
            self._add(loop.body, cloner)
        self._keep(*items)
        return _Round(number, items, entering, cloner.operands(loop.carry.next), cloner)

    def _unrolled(self, loop: Loop, outer: Cloner) -> _Unrolled:
        """Add rounds until the carry's state recurs, pinning the carry as firmly as that takes."""
        with self._draft() as items:
            unrolled = self._until_recurring(loop, outer)
        if unrolled.drifting is not None:
            loop = self._pinned(loop, unrolled.drifting, by_copy=False)
            with self._draft() as items:
                unrolled = self._until_recurring(loop, outer)
        if unrolled.drifting is not None:
            loop = self._pinned(loop, range(len(loop.carry.current)), by_copy=True)
            with self._draft() as items:
                unrolled = self._until_recurring(loop, outer)
        self._keep(*items)
        return unrolled

    def _until_recurring(self, loop: Loop, outer: Cloner) -> _Unrolled:
        rounds: list[_Round] = []
        named, first = buffers_of(*self._older(loop, outer)), outer.operands(loop.carry.first)
        # If round 0 lays out a variable, it has a freedom that no later round has, so none is like it.
        earliest = 1 if any(map(self._is_unplanned, named + buffers_of(*first))) else 0
        while len(rounds) < min(loop.count, _MOST_UNROLLED):
            rounds.append(self._round(loop, outer, len(rounds), rounds))
            placement = self._placement()
            carries = [first, *(each.leaving for each in rounds)]
            *states, last = (_state(carry, named, placement) for carry in carries)
            if last in states[earliest:]:
                return _Unrolled(loop, rounds, states.index(last, earliest))
        if len(rounds) == loop.count:
            return _Unrolled(loop, rounds, len(rounds) - 1)
        slots = zip(*([_state([x], named, placement) for x in c] for c in carries), strict=True)
        drifting = [k for k, (*seen, now) in enumerate(slots) if now not in seen[-2:]]
        return _Unrolled(loop, rounds, len(rounds) - 1, drifting)

    def _older(self, loop: Loop, outer: Cloner) -> tuple[Operand, ...]:
        """The buffers that a loop's rounds use by name, and do not make."""
        _, *found = uses([loop])
        makers = {use.item for use in found}
        return outer.operands(
            Operand(b.view, b.dtype)
            for b in dict.fromkeys(b for use in found for b in (*use.reads, *use.writes))
            if b.is_resident or (b.kind is Kind.RESULT and self._makers.get(b) not in makers)
        )

    def _is_unplanned(self, buffer: Buffer) -> bool:
        rule = self._program.rules_of(buffer)[0]
        is_free = buffer.is_resident and isinstance(rule, Planned)
        so_far = runs_of(itertools.chain(*self._drafts))
        return is_free and not any(buffer in op.reads for op, _ in so_far)

    def _pinned(self, loop: Loop, slots: Iterable[int], *, by_copy: bool) -> Loop:
        """The loop, with these carries leaving each round as they enter it."""
        body, following = list(loop.body), list(loop.carry.next)
        made = [b for op, _ in runs_of(body) for b in op.writes if self._makers.get(b) is op]
        free = {b for b in made if not self._program.was_mapped(b)}
        for k in slots:
            x, current = following[k], loop.carry.current[k]
            if not by_copy and isinstance(x.view, Leaf) and x.view.source in free:
                free.remove(buffer := x.view.source)
            else:
                buffer = attrs.evolve(current)
                following[k] = Operand(buffer.view, x.dtype)
                body.append(Op(Copy(), (x,), (following[k],), buffer.name, origin=("loop", "copy")))
                self._makers[buffer] = body[-1]
            rule = Follow(current.view, unless_piled=True)
            self._pins[buffer] = Assignment(following[k].view, rule)
        carry = attrs.evolve(loop.carry, next=tuple(following))
        return attrs.evolve(loop, body=tuple(body), carry=carry)

    def _rolled(self, unrolled: _Unrolled, outer: Cloner) -> tuple[list[Item], _Round]:
        """The rounds before `again`, then a loop of the others, and then what is left over."""
        loop, rounds, again, _ = unrolled
        period, peeled = len(rounds) - again, again
        work = functools.partial(_work, self._placement())
        # Rounds that cost as the later ones do need not stand apart.
        while peeled >= period and work(rounds[peeled - period : peeled]) == work(rounds[again:]):
            peeled -= period
        count, rest = divmod(loop.count - peeled, period)
        items = [item for each in rounds[:peeled] for item in each.items]
        block, last = self._repeated(loop, outer, rounds[again:], count, rounds[peeled].entering)
        items.append(block)
        for _ in range(rest):
            last = self._round(loop, outer, loop.count - 1, [last])
            items += last.items
        return items, last

    def _sample(self, loop: Loop, outer: Cloner) -> list[_Round]:
        """Add the rounds among which to look for the dearest."""
        tries = self._tries
        self._tries = max(_LEAST_TRIED, tries // min(loop.count, tries))
        rounds = [self._round(loop, outer, 0, [])]
        for number in rounds_to_try(loop, tries, rounds[0].cloner, self._placement())[1:]:
            rounds.append(self._round(loop, outer, number, rounds))
        self._tries = tries
        # A round that follows a leap only brings the carry to where the next would find it.
        pairs = itertools.pairwise(rounds)
        return [rounds[0], *(b for a, b in pairs if b.number == a.number + 1 or not b.entering)]

    def _as_dearest(
        self, loop: Loop, outer: Cloner, rounds: list[_Round]
    ) -> tuple[list[Item], _Round]:
        placement = self._placement()

        def cycles(each: _Round) -> int:
            steps = [(placement.lower(op), runs) for op, runs in runs_of(each.items)]
            self.efforts += [(lowered.key, lowered.effort) for lowered, _ in steps]
            return sum(runs * lowered.cycles for lowered, runs in steps)

        dearest = max(reversed(rounds), key=cycles) if len(rounds) > 1 else rounds[0]
        block, last = self._repeated(loop, outer, [dearest], loop.count, rounds[0].entering)
        return [block], last

    def _repeated(
        self,
        loop: Loop,
        outer: Cloner,
        rounds: list[_Round],
        count: int,
        first: tuple[Operand, ...],
    ) -> tuple[Loop, _Round]:
        """A loop of these rounds. `first` is the carry that it starts from.

        What a round takes is made by the round before, so it is put in stand-ins: results that lie
        as the buffers that entered do, and that live only from the loop's start to their last read.
        """
        entering, last = rounds[0].entering, rounds[-1]
        pairs = zip(entering, last.leaving, strict=True)
        staying = {b for x, y in pairs for b in buffers_of(x) if b in buffers_of(y)}
        older = self._older(loop, outer)
        staying.intersection_update(buffers_of(*first, *older))
        is_direct = count == 1 and entering == first
        stand_ins = {
            b: Buffer(Kind.RESULT, b.name, b.shape, b.dtype, Follow(b.view))
            for b in buffers_of(*entering)
            if not is_direct and b not in staying and (b.is_resident or b.kind is Kind.RESULT)
        }
        views = {buffer: stand_in.view for buffer, stand_in in stand_ins.items()}
        cloner = Cloner(self._program, self._assignments, views, {})
        body = tuple(cloner.item(item) for each in rounds for item in each.items)
        leaving = cloner.operands(last.leaving)
        for buffer, view in last.cloner.views.items():
            if outer.views.get(buffer) is not view:
                last.cloner.views[buffer] = cloner.view(view)
        # A settled loop's carry says only what memory holds. To the end of each round, that is what
        # is handed on, and also the older buffers: another round may read what this one does not.
        held_to_the_end = (*leaving, *older)
        carry = Carry(first, tuple(stand_ins.values()), held_to_the_end)
        until = loop.until and last.cloner.operands([loop.until])[0]
        block = Loop(count, body, loop.counter, carry, until)
        return block, last._replace(leaving=leaving)

    def _keep_plans(self, tried: list[Item], kept: list[Item]) -> None:
        """Fix the layouts that were planned by rounds that are now left out."""
        placement = self._placement()
        program, fixed = placement.program, {}
        kept_as = {each: op for op, _ in runs_of(kept) for each in (op, *op.made_from)}
        for op, _ in runs_of(tried):
            left_out = (b for b in op.buffers if op not in kept_as or b not in kept_as[op].buffers)
            for buffer in filter(program.is_planned, left_out):
                if program.first_users.get(buffer, (0, None))[1] is op:
                    fixed[buffer] = (Assignment(buffer.view, placement.layouts([buffer])[buffer]),)
        self._assignments.update(fixed)


def _state(carry: Iterable[Operand], named: Sequence[Buffer], placement: Placement) -> Hashable:
    """Equal for carries that cost the same to read, beside the buffers that are `named`."""
    numbers = {buffer: number for number, buffer in enumerate(named)}
    state: list[object] = []
    for view in (x.view for x in carry):
        state.append((type(view), view.may_alias))
        found = sorted(resolve_whole(view), key=lambda pair: pair[1][:, HEAD, PLACE].min())
        for buffer, boxes in found:
            layouts = placement.layouts([buffer], anchored=True)
            number = numbers.setdefault(buffer, len(numbers))
            state.append((number, layouts.key, frozenset(box.tobytes() for box in boxes)))
    return tuple(state)


def _work(placement: Placement, rounds: Iterable[_Round]) -> list[Hashable]:
    """Equal for rounds in whose steps each tile does the same."""
    return [
        (runs, step.transfers, *(a.tobytes() for a in (step.ports, *step.by_tile.values())))
        for each in rounds
        for op, runs in runs_of(each.items)
        for step in placement.lower(op).steps
    ]
