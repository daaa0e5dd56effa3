"""`padding_cost`: what each kind of padding costs, by costing the program again without it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from tilepad.compiler.lowering import Lowered, lower
from tilepad.dtypes import Array
from tilepad.errors import LabelError
from tilepad.explore.costed import Costed, costed
from tilepad.graph import Graph, Tensor
from tilepad.mapping.following import with_storage
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.layout import Layout
from tilepad.mapping.storage import Storage
from tilepad.planning.compiled import Compiled
from tilepad.primitives.contraction import Contraction
from tilepad.primitives.elementwise import Pointwise
from tilepad.primitives.lanes import idle_lanes
from tilepad.program import Layouts, Op, Primitive, Stage
from tilepad.report.profile import Profile
from tilepad.report.tables import Table, Tabular, format_bytes, format_share, to_frame
from tilepad.views.boxes import ints
from tilepad.views.padding_mask import count_padding
from tilepad.views.shifts import unshifted
from tilepad_simulator.names import suggest

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["Owed", "PaddingCost", "padding_cost"]


@attrs.frozen(kw_only=True)
class Owed:
    """What one kind of padding costs."""

    cycles: int
    """What the program would save without it. Negative for storage that pays for itself."""
    bytes: int
    """Its size: `padding_cost` says what that is for each kind."""


@attrs.frozen(eq=False, repr=False)
class PaddingCost(Tabular, Mapping[str, Owed]):
    """The `cycles` and `bytes` owed to "borders", "halos", "storage" and "lanes".

    `padding_cost` makes one. It is a read-only dict, and prints as a table.
    """

    _owed: dict[str, Owed]
    profile: Profile
    """The profile of the program with all its padding."""

    def __getitem__(self, kind: str) -> Owed:
        if kind not in self._owed:
            raise LabelError(f"no kind of padding is called {kind!r}. {suggest(kind, [*self])}")
        return self._owed[kind]

    def __iter__(self) -> Iterator[str]:
        return iter(self._owed)

    def __len__(self) -> int:
        return len(self._owed)

    def to_pandas(self) -> "DataFrame":
        """Give the table to pandas.

        Returns
        -------
        pandas.DataFrame
            The "cycles" and "bytes", indexed by kind.

        Examples
        --------
        >>> list(tp.padding_cost(tp.Graph(tp.Target.mk2())).to_pandas().index)
        ['borders', 'halos', 'storage', 'lanes']
        """
        rows = [{"kind": kind, **attrs.asdict(owed)} for kind, owed in self.items()]
        return to_frame(rows).set_index("kind")

    def tables(self) -> list[Table]:
        total = self.profile.cycles
        rows = [
            [kind, f"{owed.cycles:,}", format_share(owed.cycles, total), format_bytes(owed.bytes)]
            for kind, owed in self.items()
        ]
        return [Table(["Padding", "cycles", f"of {total:,}", "bytes"], rows)]


def padding_cost(graph: Graph, mappings: Mapping[Tensor, MappingLike] | None = None) -> PaddingCost:
    """Say what each kind of padding costs. Touches no data, and the graph need not fit.

    A kind's `cycles` are what removing it alone would save, with every element on the same tile
    and every op under the same plan. Kinds overlap, so they need not add up.

    Parameters
    ----------
    graph
        The graph to cost.
    mappings
        `{tensor: mapping}`, for this call only.

    Returns
    -------
    PaddingCost
        With `cycles` and `bytes` for each kind. Loops count each round, but for storage's bytes.

        * "borders": what Padders added to the ops' inputs, and its size.
        * "halos": what windows and shifts fetch from past their own place, and those bytes.
        * "storage": slack and ghost cells, and their memory. Its cycles may be negative.
        * "lanes": idle parts of the matrix unit, and the zero weights that would fill them.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=2))
    >>> x = graph.add_variable((8, 8), "float32", mapping=tp.mapping.Blocks((2, 1)))
    >>> y = tp.ops.stencil(tp.pad(x, 1), np.ones((3, 3)), mapping=tp.mapping.Like(x))
    >>> cost = tp.padding_cost(graph)
    >>> cost["borders"].bytes, cost["halos"].bytes, cost["lanes"].cycles
    (144, 64, 0)
    """
    return padding_cost_of(costed(graph, mappings))


def padding_cost_of(whole: Costed) -> PaddingCost:
    owed = {
        "borders": _owed_to(borders, whole),
        "halos": _owed_to(halos, whole),
        "storage": _owed_to_storage(whole),
        "lanes": _owed_to(lanes, whole),
    }
    return PaddingCost(owed, whole.profile)


_Removal = tuple[int, Lowered] | None
"""The bytes of a kind of padding in one run of an op, and its steps without them, if it has any."""


def _owed_to(kind: Callable[[Op, Compiled], _Removal], whole: Costed) -> Owed:
    """An op that would be slower without its padding could keep it, so it saves nothing."""
    compiled, size_bytes, quicker = whole.compiled, 0, {}
    for op, runs in compiled.program.runs.items():
        if removal := kind(op, compiled):
            size_bytes += compiled.program.copies * runs * removal[0]
            if removal[1].cycles < compiled.lower(op).cycles:
                quicker[op] = removal[1]
    return Owed(cycles=max(0, _cycles_saved(whole, quicker)), bytes=size_bytes)


def borders(op: Op, compiled: Compiled) -> _Removal:
    size_bytes = border_bytes(op)
    return (size_bytes, _lower(op, compiled, _Borderless(of=op.primitive))) if size_bytes else None


def border_bytes(op: Op) -> int:
    return sum(count_padding(x.view) * x.dtype.itemsize for x in op.inputs)


def halos(op: Op, compiled: Compiled) -> _Removal:
    if (bare := op.primitive.without_halos()) == op.primitive:
        return None
    if isinstance(bare, Pointwise) and all(unshifted(x.view) is x.view for x in op.inputs):
        return None
    lowered = _lower(op, compiled, bare)
    size_bytes = compiled.lower(op).bytes_received - lowered.bytes_received
    return (size_bytes, lowered) if size_bytes > 0 else None


def lanes(op: Op, compiled: Compiled) -> _Removal:
    if not isinstance(op.primitive, Contraction) or not all(x.size for x in op.inputs):
        return None
    problem = op.primitive.problem(op)
    _, size_bytes = idle_lanes(problem, compiled.program.target, ints([problem.shape]))
    full = attrs.evolve(op.primitive, has_idle_lanes=False)
    return int(size_bytes[0]), _lower(op, compiled, full)


def _owed_to_storage(whole: Costed) -> Owed:
    """Ops share their tensors, so either all do without slack and ghost cells, or none does."""
    compiled, program, others = whole.compiled, whole.compiled.program, {}
    for op in program.runs:
        layouts, plan = compiled.layouts_and_plan(op)
        stored = {buffer: _packed(layout) for buffer, layout in layouts.stored.items()}
        if stored != layouts.stored:
            others[op] = lower(op, attrs.evolve(layouts, stored=stored), plan)
    held = compiled.layouts([*(b for b in program.buffers if b.is_resident), *program.lifetimes])
    size_bytes = sum(int(held.bytes_per_tile(b).sum()) - b.size_bytes for b in held.stored)
    return Owed(cycles=_cycles_saved(whole, others), bytes=program.copies * size_bytes)


def _packed(layout: Layout) -> Layout:
    """The same tiles and order, with no slack and no ghost cells."""
    storage = layout.storage
    if not (storage and storage.has_gaps):
        return layout
    packed = attrs.evolve(Storage.in_order(storage.shape, storage.order), group=storage.group)
    if packed.has_gaps:  # The last group is short.
        packed = Storage.in_order(storage.shape, storage.inner_order)
    return with_storage(layout, packed)


@attrs.frozen(kw_only=True)
class _Borderless(Primitive):
    """It computes as much as the primitive that it is `of`, and reads no padding."""

    of: Primitive

    @property
    def chooses_tiles(self) -> bool:
        return self.of.chooses_tiles

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        return self.of.evaluate(op, *inputs)

    def stages(self, op: Op, layouts: Layouts, plan: Any) -> Iterator[Stage]:
        for stage in self.of.stages(op, layouts, plan):
            yield attrs.evolve(stage, reads_padding=False)


def _lower(op: Op, compiled: Compiled, primitive: Primitive) -> Lowered:
    """The steps of another primitive, with an op's operands, layouts and plan."""
    return lower(attrs.evolve(op, primitive=primitive), *compiled.layouts_and_plan(op))


def _cycles_saved(whole: Costed, others: Mapping[Op, Lowered]) -> int:
    """By giving some ops other steps. Ops share steps and IPUs overlap, so this is no plain sum."""
    if not others:
        return 0
    compiled, profile = whole
    return profile.cycles - compiled.cycles(lambda op: others.get(op) or compiled.lower(op))
