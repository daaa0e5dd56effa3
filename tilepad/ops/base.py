"""What an op tells the compiler: what each tile reads, what that costs, and what it computes."""

import abc
import enum
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import attrs

from tilepad.dtypes import Array, DType
from tilepad.graph import Tensor
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.placement import Placement
from tilepad.graph.program import Node
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.layout import Layout
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Shape, View
from tilepad.views.resolve import Query
from tilepad_simulator import Target

OWNERS_COMPUTE = "the owners compute"
"""The plan of an op that could have chosen one, and was given a mapping."""


class Delivery(enum.IntEnum):
    """Where the elements that a tile reads have to end up."""

    OPERAND = 0
    """In front of a kernel: received data needs a buffer, and one local stretch no copy."""
    RESULT = 1
    """In the result itself, which received data can land in."""
    STAGED = 2
    """In a result that overlaps what is read, so everything passes through a buffer."""


@attrs.frozen(eq=False)
class Work:
    """Some tiles' share of a stage."""

    reads: Sequence[Query]
    """Rectangles of views, each tagged with the tile that reads it."""
    tiles: Ints = ints([])
    cycles: Ints = ints([])
    """Kernel calls: `tiles[i]` computes for `cycles[i]`. Calls on one tile add up."""


@attrs.frozen(eq=False)
class Stream:
    """Bytes that each tile gets from the host, or gives to it."""

    label: str
    tile_bytes: Ints
    to_host: bool


@attrs.frozen(eq=False)
class Stage:
    """One step of the machine."""

    work: Iterable[Work]
    """In order of tile, with all that one tile reads in the same `Work`."""
    delivery: Delivery = Delivery.OPERAND
    scratch: Sequence[Buffer] = ()
    """Space that the stage writes, such as partial sums. It lasts until a later stage has read it."""
    stream: Stream | None = None
    read_once: View | None = None
    """A view that holds all that `work` reads, and of which no place is read twice. Optional, and
    only for speed."""
    read_in_place: Sequence[Buffer] = ()
    """What it reads beside the reads in `work`, with no exchange between tiles and no copy."""
    writes_outputs: bool = True
    plan: str = ""
    """How the work is shared, in words, if the op had a choice."""


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Op(Node, abc.ABC):
    is_repeatable: ClassVar[bool] = True
    """Whether `evaluate` is sure to give the same values when it is called again."""

    @abc.abstractmethod
    def stages(self, placement: Placement) -> Iterable[Stage]:
        """The steps that the machine takes for this op."""

    @abc.abstractmethod
    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        """The values of the outputs. Must leave `inputs` as they are."""

    def least_cycles(self, target: Target, tiles: int) -> int:
        """What the op's steps take at least, syncs aside, however `tiles` tiles share its work.

        With `tiles` = 1, this also bounds the sum of all tiles' busy cycles.
        """
        return 0

    def without_halos(self) -> Self:
        """The same op, as if no window reached past its own stride. Only for costing."""
        return self

    def largest_share(self, tiles: int) -> Ints:
        """The outputs that some one of `tiles` tiles must have."""
        return ints(-(-sum(output.size for output in self.outputs) // tiles))

    @classmethod
    def record(
        cls,
        stem: str,
        inputs: Sequence[Tensor],
        shape: Shape,
        dtype: DType,
        name: str | None,
        mapping: MappingLike | None,
        **fields: Any,
    ) -> Tensor:
        """Add an op of this class, named after `stem` by default, and return its new result."""
        graph = inputs[0].graph
        name = graph.name_for(name, stem)
        result = graph.new_tensor(Kind.RESULT, shape, dtype, name, mapping)
        op = cls(name=name, inputs=tuple(inputs), outputs=(result,), **fields)
        graph.record(op, stem, [*filter(graph.is_draft, inputs), result])
        return result

    def scratch(self, shape: Shape, dtype: DType, layout: Layout) -> Buffer:
        return Buffer(Kind.SCRATCH, self.name, shape, dtype, layout)
