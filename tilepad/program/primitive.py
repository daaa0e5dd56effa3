"""Ops, and the rules that define a primitive: its type, its value, what a tile reads, its cost."""

import abc
import copy
import enum
import functools
import hashlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import attrs

from tilepad.dtypes import Array, DType
from tilepad.mapping.layout import Layout
from tilepad.mapping.site import Site
from tilepad.program.buffer import Buffer, Kind
from tilepad.program.layouts import Layouts
from tilepad.program.operand import Operand, buffers_of
from tilepad.views.boxes import Boxes, Ints, ints
from tilepad.views.nodes import Shape, View, unpadded
from tilepad.views.resolve import Query, sources
from tilepad.views.structure import structure
from tilepad_simulator import Target

OTHERS = "other tensors"
"""The label under which a step that reads many tensors counts the rest."""
OWNERS_COMPUTE = "the owners compute"
"""The plan of an op that could have chosen one, and was given a mapping."""


@attrs.frozen(eq=False, slots=False)
class Op:
    """A primitive, applied to operands. All its inputs are read before any output is written."""

    primitive: "Primitive"
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    name: str
    scope: tuple[str, ...] = ()
    """The names of the `graph.naming` blocks that it is in, outermost first."""
    origin: tuple[str, ...] = attrs.Factory(
        lambda op: (type(op.primitive).__name__.lower(),), takes_self=True
    )
    """The calls that it came from, outermost first, as in `("Softmax", "softmax", "exp")`."""
    made_from: tuple["Op", ...] = ()
    """If the compiler made it, the ops whose work it does."""
    site: Site | None = None
    """The part of the machine that it runs on; by default, all."""

    def on(self, site: Site | None) -> Self:
        """As `attrs.evolve`, but it keeps the facts below, since no site changes them."""
        if site == self.site:
            return self
        op = copy.copy(self)
        vars(op).update(site=site, made_from=self.made_from or (self,), recorded=self.recorded)
        return op

    @functools.cached_property
    def recorded(self) -> tuple["Op", ...]:
        """The ops, as they were recorded, whose work it does."""
        return tuple(each for op in self.made_from for each in op.recorded) or (self,)

    @functools.cached_property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(buffers_of(*self.inputs))

    @functools.cached_property
    def writes(self) -> tuple[Buffer, ...]:
        return tuple(buffers_of(*self.outputs))

    @functools.cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        """Those on the tiles that it reads or writes."""
        return tuple(b for b in dict.fromkeys(self.reads + self.writes) if b.kind is not Kind.HOST)

    @functools.cached_property
    def labels(self) -> tuple[str, ...]:
        """How a report names each of `buffers`, then the op's scratch space, and then any others."""
        return *(b.label for b in self.buffers), f"{Kind.SCRATCH.value} for {self.name!r}", OTHERS

    @functools.cached_property
    def whole_buffers(self) -> tuple[Buffer | None, ...]:
        """For each input and output: the buffer that it holds each element of once, padding aside."""
        views = [unpadded(x.view) for x in self.inputs + self.outputs]
        found = [[] if view.may_alias else sources(view) for view in views]
        return tuple(
            b[0] if b and b[0].size == v.size else None for b, v in zip(found, views, strict=True)
        )

    @functools.cached_property
    def key(self) -> Hashable:
        """Equal for ops that differ only in which buffers they use, and so cost the same."""
        operands, labels = self.inputs + self.outputs, dict[str, int]()
        return _Key(
            _compared(self.primitive),
            structure((x.view for x in operands), self.buffers),
            tuple(x.dtype for x in operands),
            tuple((b.kind, b.shape, labels.setdefault(b.label, len(labels))) for b in self.buffers),
        )

    def scratch(self, shape: Shape, dtype: DType, layout: Layout) -> Buffer:
        return Buffer(Kind.SCRATCH, self.name, shape, dtype, layout)

    def largest_share(self, tiles: int) -> Ints:
        """The outputs that some one of `tiles` tiles must have."""
        return ints(-(-sum(output.size for output in self.outputs) // tiles))


@attrs.frozen(cache_hash=True)
class _Key:
    """It is hashed many times, and a tuple would not remember that."""

    primitive: Hashable
    views: bytes
    dtypes: Hashable
    buffers: Hashable


def _compared(value: Any) -> Hashable:
    """What `==` looks at, with arrays as digests. A key outlives its graph, so it holds no more."""
    kind = type(value)
    if attrs.has(kind) and kind.__eq__ is not object.__eq__:
        fields = ((f.eq_key, getattr(value, f.name)) for f in attrs.fields(kind) if f.eq)
        return kind, *(_compared(key(each) if key else each) for key, each in fields)
    if isinstance(value, tuple):
        return tuple(map(_compared, value))
    return hashlib.blake2b(value).digest() if isinstance(value, bytes) else value


class Delivery(enum.IntEnum):
    """Where the elements that a tile reads have to end up."""

    OPERAND = 0
    """In a buffer in front of a kernel. One aligned stretch of the tile's own needs no copy."""
    RESULT = 1
    """In the result itself, which received data can land in."""
    PART = 2
    """The same, in part of a variable: what lies beside it must be kept."""
    STAGED = 3
    """In a result that overlaps what is read, so everything passes through a buffer."""
    GHOST_CELLS = 4
    """Round the tile's own block of the source, where a kernel reads them."""


class Gather(NamedTuple):
    """Rectangles of a view for a kernel, which leaves it to the compiler where they go."""

    view: View
    boxes: Boxes
    vector_axis: int | None = None
    """The axis that the kernel needs innermost, if any."""
    block: tuple[Ints, Ints] | None = None
    """For each rectangle, the starts and counts of the operand that it is part of, if only part."""


@attrs.frozen(eq=False)
class Work:
    """Some tiles' share of a stage."""

    reads: Sequence[Query | Gather]
    """Rectangles of views, each tagged with the tile that reads it. A `Query` has its places."""
    tiles: Ints = ints([])
    cycles: Ints = ints([])
    """Kernel calls: `tiles[i]` computes for `cycles[i]`. Calls on one tile add up."""
    writes: Sequence[Gather] = ()
    """What kernels give with a vector axis, and so may have to be transposed into its storage."""
    idle_cycles: int = 0
    """How much of the longest call is owed to idle lanes of the matrix unit."""


@attrs.frozen(eq=False)
class Stream:
    """Bytes that each tile gets from the host, or gives to it."""

    tile_bytes: Ints
    to_host: bool
    in_background: bool = False
    """Whether the tiles are set aside for it. Each then keeps two buffers of its bytes."""


@attrs.frozen(eq=False)
class Swap:
    """Bytes that each tile sends to two other replicas. It receives as many from two."""

    tile_bytes: Ints
    outside_cycles: tuple[int, int]
    """As for the simulator's `Step`."""
    is_buffered: bool


@attrs.frozen(eq=False)
class Stage:
    """What the tiles read and compute in one step. The compiler counts what that moves."""

    work: Iterable[Work]
    """In order of tile, with all that one tile reads in the same `Work`."""
    delivery: Delivery = Delivery.OPERAND
    scratch: Sequence[Buffer] = ()
    """Space that the stage writes, such as partial sums. It lasts until a later stage has read it."""
    stream: Stream | None = None
    swap: Swap | None = None
    read_once: View | None = None
    """A view that holds all that `work` reads, and of which no place is read twice. Optional, and
    only for speed."""
    read_in_place: Sequence[Buffer] = ()
    """What it reads beside the reads in `work`, with no exchange between tiles and no copy."""
    writes_outputs: bool = True
    reads_padding: bool = True
    """If not, what Padders added is left out of its reads. Only for costing."""
    skipped: Sequence[Buffer] = ()
    """Padding that its kernels step over, so that a tile need not fill it in."""
    packs: int = 0
    """How many more copies a tile that exchanges starts, to put its data in order."""
    gathers_in_strips: bool = False
    """Whether operands are put together a strip at a time, so that only received data takes room."""
    is_round: bool = False
    """Whether it is one of the op's rounds, which run as a loop and so share code and vertices."""
    plan: str = ""
    """How the work is shared, in words, if the op had a choice."""


AxisNames: TypeAlias = Sequence[Sequence[Hashable]]
"""For each input of an op and then each output, a name for each axis: see `Primitive.axis_names`."""


def from_the_last(op: Op, but: Iterable[int] = ()) -> AxisNames:
    """Axes that run together as in broadcasting, `but` for some, which count back from -1."""
    unnamed = set(but)
    return [
        [None if a in unnamed else a for a in range(-x.ndim, 0)] for x in op.inputs + op.outputs
    ]


@attrs.frozen(kw_only=True)
class Primitive(abc.ABC):
    """A kind of op. Its fields are its parameters, and its methods are its rules."""

    is_repeatable: ClassVar[bool] = True
    """Whether `evaluate` is sure to give the same values when it is called again."""
    needs_anchors: ClassVar[bool] = False
    """Whether work goes to where its input lies, and so needs a tile even for unstored padding."""
    always_plans: ClassVar[bool] = False
    """Whether it follows a plan even if its result has a place, to which the plan then brings it."""
    follows_site: ClassVar[bool] = True
    """Whether its op's site says where it runs. If not, its parameters or its operands do."""
    picks_route: ClassVar[bool] = False
    """Whether it treats a result with a mapping as a destination, which its owners need not compute."""

    @property
    def chooses_tiles(self) -> bool:
        """Whether it may give work to tiles other than those that own its result."""
        return False

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        """The shape and type of a new result: by default, those of the first input."""
        return inputs[0].shape, inputs[0].dtype

    @abc.abstractmethod
    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        """The values of the outputs. Must leave `inputs` as they are."""

    @abc.abstractmethod
    def stages(self, op: Op, layouts: Layouts, plan: Any) -> Iterable[Stage]:
        """What each tile reads and computes. With no plan, the owners of the outputs compute."""

    def least_cycles(self, op: Op, target: Target, tiles: int) -> int:
        """What the op's steps take at least, syncs aside, however `tiles` tiles share its work.

        With `tiles` = 1, this also bounds the sum of all tiles' busy cycles.
        """
        return 0

    def axis_names(self, op: Op) -> AxisNames:
        """Along which axes the op can be cut into smaller ops like it. By default, along none.

        As in `einsum`, axes of one name run together, and a name that no output has is reduced.
        An axis named None cannot be cut. One of length 1 is broadcast, whatever its name.
        """
        return [[None] * x.ndim for x in op.inputs + op.outputs]

    def resized(self, op: Op, part: Op) -> Self:
        """The primitive for `part`, which is `op` cut along a named axis."""
        return self

    def without_halos(self) -> Self:
        """The same, as if no window reached past its own stride. Only for costing."""
        return self
