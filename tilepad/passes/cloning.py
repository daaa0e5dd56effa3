"""Ops as they would have been recorded on other buffers, and in one round of their loops."""

from collections.abc import Iterable, Mapping

import attrs

from tilepad.mapping import Linear
from tilepad.primitives.copy import Copy
from tilepad.program import Assignment, Buffer, Follow, Item, Op, Operand, Program, Rule
from tilepad.views import nodes
from tilepad.views.indices import Counter
from tilepad.views.nodes import Leaf, View
from tilepad.views.overlap import overlap
from tilepad.views.rebuilding import rebuilt
from tilepad.views.shifts import unshifted

Assignments = dict[Buffer, tuple[Assignment, ...]]


class Cloner:
    """Puts `views` in the place of buffers. The mappings of its clones go into `assignments`."""

    def __init__(
        self,
        program: Program,
        assignments: Assignments,
        views: Mapping[Buffer, View],
        rounds: Mapping[Counter, int],
    ) -> None:
        self._program, self._assignments = program, assignments
        self.views, self.rounds = dict(views), rounds
        self._done: dict[View, View] = {}

    def within(self, views: Mapping[Buffer, View], rounds: Mapping[Counter, int]) -> "Cloner":
        """For one round of a loop."""
        return Cloner(
            self._program, self._assignments, {**self.views, **views}, {**self.rounds, **rounds}
        )

    def adopt(self, views: Mapping[Buffer, View]) -> None:
        self.views.update(views)
        self._done.clear()

    def view(self, view: View) -> View:
        if not (self.views or self.rounds):
            return view
        return rebuilt(view, self.rounds, self._leaf, self._done)

    def operands(self, operands: Iterable[Operand]) -> tuple[Operand, ...]:
        return tuple(Operand(self.view(x.view), x.dtype) for x in operands)

    def op(self, op: Op, made: Iterable[Buffer] = ()) -> Op:
        """The op, with clones for the results in `made`. In a loop it is always a new op."""
        inputs = self.operands(op.inputs)
        for buffer in made:
            self._clone(buffer, inputs)
        outputs, primitive = self.operands(op.outputs), op.primitive
        if (inputs, outputs) == (op.inputs, op.outputs) and not self.rounds:
            return op
        if isinstance(primitive, Copy):
            read, written = ([x.view for x in side] for side in (inputs, outputs))
            primitive = attrs.evolve(primitive, overlaps=overlap(read, written))
        return attrs.evolve(
            op, primitive=primitive, inputs=inputs, outputs=outputs, made_from=(op,)
        )

    def item(self, item: Item) -> Item:
        """An op or a settled loop, with the same results."""
        if isinstance(item, Op):
            return self.op(item)
        first, following = self.operands(item.carry.first), self.operands(item.carry.next)
        carry = attrs.evolve(item.carry, first=first, next=following)
        return attrs.evolve(item, body=tuple(map(self.item, item.body)), carry=carry)

    def _leaf(self, leaf: Leaf) -> View:
        buffer = leaf.source
        is_padding = buffer not in self.views and buffer.nearest and self.rounds
        if is_padding and self.view(buffer.nearest) is not buffer.nearest:
            self._clone(buffer, ())
        return nodes.reshape(self.views[buffer], leaf.shape) if buffer in self.views else leaf

    def _clone(self, buffer: Buffer, inputs: Iterable[Operand]) -> None:
        rule, nearest = self._rule(buffer.rule), buffer.nearest and self.view(buffer.nearest)
        strategy = buffer.strategy
        if buffer.has_default_rule and isinstance(rule, Follow) and rule.unless_piled:
            # The default is chosen again, since a carry may turn out to be a broadcast or a shift.
            views = (rule.view, *(x.view for x in inputs if x.shape == buffer.shape))
            if leader := next((view for view in views if not nodes.is_broadcast(view)), None):
                rule = attrs.evolve(rule, view=unshifted(leader))
            else:
                site, strategy = buffer.site or self._program.everywhere, Linear()
                rule = site.place(strategy, buffer.view, buffer.dtype, buffer.label)
        clone = attrs.evolve(buffer, rule=rule, nearest=nearest, strategy=strategy)
        self.views[buffer] = clone.view
        if given := self._program.assignments.get(buffer):
            self._assignments[clone] = self.assignments(given)

    def assignments(self, given: Iterable[Assignment]) -> tuple[Assignment, ...]:
        return tuple(
            attrs.evolve(each, view=self.view(each.view), rule=self._rule(each.rule))
            for each in given
        )

    def _rule(self, rule: Rule) -> Rule:
        return attrs.evolve(rule, view=self.view(rule.view)) if isinstance(rule, Follow) else rule
