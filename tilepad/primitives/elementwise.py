"""A function of each element, with NumPy's broadcasting. `ops/functions.py` lists them."""

import enum
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.errors import InputError
from tilepad.mapping.layout import Layout
from tilepad.primitives.arithmetic import number_of, rounded, widened
from tilepad.primitives.blocks import WorkBlocks
from tilepad.program import Layouts, Op, Operand, Primitive, Stage, Work
from tilepad.program.primitive import Gather
from tilepad.views import nodes
from tilepad.views.boxes import Boxes, Ints, ints
from tilepad.views.nodes import Leaf, Shape, View
from tilepad.views.resolve import Query
from tilepad_simulator import Target
from tilepad_simulator.kernels import (
    Number,
    Operation,
    elementwise_cycles,
    mask_cycles,
    power_operations,
)

Scalar: TypeAlias = np.generic | int | float
"""An operand that is part of an op's code, and so moves no bytes."""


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
        if self.operation is Operation.DIVIDE and first == 1:
            return [Operation.RECIPROCAL]
        return [self.operation]


@attrs.frozen(kw_only=True)
class Elementwise(Primitive):
    function: Function
    arguments: tuple[Slot | Scalar | None, ...]
    operand_dtype: DType
    result_dtype: DType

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

    def stages(self, op: Op, layouts: Layouts, plan: None) -> Iterable[Stage]:
        shape, layout = op.outputs[0].shape, layouts.of_view(op.outputs[0].view)
        in_place = {
            x: buffer
            for x, buffer in zip(op.inputs, op.whole_buffers, strict=False)
            if buffer
            and x.shape == shape
            and not x.view.may_alias
            and layouts[buffer].is_stored
            and _lies_as(x.view, layout, layouts)
        }
        fetched = [x for x in op.inputs if x not in in_place]
        counts = layout.slots_per_tile(layouts.target.num_tiles)  # The kernel runs over slack too.
        tiles = np.flatnonzero(counts)
        reads = (
            Work([_read(x, regions, shape) for x in fetched])
            for regions in (layout.regions(shape) if fetched else ())
        )
        work = itertools.chain(
            [Work([], tiles, self._cycles(layouts.target, counts[tiles]))], reads
        )
        once = fetched[0].view if [x.shape for x in fetched] == [shape] else None
        return [Stage(work, read_once=once, read_in_place=[*in_place.values()])]

    def least_cycles(self, op: Op, target: Target, tiles: int) -> int:
        share = op.largest_share(tiles)
        return int(share and self._cycles(target, share))

    def _cycles(self, target: Target, counts: Ints) -> Ints:
        number, operations = number_of(self.operand_dtype), self.function.operations(self.arguments)
        if operations == [Operation.LOGIC] and self.operand_dtype.kind == "b":
            return mask_cycles(target, counts)
        if operations == [Operation.CAST]:  # It goes at the pace of the wider type.
            widest = max(self.operand_dtype.itemsize, self.result_dtype.itemsize)
            number = Number(widest) if widest <= 4 else Number.INTEGER
        return ints(sum(elementwise_cycles(target, number, each, counts) for each in operations))


def _lies_as(view: View, layout: Layout, layouts: Layouts) -> bool:
    """Whether a view has `layout`. The orders are compared first, since that is quick."""
    own, other = layouts.storage_of(view), layout.storage
    if isinstance(view, Leaf) or (other and own.order == other.order):
        return layouts.of_view(view).digest == layout.digest
    return False


def _read(x: Operand, regions: Boxes, shape: Shape) -> Query | Gather:
    if x.shape == shape:
        return x.view, regions
    axes = [len(shape) - x.ndim + a if n > 1 else None for a, n in enumerate(x.shape)]
    return WorkBlocks.around(regions, len(shape)).along(axes, x.shape).read(x.view)
