"""Settling each `tp.loop` into plain loops, whose rounds are all alike and whose views are still.

A result lies with its inputs, so a carry may leave a round laid out otherwise than it came in.
Rounds are therefore unrolled, as Python would, until the carry is in a state that it was in before:

    states    A -> B -> C -> B          rounds    0, then (1, 2) over and over, then perhaps 1

Most often the first round ends as it began, and is the whole loop.
"""

import functools
import itertools
import weakref
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from tilepad.mapping import Planned
from tilepad.passes.cloning import Cloner
from tilepad.planning.placement import Placement
from tilepad.primitives.copy import Copy
from tilepad.program import Assignment, Buffer, Follow, Item, Kind, Op, Operand, buffers_of
from tilepad.program.program import Carry, Loop, loops_in, runs_of, uses
from tilepad.views.boxes import HEAD, PLACE
from tilepad.views.indices import Counter
from tilepad.views.nodes import Leaf
from tilepad.views.resolve import resolve_whole, sources

_MOST_UNROLLED = 8
"""Past this many rounds with no state twice, a carry is pinned to the layout that it came in."""
_MOST_TRIED, _LEAST_TRIED = 64, 4
"""Rounds that are costed to find the dearest. Loops inside one another share the first figure."""

_SETTLED: weakref.WeakKeyDictionary[Placement, Placement] = weakref.WeakKeyDictionary()


def settled(
    placement: Placement, rounds_run: Mapping[Counter | None, int] | None = None
) -> Placement:
    """The same program, as it is costed. Its buffers can all still be asked for their layouts.

    `rounds_run` has, by counter, all the rounds that each loop with `until` ran; one that it leaves
    out runs once each time. Without it, they run to their counts.
    """
    loops = list(loops_in(placement.program.body))
    if not any(loop.counter for loop in loops):
        return placement
    if placement not in _SETTLED:
        _SETTLED[placement] = _Settler(placement).result()
    placement = _SETTLED[placement]
    if rounds_run is None or not any(loop.until for loop in loops):
        return placement
    body = _stopped(placement.program.body, rounds_run, 1)
    return placement.of(attrs.evolve(placement.program, body=body))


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


class _Settler:
    def __init__(self, placement: Placement) -> None:
        self._recorded, self._program = placement, placement.program
        self._assignments = dict(self._program.assignments)
        self._trail: list[Item] = []
        """All that has been settled, and then the rounds that are being tried."""
        self._pins: dict[Buffer, Assignment] = {}
        """For each result that is pinned: the carry that it must lie as."""
        self._makers: dict[Buffer, Item] = {}
        """For each result, its op; or, for a carry, its loop."""
        for use in uses(self._program.body):
            for buffer in (b for b in use.writes if b.kind is Kind.RESULT):
                self._makers.setdefault(buffer, use.item)
        self._rebound: set[Buffer] = set()
        self._tries = _MOST_TRIED

    def result(self) -> Placement:
        cloner = Cloner(self._program, self._assignments, {}, {})
        self._add(self._program.body, cloner)
        kept = (Operand(cloner.view(b.view), b.dtype) for b in self._program.outputs)
        return self._placement(outputs=frozenset(buffers_of(*kept)))

    def _placement(self, outputs: frozenset[Buffer] = frozenset()) -> Placement:
        body, given = tuple(self._trail), self._assignments
        program = attrs.evolve(self._program, body=body, assignments=given, outputs=outputs)
        return self._recorded.of(program)

    def _add(self, body: Iterable[Item], cloner: Cloner) -> None:
        for item in body:
            if isinstance(item, Op):
                self._add_op(item, cloner)
            elif item.counter:
                self._add_loop(item, cloner)
            elif item.count:
                start = len(self._trail)
                self._add(item.body, cloner)
                self._trail[start:] = [attrs.evolve(item, body=tuple(self._trail[start:]))]

    def _add_op(self, op: Op, cloner: Cloner) -> None:
        made = [b for b in op.writes if cloner.rounds and self._makers.get(b) is op]
        self._trail.append(cloner.op(op, made))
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
        start, is_outermost = len(self._trail), not outer.rounds
        if _indexes_tiles(loop):
            items, last = self._as_dearest(loop, outer, self._sample(loop, outer))
        elif any(each.until for each in loops_in([loop])):
            loop, rounds, _ = self._unrolled(loop, outer)
            items, last = self._as_dearest(loop, outer, rounds)
        else:
            items, last = self._rolled(*self._unrolled(loop, outer), outer)
        self._keep_plans(start, items)
        self._trail[start:] = items
        new = {b: view for b, view in last.cloner.views.items() if outer.views.get(b) is not view}
        outer.adopt(new)
        for buffer in new if is_outermost else ():
            if buffer.kind is Kind.RESULT:
                self._assignments[buffer] = (Assignment(buffer.view, Follow(new[buffer])),)

    def _round(self, loop: Loop, outer: Cloner, number: int, before: Sequence[_Round]) -> _Round:
        """Add a round to the trail."""
        assert loop.counter
        entering = before[-1].leaving if before else outer.operands(loop.carry.first)
        views = {b: x.view for b, x in zip(loop.carry.current, entering, strict=True)}
        cloner, start = outer.within(views, {loop.counter: number}), len(self._trail)
        self._add(loop.body, cloner)
        leaving = cloner.operands(loop.carry.next)
        return _Round(number, self._trail[start:], entering, leaving, cloner)

    def _unrolled(self, loop: Loop, outer: Cloner, pins: int = 0) -> tuple[Loop, list[_Round], int]:
        """Try rounds until the carry's state recurs. `pins` counts the times that it has not.

        Gives the loop, pinned if need be; the rounds; and which of them the next would be like.
        """
        start, rounds = len(self._trail), list[_Round]()
        named, first = buffers_of(*self._older(loop, outer)), outer.operands(loop.carry.first)
        is_planning = any(map(self._is_unplanned, named + buffers_of(*first)))
        while len(rounds) < min(loop.count, _MOST_UNROLLED):
            rounds.append(self._round(loop, outer, len(rounds), rounds))
            placement = self._placement()
            carries = [first, *(each.leaving for each in rounds)]
            *states, last = (_state(carry, named, placement) for carry in carries)
            # The round that lays out a variable has a freedom that no later one has.
            if last in states[is_planning:]:
                return loop, rounds, states.index(last, is_planning)
        if len(rounds) == loop.count or pins == 2:
            return loop, rounds, len(rounds) - 1
        slots = zip(*([_state([x], named, placement) for x in c] for c in carries), strict=True)
        drifting = [k for k, (*seen, now) in enumerate(slots) if pins or now not in seen[-2:]]
        del self._trail[start:]
        return self._unrolled(self._pinned(loop, drifting, by_copy=bool(pins)), outer, pins + 1)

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
        rule = self._program.assignments_of(buffer)[0].rule
        is_free = buffer.is_resident and isinstance(rule, Planned)
        return is_free and not any(buffer in op.reads for op, _ in runs_of(self._trail))

    def _pinned(self, loop: Loop, slots: Iterable[int], *, by_copy: bool) -> Loop:
        """The loop, with these carries leaving each round as they enter it."""
        body, following = list(loop.body), list(loop.carry.next)
        made = [b for op, _ in runs_of(body) for b in op.writes if self._makers.get(b) is op]
        free = {b for b in made if b.has_default_rule and b not in self._program.assignments}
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

    def _rolled(
        self, loop: Loop, rounds: list[_Round], again: int, outer: Cloner
    ) -> tuple[list[Item], _Round]:
        """The rounds before `again`, then a loop of the others, and then what is left over."""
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
        """All rounds, or pairs of them spread evenly from the first to the last."""
        tries, numbers = self._tries, list(range(min(loop.count, self._tries)))
        if loop.count > tries:
            starts = (k * (loop.count - 2) // (tries // 2 - 1) for k in range(tries // 2))
            numbers = sorted({start + k for start in starts for k in (0, 1)})
        self._tries, rounds = max(_LEAST_TRIED, tries // len(numbers)), list[_Round]()
        for number in numbers:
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
            return sum(runs * placement.lower(op).cycles for op, runs in runs_of(each.items))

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
        staying.intersection_update(buffers_of(*first, *(older := self._older(loop, outer))))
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
        # The round that is costed may not read all that other rounds do.
        carry = Carry(first, tuple(stand_ins.values()), (*leaving, *older))
        until = loop.until and last.cloner.operands([loop.until])[0]
        block = Loop(count, body, loop.counter, carry, until)
        return block, last._replace(leaving=leaving)

    def _keep_plans(self, start: int, kept: list[Item]) -> None:
        """Fix the layouts that were planned by rounds that are now left out."""
        placement = self._placement()
        program, fixed = placement.program, {}
        kept_as = {each: op for op, _ in runs_of(kept) for each in (op, *op.made_from)}
        for op, _ in runs_of(self._trail[start:]):
            left_out = (b for b in op.buffers if op not in kept_as or b not in kept_as[op].buffers)
            for buffer in filter(program.is_planned, left_out):
                if program.first_users.get(buffer, (0, None))[1] is op:
                    fixed[buffer] = (Assignment(buffer.view, placement.layouts([buffer])[buffer]),)
        self._assignments.update(fixed)


def _indexes_tiles(loop: Loop) -> bool:
    operands = [x for op, _ in runs_of(loop.body) for x in op.inputs + op.outputs]
    operands += [x for each in loops_in([loop]) for x in each.carry.first + each.carry.next]
    moving = (x for x in operands if loop.counter in x.view.counters)
    return any(buffer.kind is not Kind.HOST for buffer in buffers_of(*moving))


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
