"""A function of each element, with NumPy's broadcasting. `ops/functions.py` lists them."""

import abc
import enum
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeAlias

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.errors import InputError
from tilepad.mapping.layout import Layout
from tilepad.primitives.arithmetic import number_of, rounded, widened
from tilepad.primitives.blocks import WorkBlocks
from tilepad.program import Layouts, Op, Operand, Primitive, Stage, Work
from tilepad.program.primitive import AxisNames, Gather, from_the_last
from tilepad.views import nodes
from tilepad.views.boxes import Boxes, Ints, ints
from tilepad.views.nodes import Leaf, Shape, View
from tilepad.views.resolve import Query
from tilepad.views.shifts import unshifted
from tilepad.views.structure import identity
from tilepad_simulator import Target
from tilepad_simulator.costs import ceil_div
from tilepad_simulator.kernels import (
    Number,
    Operation,
    elementwise_cycles,
    power_operations,
    row_cycles,
)

Scalar: TypeAlias = np.generic | int | float
"""An operand that is part of an op's code, and so moves no bytes."""
BOOLS_AT_ONCE = 4
"""Logic takes a word of them."""


class Slot(enum.Enum):
    INPUT = enum.auto()
    """Among a function's arguments, this stands for the op's next input."""


@attrs.frozen(kw_only=True)
class Function:
    name: str
    formula: Callable[..., Any] = attrs.field(repr=False)
    operation: Operation
    """The kernel that it costs as."""
    widens: bool = False
    """Whether floats are worked on in float32, and then rounded once to their type."""

    def operations(self, arguments: Sequence[Slot | Scalar | None]) -> list[Operation]:
        """The kernels that a call runs. A scalar among its arguments may allow quicker ones."""
        first, last = arguments[0], arguments[-1]
        if self.operation is Operation.POWER and isinstance(last, Scalar):
            return power_operations(float(last))
        if self.name == "divide" and isinstance(last, Scalar):  # A product by its reciprocal.
            return [Operation.ADD]
        if self.operation is Operation.DIVIDE and first == 1:
            return [Operation.RECIPROCAL]
        return [self.operation]


@attrs.frozen(kw_only=True)
class Pointwise(Primitive):
    """The owner of each output element computes it, from the inputs' elements at the same place."""

    has_halos: bool = True
    """If not, it is costed as if none of its inputs were shifted."""

    @abc.abstractmethod
    def cycles(self, op: Op, target: Target, counts: Ints) -> Ints:
        """For tiles that each own `counts` elements of an output."""

    def axis_names(self, op: Op) -> AxisNames:
        return from_the_last(op)

    def reads(
        self, inputs: Sequence[Operand], regions: Boxes, shape: Shape, layouts: Layouts
    ) -> list[Query | Gather]:
        """What the owners of `regions` of an output read of `inputs`."""
        return [read_at(x, regions, shape) for x in inputs]

    def stages(self, op: Op, layouts: Layouts, plan: None) -> Iterable[Stage]:
        shape, layout = op.outputs[0].shape, layouts.of_view(op.outputs[0].view)
        target = layouts.target
        in_place = {
            x: buffer
            for x, buffer in zip(op.inputs, op.whole_buffers, strict=False)
            if buffer
            and x.shape == shape
            and not x.view.may_alias
            and layouts[buffer].is_stored
            and lies_as(x.view, layout, layouts)
        }
        fetched = [x for x in op.inputs if x not in in_place]
        if not self.has_halos:
            bare = (Operand(unshifted(x.view), x.dtype) for x in fetched)
            fetched = list({identity(x.view): x for x in bare}.values())
            fetched = [
                x for x in fetched if x.shape != shape or not lies_as(x.view, layout, layouts)
            ]
        reads = (
            Work(self.reads(fetched, regions, shape, layouts))
            for regions in (layout.regions(shape) if fetched else ())
        )
        cycles = over_layout(functools.partial(self.cycles, op, target), layout, target)
        calls = Work([], np.flatnonzero(cycles), cycles[cycles > 0])
        once = fetched[0].view if [x.shape for x in fetched] == [shape] else None
        work = itertools.chain([calls], reads)
        return [Stage(work, read_once=once, read_in_place=[*in_place.values()])]

    def least_cycles(self, op: Op, target: Target, tiles: int) -> int:
        share = ceil_div(op.outputs[0].size, tiles)
        return int(share and self.cycles(op, target, share))

    def without_halos(self) -> Self:
        return attrs.evolve(self, has_halos=False)


@attrs.frozen(kw_only=True)
class Elementwise(Pointwise):
    function: Function
    arguments: tuple[Slot | Scalar | None, ...]
    operand_dtype: DType
    result_dtype: DType

    @property
    def functions(self) -> list["Elementwise"]:
        """As a fused kernel has them."""
        return [self]

    @property
    def scalars(self) -> list[float]:
        return [float(x) for x in self.arguments if x is not None and x is not Slot.INPUT]

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        return nodes.broadcast_shape([x.shape for x in inputs]), self.result_dtype

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        try:
            values = self.compute(inputs)
        except ValueError as error:  # Such as an integer to a negative power.
            raise InputError(f"{op.name!r} cannot be computed: {error}") from error
        return rounded(np.broadcast_to(values, op.outputs[0].shape), self.result_dtype)

    def compute(self, inputs: Iterable[Array]) -> Any:
        if self.function.widens:
            inputs = (widened(x.astype(self.operand_dtype, copy=False)) for x in inputs)
        arrays = iter(inputs)
        return self.function.formula(
            *(next(arrays) if x is Slot.INPUT else x for x in self.arguments)
        )

    def loops(self, counts: Ints) -> list[tuple[Number, Operation, Ints]]:
        """The kernels that it runs on `counts` elements."""
        number, operations = number_of(self.operand_dtype), self.function.operations(self.arguments)
        if operations == [Operation.LOGIC] and self.operand_dtype.kind == "b":
            counts = ceil_div(counts, BOOLS_AT_ONCE)
        if operations == [Operation.CAST]:  # It goes at the pace of the wider type.
            widest = max(self.operand_dtype.itemsize, self.result_dtype.itemsize)
            number = Number(widest) if widest <= 4 else Number.INTEGER
            if Number.FLOAT8 in map(number_of, (self.operand_dtype, self.result_dtype)):
                operations = [Operation.FLOAT8_CAST]
        return [(number, operation, counts) for operation in operations]

    def cycles(self, op: Op, target: Target, counts: Ints) -> Ints:
        return ints(sum(elementwise_cycles(target, *loop) for loop in self.loops(counts)))


def over_layout(cycles_for: Callable[[Ints], Ints], layout: Layout, target: Target) -> Ints:
    """What a kernel takes on each tile. It runs over slack, and over ghost cells if that is quicker."""
    slots, storage = layout.slots_per_tile(target.num_tiles), layout.storage
    cycles = cycles_for(slots) * (slots > 0)
    if not (storage and any(storage.halo)):
        return cycles
    rows = np.zeros_like(slots)
    for regions in layout.regions(storage.shape):
        blocks = WorkBlocks.around(regions, len(storage.shape))
        np.add.at(rows, blocks.tiles, blocks.sizes // blocks.counts[:, storage.order[-1]])
    by_rows = cycles_for(layout.elements_per_tile(target.num_tiles)) + row_cycles(target, rows)
    return ints(np.minimum(cycles, by_rows))


def lies_as(view: View, layout: Layout, layouts: Layouts) -> bool:
    """Whether a view has `layout`. The orders are compared first, since that is quick."""
    own, other = layouts.storage_of(view), layout.storage
    if isinstance(view, Leaf) or (other and own.order == other.order):
        return layouts.of_view(view).digest == layout.digest
    return False


def read_at(x: Operand, regions: Boxes, shape: Shape) -> Query | Gather:
    if x.shape == shape:
        return x.view, regions
    axes = [len(shape) - x.ndim + a if n > 1 else None for a, n in enumerate(x.shape)]
    return WorkBlocks.around(regions, len(shape)).along(axes, x.shape).read(x.view)
