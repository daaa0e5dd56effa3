"""The element-wise primitive, with NumPy's broadcasting. `functions.py` lists its functions."""

import enum
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import DTypeLike

from tilepad.dtypes import Array, DType, as_dtype, is_float, is_integer
from tilepad.errors import ArgumentTypeError, DTypeError, InputError
from tilepad.graph import Tensor
from tilepad.graph.placement import Placement
from tilepad.graph.tensor import check_tensors
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.strategies import Near
from tilepad.ops.arithmetic import number_for, rounded, widened
from tilepad.ops.base import Op, Stage, Work
from tilepad.ops.blocks import WorkBlocks
from tilepad.ops.operands import (
    BOOL,
    Operands,
    Scalar,
    as_operand,
    broadcast_shape,
    common_dtype,
)
from tilepad.views.boxes import Boxes, Ints
from tilepad.views.nodes import Leaf, is_broadcast
from tilepad.views.resolve import Query
from tilepad_simulator import Target
from tilepad_simulator.kernels import Number, Operation, elementwise_cycles, mask_cycles

FUNCTIONS: dict[str, "Function"] = {}
"""The entries of `functions.py`, by name."""

_USAGE = """

Each operand is a Tensor, an array or a scalar, and they broadcast as in NumPy. Returns a new
Tensor, called `name`. Without a `mapping`, it lies with its first full-size input.
"""


@attrs.frozen
class Function:
    """One element-wise function."""

    name: str
    formula: Callable[..., Any] = attrs.field(repr=False)
    operation: Operation
    """The kernel that it costs as."""
    operands: Operands

    def __call__(
        self, arguments: Iterable["Argument"], inputs: Iterable[Array], dtype: DType
    ) -> Any:
        """Its values, where `inputs` are those of the Tensor operands, and `dtype` their type."""
        if self.operands.are_widened:
            inputs = (widened(x.astype(dtype) if x.dtype == BOOL else x) for x in inputs)
        arrays = iter(inputs)
        return self.formula(*(next(arrays) if x is Slot.INPUT else x for x in arguments))


class Slot(enum.Enum):
    INPUT = enum.auto()
    """Stands for the op's next input."""


Argument = Slot | Scalar | None


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Elementwise(Op):
    function: Function
    arguments: tuple[Argument, ...]
    operand_dtype: DType
    number: Number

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
        cycles = self._cycles(placement.target, counts[tiles])
        reads = (
            Work([self._read(x, regions) for x in fetched])
            for regions in (layout.regions(self.outputs[0].shape) if fetched else ())
        )
        work = itertools.chain([Work([], tiles, cycles)], reads)
        once = fetched[0].view if [x.shape for x in fetched] == [self.outputs[0].shape] else None
        return [Stage(work, read_once=once, read_in_place=[*aligned.values()])]

    def least_cycles(self, target: Target, tiles: int) -> int:
        share = self.largest_share(tiles)
        return int(share and self._cycles(target, share))

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        result = self.outputs[0]
        try:
            values = self.function(self.arguments, inputs, self.operand_dtype)
        except ValueError as error:  # Such as an integer to a negative power.
            raise InputError(f"{self.name!r} cannot be computed: {error}") from error
        return rounded(np.broadcast_to(values, result.shape), result.dtype)

    def _cycles(self, target: Target, counts: Ints) -> Ints:
        if self.function.operation is Operation.LOGIC and self.operand_dtype == BOOL:
            return mask_cycles(target, counts)
        return elementwise_cycles(target, self.number, self.function.operation, counts)

    def _read(self, x: Tensor, regions: Boxes) -> Query:
        shape = self.outputs[0].shape
        if x.shape == shape:
            return x.view, regions
        axes = [len(shape) - x.ndim + a if n > 1 else None for a, n in enumerate(x.shape)]
        return WorkBlocks.around(regions, len(shape)).along(axes, x.shape).read(x.view)


def elementwise(
    operation: Operation, operands: Operands = Operands.NUMBERS, optional: Sequence[str] = ()
) -> Callable[[Callable[..., Any]], Callable[..., Tensor]]:
    """Turn a formula on arrays into an op on Tensors. Its `optional` arguments may be None."""

    def define(formula: Callable[..., Any]) -> Callable[..., Tensor]:
        stem, signature = formula.__name__, inspect.signature(formula)
        function = FUNCTIONS[stem] = Function(stem, formula, operation, operands)

        @functools.wraps(formula, assigned=("__module__", "__name__", "__qualname__"))
        def op(*args: Any, name: Any = None, mapping: Any = None, **kwargs: Any) -> Tensor:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            for parameter, value in bound.arguments.items():
                if value is None and parameter not in optional:
                    raise ArgumentTypeError(f"the operand {parameter} of {stem} cannot be None")
            return apply(function, bound.args, name, mapping)

        shown = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        own = inspect.signature(op, follow_wrapped=False).parameters
        shown += [own[option].replace(annotation=signature.empty) for option in ("name", "mapping")]
        op.__signature__ = inspect.Signature(shown, return_annotation=Tensor)  # type: ignore[attr-defined]
        op.__doc__ = f"{formula.__doc__}{_USAGE}"
        return op

    return define


def apply(
    function: Function, operands: Sequence[Any], name: str | None, mapping: MappingLike | None
) -> Tensor:
    """Record a function of the operands."""
    kind, tensors = function.operands, [x for x in operands if isinstance(x, Tensor)]
    if not tensors:
        raise ArgumentTypeError(f"{function.name} needs a Tensor among its operands")
    check_tensors(*tensors)
    masks = operands[:1] if kind is Operands.SELECTED else ()
    values = operands[len(masks) :]
    dtype = common_dtype([x for x in values if x is not None])
    first = next((x for x in tensors if x.dtype == dtype), tensors[0])
    number = number_for(dtype, first, function.name if kind is Operands.FLOATS else "")
    given: list[Tensor | Scalar | None] = [as_operand(x, first, BOOL, kind) for x in masks]
    given += [x if x is None else as_operand(x, first, dtype, kind) for x in values]
    inputs = [x for x in given if isinstance(x, Tensor)]
    arguments = tuple(Slot.INPUT if isinstance(x, Tensor) else x for x in given)
    shape = broadcast_shape(inputs, [x.shape for x in inputs])

    try:
        with np.errstate(all="ignore"):
            sample = function(arguments, (np.ones(1, x.dtype) for x in inputs), dtype)
    except (TypeError, ValueError) as error:
        to = "int32" if is_float(dtype) else "float32"
        raise DTypeError(
            f"{first.label} is {first.dtype}, and {function.name} has no meaning for these "
            f"operands; convert it first, with tp.ops.cast(..., {to!r})"
        ) from error
    if mapping is None:
        full_size = (x for x in tensors if x.shape == shape and not is_broadcast(x.view))
        mapping = next(map(Near, full_size), None)
    fields = {
        "function": function,
        "arguments": arguments,
        "operand_dtype": dtype,
        "number": number,
    }
    gives = dtype if kind.are_widened else sample.dtype
    return Elementwise.record(function.name, inputs, shape, gives, name, mapping, **fields)


_CAST = Function("cast", np.asarray, Operation.ADD, Operands.EXACT)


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
    fields = {
        "function": _CAST,
        "arguments": (Slot.INPUT,),
        "operand_dtype": x.dtype,
        "number": number,
    }
    mapping = Near(x) if mapping is None and not is_broadcast(x.view) else mapping
    return Elementwise.record("cast", [x], x.shape, dtype, name, mapping, **fields)
