"""Making one kernel of each group of element-wise ops and copies.

The kernel runs where its results are stored, so its intermediates need no place of their own. A
result that lies elsewhere, or that overlaps what the kernel reads, is then copied home.
"""

import collections
import itertools
from collections.abc import Hashable, Iterator, Sequence

import attrs
import numpy as np

from tilepad.compiler.lowering import Lowered
from tilepad.mapping import Linear
from tilepad.mapping.layout import Layout
from tilepad.passes.grouping import Access, Member, find_groups
from tilepad.planning.compiled import Compiled
from tilepad.planning.fusing.overwriting import with_overwriting
from tilepad.primitives.copy import Copy
from tilepad.primitives.elementwise import Elementwise
from tilepad.primitives.fused import Fused, Instruction, find_stencils
from tilepad.program import Buffer, Item, Kind, Loop, Op, Operand, buffers_of
from tilepad.views.nodes import Leaf
from tilepad.views.overlap import overlap


@attrs.frozen(eq=False)
class _Kernel:
    """What takes the place of a group."""

    members: Sequence[Member]
    ops: tuple[Op, ...]
    """The kernel, and any copy home."""
    moved: dict[Buffer, Layout]
    lowered: dict[Op, Lowered]
    """The steps of `ops`, and of the ops whose results have moved."""


def with_kernels(plain: Compiled, limit_bytes: int) -> Compiled:
    """A group that would take more cycles, or more than `limit_bytes` of a tile, is cut in two."""
    maker, places = _Maker(plain), plain.program.places
    groups = find_groups(
        plain.program.body, lambda a, b: maker.layout(a).digest == maker.layout(b).digest
    )
    kernels = [kernel for group in groups for kernel in maker.kernels(group)]
    while True:
        compiled = with_overwriting(_applied(plain, kernels))
        memory, full, tile = compiled.memory, [], 0
        if memory.peak_bytes.max() <= limit_bytes:
            return compiled
        for (op, _), held in zip(memory.steps, memory.totals(), strict=False):
            if (excess := held - limit_bytes).max() > 0:
                full.append(places[op if op in places else op.made_from[-1]])
                tile = int(excess.argmax())
        # A kernel holds its inputs for longer. If none is to blame for that, some code has grown.
        blamed = {k for k in kernels if _spans_any(k, full, places)}
        if not blamed:
            most = max(_code_bytes(kernel, tile) for kernel in kernels)
            blamed = {kernel for kernel in kernels if _code_bytes(kernel, tile) == most}
        halves = [half for k in kernels if k in blamed for half in maker.halves(k.members)]
        kernels = [k for k in kernels if k not in blamed] + halves


class _Maker:
    def __init__(self, plain: Compiled) -> None:
        self._plain, self._program = plain, plain.program
        self._users: dict[Buffer, list[Op]] = collections.defaultdict(list)
        for op in self._program.runs:
            for buffer in op.buffers:
                self._users[buffer].append(op)

    def layout(self, x: Operand) -> Layout:
        return self._plain.layouts(buffers_of(x)).of_view(x.view)

    def kernels(self, members: Sequence[Member]) -> Iterator[_Kernel]:
        """One for all of a group if that pays, and otherwise some for its parts."""
        ops = {member.op for member in members}
        inner = {b for op in ops for b in op.writes if self._lives_within(b, ops)}
        last_writes = {y.key: y for member in members for y in member.outputs}
        stored = [y for y in last_writes.values() if not inner.issuperset(y.buffers)]
        homes = {y: self.layout(y.operand) for y in stored}
        counts = collections.Counter(layout.digest for layout in homes.values())
        domain = max(reversed(homes.values()), key=lambda layout: counts[layout.digest])
        for place, member in enumerate(members[:-1], 1):  # A mapping that was asked for holds.
            asked = {
                buffer for buffer in member.op.writes if self._program.was_mapped(buffer)
            } & inner
            if asked and self.layout(member.outputs[0].operand).digest != domain.digest:
                yield from self.kernels(members[:place])
                yield from self.kernels(members[place:])
                return
        options = [*self._options(members, homes, domain)]
        if len(counts) > 1:  # No tile owns all the results for an element, so any may compute them.
            result = stored[-1].operand
            site = members[-1].op.site or self._program.everywhere
            even = site.place(Linear(), result.view, result.dtype, "")
            options += self._options(members, homes, even)
        best = max(options, key=self._saving, default=None)
        yield from [best] if best and self._saving(best) >= 0 else self.halves(members)

    def halves(self, members: Sequence[Member]) -> Iterator[_Kernel]:
        if middle := len(members) // 2:
            yield from self.kernels(members[:middle])
            yield from self.kernels(members[middle:])

    def _options(
        self, members: Sequence[Member], homes: dict[Access, Layout], domain: Layout
    ) -> Iterator[_Kernel]:
        """The makers of its inputs may work where it does, and shifts may be read as a stencil's."""
        group, shape = {member.op for member in members}, members[0].shape
        movable = {
            buffer: domain
            for member in members
            for x in member.inputs
            for buffer in x.buffers
            if isinstance(x.operand.view, Leaf) and x.operand.shape == buffer.shape == shape
            if self._can_move(buffer, group) and self.layout(x.operand).digest != domain.digest
        }
        if len(members) == 1 and not movable:
            return
        (kernel, *rest), waiting = _as_ops(members, homes, domain)
        variants = [(kernel, *rest)] + [(members[0].op,)] * (len(members) == 1)
        if isinstance(kernel.primitive, Fused) and any(find_stencils(kernel.inputs, shape)):
            primitive = attrs.evolve(kernel.primitive, reads_stencils=True)
            variants.append((attrs.evolve(kernel, primitive=primitive), *rest))
        for ops, moved in itertools.product(variants, [{}, movable] if movable else [movable]):
            trial = attrs.evolve(self._plain, moved=waiting | moved, lowered=None)
            changed = (*ops, *(self._users[buffer][0] for buffer in moved))
            yield _Kernel(members, ops, waiting | moved, {op: trial.lower(op) for op in changed})

    def _saving(self, kernel: _Kernel) -> int:
        replaced = {*(m.op for m in kernel.members), *kernel.lowered} & self._program.runs.keys()
        before = sum(_cycles(self._plain.lower(op)) for op in replaced)
        return before - sum(map(_cycles, kernel.lowered.values()))

    def _lives_within(self, buffer: Buffer, ops: set[Op]) -> bool:
        life = self._program.lifetimes.get(buffer)
        return bool(life and life.ends_with in ops and ops.issuperset(self._users[buffer]))

    def _can_move(self, buffer: Buffer, readers: set[Op]) -> bool:
        """Whether it is the result of a stencil or the like, that only `readers` read."""
        maker = self._users[buffer][0]
        is_own = maker.writes == (buffer,) and not isinstance(maker.primitive, Elementwise | Copy)
        return (
            is_own
            and all(reader.site == maker.site for reader in readers)
            and not self._program.was_mapped(buffer)
            and self._lives_within(buffer, {maker, *readers})
        )


def _cycles(lowered: Lowered) -> int:
    """Without the syncs of steps that exchange nothing."""
    local = sum(not step.exchanges for step in lowered.steps)
    return max(0, lowered.cycles - local * lowered.target.sync_cycles)


def _as_ops(
    members: Sequence[Member], homes: dict[Access, Layout], domain: Layout
) -> tuple[tuple[Op, ...], dict[Buffer, Layout]]:
    """The kernel and any copy home, and the buffers that the results wait in."""
    last = members[-1].op
    inputs, instructions, registers = _instructions(members)
    outputs, homeward = [], []
    for y, home in homes.items():
        others = [x.operand.view for x in inputs if x.key != y.key and {*x.buffers} & {*y.buffers}]
        output = y.operand
        if home.digest != domain.digest or overlap(others, [output.view]):
            waiting = Buffer(Kind.RESULT, y.buffers[0].name, output.shape, output.dtype, domain)
            homeward.append((output := Operand(waiting.view, output.dtype), y.operand))
        outputs.append(output)
    kernel = attrs.evolve(
        last,
        primitive=Fused(instructions=instructions, stored=tuple(registers[y.key] for y in homes)),
        inputs=tuple(x.operand for x in inputs),
        outputs=tuple(outputs),
        made_from=tuple(member.op for member in members),
    )
    if not homeward:
        return (kernel,), {}
    sources, destinations = zip(*homeward, strict=True)
    copy = attrs.evolve(
        last, primitive=Copy(), inputs=sources, outputs=destinations, made_from=(last,)
    )
    return (kernel, copy), dict.fromkeys(copy.reads, domain)


def _instructions(
    members: Sequence[Member],
) -> tuple[list[Access], tuple[Instruction, ...], dict[Hashable, int]]:
    """What a group loads, what it does, and the register that each view's value ends up in."""
    written, inputs = set[Hashable](), dict[Hashable, Access]()
    for member in members:
        inputs |= {x.key: x for x in member.inputs if x.key not in written}
        written.update(y.key for y in member.outputs)
    registers = {key: register for register, key in enumerate(inputs)}
    instructions: list[Instruction] = []
    for member in members:
        values = tuple(registers[x.key] for x in member.inputs)
        if isinstance(member.op.primitive, Elementwise):  # A copy only passes its values on.
            instructions.append(Instruction(member.op.primitive, values))
            values = (len(inputs) + len(instructions) - 1,)
        registers.update(zip((y.key for y in member.outputs), values, strict=True))
    return [*inputs.values()], tuple(instructions), registers


def _applied(plain: Compiled, kernels: Sequence[_Kernel]) -> Compiled:
    replacements: dict[Op, tuple[Op, ...]] = {m.op: () for k in kernels for m in k.members}
    replacements |= {kernel.members[-1].op: kernel.ops for kernel in kernels}

    def replaced(body: Sequence[Item]) -> Iterator[Item]:
        for item in body:
            if isinstance(item, Loop):
                yield attrs.evolve(item, body=tuple(replaced(item.body)))
            else:
                yield from replacements.get(item, (item,))

    return attrs.evolve(
        plain,
        program=attrs.evolve(plain.program, body=tuple(replaced(plain.program.body))),
        moved={buffer: layout for k in kernels for buffer, layout in k.moved.items()},
        lowered=(plain.lowered or {}) | {op: s for k in kernels for op, s in k.lowered.items()},
    )


def _spans_any(kernel: _Kernel, wanted: Sequence[int], places: dict[Op, int]) -> bool:
    own = [places[op] for op in (kernel.members[0].op, *kernel.lowered) if op in places]
    return any(min(own) <= place <= places[kernel.members[-1].op] for place in wanted)


def _code_bytes(kernel: _Kernel, tile: int) -> int:
    steps = (step.memory for lowered in kernel.lowered.values() for step in lowered.steps)
    return int(np.sum([(step.code_bytes[tile], step.state_bytes[tile]) for step in steps]))
