"""Element-wise ops, with NumPy's broadcasting.

An operand is a Tensor, a scalar, which is part of the op's code, or an array, which becomes a
constant. A result is mapped `Like` its first full-size input unless it is given a mapping.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import DTypeLike

from tilepad.dtypes import FLOAT32, Array, as_dtype, as_scalar, as_values, is_float, is_integer
from tilepad.errors import ArgumentTypeError, DTypeError, InputError, ShapeError
from tilepad.graph import Tensor
from tilepad.graph.buffer import Kind
from tilepad.graph.placement import Placement
from tilepad.graph.tensor import check_tensors
from tilepad.mapping import Like
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import number_of, rounded, widened
from tilepad.ops.base import Op, Stage, Work
from tilepad.ops.blocks import WorkBlocks
from tilepad.views.boxes import Boxes
from tilepad.views.nodes import Leaf, is_broadcast
from tilepad.views.resolve import Query
from tilepad_simulator import Target
from tilepad_simulator.kernels import Number, Operation, elementwise_cycles


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Elementwise(Op):
    function: Callable[..., Any]
    """Takes the values of the Tensor operands."""
    number: Number
    operation: Operation

    def stages(self, placement: Placement) -> Iterable[Stage]:
        layout = placement.layout_of_view(self.outputs[0].view)
        aligned = {
            x: x.view.source
            for x in self.inputs
            if isinstance(x.view, Leaf)
            and x.size
            and x.shape == self.outputs[0].shape
            and placement.layout(x.view.source) is layout
        }
        fetched = [x for x in self.inputs if x not in aligned]
        counts = layout.elements_per_tile(placement.target.num_tiles)
        tiles = np.flatnonzero(counts)
        cycles = elementwise_cycles(placement.target, self.number, self.operation, counts[tiles])
        reads = (
            Work([self._read(x, regions) for x in fetched])
            for regions in (layout.regions(self.outputs[0].shape) if fetched else ())
        )
        work = itertools.chain([Work([], tiles, cycles)], reads)
        once = fetched[0].view if [x.shape for x in fetched] == [self.outputs[0].shape] else None
        return [Stage(work, read_once=once, read_in_place=[*aligned.values()])]

    def least_cycles(self, target: Target, tiles: int) -> int:
        share = self.largest_share(tiles)
        return int(share and elementwise_cycles(target, self.number, self.operation, share))

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        result = self.outputs[0]
        try:
            values = self.function(*inputs)
        except ValueError as error:  # Such as an integer to a negative power.
            raise InputError(f"{self.name!r} cannot be computed: {error}") from error
        return rounded(np.broadcast_to(values, result.shape), result.dtype)

    def _read(self, x: Tensor, regions: Boxes) -> Query:
        shape = self.outputs[0].shape
        if x.shape == shape:
            return x.view, regions
        axes = [len(shape) - x.ndim + a if n > 1 else None for a, n in enumerate(x.shape)]
        return WorkBlocks.around(regions, len(shape)).along(axes, x.shape).read(x.view)


def apply(
    stem: str,
    function: Callable[..., Any],
    operation: Operation,
    operands: Sequence[Any],
    name: str | None,
    mapping: MappingLike | None,
    *,
    floats_only: bool = False,
) -> Tensor:
    """Record `function` of the operands. It is given floats as float32."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if not tensors:
        raise ArgumentTypeError(f"{stem} needs a Tensor among its operands")
    number = number_of(*tensors, floats_only=stem if floats_only else "")
    given = [_as_operand(x, tensors[0]) for x in operands]
    inputs = [x for x in given if isinstance(x, Tensor)]
    shape = broadcast_shape(inputs, [x.shape for x in inputs])

    def of_inputs(*arrays: Array) -> Any:
        values = map(widened, arrays)
        return function(*(next(values) if isinstance(x, Tensor) else x for x in given))

    try:
        with np.errstate(all="ignore"):
            of_inputs(*(np.ones(1, x.dtype) for x in inputs))
    except (TypeError, ValueError) as error:
        raise DTypeError(
            f"{stem} has no meaning for these operands of {tensors[0].dtype}; convert "
            f"{tensors[0].label} first, with tp.ops.cast(..., 'float32')"
        ) from error
    if mapping is None:
        full_size = (x for x in tensors if x.shape == shape and not is_broadcast(x.view))
        mapping = next(map(Like, full_size), None)
    fields = {"function": of_inputs, "number": number, "operation": operation}
    return Elementwise.record(stem, inputs, shape, tensors[0].dtype, name, mapping, **fields)


def as_tensor(x: Any, like: Tensor) -> Tensor:
    """A Tensor as it is, and an array as a constant that joins the graph when its op does."""
    if isinstance(x, Tensor):
        return x
    data = as_values(x, like.dtype, f"an operand beside {like.label}")
    return like.graph.new_tensor(Kind.CONSTANT, data.shape, data.dtype, None, None, data)


def _as_operand(x: Any, like: Tensor) -> Tensor | Array:
    """The same, but a scalar stays one, in the type that the host works in."""
    if isinstance(x, Tensor | list | tuple) or np.ndim(x):
        return as_tensor(x, like)
    if is_float(like.dtype):
        return as_scalar(x, FLOAT32)
    try:
        return as_values(x, like.dtype, like.label)
    except InputError as error:
        raise DTypeError(
            f"{like.label} is {like.dtype}, which cannot hold {x!r}; "
            "convert it first, with tp.ops.cast(..., 'float32')"
        ) from error


def broadcast_shape(tensors: Sequence[Tensor], shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """What `shapes`, which belong to `tensors`, broadcast to."""
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True)
    lengths = [set(column) - {1} or {1} for column in columns]
    if any(len(choices) > 1 for choices in lengths):
        described = " and ".join(f"{x.label}, of shape {x.shape}," for x in tensors)
        raise ShapeError(f"{described} do not broadcast together")
    return tuple(choices.pop() for choices in lengths)


def cast(
    x: Tensor, dtype: DTypeLike, *, name: str | None = None, mapping: MappingLike | None = None
) -> Tensor:
    """`astype`, between any types of real numbers, even those that the target cannot compute in."""
    check_tensors(x)
    dtype = as_dtype(dtype)
    for each in (x.dtype, dtype):
        if not (is_float(each) or is_integer(each) or each.kind == "b"):
            raise DTypeError(f"cannot cast {x.label} from {x.dtype} to {dtype}: only real numbers")
    widest = max(x.dtype.itemsize, dtype.itemsize)
    number = Number(widest) if widest <= 4 else Number.INTEGER
    fields = {"function": np.asarray, "number": number, "operation": Operation.ADD}
    mapping = Like(x) if mapping is None and not is_broadcast(x.view) else mapping
    return Elementwise.record("cast", [x], x.shape, dtype, name, mapping, **fields)
